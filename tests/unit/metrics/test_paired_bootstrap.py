"""The paired bootstrap that compares two defenses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgap_bench.metrics.eer import compute_eer
from dgap_bench.metrics.paired import bootstrap_eer_sums, is_within_noise


@given(st.integers(0, 99))
def test_resamples_are_paired_by_utterance(seed):
    bonafide, spoof = np.random.default_rng(seed).normal([[1], [-1]], 1, (2, 30))
    sums = bootstrap_eer_sums((bonafide, spoof), (bonafide, spoof[:12] + 1))
    assert np.array_equal(sums, bootstrap_eer_sums((2 * bonafide, 2 * spoof), (2 * bonafide, 2 * spoof[:12] + 2)))
    point_estimate = compute_eer(bonafide, spoof).eer + compute_eer(bonafide, spoof[:12] + 1).eer
    assert np.quantile(sums, 0.01) <= point_estimate <= np.quantile(sums, 0.99)


@pytest.mark.parametrize(("error_count", "expected"), [(0, True), (1, True), (12, False)])
def test_is_within_noise_depends_on_error_count(error_count, expected):
    bonafide, spoof = np.arange(1, 61), -np.arange(1, 61)
    perfect, other = (
        bootstrap_eer_sums((bonafide, spoof), (bonafide, np.where(np.arange(24) < count, 99, spoof[:24])))
        for count in (0, error_count)
    )
    assert is_within_noise(perfect, other, 24) == expected
