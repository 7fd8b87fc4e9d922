"""The schemas of a run's per-utterance scores and of run.json. Field names are part of the stored format."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from dgap_bench.datasets.suite import Label
from dgap_bench.plugins.spec import format_parameters
from dgap_bench.utils.schemas import Name, Record, make_version_validator

CLEAN = "clean"
WORST = "worst"
UNDEFENDED = "none"
TUNED_ON = "tuned_on"
"""The pseudo-parameter of a defense that names the adaptive attack to tune it on."""


def format_variant(overrides: Mapping[str, Any], tuned_on: str | None) -> str:
    """Return the `variant` of a row whose defense has the parameter `overrides` and is tuned on `tuned_on`."""
    return format_parameters({**overrides, TUNED_ON: tuned_on} if tuned_on else overrides)


class RowId(NamedTuple):
    """Identifies a table row: one defense on one detector. `variant` lists the overridden parameters."""

    detector: str
    defense: str
    variant: str

    def with_defense(self, defense: str) -> RowId:
        """Return the id of the row of `defense` with the same detector and variant."""
        return self._replace(defense=defense)


class ScoreKey(NamedTuple):
    """Identifies one score within a split."""

    row_id: RowId
    attack: str
    utterance: str


class ScoreRow(NamedTuple):
    """One line of scores.csv. A higher `score` means bonafide. Only a gate has `gap` and `flagged`."""

    detector: str
    defense: str
    variant: str
    attack: str
    utterance: str
    label: Label
    score: float
    gap: float | None
    flagged: bool | None

    @property
    def row_id(self) -> RowId:
        """The table row that this score belongs to."""
        return RowId(self.detector, self.defense, self.variant)

    @property
    def cell_key(self) -> tuple[RowId, str]:
        """The key of this score's cell in `Results.cells`."""
        return self.row_id, self.attack

    @property
    def key(self) -> ScoreKey:
        """The identity of this score within its split."""
        return ScoreKey(self.row_id, self.attack, self.utterance)


class PluginInfo(Record):
    """A plugin's name and parameters, and the hashes of its `source` and `assets`."""

    name: str
    parameters: dict[str, Any] = {}
    source: str = ""
    assets: dict[str, str] = {}


class AttackInfo(PluginInfo):
    """An attack's budget and scope.

    `spoofs` and `bonafide` limit the utterance counts, and `without` lists the detectors and defenses to skip.
    """

    adaptive: bool = False
    norm: str | None = None
    eps: float | None = None
    spoofs: int | None = None
    bonafide: int | None = None
    without: list[str] = []
    submissions: int = 1
    other_detectors: list[str] = []

    def is_within(self, other: AttackInfo) -> bool:
        """Return whether this attack may count toward a worst case with the budget of `other`."""
        is_bounded = self.eps is not None and other.eps is not None and self.eps <= other.eps
        return is_bounded and self.norm == other.norm and self.submissions == 1


class DetectorInfo(PluginInfo):
    """A detector, with the attacks that it was evaluated and tuned on, by label."""

    checkpoint: str | None = None
    """The git blob id of the weights file."""
    has_gradients: bool = True
    attack_precision: str = "float32"
    attacks: dict[str, AttackInfo] = {}
    tuned_on: dict[str, AttackInfo] = {}
    variants_tuned_on: dict[str, AttackInfo] = {}
    worst: list[str] = []
    """The attacks that make up the worst case."""
    missed_spoofs: dict[str, list[str]] = {}
    """Split → the spoofs that were excluded because the detector misclassifies them with no attack."""

    def list_attacks(self, defense: str) -> list[str]:
        """Return the attack labels of the cells of `defense`, with `worst` if it applies and without `clean`."""
        labels = [label for label, attack in self.attacks.items() if defense not in attack.without]
        return [*labels, WORST] if self.worst and set(self.worst) <= set(labels) else labels

    def get_bonafide_limit(self, attack: str) -> int | None:
        """Return the number of bonafide utterances in the cells of `attack`, or None for all."""
        labels = self.worst if attack == WORST else [attack]
        limits = [self.attacks[label].bonafide for label in labels if label in self.attacks]
        return min(filter(None, limits), default=None)


class Tuning(Record):
    """The result of a grid search over `settings` settings. `y` is the objective of Eq. 17, in percent."""

    settings: int
    predicted_y: float
    measured_y: float
    """From an evaluation of the selected setting, on the calibration split."""
    attack: str | None = None
    """The adaptive attack that replaced the suite's `tune_on`."""
    at_grid_end: list[str] = []
    """The parameters whose selected value is at an end of their grid, so that a wider grid may do better."""


class RowInfo(PluginInfo):
    """One defense on one detector. `set_by_hand` holds the user's parameter overrides."""

    detector: str
    variant: str
    set_by_hand: dict[str, Any] = {}
    tuning: Tuning | None = None
    seconds_per_score: float | None = None
    errors: dict[str, str] = {}
    """Attack → the error message of a cell that has no scores."""

    @property
    def id(self) -> RowId:
        """The identity of this row in tables and score files."""
        return RowId(self.detector, self.name, self.variant)


class SuiteInfo(Record):
    """The identity of a run's suite, and the codec `channel` that its audio passes after the attack."""

    name: Name
    version: int
    description: str
    sha256: str
    channel: str | None = None


class RunInfo(Record):
    """The content of run.json: how the scores were computed."""

    format_version: Annotated[int, make_version_validator(1)] = 1
    request: str
    """A hash of the run's configuration, which distinguishes a repeat of this run from another run."""
    suite: SuiteInfo
    seed: int
    limit: int | None
    numerics: int
    audio_sha256: dict[str, str]
    versions: dict[str, str]
    hardware: dict[str, str]
    detectors: dict[str, DetectorInfo]
    left_out: list[str]
    """The suite's detectors whose weights were not found."""
    rows: list[RowInfo]
    bare_seconds_per_score: dict[str, float] = {}
    """Detector → its undefended latency, on the clean test split (in 0.1.0, the calibration split)."""
    units_computed: int
    units_reused: int

    def compute_relative_cost(self, row: RowInfo) -> float | None:
        """Return the latency of `row` divided by the undefended detector's, which carries over to other machines."""
        undefended_id = RowId(row.detector, UNDEFENDED, "")
        latencies = {other.id: other.seconds_per_score for other in self.rows}
        baseline = latencies.get(undefended_id, self.bare_seconds_per_score.get(row.detector))
        return row.seconds_per_score / baseline if baseline and row.seconds_per_score else None
