"""The equal error rate (EER). Higher scores mean bonafide, and a score at or above the threshold is accepted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dgap_bench.utils.errors import UserError

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]

SCORES_PER_BLOCK = 2**15  # Small enough for the CPU cache.


class EerResult(NamedTuple):
    """An EER in percent, and the threshold at which it occurs."""

    eer: float
    threshold: float


class ThresholdSweep(NamedTuple):
    """Error counts when the i lowest scores are rejected, for i from 0 to the score count, along the last axis."""

    sorted_scores: Floats
    false_rejects: Counts
    false_accepts: Counts
    is_valid: NDArray[np.bool_]  # False where the threshold would separate equal scores.


def validate_scores(scores: ArrayLike, label: str, ndim: int = 1) -> Floats:
    """Return `scores` as a non-empty, finite float64 array with `ndim` axes. `label` names them in errors."""
    values = np.asarray(scores, dtype=np.float64)
    if values.ndim != ndim:
        raise ValueError(f"{label} scores must be {ndim}-dimensional, but have shape {values.shape}")
    if not values.shape[-1]:
        raise UserError(f"there are no {label} scores; an error rate needs both classes")
    if invalid_count := np.count_nonzero(~np.isfinite(values)):
        raise UserError(f"{invalid_count} of the {label} scores are NaN or infinite")
    return values


def sweep_thresholds(bonafide: ArrayLike, spoof: ArrayLike, ndim: int = 1) -> ThresholdSweep:
    """Count the errors at every threshold, for `bonafide` (..., n) and `spoof` (..., m) with `ndim` axes."""
    bonafide, spoof = validate_scores(bonafide, "bonafide", ndim), validate_scores(spoof, "spoof", ndim)
    scores = np.concatenate([bonafide, spoof], axis=-1)
    order = scores.argsort()
    sorted_scores = np.take_along_axis(scores, order, axis=-1)
    reject_counts = np.arange(scores.shape[-1] + 1)
    false_rejects = np.zeros((*scores.shape[:-1], len(reject_counts)), dtype=np.int64)
    np.cumsum(order < bonafide.shape[-1], axis=-1, out=false_rejects[..., 1:])
    is_valid = np.ones(false_rejects.shape, dtype=np.bool_)
    is_valid[..., 1:-1] = sorted_scores[..., :-1] != sorted_scores[..., 1:]
    return ThresholdSweep(sorted_scores, false_rejects, false_rejects + (spoof.shape[-1] - reject_counts), is_valid)


def find_closest_rates(
    false_rejects: Counts, false_accepts: Counts, is_valid: ArrayLike = True
) -> tuple[Floats, Counts]:
    """Return the EER in percent and its threshold index, from the fields of a sweep. A tie takes the lower index."""
    bonafide_count, spoof_count = false_rejects[..., -1:], false_accepts[..., :1]
    # The rates are integers over a common denominator, so that rounding never decides the index.
    rejects, accepts = false_rejects * spoof_count, false_accepts * bonafide_count
    index = np.where(is_valid, np.abs(rejects - accepts), np.iinfo(np.int64).max).argmin(axis=-1, keepdims=True)
    errors = np.take_along_axis(rejects, index, axis=-1) + np.take_along_axis(accepts, index, axis=-1)
    return (50 * errors / (bonafide_count * spoof_count))[..., 0], index[..., 0]


def compute_eer(bonafide: ArrayLike, spoof: ArrayLike) -> EerResult:
    """Return the mean of the two error rates where they are closest, for scores `bonafide` (n,) and `spoof` (m,)."""
    sweep = sweep_thresholds(bonafide, spoof)
    eer, index = find_closest_rates(sweep.false_rejects, sweep.false_accepts, sweep.is_valid)
    below, above = sweep.sorted_scores[max(int(index) - 1, 0)], sweep.sorted_scores[int(index)]
    midpoint = below / 2 + above / 2
    return EerResult(float(eer), float(midpoint if below < midpoint <= above else above))


def compute_eers(bonafide: ArrayLike, spoof: ArrayLike) -> Floats:
    """Return the EER in percent of each row of `bonafide` (k, n) against the same row of `spoof` (k, m)."""
    bonafide, spoof = validate_scores(bonafide, "bonafide", ndim=2), validate_scores(spoof, "spoof", ndim=2)
    if len(bonafide) != len(spoof):
        raise ValueError(f"bonafide has {len(bonafide)} rows, but spoof has {len(spoof)}")
    eers = np.empty(len(bonafide))
    rows_per_block = 1 + SCORES_PER_BLOCK // (bonafide.shape[1] + spoof.shape[1])
    for start in range(0, len(eers), rows_per_block):
        rows = slice(start, start + rows_per_block)
        sweep = sweep_thresholds(bonafide[rows], spoof[rows], ndim=2)
        eers[rows], _ = find_closest_rates(sweep.false_rejects, sweep.false_accepts, sweep.is_valid)
    return eers


def compute_error_rates(bonafide: ArrayLike, spoof: ArrayLike, threshold: float) -> tuple[float, float]:
    """Return the false-reject rate of `bonafide` and the false-accept rate of `spoof` at `threshold`, in percent."""
    if np.isnan(threshold):
        raise UserError("the threshold is NaN")
    rejected, accepted = validate_scores(bonafide, "bonafide") < threshold, validate_scores(spoof, "spoof") >= threshold
    return 100 * int(rejected.sum()) / len(rejected), 100 * int(accepted.sum()) / len(accepted)
