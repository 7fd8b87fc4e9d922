"""A row is one defense on one detector. This module has its state, and the stages that attack and score rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple, cast

from dgap_bench.core.defense import Defense
from dgap_bench.datasets.suite import Label
from dgap_bench.engine.engine import Engine
from dgap_bench.engine.failures import plugin_boundary, report_failure, require_results
from dgap_bench.engine.tasks import AttackTask, AudioRef, PluginRef, ScoreTask, make_plugin_ref
from dgap_bench.evaluation.corpus import SplitAudio
from dgap_bench.evaluation.defense_plan import DefensePlan
from dgap_bench.evaluation.detector_plan import AttackPlan, DetectorPlan
from dgap_bench.evaluation.selection import Choice
from dgap_bench.plugins.factory import build_plugin
from dgap_bench.plugins.spec import format_parameters
from dgap_bench.results.schema import CLEAN, WORST, RowId, ScoreRow
from dgap_bench.results.worst_case import SELECTION_DRAW, select_worst_case
from dgap_bench.utils.errors import PluginError

MAX_EXAMPLES = 32


class LabeledAudio(NamedTuple):
    """An utterance to score, under the attack labelled `attack`."""

    attack: str
    label: Label
    audio: AudioRef


@dataclass(frozen=True)
class DetectorSetup:
    """One detector and the audio that it is evaluated on. All rows of the detector share it."""

    detector: DetectorPlan
    splits: Mapping[str, SplitAudio]
    system_by_utterance: Mapping[str, str]
    _refs: dict[tuple[type, str], PluginRef] = field(default_factory=dict)

    @property
    def ref(self) -> PluginRef:
        """The detector's reference. Raises `PluginError` if it failed to load."""
        if self.detector.ref is None:
            raise PluginError(self.detector.error)
        return self.detector.ref

    def without_attacks(self) -> DetectorSetup:
        """Return a copy with no attack on the test split."""
        info = self.detector.info.model_copy(update={"attacks": {}, "worst": []})
        return replace(self, detector=replace(self.detector, attacks={}, info=info))

    def get_defense_ref(self, defense: Defense) -> PluginRef:
        """Return the reference to `defense`. A setting is fingerprinted once, so that all stages use the same keys."""
        with plugin_boundary():
            key = type(defense), format_parameters(defense.parameters())
            if key not in self._refs:
                self._refs[key] = make_plugin_ref("defense", defense)
        return self._refs[key]

    def make_score_tasks(self, defense: Defense, items: Iterable[LabeledAudio], draw: int = 0) -> list[ScoreTask]:
        """Return the tasks that score `items` behind `defense`, with the noise of `draw`."""
        defense_ref = self.get_defense_ref(defense)
        return [ScoreTask(self.ref, defense_ref, item.audio, draw) for item in items]

    def select_examples(self, spoof: AudioRef) -> tuple[AudioRef, ...]:
        """Return calibration spoofs of the system that made `spoof` or, if there are none, of all systems."""
        systems, spoofs = self.system_by_utterance, self.splits["calibration"].spoof
        matches = [audio for audio in spoofs if systems.get(audio.utterance) == systems.get(spoof.utterance)]
        return tuple(matches or spoofs)[:MAX_EXAMPLES]


@dataclass(eq=False)
class Row:
    """The stages fill in the fields after `plan`. A row with an `error` is skipped, and all its cells fail."""

    setup: DetectorSetup
    plan: DefensePlan
    error: PluginError | None = None
    attack_errors: dict[str, str] = field(default_factory=dict)
    """Attack label → why that cell failed."""
    attacked: dict[tuple[str, str], list[AudioRef]] = field(default_factory=dict)
    """(split, attack label) → the attacked spoofs."""
    choice: Choice | None = None
    defense: Defense = field(init=False)
    calibration_scores: list[ScoreRow] = field(default_factory=list)
    scores: list[ScoreRow] = field(default_factory=list)
    selection_scores: list[ScoreRow] = field(default_factory=list)
    """The draw that selects the worst attack per utterance."""
    seconds_per_score: float | None = None
    """The mean over the clean test split."""

    @property
    def id(self) -> RowId:
        return RowId(self.setup.detector.label, self.plan.name, self.plan.variant)

    @property
    def attack_labels(self) -> list[str]:
        """The row's cells other than the clean one, `worst` included."""
        return self.setup.detector.info.list_attacks(self.plan.name)

    @contextmanager
    def isolate_errors(self) -> Iterator[None]:
        """Record a plugin's error in the block as this row's. Any other error propagates."""
        try:
            yield
        except PluginError as error:
            report_failure(error)
            self.error = self.error or error

    def build_defense(self, setting: Mapping[str, Any]) -> Defense:
        """Return the defense with the plan's fixed parameters and `setting`."""
        if self.plan.cls is None:
            raise PluginError(self.plan.error)
        with plugin_boundary():
            return cast(Defense, build_plugin("defense", self.plan.name, {**self.plan.fixed, **setting}))

    def list_attacks(self, split: str) -> dict[str, AttackPlan]:
        """Return the attacks on `split` by label. The calibration split is attacked only for tuning."""
        detector = self.setup.detector
        if split == "test":
            return {label: detector.attacks[label] for label in self.attack_labels if label != WORST}
        if self.plan.tuned_on:
            return {self.plan.tuned_on: detector.variants_tune_on[self.plan.tuned_on]}
        return detector.tune_on if self.plan.is_tuned else {}

    def make_attack_tasks(self, split: str, attack: AttackPlan) -> list[AttackTask]:
        """Return the tasks of `attack` on the spoofs of `split`. Those of a non-adaptive attack have no defense."""
        setup = self.setup
        if attack.ref is None:
            raise PluginError(attack.error)
        defense = setup.get_defense_ref(self.defense) if attack.info.adaptive else None
        spoof_limit = attack.info.spoofs if split == "test" or self.plan.tuned_on else None
        tasks = []
        for spoof in setup.splits[split].spoof[:spoof_limit]:
            examples = setup.select_examples(spoof) if attack.learns else ()
            tasks.append(AttackTask(setup.ref, defense, spoof, attack.ref, attack.surrogate_detectors, examples))
        return tasks

    def get_audio(self, split: str) -> dict[str, list[LabeledAudio]]:
        """Return the audio of `split` by attack label: `clean`, and then the attacks that have succeeded."""
        clean = self.setup.splits[split]
        items = {CLEAN: [LabeledAudio(CLEAN, "bonafide", audio) for audio in clean.bonafide]}
        items[CLEAN] += [LabeledAudio(CLEAN, "spoof", audio) for audio in clean.spoof]
        for label in self.list_attacks(split):
            if (split, label) in self.attacked:
                items[label] = [LabeledAudio(label, "spoof", audio) for audio in self.attacked[split, label]]
        return items

    def list_calibration_audio(self) -> list[LabeledAudio]:
        """Return the audio that a setting is judged on."""
        return [item for items in self.get_audio("calibration").values() for item in items]


