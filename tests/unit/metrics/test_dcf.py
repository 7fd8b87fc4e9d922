"""Detection costs."""

import math

import pytest
from hypothesis import given

from dgap_bench.metrics.dcf import VerifierScores, compute_act_dcf, compute_cllr, compute_min_dcf, compute_min_tdcf
from dgap_bench.utils.errors import UserError
from helpers.scores import TIED_SCORES, compute_exact_rates


@given(TIED_SCORES, TIED_SCORES)
def test_min_dcf_matches_brute_force_and_bounds_act_dcf(bonafide, spoof):
    expected = min(1.9 * miss + false_accept for miss, false_accept in compute_exact_rates(bonafide, spoof))
    assert compute_min_dcf(bonafide, spoof) == pytest.approx(expected)
    assert compute_act_dcf(bonafide, spoof) >= expected - 1e-12


def test_known_costs():
    assert compute_act_dcf([-0.65, -0.64], [-0.65, -0.65, -0.65, -0.64]) == pytest.approx(1.9 / 2 + 1 / 4)
    assert compute_cllr([0], [0, 0]) == pytest.approx(1)
    assert compute_cllr([1e4], [1e4]) == pytest.approx(1e4 / 2 / math.log(2))


def test_tandem_cost():
    # The verifier's threshold is 1: it accepts both targets, half the nontargets and half the spoofs.
    verifier = VerifierScores(target=[2, 3], nontarget=[0, 1], spoof=[0, 5])
    assert compute_min_tdcf([0] + [2] * 9, [1], verifier) == pytest.approx((0.9405 - 0.095 / 2) / 10 / 0.25)
    with pytest.raises(UserError, match="undefined"):
        compute_min_tdcf([1], [0], verifier._replace(spoof=[-1]))
