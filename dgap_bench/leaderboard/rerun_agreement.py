"""Comparison of a re-run's scores with an entry's, within the differences that are measured between machines."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from dgap_bench.datasets.suite import Suite
from dgap_bench.leaderboard.rerun_sampling import ScorePair
from dgap_bench.results.schema import CLEAN
from dgap_bench.utils.errors import UserError, log

# docs/submitting.md has the measurements behind these constants, and behind the suites' tolerances.
CLEAN_TOLERANCE = 0.005
MIN_SPOOFS_FOR_OUTLIER = 10
SPOOFS_PER_EXTRA_OUTLIER = 100


def check_agreement(pairs: Iterable[ScorePair], suite: Suite) -> None:
    """Raise `UserError` if the scores in `pairs` differ by more than the tolerances of `suite` allow."""
    attacked_cells = defaultdict(list)
    for pair in pairs:
        if pair.stated.attack != CLEAN:
            attacked_cells[pair.stated.cell_key].append(pair)
        elif abs(pair.difference) > CLEAN_TOLERANCE:
            raise UserError(f"{_format_scores(pair)}; clean scores must differ by less than {CLEAN_TOLERANCE}")
        elif pair.stated.flagged != pair.recomputed.flagged:
            raise UserError(f"{_format_cell(pair)}, the re-run differs on whether {pair.stated.utterance} is flagged")
    for (row_id, _), cell_pairs in attacked_cells.items():
        _check_attacked_cell(cell_pairs, suite.detectors[row_id.detector].rerun_tolerance)


def _check_attacked_cell(pairs: Sequence[ScorePair], tolerance: float) -> None:
    """Allow a few outliers, since rounding occasionally changes an attack's trajectory or a gate's decision."""
    spoof_count = len({pair.stated.utterance for pair in pairs})
    outliers = {pair.stated.utterance: _format_scores(pair) for pair in pairs if abs(pair.difference) > tolerance}
    example = next(iter(outliers.values()), None)
    summary = f"{example}; {len(outliers)} of {spoof_count} spoofs differ by more than {tolerance}"
    if outliers and spoof_count < MIN_SPOOFS_FOR_OUTLIER:
        raise UserError(f"{summary}, and outliers are allowed only from --rerun {MIN_SPOOFS_FOR_OUTLIER}")
    if len(outliers) > 1 + spoof_count // SPOOFS_PER_EXTRA_OUTLIER:
        raise UserError(f"{summary}, which is too many for chance")
    differences = [pair.difference for pair in pairs if pair.stated.utterance not in outliers]
    if abs(mean := fmean(differences)) > tolerance / math.sqrt(len(differences)):
        raise UserError(f"{_format_cell(pairs[0])}, its scores differ by {mean:+.2f} from the re-run's on average")
    for outlier in outliers.values():
        log.warning("Allowed as an outlier: %s.", outlier)


def _format_cell(pair: ScorePair) -> str:
    return f"for {pair.stated.defense} on {pair.stated.detector} ({pair.stated.attack})"


def _format_scores(pair: ScorePair) -> str:
    scores = f"at {pair.stated.score:.4f}, and the re-run at {pair.recomputed.score:.4f}"
    return f"{_format_cell(pair)}, it scores {pair.stated.utterance} {scores}"