def list_active(rows: Iterable[Row]) -> list[Row]:
    """Return the `rows` that have not failed."""
    return [row for row in rows if row.error is None]


def run_grouped[K, T, R](run: Callable[[list[T]], list[R]], groups: Mapping[K, Sequence[T]]) -> dict[K, list[R]]:
    """Pass the tasks of all `groups` to one call of the engine's method `run`, and return the results by group."""
    results = iter(run([task for tasks in groups.values() for task in tasks]))
    return {key: list(islice(results, len(tasks))) for key, tasks in groups.items()}


def run_attacks(
    engine: Engine, rows: Sequence[Row], *, adaptive: bool, splits: Sequence[str] = ("calibration", "test")
) -> None:
    """Run the `adaptive` or the non-adaptive attacks of `rows` on `splits`, and fill in `Row.attacked`."""

    @contextmanager
    def isolate_errors(row: Row, split: str, label: str) -> Iterator[None]:
        """A failed attack costs its cell, or the whole row if that is tuned on it."""
        with row.isolate_errors():
            try:
                yield
            except PluginError as error:
                if split != "test":
                    raise
                row.attack_errors[label] = report_failure(error)

    tasks = {}
    for row in list_active(rows):
        for split in splits:
            for label, attack in row.list_attacks(split).items():
                if attack.info.adaptive == adaptive:
                    with isolate_errors(row, split, label):
                        tasks[row, split, label] = row.make_attack_tasks(split, attack)
    for (row, split, label), results in run_grouped(engine.attack, tasks).items():
        with isolate_errors(row, split, label):
            row.attacked[split, label] = require_results(results)


def score_rows(engine: Engine, rows: Sequence[Row]) -> None:
    """Score all audio of `rows` behind their defenses, and fill in their scores."""
    audio = {row: _group_audio_to_score(row) for row in list_active(rows)}
    tasks = {}
    for row, groups in audio.items():
        with row.isolate_errors():
            for (name, draw), items in groups.items():
                tasks[row, name, draw] = row.setup.make_score_tasks(row.defense, items, draw)
    results = run_grouped(engine.score, tasks)
    for row in list_active(rows):
        with row.isolate_errors():
            scores: dict[str, list[list[ScoreRow]]] = {}
            for (name, draw), items in audio[row].items():
                scored = []
                for item, score in zip(items, require_results(results[row, name, draw]), strict=True):
                    scored.append(ScoreRow(*row.id, item.attack, item.audio.utterance, item.label, *score))
                scores.setdefault(name, []).append(scored)
            _assign_scores(row, scores)
            row.seconds_per_score = fmean(engine.measure_seconds(tasks[row, CLEAN, 0]))


_CALIBRATION = ""  # no attack has this label


def _group_audio_to_score(row: Row) -> dict[tuple[str, int], list[LabeledAudio]]:
    """Return the audio by (name, draw). A name is _CALIBRATION or the label of a cell."""
    test_audio, detector = row.get_audio("test"), row.setup.detector
    groups = {(_CALIBRATION, 0): row.list_calibration_audio()}
    for label, items in test_audio.items():
        submissions = 1 if label == CLEAN else detector.attacks[label].info.submissions
        for draw in (0, *(SELECTION_DRAW - index for index in range(1, submissions))):
            groups[label, draw] = items
    if WORST in row.attack_labels and all(label in test_audio for label in detector.info.worst):
        labels = CLEAN, *detector.info.worst
        spoofs = [[item for item in test_audio[label] if item.label == "spoof"] for label in labels]
        spoof_count = min(map(len, spoofs))
        groups[WORST, SELECTION_DRAW] = [item for items in spoofs for item in items[:spoof_count]]
    return groups


def _assign_scores(row: Row, scores: dict[str, list[list[ScoreRow]]]) -> None:
    """`scores` has one list per name and draw. Of several submissions of a file, the highest score counts."""
    (row.calibration_scores,) = scores.pop(_CALIBRATION)
    (row.selection_scores,) = scores.pop(WORST, [[]])
    for draws in scores.values():
        row.scores += [max(group, key=lambda item: item.score) for group in zip(*draws, strict=True)]
    row.scores += select_worst_case(row.scores, row.selection_scores)
    if WORST in row.attack_labels and not row.selection_scores:
        errors = row.attack_errors
        errors[WORST] = next(errors[label] for label in row.setup.detector.info.worst if label in errors)
