"""The tuning objective, Eq. 17."""

from statistics import fmean

import numpy as np

from dgap_bench.metrics.objective import combine_eers


def test_float_eers_match_fmean_exactly():
    """Leaderboard entries store values of y that were computed with `fmean`."""
    rng = np.random.default_rng(0)
    for attack_count in rng.integers(1, 9, 2000):
        clean, *attacked = (rng.integers(0, 301, 1 + attack_count) / 3).tolist()
        assert combine_eers(clean, attacked) == clean + fmean(attacked)


def test_array_eers_combine_elementwise():
    clean, *attacked = np.array([[1.0, 2.0], [10.0, 20.0], [30.0, 60.0]])
    assert combine_eers(clean, attacked).tolist() == [21, 42]
