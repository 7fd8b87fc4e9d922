"""Thresholds that meet a target false-reject rate, `false_reject`, which is in percent."""

import math
from collections.abc import Sequence

import numpy as np

from dgap_bench.metrics.eer import compute_eer, validate_scores

TAIL_FRACTION = 0.25  # The exponential tail is fitted to this fraction of the window scores.


def compute_min_score_count(false_reject: float) -> int:
    """Return the number of scores needed to fit `false_reject`. The lowest of n rejects 1 / (n + 1) on average."""
    return max(1, math.ceil(100 / false_reject - 1e-9) - 1)


def fit_threshold(false_reject: float, bonafide: Sequence[float], spoof: Sequence[float]) -> float:
    """Return the highest threshold that rejects at most `false_reject` of new scores like `bonafide`, on average.

    Unless `spoof` is empty, the result is capped at the EER threshold.
    """
    rank = math.floor(false_reject / 100 * (len(bonafide) + 1) + 1e-9)
    if rank < 1:
        raise ValueError(f"{len(bonafide)} bonafide scores cannot show a false_reject rate of {false_reject}%")
    threshold = float(np.sort(validate_scores(bonafide, "bonafide"))[rank - 1])
    return min(threshold, compute_eer(bonafide, spoof).threshold) if spoof else threshold


def fit_exponential_tail(false_reject: float, window_scores: Sequence[float]) -> tuple[float, float]:
    """Return (start, slope): the minimum of k bonafide windows is below start − slope · ln k at rate `false_reject`.

    That quantile lies outside any sample, so the lower tail of `window_scores` is modelled as exponential.
    """
    scores = validate_scores(window_scores, "window")
    tail_start = float(np.quantile(scores, TAIL_FRACTION))
    slope = float(np.mean(tail_start - scores[scores <= tail_start]))
    return tail_start - slope * math.log(100 * TAIL_FRACTION / false_reject), slope
