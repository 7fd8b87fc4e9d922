"""A defense on one detector: its fixed parameters, and those that are left to tune."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dgap_bench.core.defense import Defense, Grid
from dgap_bench.datasets.paper import load_paper
from dgap_bench.datasets.suite import DefenseSettings, Suite
from dgap_bench.detectors.base import Detector
from dgap_bench.evaluation.detector_plan import get_import_error
from dgap_bench.plugins.factory import build_plugin, load_purifier, resolve_purifier_path
from dgap_bench.plugins.registry import get_entries, get_entry, get_plugin_name
from dgap_bench.plugins.spec import PluginSpec, to_jsonable
from dgap_bench.results.schema import TUNED_ON, format_variant
from dgap_bench.utils.devices import get_device
from dgap_bench.utils.errors import UserError

MAX_ADAPTIVE_SETTINGS = 64


@dataclass(frozen=True)
class DefensePlan:
    """`fixed` holds the user's parameters (`set_by_hand`) and the suite's. `cls` is None after an import `error`."""

    name: str
    set_by_hand: dict[str, Any]
    fixed: dict[str, Any]
    grid: Grid
    cls: type[Defense] | None = None
    error: str | None = None
    tuned_on: str | None = None
    """An adaptive attack that replaces the suite's `tune_on`."""
    portable_parameters: dict[str, Any] = field(default_factory=dict)
    """What is recorded instead of the paths in `fixed`, which are valid only on this machine."""

    @property
    def variant(self) -> str:
        return format_variant(self.set_by_hand, self.tuned_on)

    @property
    def is_tuned(self) -> bool:
        return bool(self.grid or (self.cls and set(self.cls.fitted) - set(self.fixed)))

    def build(self, detector: Detector, setting: Mapping[str, Any]) -> Defense:
        """Return the defense at `setting`, bound to `detector`. `fixed` wins, since a record only names a purifier."""
        defense: Defense = build_plugin("defense", self.name, {**setting, **self.fixed})
        return defense.bind(detector).to(get_device(detector))


def list_all_defenses(suite: Suite, attacks: Sequence[str] | None) -> list[PluginSpec]:
    """Return the registered defenses, and those variants of `suite` that are tuned on one of `attacks` (None: any)."""
    names = [name for name in get_entries("defense") if name not in suite.without]
    specs = [PluginSpec(name, {}) for name in names]
    attack_names = {PluginSpec.parse(attack).name for attack in attacks or ()}
    for name, settings in suite.defenses.items():
        if name in names and settings.variant and (attacks is None or settings.variant.tuned_on in attack_names):
            specs.append(PluginSpec(name, {TUNED_ON: settings.variant.tuned_on}))
    return specs


@dataclass(frozen=True)
class DefensePlanner:
    """Resolves defenses against `suite`. The other fields are those of `RunConfig`."""

    suite: Suite
    purifier: str | None = None
    weights: str | Path | None = None
    retune: bool = False

    def plan(self, defense: str | PluginSpec | Defense, detector: str = "") -> DefensePlan:
        """Plan `defense` for the detector labelled `detector`. All parameters of an instance count as set by hand."""
        if isinstance(defense, Defense):
            defense = PluginSpec(get_plugin_name("defense", type(defense)), defense.parameters())
        name, parameters = PluginSpec.parse(defense) if isinstance(defense, str) else defense
        overrides = dict(parameters)
        if error := get_import_error("defense", name):
            return DefensePlan(name, overrides, {}, {}, error=error)
        cls: type[Defense] = get_entry("defense", name).factory
        settings = self.suite.defenses.get(name, DefenseSettings())
        tuned_on, preset, portable, resolved = overrides.pop(TUNED_ON, None), settings.parameters, {}, {}
        if "purifier" in cls.get_parameter_names():
            overrides, preset = _add_purifier(overrides, self.purifier), _add_purifier(preset, self.suite.purifier)
            if purifier := (preset | overrides).get("purifier"):
                portable, resolved = {"purifier": str(purifier)}, {"purifier": self._resolve_purifier(str(purifier))}
                overrides |= portable if "purifier" in overrides else {}
                published = {} if self.retune else load_paper().get_setting(detector, name, resolved["purifier"])
                preset = {key: value for key, value in published.items() if key not in cls.fitted} | preset
        fixed = cls.validate_parameters(name, preset) | cls.validate_parameters(name, overrides | resolved)
        grid = dict(cls.grid)
        for key, values in (settings.grid | (settings.variant.grid if tuned_on and settings.variant else {})).items():
            grid[key] = [cls.validate_parameters(name, {key: value})[key] for value in values]
        grid = {key: values for key, values in grid.items() if key not in fixed}
        if tuned_on and not 1 < (count := math.prod(map(len, grid.values()))) <= MAX_ADAPTIVE_SETTINGS:
            limits = f"2 to {MAX_ADAPTIVE_SETTINGS} settings, since every setting is attacked"
            raise UserError(f"{name}:{TUNED_ON}={tuned_on} needs a grid of {limits}, and has {count:,}")
        set_by_hand = to_jsonable(cls.validate_parameters(name, overrides))
        return DefensePlan(name, set_by_hand, fixed, grid, cls, tuned_on=tuned_on, portable_parameters=portable)

    def _resolve_purifier(self, purifier: str) -> str:
        """A registered purifier's errors fail only its cells. Any other purifier must load now."""
        if PluginSpec.parse(purifier).name not in get_entries("purifier"):
            purifier = resolve_purifier_path(purifier, self.weights)
            load_purifier(purifier)
        return purifier


def _add_purifier(parameters: dict[str, Any], default: str | None) -> dict[str, Any]:
    return {"purifier": default, **parameters} if default else parameters
