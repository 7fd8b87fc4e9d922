"""The output of `list`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from dgap_bench.core.purifier import BUNDLED_PURIFIER_NAMES
from dgap_bench.datasets.suite import BUILT_IN_SUITES, load_suite
from dgap_bench.detectors.official import OFFICIAL_DETECTORS, find_checkpoint
from dgap_bench.detectors.trained import BUNDLED_DETECTORS
from dgap_bench.plugins.registry import PluginKind, RegistryEntry, get_entries
from dgap_bench.reporting.document import Block, BulletList, Heading
from dgap_bench.utils.errors import UserError


def build_catalog_blocks(weights: Path | None) -> Iterator[Block]:
    """Yield a list per kind of plugin, and the suites. `weights` is the directory to search for checkpoints."""
    detectors = {name: _describe_checkpoint(name, weights) for name in OFFICIAL_DETECTORS}
    detectors |= dict.fromkeys(BUNDLED_DETECTORS, "A small detector for the demo. Bundled with the package.")
    sections = {
        "detectors": detectors | _describe_plugins("detector"),
        "defenses": _describe_plugins("defense"),
        "attacks": _describe_plugins("attack"),
        "purifiers": dict.fromkeys(BUNDLED_PURIFIER_NAMES, "Bundled with the package.") | _describe_plugins("purifier"),
        "suites": {name: load_suite(name).description for name in BUILT_IN_SUITES},
    }
    for title, descriptions in sections.items():
        yield Heading(title)
        yield BulletList([f"{name}: {description}" for name, description in descriptions.items()])


def _describe_checkpoint(name: str, weights: Path | None) -> str:
    try:
        return f"Weights: {find_checkpoint(name, weights)}"
    except UserError:
        return f"{OFFICIAL_DETECTORS[name].file_name} is not in the weights directory."


def _describe_plugins(kind: PluginKind) -> dict[str, str]:
    return {name: entry.error or _describe_entry(kind, entry) for name, entry in get_entries(kind).items()}


def _describe_entry(kind: PluginKind, entry: RegistryEntry) -> str:
    if kind == "detector":
        return f"From {entry.origin}."
    tuned = {*getattr(entry.factory, "grid", ()), *getattr(entry.factory, "fitted", ())}
    parameters = [f"{name} (tuned)" if name in tuned else name for name in entry.factory.get_parameter_names()]
    summary = inspect.cleandoc(entry.factory.__doc__ or "").partition("\n")[0].replace("`", "")
    return f"{summary} Parameters: {', '.join(parameters)}." if parameters else summary
