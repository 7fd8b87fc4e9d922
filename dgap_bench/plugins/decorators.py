"""The decorators that register defenses, attacks, purifiers and detectors."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from dgap_bench.core.art_adapter import wrap_art_preprocessor
from dgap_bench.core.art_imports import Preprocessor
from dgap_bench.core.attack import Attack
from dgap_bench.core.defense import Defense
from dgap_bench.core.plugin import Asset
from dgap_bench.core.purifier import BUNDLED_PURIFIER_NAMES, Purifier
from dgap_bench.plugins.detector import BUILT_IN_DETECTORS, DetectorPlugin
from dgap_bench.plugins.registry import PluginKind, register_plugin
from dgap_bench.utils.errors import UserError

_BUILT_IN_NAMES = {"detector": BUILT_IN_DETECTORS, "purifier": BUNDLED_PURIFIER_NAMES}


def register_defense[T](name: str) -> Callable[[T], T]:
    """Return a decorator that registers a `Defense` subclass, or an ART preprocessor or its class, as `name`."""

    def make_factory(plugin: Any, _: Path) -> type[Defense]:
        cls = plugin if inspect.isclass(plugin) else type(plugin)
        if issubclass(cls, Preprocessor) and not issubclass(cls, Defense):
            return wrap_art_preprocessor(plugin() if plugin is cls else plugin)
        defense: type[Defense] = _check_subclass(plugin, Defense, "transform", "score")
        if unknown_names := set(defense.grid) - set(defense.get_parameter_names()):
            raise UserError(f"the grid of {name} names {min(unknown_names)!r}, which is not an annotated parameter")
        return defense

    return _make_decorator("defense", name, make_factory)


def register_attack[T](name: str) -> Callable[[T], T]:
    """Return a decorator that registers an `Attack` subclass as `name`."""
    return _make_decorator("attack", name, lambda plugin, _: _check_subclass(plugin, Attack, "perturb", "__call__"))


def register_purifier[T](name: str) -> Callable[[T], T]:
    """Return a decorator that registers a `Purifier` subclass as `name`."""
    return _make_decorator("purifier", name, lambda plugin, _: _check_subclass(plugin, Purifier, "purify"))


def register_detector[T](
    name: str, *, window: int | None = None, bonafide: int = 1, assets: Mapping[str, Asset] | None = None
) -> Callable[[T], T]:
    """Return a decorator that registers a function, an `nn.Module` or a module's class as the detector `name`.

    It maps audio (batch, `window`), or of any length if `window` is None, to one or two logits per row. `bonafide` is
    the column of the bonafide logit. A class receives the path of each of its `assets` as a keyword argument.
    """
    return _make_decorator("detector", name, partial(DetectorPlugin, name, window, bonafide, assets or {}))


def _make_decorator[T](kind: PluginKind, name: str, make_factory: Callable[[Any, Path], object]) -> Callable[[T], T]:
    """Return a decorator that registers `make_factory(plugin, its file)`, and returns the plugin unchanged."""
    if not isinstance(name, str):
        raise UserError(f'register_{kind} needs a name: @register_{kind}("my-{kind}")')
    if name in _BUILT_IN_NAMES.get(kind, ()):
        raise UserError(f"the {kind} name {name!r} is taken (built in); choose another")

    def decorate(plugin: T) -> T:
        caller = sys._getframe(1)
        definitions = inspect.getmro(plugin) if inspect.isclass(plugin) else [plugin]
        modules = [definition.__module__ for definition in definitions if getattr(definition, "__module__", None)]
        register_plugin(kind, name, make_factory(plugin, Path(caller.f_code.co_filename)), caller, modules)
        return plugin

    return decorate


def _check_subclass[T](plugin: Any, base: type[T], *methods: str) -> type[T]:
    if not (inspect.isclass(plugin) and issubclass(plugin, base)):
        raise UserError(f"{getattr(plugin, '__name__', plugin)} is not a subclass of dgap_bench.{base.__name__}")
    if all(getattr(plugin, method) is getattr(base, method) for method in methods):
        raise UserError(f"{plugin.__name__} has no method {methods[0]}()")
    return plugin
