"""The registry of plugins, and the loading of the files and packages that register them."""

import importlib
import importlib.metadata
import pkgutil
import re
import sys
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal, get_args

from dgap_bench.plugins.file_access import record_file_reads, watch_sources
from dgap_bench.plugins.importing import make_siblings_importable
from dgap_bench.plugins.source_hashing import BUILT_IN_PACKAGES, SourceScan, find_source_file, is_built_in, scan_sources
from dgap_bench.utils.errors import PluginError, UserError, format_error, log, make_unknown_name_error
from dgap_bench.utils.hashing import hash_json
from dgap_bench.utils.rng import seeded
from dgap_bench.utils.schemas import NAME_PATTERN, NAME_RULE
from dgap_bench.utils.timeouts import enforce_load_timeout

PluginKind = Literal["defense", "attack", "detector", "purifier"]
PLUGIN_KINDS: tuple[PluginKind, ...] = get_args(PluginKind)
_RESERVED_NAMES = {("attack", "clean"), ("attack", "worst")}
_REGISTRATION_CALL = re.compile(rb"""register_(defense|attack|detector|purifier)\(\s*["']([^"']+)["']""")


@dataclass(frozen=True)
class PluginOrigin:
    """The module that registers a plugin. A worker loads it with `load_origin`."""

    module: str
    file: Path | None = None
    """Set if the module is loaded by its path."""
    portable: bool = True
    """False for code in a running script, notebook or function, which no other process can load."""

    def __str__(self) -> str:
        return "built in" if is_built_in(self.module) else str(self.file or self.module)


@dataclass(frozen=True, eq=False)
class RegistryEntry:
    """A registered plugin. `factory` is its class, or a `DetectorPlugin`."""

    origin: PluginOrigin
    factory: Any
    sources: SourceScan
    calibration_sources: SourceScan
    error: str | None = None
    """Why the plugin could not be imported."""


_entries: dict[PluginKind, dict[str, RegistryEntry]] = {kind: {} for kind in PLUGIN_KINDS}
_loading_origins: list[PluginOrigin] = []


def register_plugin(kind: PluginKind, name: str, factory: Any, caller: FrameType, modules: list[str]) -> None:
    """Register `factory`, which `modules` define, as `name`. `caller` is the frame that applies the decorator.

    The source is hashed now, while the files still hold the code that is running.
    """
    if not _is_valid_name(kind, name):
        raise UserError(f"invalid {kind} name {name!r}: {NAME_RULE}, and is not 'clean' or 'worst'")
    module, is_top_level = caller.f_globals["__name__"], caller.f_code.co_name == "<module>"
    origin = PluginOrigin(module, portable=is_top_level and module != "__main__" and module in sys.modules)
    sources, calibration_sources = (scan_sources([module, *modules], for_calibration=mode) for mode in (False, True))
    if not is_built_in(module):
        watch_sources(sources.files)
        if _loading_origins:
            origin = _loading_origins[-1]
        else:
            discover_plugins()
    if not origin.portable and not (is_top_level and "__file__" in caller.f_globals):
        # No file holds this code, so no stored result may match it.
        sources = calibration_sources = sources._replace(digest=uuid.uuid4().hex)
    existing = _entries[kind].get(name)
    if not existing or existing.error or existing.origin == origin:
        _entries[kind][name] = RegistryEntry(origin, factory, sources, calibration_sources)
    elif existing.sources != sources:  # They are equal if one plugin file imports another that is already loaded.
        raise UserError(f"the {kind} name {name!r} is taken ({existing.origin}); choose another")


def get_entries(kind: PluginKind) -> dict[str, RegistryEntry]:
    """Return the plugins of `kind`, sorted by name, including those that failed to import."""
    discover_plugins()
    return dict(sorted(_entries[kind].items()))


def get_entry(kind: PluginKind, name: str, other_names: tuple[str, ...] = ()) -> RegistryEntry:
    """Return the plugin `name`. The error for an unknown name also lists `other_names`, which are not plugins."""
    entry = get_entries(kind).get(name)
    if entry is None:
        raise make_unknown_name_error(kind, name, [*other_names, *get_entries(kind)])
    if entry.error:
        raise PluginError(entry.error)
    return entry


def get_plugin_name(kind: PluginKind, cls: type) -> str:
    """Return the name under which `cls` is registered."""
    for name, entry in get_entries(kind).items():
        if entry.factory is cls:
            return name
    raise UserError(f"{cls.__name__} is not registered; decorate it with @register_{kind}(NAME)")


