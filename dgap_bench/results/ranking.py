"""The ranking of defenses by their clean EER plus their worst-case EER."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dgap_bench.metrics.eer import Floats
from dgap_bench.metrics.paired import bootstrap_eer_sums, is_within_noise
from dgap_bench.results.results import Cell, Results, get_scores
from dgap_bench.results.schema import CLEAN, WORST, DetectorInfo, RowInfo

BROKEN_EER = 50  # Percent. At this EER, a detector is at chance level.
MIN_SPOOF_COUNT = 100  # A ranking on fewer spoofs is provisional.
TIE_DECIMALS = 9  # Metrics that agree to this many decimals differ only by rounding error.


@dataclass(frozen=True)
class RowMetrics:
    """The metrics of one `row` of `results`, in percent. Rows of several runs can be ranked together."""

    results: Results
    row: RowInfo
    y_attacks: Sequence[str] | None = field(default=None, kw_only=True)
    """The attacks that `y` averages over. The default is the run's non-adaptive attacks."""

    @property
    def detector(self) -> DetectorInfo:
        """The record of the row's detector."""
        return self.results.info.detectors[self.row.detector]

    @property
    def objective_attacks(self) -> Sequence[str]:
        """`y_attacks`, or its default."""
        return list_attack_labels(self.detector, adaptive=False) if self.y_attacks is None else self.y_attacks

    @property
    def y(self) -> float | None:
        """The objective of Eq. 17 over `objective_attacks`, or None if a cell is missing."""
        return self.results.y(self.row.id, self.objective_attacks)

    @property
    def total(self) -> float | None:
        """The clean EER plus the worst-case EER, or None if either is missing."""
        return self.results.y(self.row.id, [WORST])

    @cached_property
    def resampled_totals(self) -> Floats:
        """The bootstrap distribution of `total`."""
        classes = (map(get_scores, self.results.get_classes(self.row.id, attack)) for attack in (CLEAN, WORST))
        return bootstrap_eer_sums(*((bonafide, spoof) for bonafide, spoof in classes))

    def get_cell(self, attack: str) -> Cell | None:
        """Return the row's cell under `attack`, or None if the run has none."""
        return self.results.cells.get((self.row.id, attack))


def list_attack_labels(detector: DetectorInfo, *, adaptive: bool) -> list[str]:
    """Return the labels of the `adaptive`, or else the non-adaptive, attacks on `detector`."""
    return [label for label, attack in detector.attacks.items() if attack.adaptive == adaptive]


def is_broken(eer: float) -> bool:
    """Return whether `eer` (percent) is at chance level or worse."""
    return eer >= BROKEN_EER


def make_sort_key(metric: float | None) -> float:
    """Return a key for `metric` that ignores rounding error and sorts None last."""
    return math.inf if metric is None else round(metric, TIE_DECIMALS)


def sort_rows[Row: RowMetrics](rows: Iterable[Row]) -> list[Row]:
    """Return `rows` from best to worst, by `total` and then by `y`."""
    return sorted(rows, key=lambda row: (make_sort_key(row.total), make_sort_key(row.y)))


def compute_ranks(metrics: Sequence[float | None]) -> list[int | None]:
    """Return the rank of each of `metrics`, from 1 for the lowest. Ties share a rank, and None has no rank."""
    known = [metric for metric in metrics if metric is not None]
    tolerance = 10**-TIE_DECIMALS
    return [None if metric is None else 1 + sum(other < metric - tolerance for other in known) for metric in metrics]


def find_ranks_within_noise(row: RowMetrics, rows: Sequence[RowMetrics], spoof_count: int) -> list[int]:
    """Return the ranks of the other `rows` that a paired bootstrap over `spoof_count` spoofs cannot tell from `row`."""
    ranks, totals = compute_ranks([other.total for other in rows]), row.resampled_totals
    others = ((rank, other) for rank, other in zip(ranks, rows, strict=True) if rank and other is not row)
    return [rank for rank, other in others if is_within_noise(totals, other.resampled_totals, spoof_count)]
