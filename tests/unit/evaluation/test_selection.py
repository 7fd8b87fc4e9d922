"""The choice of a setting from its objective."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgap_bench.evaluation.selection import Choice, find_minimum_index
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.metrics.objective import compute_objective


@pytest.mark.parametrize(
    ("values", "y", "is_at_edge"),
    [
        ((1, 2, 3), (9, 5, 1), True),
        ((0.3, 0.1, 0.2), (9, 1, 5), True),
        ((2, 1, 3), (1, 5, 9), False),
        ((1, 2, 3), (9, 1, 1), False),
        ((1, 2), (9, 1), False),
        (("a", "b", "c"), (9, 5, 1), False),
    ],
)
def test_grid_edge_requires_unique_extreme_minimum(values, y, is_at_edge):
    choice = Choice({}, min(y), len(y), {"key": np.array(y, dtype=float)[:, None]})
    assert choice.find_grid_edge_parameters({"key": values}) == ["key"] * is_at_edge


@given(st.lists(st.lists(st.integers(0, 3), min_size=8, max_size=8), min_size=1, max_size=6))
def test_objective_matches_equation_17(rows):
    scores = np.array(rows, dtype=float).repeat(2, axis=0)
    eers = np.array([[compute_eer(row[:2], row[start : start + 2]).eer for start in (2, 4, 6)] for row in scores])
    np.testing.assert_allclose(compute_objective(scores, 2, 2), eers[:, 0] + eers[:, 1:].mean(1))


@pytest.mark.parametrize(
    ("y", "best"),
    [([5, 0, 0, 0, 5], 2), ([0, 9, 1, 1, 1], 0), ([0, 9, 0, 0, 0, 9], 3), ([3] * 5, 2), ([[9, 9, 9], [0, 0, 0]], 4)],
)
def test_ties_resolve_to_plateau_center(y, best):
    assert find_minimum_index(np.array(y, dtype=float)) == best
