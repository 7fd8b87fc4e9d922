"""Every metric of a run, as a pure function of its per-utterance scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from dgap_bench.datasets.suite import Label
from dgap_bench.metrics.bootstrap import compute_eer_interval
from dgap_bench.metrics.eer import compute_eer, compute_error_rates
from dgap_bench.metrics.objective import combine_eers
from dgap_bench.results.details import Details
from dgap_bench.results.schema import CLEAN, RowId, RowInfo, RunInfo, ScoreRow
from dgap_bench.utils.schemas import Record


class Cell(Record):
    """One detector behind one defense, under one attack. Rates are in percent."""

    detector: str
    defense: str
    variant: str
    attack: str
    n_bonafide: int = 0
    n_spoof: int = 0
    eer: float | None = None
    eer_low: float | None = None
    eer_high: float | None = None
    threshold: float | None = None
    """τ: the equal-error threshold of the clean calibration split. The next three rates are measured at it."""
    false_reject: float | None = None
    false_accept: float | None = None
    attack_success: float | None = None
    """The percentage of the spoofs rejected when clean that are accepted when attacked."""
    flagged_bonafide: float | None = None
    flagged_spoof: float | None = None
    error: str | None = None


@dataclass(frozen=True)
class Results:
    """The scores of a run's test and calibration splits, and the metrics that follow from them."""

    info: RunInfo
    scores: Sequence[ScoreRow]
    calibration_scores: Sequence[ScoreRow]
    selection_scores: Sequence[ScoreRow] = ()
    """The scores under a second draw of the defense's noise, which select each utterance's worst attack."""
    details: Details | None = None

    @cached_property
    def _groups(self) -> dict[tuple[str, RowId, str, Label], list[ScoreRow]]:
        """(split, row, attack, label) → scores."""
        groups: dict[tuple[str, RowId, str, Label], list[ScoreRow]] = defaultdict(list)
        for split, scores in (("test", self.scores), ("calibration", self.calibration_scores)):
            for score in scores:
                groups[split, score.row_id, score.attack, score.label].append(score)
        return groups

    def get_classes(self, row: RowId, attack: str) -> tuple[list[ScoreRow], list[ScoreRow]]:
        """Return the bonafide and the spoof scores of `row` under `attack`, on the test split."""
        limit = self.info.detectors[row.detector].get_bonafide_limit(attack)
        return self._groups["test", row, CLEAN, "bonafide"][:limit], self._groups["test", row, attack, "spoof"]

    def get_calibration_classes(self, row: RowId, attack: str) -> tuple[list[ScoreRow], list[ScoreRow]]:
        """Return the bonafide and the spoof scores of `row` under `attack`, on the calibration split."""
        return self._groups["calibration", row, CLEAN, "bonafide"], self._groups["calibration", row, attack, "spoof"]

    @cached_property
    def cells(self) -> dict[tuple[RowId, str], Cell]:
        """(row, attack) → its metrics, `clean` included."""
        rows, detectors = self.info.rows, self.info.detectors
        pairs = ((row, attack) for row in rows for attack in (CLEAN, *detectors[row.detector].list_attacks(row.name)))
        return {(row.id, attack): _compute_cell(self, row, attack) for row, attack in pairs}

    @property
    def failed(self) -> list[Cell]:
        """The cells that have an error instead of metrics."""
        return [cell for cell in self.cells.values() if cell.error]

    def y(self, row: RowId, attacks: Iterable[str]) -> float | None:
        """Return the clean EER of `row` plus its mean EER under `attacks` (Eq. 17), or None if one is missing."""
        cells = [self.cells.get((row, attack)) for attack in (CLEAN, *attacks)]
        eers = [cell.eer for cell in cells if cell and cell.eer is not None]
        return combine_eers(eers[0], eers[1:]) if len(eers) == len(cells) > 1 else None


def _compute_cell(results: Results, row: RowInfo, attack: str) -> Cell:
    cell = Cell(detector=row.detector, defense=row.name, variant=row.variant, attack=attack)
    if attack in row.errors:
        return cell.model_copy(update={"error": row.errors[attack]})
    bonafide, spoof = results.get_classes(row.id, attack)
    scores = get_scores(bonafide), get_scores(spoof)
    _, threshold = compute_eer(*map(get_scores, results.get_calibration_classes(row.id, CLEAN)))
    cell.n_bonafide, cell.n_spoof = len(bonafide), len(spoof)
    cell.eer, cell.threshold = compute_eer(*scores).eer, threshold
    cell.eer_low, cell.eer_high = compute_eer_interval(*scores)
    cell.false_reject, cell.false_accept = compute_error_rates(*scores, threshold)
    cell.flagged_bonafide = _compute_percentage([score.flagged for score in bonafide if score.flagged is not None])
    cell.flagged_spoof = _compute_percentage([score.flagged for score in spoof if score.flagged is not None])
    if attack != CLEAN:
        _, clean_spoof = results.get_classes(row.id, CLEAN)
        rejected = {score.utterance for score in clean_spoof if score.score < threshold}
        successes = [score.score >= threshold for score in spoof if score.utterance in rejected]
        cell.attack_success = _compute_percentage(successes)
    return Cell.model_validate(dict(cell))


def get_scores(rows: Iterable[ScoreRow]) -> list[float]:
    """Return the `score` column of `rows`."""
    return [row.score for row in rows]


def _compute_percentage(events: Sequence[bool]) -> float | None:
    return 100 * sum(events) / len(events) if events else None
