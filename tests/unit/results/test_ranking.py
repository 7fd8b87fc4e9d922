"""The ranking's order, ties and within-noise test."""

from dgap_bench.results.ranking import RowMetrics, compute_ranks, find_ranks_within_noise, is_broken, sort_rows
from helpers.synthetic_results import make_results

COUNT = 100


def make_rows(**eers):
    """Return a row per defense in `eers`, with a clean EER of 0 and that (worst-case, non-adaptive) EER."""

    def make_scores(eer):
        return [index - COUNT + 2 * eer - 0.5 for index in range(COUNT)]

    spoof_scores = {
        defense: {"clean": make_scores(0), "worst": make_scores(worst), "pgd": make_scores(non_adaptive)}
        for defense, (worst, non_adaptive) in eers.items()
    }
    results = make_results(range(COUNT), spoof_scores)
    return [RowMetrics(results, row) for row in results.info.rows]


def test_sort_rows_orders_by_total_then_y():
    rows = sort_rows(make_rows(weak=(60, 0), tied=(20, 10), best=(20, 5)))
    assert [(row.row.name, row.total, row.y) for row in rows] == [("best", 20, 5), ("tied", 20, 10), ("weak", 60, 0)]


def test_compute_ranks_ignores_rounding_error_and_skips_none():
    assert compute_ranks([0.5, 0.1 + 0.2, None, 0.3, 0.3001]) == [4, 1, None, 1, 3]


def test_within_noise_includes_close_rows_only():
    rows = make_rows(first=(20, 0), close=(21, 0), far=(90, 0))
    assert [find_ranks_within_noise(row, rows, COUNT) for row in rows] == [[2], [1], []]


def test_is_broken_from_chance_level():
    assert [is_broken(eer) for eer in (49.9, 50, 100)] == [False, True, True]
