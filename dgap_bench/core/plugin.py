"""The common base of defenses, attacks and purifiers: validated parameters, assets and the `load` hook."""

import dataclasses
import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self, dataclass_transform

import pydantic
import torch
from pydantic.fields import FieldInfo
lazy import pooch

from dgap_bench.utils.devices import normalize_device
from dgap_bench.utils.errors import PluginError, UserError, convert_validation_error, make_unknown_name_error
from dgap_bench.utils.paths import get_cache_directory
from dgap_bench.utils.rng import seeded
from dgap_bench.utils.timeouts import enforce_load_timeout

_CONFIG = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True)
_NOT_PARAMETERS = {"adaptive", "assets", "budget", "fitted", "grid", "lookahead", "needs_gradients"}


@dataclasses.dataclass(frozen=True)
class Asset:
    """A file that a plugin needs. `location` is a path relative to the plugin's file, or a URL, with its `sha256`."""

    location: str | Path
    sha256: str | None = None

    def fetch(self, plugin_file: Path) -> Path:
        """Return the local path of this asset of `plugin_file`. A URL is downloaded to the cache once."""
        if not str(self.location).startswith(("https://", "http://")):
            path = plugin_file.parent / self.location
            if not path.is_file():
                raise UserError(f"{path}: no such file, though {plugin_file.name} declares it as an asset")
            return path
        if self.sha256 is None:
            raise UserError(f"the asset {self.location} is a URL, so it needs its SHA-256: Asset(URL, sha256=...)")
        return Path(pooch.retrieve(self.location, f"sha256:{self.sha256}", path=get_cache_directory() / "assets"))


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(pydantic.Field,))
class Plugin:
    """Each annotated class attribute of a subclass is a keyword parameter, validated on construction."""

    assets: ClassVar[Mapping[str, Asset]] = {}
    """The files that the plugin reads, by name. Their hashes are part of the key of every stored result."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls) or ("__post_init__" in vars(cls) and not cls.__module__.startswith("dgap_bench.")):
            raise TypeError(f"{cls.__name__} defines a constructor; declare typed attributes, and use load()")
        # A new default for an inherited parameter needs no annotation, and `grid` is not a parameter even with one.
        hints = {name: field.rebuild_annotation() for name, field in cls._get_fields().items() if name in vars(cls)}
        hints |= inspect.get_annotations(cls)
        cls.__annotations__ = {name: hint for name, hint in hints.items() if name not in _NOT_PARAMETERS}
        pydantic.dataclasses.dataclass(cls, kw_only=True, eq=False, config=_CONFIG)

    def __post_init__(self) -> None:
        self._load_on(torch.device("cpu"))

    def load(self, device: torch.device) -> None:
        """Build what the plugin needs, such as a network, on `device`. Override this instead of `__init__`.

        It runs on construction, and again after a move to another device. It must not assign to a parameter.
        """

    def to(self, device: str | torch.device) -> Self:
        """Move the plugin and its parts to `device`, by running `load` again, and return it."""
        if self._device != (device := normalize_device(device)):
            self._load_on(device)
        return self

    def _load_on(self, device: torch.device) -> None:
        self._device, initial_parameters = device, self.parameters()
        is_built_in = type(self).__module__.startswith("dgap_bench.")
        timeout = nullcontext() if is_built_in else enforce_load_timeout(type(self).__name__)
        with seeded("initial weights"), timeout:  # Random values are then the same in every worker.
            self.load(device)
        for name, value in self.parameters().items():
            if value is not initial_parameters[name]:  # A worker would rebuild the plugin from the changed value.
                raise PluginError(f"load() changed the parameter {name}; assign to an attribute with no annotation")
        for part in self.parts().values():
            part.to(device)

    def asset(self, name: str) -> Path:
        """Return the local path of `assets[name]`, after downloading it if necessary."""
        declaring_class = next(cls for cls in type(self).__mro__ if "assets" in vars(cls))
        return self.assets[name].fetch(Path(inspect.getfile(declaring_class)))

    def parts(self) -> dict[str, Plugin]:
        """Return the plugins that this one holds, directly or in a list, tuple or dict, by attribute path."""
        members = dict(vars(self))
        for name, value in vars(self).items():
            if isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                members |= {f"{name}.{key}": item for key, item in items}
        return {name: value for name, value in members.items() if isinstance(value, Plugin)}

    def parameters(self) -> dict[str, Any]:
        """Return the current value of each parameter, by name."""
        return {name: getattr(self, name) for name in self.get_parameter_names()}

    @classmethod
    def get_parameter_names(cls) -> list[str]:
        """Return the names of the parameters, in the order of their declaration."""
        return list(cls._get_fields())

    @classmethod
    def validate_parameters(cls, name: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Return `parameters` converted to their declared types, without building the plugin. `name` is for errors."""
        fields = {key: (field.annotation, field) for key, field in cls._get_fields().items()}
        return check_parameters(name, fields, parameters)

    @classmethod
    def _get_fields(cls) -> dict[str, FieldInfo]:
        return getattr(cls, "__pydantic_fields__", {})


def check_parameters(name: str, fields: Mapping[str, tuple[Any, Any]], values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the parameter `values` of the plugin `name` by `fields`, which maps each key to (type, default)."""
    for key in values:
        if key not in fields:
            raise make_unknown_name_error(f"parameter of {name}", key, fields)
    if not values:
        return {}
    definitions: dict[str, Any] = {key: fields[key] for key in values}
    with convert_validation_error(name):
        return dict(pydantic.create_model("Parameters", __config__=_CONFIG, **definitions)(**values))
