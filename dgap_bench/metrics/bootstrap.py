"""95% confidence intervals, in percent."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from dgap_bench.metrics.eer import Counts, Floats, find_closest_rates, sweep_thresholds
from dgap_bench.utils.errors import UserError

TAIL_PROBABILITY = 0.025
RESAMPLE_COUNT = 1999  # The 50th resample from each end is then an exact 2.5% quantile.


def compute_rate_interval(count: float, total: float) -> tuple[float, float]:
    """Return the exact binomial (Clopper-Pearson) interval for `count` events in `total` trials."""
    if total <= 0 or not 0 <= count <= total:
        raise UserError(f"a rate needs 0 <= count <= total and total > 0, but count is {count} and total is {total}")
    low = betaincinv(count, total - count + 1, TAIL_PROBABILITY) if count > 0 else 0
    high = betaincinv(count + 1, total - count, 1 - TAIL_PROBABILITY) if count < total else 1
    # Rounded outward, because the last digits differ between versions of SciPy.
    return max(0.0, round(100 * float(low) - 1e-7, 7)), min(100.0, round(100 * float(high) + 1e-7, 7))


def compute_eer_interval(bonafide: ArrayLike, spoof: ArrayLike) -> tuple[float, float]:
    """Return the bootstrap interval of the EER of `bonafide` (n,) and `spoof` (m,), widened to the binomial bounds."""
    sweep = sweep_thresholds(bonafide, spoof)
    false_rejects, false_accepts = sweep.false_rejects[sweep.is_valid], sweep.false_accepts[sweep.is_valid]
    n, m = int(false_rejects[-1]), int(false_accepts[0])
    eer, _ = find_closest_rates(false_rejects, false_accepts)
    resampled = np.sort(compute_resampled_eers(false_rejects, false_accepts))
    rank = round(TAIL_PROBABILITY * (RESAMPLE_COUNT + 1))
    trial_count = 4 * n * m / (n + m)  # One rate over this many trials has the variance of the mean of the two rates.
    low, high = compute_rate_interval(float(eer) / 100 * trial_count, trial_count)
    _, unobserved = compute_rate_interval(0, min(n, m))  # The smaller class may show no error at a rate this high.
    return min(float(resampled[rank - 1]), low, 100 - unobserved), max(float(resampled[-rank]), high, unobserved)


def compute_resampled_eers(false_rejects: Counts, false_accepts: Counts) -> Floats:
    """Return one EER per bootstrap resample, from `false_rejects` and `false_accepts` at every valid threshold.

    Only the two thresholds around the crossing of the rates matter, and each resample finds them by bisection in
    O(log n) steps: of the draws between two thresholds, the number below a third is binomial.
    """
    bonafide_count, spoof_count = false_rejects[-1], false_accepts[0]
    below = np.stack([false_rejects, spoof_count - false_accepts])  # Scores below each threshold: (class, threshold).
    rng = np.random.RandomState(0)  # Unlike Generator's, this stream is frozen across NumPy versions.
    low, high = np.zeros(RESAMPLE_COUNT, dtype=np.int64), np.full(RESAMPLE_COUNT, len(false_rejects) - 1)
    drawn_low, drawn_high = below[:, low], below[:, high]
    while (high - low > 1).any():
        middle = (low + high) // 2
        probability = (below[:, middle] - below[:, low]) / np.maximum(below[:, high] - below[:, low], 1)
        # With float32 probabilities the sampler's products are exact, with or without fused multiply-add.
        drawn = drawn_low + rng.binomial(drawn_high - drawn_low, probability.astype(np.float32))
        has_crossed = drawn[0] * spoof_count >= (spoof_count - drawn[1]) * bonafide_count
        low, drawn_low = np.where(has_crossed, low, middle), np.where(has_crossed, drawn_low, drawn)
        high, drawn_high = np.where(has_crossed, middle, high), np.where(has_crossed, drawn, drawn_high)
    totals = np.broadcast_to(below[:, -1:], drawn_low.shape)
    bonafide_below, spoof_below = np.stack([np.zeros_like(totals), drawn_low, drawn_high, totals], axis=-1)
    return find_closest_rates(bonafide_below, spoof_count - spoof_below)[0]
