"""Hashing the values that a plugin can reach, which may come from a file that it does not declare."""

import contextlib
import functools
import hashlib
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType, LazyImportType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgap_bench.core.plugin import Plugin
from dgap_bench.plugins.source_hashing import is_user_module

_MAX_DEPTH = 24


@dataclass
class StateEncoder:
    """Follows attributes and containers and, in user code, also closures and the globals that a function names.

    The encoding includes attribute names, those of the harness's objects too, so renaming one changes users' keys.
    """

    plugin_module: str
    hash_plugin: Callable[[Plugin], str]
    ignored_attributes: tuple[str, ...]
    _visited: dict[int, object] = field(default_factory=dict)  # Keeps each value alive, so its id is not reused.

    def encode(self, value: Any, depth: int = _MAX_DEPTH) -> object:
        """Return a JSON value that represents `value`, to `depth` levels of references."""
        if value is None or isinstance(value, bool | int | float | complex | str | np.generic):
            return repr(value)
        if isinstance(value, Tensor | np.ndarray | bytes):
            return hash_array(value)
        if not depth or id(value) in self._visited or isinstance(value, logging.Logger | ModuleType):
            return None
        self._visited[id(value)] = value
        if isinstance(value, Plugin):
            return self.hash_plugin(value)
        return [[str(name), self.encode(member, depth - 1)] for name, member in self._iter_members(value)]

    def _iter_members(self, value: Any) -> Iterator[tuple[object, object]]:
        if isinstance(value, Mapping):
            yield from ((key if isinstance(key, str | int) else "", item) for key, item in value.items())
        elif isinstance(value, list | tuple):
            yield from enumerate(value)
        elif isinstance(value, functools.partial):
            yield "partial", (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield "method", (value.__func__, value.__self__)
        elif isinstance(value, property | classmethod | staticmethod):
            yield "wrapped", value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, FunctionType):
            yield from self._iter_references(value)
        elif inspect.isclass(value):
            for cls in value.__mro__:
                if is_user_module(cls.__module__, self.plugin_module):
                    members = ((name, member) for name, member in vars(cls).items() if name != "__annotate_func__")
                    yield from ((name, member) for name, member in members if callable(member) or name[:2] != "__")
        else:
            yield "class", type(value)
            attributes = getattr(value, "__dict__", {})
            yield from ((name, member) for name, member in attributes.items() if name not in self.ignored_attributes)

    def _iter_references(self, function: FunctionType) -> Iterator[tuple[object, object]]:
        yield "wrapped", getattr(function, "__wrapped__", None)
        if not is_user_module(function.__globals__.get("__name__", ""), self.plugin_module):
            return
        yield "defaults", (function.__defaults__, function.__kwdefaults__)
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell may still be empty.
                yield "closure", cell.cell_contents
        names = sorted(set(_iter_names(function.__code__)) - {"__file__", "__name__"})
        for name in filter(function.__globals__.__contains__, names):
            value = _resolve_lazy_import(function.__globals__[name])
            if isinstance(value, ModuleType) and is_user_module(value.__name__, self.plugin_module):
                value = {key: _resolve_lazy_import(vars(value)[key]) for key in names if key in vars(value)}
            yield name, value


def hash_array(value: Tensor | np.ndarray[Any, Any] | bytes) -> str:
    """Return the SHA-256 of the raw bytes of `value`."""
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy()
    return hashlib.sha256(value if isinstance(value, bytes) else value.tobytes()).hexdigest()


def _resolve_lazy_import(value: object) -> object:
    """Return the target of a lazy import, so that the hash is the same before and after its first use."""
    try:
        return value.resolve() if isinstance(value, LazyImportType) else value
    except ImportError:  # An optional library, which the plugin may never need.
        return None


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)
