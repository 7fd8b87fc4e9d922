"""The EER, and the validation of scores."""

import math

import numpy as np
import pytest
from hypothesis import given

from dgap_bench.metrics.bootstrap import compute_eer_interval
from dgap_bench.metrics.dcf import compute_act_dcf, compute_cllr, compute_min_dcf
from dgap_bench.metrics.eer import compute_eer, compute_eers, compute_error_rates
from dgap_bench.utils.errors import UserError
from helpers.scores import SCORES, compute_exact_rates


@given(SCORES, SCORES)
def test_eer_and_threshold_match_brute_force(bonafide, spoof):
    rates = min(compute_exact_rates(bonafide, spoof), key=lambda pair: abs(pair[0] - pair[1]))
    eer, threshold = compute_eer(bonafide, spoof)
    assert eer == float(50 * sum(rates))
    assert compute_error_rates(bonafide, spoof, threshold) == tuple(float(100 * rate) for rate in rates)


def test_known_eers():
    assert compute_eer([2, 3], [0, 1]) == (0, 1.5)
    assert compute_eer([0, 1], [2, 3]).eer == 100
    assert compute_eer([7] * 3, [7] * 11).eer == 50
    above = math.nextafter(1, 2)
    assert compute_eer([above], [1]) == (0, above)


def test_rows_match_single_eers():
    rng = np.random.default_rng(0)
    bonafide, spoof = rng.normal(1, 1, (300, 130)).round(1), rng.normal(0, 1, (300, 170)).round(1)
    expected = [compute_eer(*row).eer for row in zip(bonafide, spoof, strict=True)]
    assert compute_eers(bonafide, spoof).tolist() == expected


@pytest.mark.parametrize("invalid_scores", [[], [1, math.nan], [math.inf]])
@pytest.mark.parametrize(
    "metric",
    [
        compute_eer,
        compute_eer_interval,
        compute_min_dcf,
        compute_act_dcf,
        compute_cllr,
        lambda bonafide, spoof: compute_error_rates(bonafide, spoof, 0),
        lambda bonafide, spoof: compute_eers([bonafide], [spoof]),
    ],
)
def test_empty_and_non_finite_scores_are_rejected(metric, invalid_scores):
    with pytest.raises(UserError, match="bonafide scores"):
        metric(invalid_scores, [1])
    with pytest.raises(UserError, match="spoof scores"):
        metric([1], invalid_scores)
