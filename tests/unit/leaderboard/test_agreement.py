"""The tolerances between a re-run and an entry."""

import pytest

from dgap_bench.datasets.suite import load_suite
from dgap_bench.leaderboard.rerun_agreement import check_agreement
from dgap_bench.leaderboard.rerun_sampling import ScorePair
from dgap_bench.results.schema import ScoreRow
from dgap_bench.utils.errors import UserError


def make_pairs(differences, attack="pgd-l2", variant=""):
    row = ScoreRow("demo-res", "qt", variant, attack, "", "spoof", 0.0, None, None)
    return [
        ScorePair(row._replace(utterance=f"u{index}"), row._replace(utterance=f"u{index}", score=difference))
        for index, difference in enumerate(differences)
    ]


@pytest.mark.parametrize(
    "pairs",
    [
        make_pairs([0.9]),
        make_pairs([3.5] + [0.1] * 9),
        2 * make_pairs([-3] + [0] * 11),
        make_pairs([4, 4] + [0] * 98),
        make_pairs([0.004], "clean"),
    ],
    ids=["near", "one outlier", "both draws of an outlier", "two in a hundred", "clean"],
)
def test_differences_within_tolerance_pass(pairs):
    check_agreement(pairs, load_suite("demo"))


@pytest.mark.parametrize(
    ("pairs", "pattern"),
    [
        (make_pairs([3.5] + [0] * 8), "1 of 9 spoofs .* --rerun 10"),
        (2 * make_pairs([3.5] + [0] * 5), "1 of 6 spoofs"),
        (make_pairs([3.5]) + make_pairs([0] * 20, variant="bits=4"), "1 of 1 spoofs"),
        (make_pairs([1.1, -1.1] + [0] * 97), "2 of 99 spoofs .* too many"),
        (make_pairs([-3.5] + [0.4] * 9), "-0.40 .* on average"),
        (make_pairs([0.006] + [0] * 99, "clean"), "less than 0.005"),
    ],
)
def test_differences_beyond_tolerance_raise(pairs, pattern):
    with pytest.raises(UserError, match=pattern):
        check_agreement(pairs, load_suite("demo"))
