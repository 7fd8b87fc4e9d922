"""The detection cost functions (DCF) of the ASVspoof challenges. Higher scores mean bonafide."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dgap_bench.metrics.eer import compute_eer, compute_error_rates, sweep_thresholds, validate_scores
from dgap_bench.utils.errors import UserError

P_SPOOF, COST_MISS, COST_FALSE_ACCEPT = 0.05, 1, 10
P_TARGET, P_NONTARGET = 0.99 * (1 - P_SPOOF), 0.01 * (1 - P_SPOOF)
MISS_WEIGHT, FALSE_ACCEPT_WEIGHT = COST_MISS * (1 - P_SPOOF), COST_FALSE_ACCEPT * P_SPOOF


class VerifierScores(NamedTuple):
    """The scores of the speaker verification (ASV) system that a detector protects."""

    target: ArrayLike
    nontarget: ArrayLike
    spoof: ArrayLike


def compute_min_dcf(bonafide: ArrayLike, spoof: ArrayLike) -> float:
    """Return ASVspoof 5's normalised cost of the scores `bonafide` and `spoof`, at the best threshold."""
    return _compute_min_cost(bonafide, spoof, MISS_WEIGHT, FALSE_ACCEPT_WEIGHT)


def compute_act_dcf(bonafide: ArrayLike, spoof: ArrayLike) -> float:
    """Return ASVspoof 5's normalised cost of log-likelihood ratios `bonafide` and `spoof` at the Bayes threshold."""
    false_reject, false_accept = compute_error_rates(bonafide, spoof, math.log(FALSE_ACCEPT_WEIGHT / MISS_WEIGHT))
    cost = (MISS_WEIGHT * false_reject + FALSE_ACCEPT_WEIGHT * false_accept) / 100
    return cost / min(MISS_WEIGHT, FALSE_ACCEPT_WEIGHT)


def compute_cllr(bonafide: ArrayLike, spoof: ArrayLike) -> float:
    """Return the log-likelihood-ratio cost of the scores `bonafide` and `spoof`, in bits."""
    losses = np.logaddexp(0, -validate_scores(bonafide, "bonafide")), np.logaddexp(0, validate_scores(spoof, "spoof"))
    return sum(math.fsum(loss / len(loss)) / 2 for loss in losses) / math.log(2)


def compute_min_tdcf(bonafide: ArrayLike, spoof: ArrayLike, verifier: VerifierScores) -> float:
    """Return ASVspoof 2019's minimum normalised tandem cost of `bonafide` and `spoof`, with `verifier` at its EER."""
    target = validate_scores(verifier.target, "ASV target")
    nontarget = validate_scores(verifier.nontarget, "ASV nontarget")
    # The organisers' tool puts the threshold on the highest score below the EER threshold, and accepts that score.
    trials, eer_threshold = np.concatenate([target, nontarget]), compute_eer(target, nontarget).threshold
    threshold = trials.max(where=trials < eer_threshold, initial=trials.min())
    miss, false_accept = np.mean(target < threshold), np.mean(nontarget >= threshold)
    miss_weight = P_TARGET * COST_MISS * (1 - miss) - P_NONTARGET * COST_FALSE_ACCEPT * false_accept
    false_accept_weight = FALSE_ACCEPT_WEIGHT * np.mean(validate_scores(verifier.spoof, "ASV spoof") >= threshold)
    if min(miss_weight, false_accept_weight) <= 0:
        raise UserError("the t-DCF is undefined: the ASV scores reject every spoof, or nearly every target")
    return _compute_min_cost(bonafide, spoof, float(miss_weight), float(false_accept_weight))


def _compute_min_cost(bonafide: ArrayLike, spoof: ArrayLike, miss_weight: float, false_accept_weight: float) -> float:
    _, misses, false_accepts, is_valid = sweep_thresholds(bonafide, spoof)
    costs = miss_weight * (misses / misses[-1]) + false_accept_weight * (false_accepts / false_accepts[0])
    return float(costs[is_valid].min() / min(miss_weight, false_accept_weight))
