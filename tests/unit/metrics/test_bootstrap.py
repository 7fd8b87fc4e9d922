"""Confidence intervals."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgap_bench.metrics.bootstrap import compute_eer_interval, compute_rate_interval, compute_resampled_eers
from dgap_bench.metrics.eer import compute_eer, compute_eers, sweep_thresholds
from dgap_bench.utils.errors import UserError
from helpers.scores import SCORES


@given(SCORES, SCORES)
def test_interval_contains_eer_and_ignores_order(bonafide, spoof):
    low, high = compute_eer_interval(bonafide, spoof)
    assert 0 <= low <= compute_eer(bonafide, spoof).eer <= high <= 100
    assert compute_eer_interval(bonafide[::-1], sorted(spoof)) == (low, high)


def test_separated_scores_get_binomial_bound_of_smaller_class():
    bound = 100 * (1 - 0.025 ** (1 / 20))
    assert compute_eer_interval([1] * 20, [0] * 500) == pytest.approx((0, bound))
    assert compute_eer_interval([0] * 20, [1] * 500) == pytest.approx((100 - bound, 100))


def test_interval_matches_pinned_values():
    """Published entries are checked against recomputed intervals, so these may never move."""
    rng = np.random.RandomState(1)
    assert compute_eer_interval(rng.normal(2, 1, 100), rng.normal(0, 1, 100)) == (7.8420247, 17.5)
    assert compute_eer_interval(rng.normal(2, 4, 9000), rng.normal(0, 1, 3000)) == (33.412681, 35.3863186)


@pytest.mark.parametrize("decimals", [0, 6])
def test_bisection_matches_naive_bootstrap_distribution(decimals):
    rng = np.random.default_rng(0)
    bonafide, spoof = rng.normal(1.5, 1, 40).round(decimals), rng.normal(0, 1, 70).round(decimals)
    naive = compute_eers(rng.choice(bonafide, (8000, 40)), rng.choice(spoof, (8000, 70)))
    _, false_rejects, false_accepts, is_valid = sweep_thresholds(bonafide, spoof)
    bisected = compute_resampled_eers(false_rejects[is_valid], false_accepts[is_valid])
    assert max(abs(np.mean(naive <= eer) - np.mean(bisected <= eer)) for eer in np.unique(naive)) < 0.04


@pytest.mark.parametrize(("n", "m", "distance"), [(60, 60, 2), (15, 300, 3)])
def test_interval_covers_true_eer(n, m, distance):
    rng, true_eer = np.random.default_rng(0), 50 * math.erfc(distance / 2 / math.sqrt(2))
    intervals = [compute_eer_interval(rng.normal(distance, 1, n), rng.normal(0, 1, m)) for _ in range(100)]
    assert sum(low <= true_eer <= high for low, high in intervals) >= 93


@given(st.integers(1, 40), st.integers(1, 40))
def test_rate_interval_matches_binomial_tails(count, other_count):
    total = count + other_count
    low, high = (bound / 100 for bound in compute_rate_interval(count, total))
    for rate, counts in [(low, range(count, total + 1)), (high, range(count + 1))]:
        tail = sum(math.comb(total, k) * rate**k * (1 - rate) ** (total - k) for k in counts)
        assert tail == pytest.approx(0.025, abs=1e-6)


@pytest.mark.parametrize(("count", "total"), [(0, 0), (-1, 5), (6, 5)])
def test_rate_interval_rejects_invalid_counts(count, total):
    with pytest.raises(UserError, match=f"count is {count} and total is {total}"):
        compute_rate_interval(count, total)
