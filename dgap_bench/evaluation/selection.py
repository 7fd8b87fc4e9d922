"""Choosing a defense's setting from its scores, by the paper's Eq. 17."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from dgap_bench.core.defense import Candidates, Grid
from dgap_bench.metrics.eer import Floats
from dgap_bench.metrics.objective import compute_objective, compute_objective_by_attack


class Choice(NamedTuple):
    """The chosen `setting`, out of `setting_count`, and its objective `y` in percent."""

    setting: Mapping[str, Any]
    y: float
    setting_count: int
    curves: Mapping[str, Floats] = {}
    """Parameter → y of shape (grid values, attacks), with the other parameters as chosen."""

    def find_grid_edge_parameters(self, grid: Grid) -> list[str]:
        """Return the parameters whose y is lowest at their minimum or maximum in `grid`."""
        return [name for name, curve in self.curves.items() if _is_best_at_edge(grid[name], curve.mean(axis=1))]


def choose_by_objective(candidates: Iterable[Candidates], grid: Grid, bonafide_count: int, spoof_count: int) -> Choice:
    """Choose the lowest y. The columns of `candidates` are the bonafide, then the spoofs: clean and per attack."""
    settings: list[Mapping[str, Any]] = []
    blocks = []
    for block in candidates:
        settings += block.settings
        blocks.append(compute_objective_by_attack(block.scores, bonafide_count, spoof_count))
    y_by_attack = np.concatenate(blocks)
    y, shape = y_by_attack.mean(axis=1), [len(values) for values in grid.values()]
    spans_grid = bool(shape) and math.prod(shape) == len(y)
    best = find_minimum_index(y.reshape(shape) if spans_grid else y)
    return Choice(settings[best], float(y[best]), len(y), _slice_curves(best, grid, y_by_attack) if spans_grid else {})


def choose_by_separation(candidates: Candidates, grid: Grid, bonafide_count: int, spoof_count: int) -> Choice:
    """As `choose_by_objective`, for one attack on few spoofs: ties go to the largest standardized class distance."""
    y = compute_objective(candidates.scores, bonafide_count, spoof_count)
    bonafide, attacked = candidates.scores[:, :bonafide_count], candidates.scores[:, bonafide_count + spoof_count :]
    separation = (bonafide.mean(1) - attacked.mean(1)) / (bonafide.std(1) + attacked.std(1) + 1e-9)
    best = int(np.lexsort([-separation, y.round(9)])[0])
    return Choice(candidates.settings[best], float(y[best]), len(y), _slice_curves(best, grid, y))


def find_minimum_index(y: Floats) -> int:
    """Return the flat index of the lowest `y`. Ties go to the lowest smoothed `y`, and then to the most central."""
    smoothed = gaussian_filter(y, [max(0.5, size / 15) for size in y.shape], mode="nearest")
    is_tied = _mask_minima(np.where(_mask_minima(y), smoothed, np.inf))
    positions = np.argwhere(is_tied) / y.shape
    return int(np.flatnonzero(is_tied)[np.square(positions - positions.mean(axis=0)).sum(axis=1).argmin()])


def _mask_minima(values: Floats) -> NDArray[np.bool_]:
    return np.less_equal(values, values.min() + 1e-9)


def _slice_curves(best: int, grid: Grid, y_by_attack: Floats) -> dict[str, Floats]:
    shape = [len(values) for values in grid.values()]
    index, y = np.unravel_index(best, shape), y_by_attack.reshape(*shape, -1)
    return {name: np.moveaxis(y, axis, -2)[index[:axis] + index[axis + 1 :]] for axis, name in enumerate(grid)}


def _is_best_at_edge(values: Sequence[Any], y: Floats) -> bool:
    """Only three or more numbers have an edge that says anything, and a tie is a plateau."""
    if len(values) < 3 or not all(isinstance(value, Real) for value in values):
        return False
    best, *tied = np.flatnonzero(_mask_minima(y)).tolist()
    return not tied and values[best] in (min(values), max(values))
