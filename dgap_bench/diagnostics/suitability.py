"""The checks of `check-detector`: whether a detector and a purifier suit a corpus."""

from typing import Literal, NamedTuple

from dgap_bench.evaluation.preflight import INVERTED_EER, NEAR_CHANCE_EER
from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN, RowId

MAX_EER_INCREASE = 5  # Percentage points that purification may add to the clean EER.


class Suitability(NamedTuple):
    """The detector's `problem`, if any, and the `usable_rows`, whose purification keeps the clean EER low."""

    problem: Literal["inverted", "near chance"] | None
    usable_rows: list[RowId]


def assess_suitability(results: Results, rows: list[RowId]) -> Suitability:
    """Assess the clean EERs of `rows` in `results`. The first row is undefended, and the others are purified."""
    undefended_eer, *purified_eers = (results.cells[row, CLEAN].eer or 0.0 for row in rows)
    if undefended_eer >= NEAR_CHANCE_EER:
        return Suitability("inverted" if undefended_eer > INVERTED_EER else "near chance", [])
    max_eer = undefended_eer + MAX_EER_INCREASE
    return Suitability(None, [row for row, eer in zip(rows[1:], purified_eers, strict=True) if eer <= max_eer])
