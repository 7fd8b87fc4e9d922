"""The per-utterance worst case."""

from dgap_bench.results.worst_case import select_worst_case
from helpers.results import ROW_ID, make_scores


def test_selection_draw_picks_attack_and_reported_draw_gives_score():
    scores = make_scores("clean", "spoof", [1, 2]) + make_scores("pgd", "spoof", [3, 4])
    selection_scores = make_scores("clean", "spoof", [9, 0]) + make_scores("pgd", "spoof", [0, 9])
    assert select_worst_case(scores, selection_scores) == make_scores("worst", "spoof", [1, 4])


def test_variants_are_selected_separately():
    other = ROW_ID._replace(variant="level=2")
    scores = make_scores("clean", "spoof", [1]) + make_scores("pgd", "spoof", [2])
    scores += make_scores("clean", "spoof", [4], other) + make_scores("pgd", "spoof", [3], other)
    expected = make_scores("worst", "spoof", [2]) + make_scores("worst", "spoof", [4], other)
    assert select_worst_case(scores, scores) == expected
