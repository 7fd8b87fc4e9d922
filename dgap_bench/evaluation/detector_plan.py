"""A detector, with the attacks that run against it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dgap_bench.core.attack import Attack
from dgap_bench.core.probing import has_gradient
from dgap_bench.datasets.suite import Suite
from dgap_bench.detectors.official import OFFICIAL_DETECTORS, find_checkpoint
from dgap_bench.detectors.trained import BUNDLED_DETECTORS
from dgap_bench.engine.failures import plugin_boundary, report_failure
from dgap_bench.engine.tasks import PluginRef, make_detector_ref, make_plugin_ref
from dgap_bench.plugins.factory import build_plugin, load_detector
from dgap_bench.plugins.registry import PluginKind, get_entries, get_entry
from dgap_bench.plugins.spec import HUGGING_FACE_PREFIX, PluginSpec, format_parameters
from dgap_bench.results.schema import AttackInfo, DetectorInfo
from dgap_bench.utils.errors import PluginError, UserError, log, make_unknown_name_error
from dgap_bench.utils.timeouts import enforce_load_timeout


@dataclass(frozen=True)
class AttackPlan:
    """An attack on one detector. `ref` is None after an `error`, and `learns` is whether it overrides `learn`."""

    info: AttackInfo
    ref: PluginRef | None = None
    surrogate_detectors: tuple[PluginRef, ...] = ()
    error: str | None = None
    learns: bool = False


@dataclass(frozen=True)
class DetectorPlan:
    """A detector and its attacks, by label. `ref` is None after an `error`."""

    label: str
    info: DetectorInfo
    attacks: dict[str, AttackPlan]
    tune_on: dict[str, AttackPlan]
    variants_tune_on: dict[str, AttackPlan]
    ref: PluginRef | None
    error: str | None


def get_import_error(kind: PluginKind, name: str) -> str | None:
    """Return why the plugin `name` failed to import, if it did. An unknown name raises `UserError`."""
    if name not in get_entries(kind):
        raise make_unknown_name_error(kind, name, get_entries(kind))
    return get_entries(kind)[name].error


def list_available_detectors(suite: Suite, weights: Path) -> list[str]:
    """Return the detectors of `suite`, without the official ones whose checkpoints are not in `weights`."""
    names = [name for name in suite.detectors if name not in OFFICIAL_DETECTORS or _has_weights(name, weights)]
    if not names:
        files = ", ".join(OFFICIAL_DETECTORS[name].file_name for name in suite.detectors)
        raise UserError(f"no detector of suite {suite.name} has weights: {weights} has none of {files}; see --weights")
    return names


@dataclass(frozen=True)
class DetectorPlanner:
    """Resolves detectors and attacks against `suite`, with the checkpoints in `weights`."""

    suite: Suite
    weights: Path

    def plan(self, spec: str, attacks: Sequence[str] | None, variants_tune_on: Iterable[str]) -> DetectorPlan:
        """Plan the detector `spec` under `attacks` (None: the suite's), and the attacks that variants are tuned on."""
        name, overrides = PluginSpec.parse(spec)
        if attacks is None:
            settings = {attack: self.suite.get_attack_settings(attack, name) for attack in self.suite.attacks}
            attacks = [attack for attack in settings if name not in settings[attack].without]
        info, label, ref, failure = DetectorInfo(name=name), _format_label(name, overrides), None, None
        try:
            with enforce_load_timeout(name) if name in get_entries("detector") else nullcontext():
                detector = load_detector(spec, self.weights)
                label, ref = _format_label(detector.name, overrides), make_detector_ref(spec, detector)
                info = info.model_copy(update=ref.to_record())
                info.checkpoint = detector.checkpoint.git_blob if detector.checkpoint else None
                info.has_gradients = bool(info.checkpoint) or has_gradient(detector, torch.device("cpu"), share=0)
        except UserError:
            raise
        except Exception as error:
            ref, failure = None, report_failure(error)

        def plan_attacks(specs: Iterable[PluginSpec]) -> dict[str, AttackPlan]:
            return dict(self._plan_attack(attack, name, ref) for attack in specs)

        plans, tune_on = (plan_attacks(_select_attacks(texts, info)) for texts in (attacks, self.suite.tune_on))
        for attack in (attack for attack, plan in tune_on.items() if plan.info.adaptive):
            hint = f"Use -d NAME:tuned_on={attack} instead."
            raise UserError(f"suite {self.suite.name!r}: tune_on contains the adaptive attack {attack!r}. {hint}")
        variants = plan_attacks(PluginSpec(attack, {}) for attack in variants_tune_on)
        info.attacks, info.tuned_on, info.variants_tuned_on = (
            {attack: plan.info for attack, plan in group.items()} for group in (plans, tune_on, variants)
        )
        info.worst = self._list_worst_case_attacks(info.attacks, name, ref)
        return DetectorPlan(label, info, plans, tune_on, variants, ref, failure)

    def _list_worst_case_attacks(
        self, attacks: Mapping[str, AttackInfo], detector: str, detector_ref: PluginRef | None
    ) -> list[str]:
        """Return the `attacks` within the ranking's budget, or none if no adaptive attack is among those."""
        adaptive = [attack for attack in attacks.values() if attack.adaptive]
        if not adaptive or self.suite.worst == []:
            return []
        budget = adaptive[0]
        if ranking := self.suite.ranking_attacks:
            budget = self._plan_attack(PluginSpec(ranking[0], {}), detector, detector_ref)[1].info
        labels = [label for label, attack in attacks.items() if attack.is_within(budget)]
        return labels if any(attacks[label].adaptive for label in labels) else []

    def _plan_attack(self, spec: PluginSpec, detector: str, detector_ref: PluginRef | None) -> tuple[str, AttackPlan]:
        """Return the attack's label and plan."""
        name, overrides = spec
        if failure := get_import_error("attack", name):
            return _format_label(name, overrides), AttackPlan(AttackInfo(name=name), error=failure)
        cls, settings = get_entry("attack", name).factory, self.suite.get_attack_settings(name, detector)
        label = _format_label(name, cls.validate_parameters(name, overrides))
        parameters = cls.validate_parameters(name, {**settings.parameters, **overrides})
        try:
            with plugin_boundary():
                attack: Attack = build_plugin("attack", name, parameters)
                ref, budget = make_plugin_ref("attack", attack), attack.budget
        except PluginError as error:
            return label, AttackPlan(AttackInfo(name=name), error=report_failure(error))
        surrogates = () if cls.prepare is Attack.prepare else self._find_surrogate_detectors(detector_ref)
        recorded = settings.model_dump(include={"spoofs", "bonafide", "without"}) | ref.to_record()
        info = AttackInfo(name=name, adaptive=attack.adaptive, submissions=attack.submissions, **recorded)
        info.other_detectors = [surrogate.name for surrogate in surrogates]
        if budget:
            info.norm, info.eps = budget.norm, budget.eps
        return label, AttackPlan(info, ref, surrogates, learns=cls.learn is not Attack.learn)

    def _find_surrogate_detectors(self, target: PluginRef | None) -> tuple[PluginRef, ...]:
        """Return the suite's built-in detectors that have weights and are not `target`, or else the bundled ones."""
        suite, weights = self.suite, self.weights
        available = [name for name in suite.detectors if name in BUNDLED_DETECTORS or _has_weights(name, weights)]
        for names in (available, list(BUNDLED_DETECTORS)):
            refs = [make_detector_ref(name, load_detector(name, weights)) for name in names]
            if surrogates := [ref for ref in refs if not target or ref.fingerprint.assets != target.fingerprint.assets]:
                break
        return tuple(surrogates)


def _select_attacks(attacks: Sequence[str], detector: DetectorInfo) -> list[PluginSpec]:
    """Parse `attacks`. For a detector without gradients keep the gradient-free ones, or else use all of those."""
    specs = [PluginSpec.parse(attack) for attack in attacks]
    if detector.has_gradients or not specs:
        return specs
    for spec in specs:
        get_import_error("attack", spec.name)
    entries = get_entries("attack")
    gradient_free = [name for name, entry in entries.items() if not entry.error and not entry.factory.needs_gradients]
    selected = [spec for spec in specs if spec.name in gradient_free]
    selected = selected or [PluginSpec(name, {}) for name in gradient_free]
    if skipped := ", ".join(spec.name for spec in specs if spec.name not in gradient_free):
        replacements = ", ".join(spec.name for spec in selected)
        log.warning("%s has no gradients for %s; using %s.", detector.name, skipped, replacements)
    return selected


def _has_weights(name: str, weights: Path) -> bool:
    try:
        return bool(find_checkpoint(name, weights))
    except UserError:
        return False


def _format_label(name: str, overrides: Mapping[str, Any]) -> str:
    separator = "," if name.startswith(HUGGING_FACE_PREFIX) else ":"
    return f"{name}{separator}{format_parameters(overrides)}" if overrides else name