@cache
def discover_plugins() -> None:
    """Load the built-in plugins and those of installed packages, once."""
    for package in BUILT_IN_PACKAGES:
        for module in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
            _import_origin(PluginOrigin(module.name))
    for entry_point in importlib.metadata.entry_points(group="dgap_bench.plugins"):
        _import_origin(PluginOrigin(entry_point.module))


def load_plugins(*files: str | Path) -> None:
    """Run the Python `files`, which register plugins. If one raises, its plugins report that error when used."""
    discover_plugins()
    for file in map(Path, files):
        if not file.is_file():
            raise UserError(f"--plugin {file}: no such file")
        origin = PluginOrigin(f"dgap_plugin_{hash_json(str(file.resolve()))[:16]}", file.resolve())
        _unregister(origin)
        with make_siblings_importable(file.resolve().parent):
            _import_origin(origin, file)
        is_registered = any(entry.origin == origin for entry in _list_entries())
        if not (is_registered or _REGISTRATION_CALL.search(file.read_bytes())):
            raise UserError(f"--plugin {file} registers nothing; use a decorator such as @register_defense(NAME)")


def get_origins() -> tuple[PluginOrigin, ...]:
    """Return the origins of the third-party plugins that imported successfully, in the order of registration."""
    origins = dict.fromkeys(entry.origin for entry in _list_entries() if not entry.error)
    return tuple(origin for origin in origins if not is_built_in(origin.module))


def get_source_files() -> set[Path]:
    """Return the files that `load_plugins` ran, and the user modules that they import."""
    return {file for entry in _list_entries() if entry.origin.file for file in entry.sources.files}


def unregister_plugin_files() -> None:
    """Remove the plugins that `load_plugins` registered."""
    for origin in {entry.origin for entry in _list_entries() if entry.origin.file}:
        _unregister(origin)


def load_origin(origin: PluginOrigin) -> None:
    """In a worker, load the plugins that the coordinating process loaded from `origin`."""
    discover_plugins()
    if origin.file is None:
        _import_origin(origin)
    elif origin.file.is_file():
        load_plugins(origin.file)


def _list_entries() -> list[RegistryEntry]:
    return [entry for entries in _entries.values() for entry in entries.values()]


def _is_valid_name(kind: PluginKind, name: str) -> bool:
    return bool(re.fullmatch(NAME_PATTERN, name)) and (kind, name) not in _RESERVED_NAMES


def _import_origin(origin: PluginOrigin, file: Path | None = None) -> None:
    """Run the module of `origin`, and record a failure in the registry. `file` is its path as the user wrote it."""
    _loading_origins.append(origin)
    try:
        with seeded("import"), ExitStack() as stack:  # A network that is built on import is the same in every worker.
            if not is_built_in(origin.module):
                stack.enter_context(record_file_reads())
                stack.enter_context(enforce_load_timeout(file.name if file else origin.module))
            if origin.file:
                module = sys.modules[origin.module] = ModuleType(origin.module)
                module.__file__ = str(origin.file)
                exec(compile(origin.file.read_bytes(), origin.file, "exec"), vars(module))
            else:
                importlib.import_module(origin.module)
    except (Exception, SystemExit) as error:
        _unregister(origin)
        _register_failure(origin, file or find_source_file(origin.module), error)
    finally:
        _loading_origins.pop()


def _register_failure(origin: PluginOrigin, file: Path | None, error: BaseException) -> None:
    """Record `error` under the names that the text of `file` registers, since the file did not run."""
    stem = re.sub(r"[^A-Za-z0-9_.+-]", "-", file.stem if file else origin.module).strip("_.+-")[:50] or "plugin"
    message = f"{file or origin} failed to import: {format_error(error)}"
    log.debug("%s", message, exc_info=error)
    entry = RegistryEntry(origin, None, SourceScan(""), SourceScan(""), message)
    matches = _REGISTRATION_CALL.findall(file.read_bytes()) if file else []
    registrations: list[Any] = [(kind.decode(), name.decode(errors="replace")) for kind, name in matches]
    for kind, name in registrations or [("defense", stem)]:
        is_available = _is_valid_name(kind, name) and name not in _entries[kind]
        _entries[kind][name if is_available else f"{stem}.failed"] = entry


def _unregister(origin: PluginOrigin) -> None:
    for kind, entries in _entries.items():
        _entries[kind] = {name: entry for name, entry in entries.items() if entry.origin != origin}
