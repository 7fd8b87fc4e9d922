"""Hashes of everything about a plugin that can change a result."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dgap_bench.core.plugin import Plugin
from dgap_bench.detectors.base import Detector
from dgap_bench.plugins.file_access import get_source_key
from dgap_bench.plugins.registry import PLUGIN_KINDS, RegistryEntry, get_entries
from dgap_bench.plugins.source_hashing import is_built_in
from dgap_bench.plugins.spec import HUGGING_FACE_PREFIX, to_jsonable
from dgap_bench.plugins.state_hashing import StateEncoder, hash_array
from dgap_bench.utils.hashing import hash_file, hash_json


@dataclass(frozen=True)
class Fingerprint:
    """The identity of a plugin or detector."""

    source: str
    """A hash of its code, and of the modules and plugins that it uses."""
    assets: dict[str, str]
    """The SHA-256 of each asset, by attribute path."""
    state: str
    """A hash of its parameters and of the values that it holds."""
    files: tuple[Path, ...]
    """The local paths of the assets."""
    plugin_sources: tuple[str, ...] = ()
    """The `source` of the plugin and of its parts, except the built-in ones."""
    source_files: frozenset[str] = frozenset()
    """The third-party source files behind `source`, as `get_source_key` names them."""

    @property
    def is_third_party(self) -> bool:
        """Whether any of the code is not built in."""
        return bool(self.plugin_sources or self.source_files)

    @property
    def key(self) -> str:
        """The hash that identifies the plugin in the store."""
        return hash_json(self.source, self.assets, self.state)


def hash_calibrated_defense(defense: Plugin) -> dict[str, str]:
    """Return the hashes of `defense` that a calibration stores. It outlives releases, so built-in code is omitted."""
    fingerprint = fingerprint_plugin(defense, for_calibration=True)
    sources = fingerprint.plugin_sources
    return fingerprint.assets | ({"plugin source": hash_json(sources)} if sources else {})


def hash_calibrated_detector(detector: Detector) -> str:
    """Return the hash of `detector` that a calibration stores."""
    return fingerprint_detector(detector, for_calibration=True).key


def fingerprint_plugin(plugin: Plugin, for_calibration: bool = False, parents: tuple[Plugin, ...] = ()) -> Fingerprint:
    """Return the fingerprint of a defense, attack or purifier. `parents` hold `plugin`, which may refer back to them.

    It ignores comments, docstrings and formatting, except `for_calibration`: that format hashes the source's bytes.
    """
    cls, parameters, parents = type(plugin), plugin.parameters(), (*parents, plugin)
    entries = [entry for kind in PLUGIN_KINDS for entry in get_entries(kind).values() if entry.factory is cls]
    paths = {name: value for name, value in parameters.items() if isinstance(value, Path) and value.exists()}
    files = _expand_directories({name: plugin.asset(name) for name in plugin.assets} | paths)
    parts = {name: fingerprint_plugin(part, for_calibration, parents) for name, part in plugin.parts().items()}
    assets = {name: hash_file(path) for name, path in files.items()}
    assets |= {f"{name}.{asset}": sha256 for name, part in parts.items() for asset, sha256 in part.assets.items()}
    # The source, assets and parameters of a built-in plugin determine everything that it holds.
    built_in = cls.__module__.startswith("dgap_bench.") and all(is_built_in(entry.origin.module) for entry in entries)
    attributes = {name: value for name, value in vars(plugin).items() if name not in (*parameters, "detector")}
    values = to_jsonable({name: value for name, value in parameters.items() if name not in paths})
    encoded = None if built_in else _encode_state([attributes, cls], cls.__module__, for_calibration, parents)
    state = hash_json(cls.__qualname__, values, {name: part.state for name, part in parts.items()}, encoded)
    digests, source_files = _collect_sources(entries, for_calibration)
    source = hash_json(digests, sorted({part.source for part in parts.values()}))
    all_files, plugin_sources = tuple(files.values()), set() if built_in else {source}
    for part in parts.values():
        all_files += part.files
        source_files |= part.source_files
        plugin_sources.update(part.plugin_sources)
    return Fingerprint(source, assets, state, all_files, tuple(sorted(plugin_sources)), source_files)


def fingerprint_detector(detector: Detector, for_calibration: bool = False) -> Fingerprint:
    """Return the fingerprint of `detector`. `for_calibration` is as in `fingerprint_plugin`."""
    if checkpoint := detector.checkpoint:
        return Fingerprint("", {"checkpoint": checkpoint.sha256}, hash_json(detector.window), (checkpoint.path,))
    if detector.name.startswith(HUGGING_FACE_PREFIX):
        directory = Path(detector.name.removeprefix(HUGGING_FACE_PREFIX))
        tensors = (*detector.named_parameters(), *detector.named_buffers())
        assets = {"weights": hash_json({name: hash_array(tensor) for name, tensor in tensors})}
        state = hash_json(detector.window, getattr(detector.network, "settings", None))
        return Fingerprint("", assets, state, tuple(filter(Path.is_file, directory.glob("*"))))
    entry = get_entries("detector")[detector.name]
    paths = {key: Path(str(value)) for key, value in detector.settings.items() if os.path.isfile(str(value))}  # noqa: PTH113
    files = _expand_directories(entry.factory.fetch_assets() | paths)
    values = _encode_state(detector.network, getattr(entry.factory.network, "__module__", ""), for_calibration)
    state = hash_json(detector.name, detector.window, to_jsonable(detector.settings), values)
    assets = {name: hash_file(path) for name, path in files.items()}
    digests, source_files = _collect_sources([entry], for_calibration)
    return Fingerprint(hash_json(digests), assets, state, tuple(files.values()), source_files=source_files)


def _expand_directories(paths: Mapping[str, Path]) -> dict[str, Path]:
    """Return `paths` with each directory replaced by all the files under it."""
    files = {name: path for name, path in paths.items() if path.is_file()}
    for name, directory in paths.items():
        for path in filter(Path.is_file, sorted(directory.rglob("*"))):
            files[f"{name}/{path.relative_to(directory).as_posix()}"] = path
    return files


def _encode_state(value: object, module: str, for_calibration: bool, parents: tuple[Plugin, ...] = ()) -> object:
    def hash_plugin(plugin: Plugin) -> str:
        return "" if plugin in parents else fingerprint_plugin(plugin, for_calibration, parents).key

    # A decorator such as `functools.cache` copies the function's docstring to an attribute.
    return StateEncoder(module, hash_plugin, ignored_attributes=() if for_calibration else ("__doc__",)).encode(value)


def _collect_sources(roots: Iterable[RegistryEntry], for_calibration: bool) -> tuple[list[str], frozenset[str]]:
    """Return the source digests and third-party source files of `roots` and of the plugins that they load by name."""
    entries, digests, files = list(roots), set(), set[str]()
    for entry in entries:
        sources = entry.calibration_sources if for_calibration else entry.sources
        digests.add(sources.digest)
        if not is_built_in(entry.origin.module):
            # Code from a notebook has no file, so its module's name is used instead.
            files.update([*map(get_source_key, sources.files)] or [entry.origin.module])
        for kind in PLUGIN_KINDS:
            loaded = (other for name, other in get_entries(kind).items() if (kind, name) in sources.loads)
            entries += [other for other in loaded if other not in entries]
    return sorted(digests), frozenset(files)
