"""The decisions of `check-detector`, on chosen scores."""

import pytest

from dgap_bench.diagnostics.suitability import assess_suitability
from helpers.synthetic_results import make_results


@pytest.mark.parametrize(
    ("eers", "problem", "usable"),
    [
        ({"none": 10, "mild": 15, "strong": 16}, None, ["mild"]),
        ({"none": 34, "strong": 50}, None, []),
        ({"none": 35, "mild": 35}, "near chance", []),
        ({"none": 76, "mild": 76}, "inverted", []),
    ],
)
def test_suitability_follows_clean_eers(eers, problem, usable):
    scores = {name: {"clean": [index + 2 * eer - 100.5 for index in range(100)]} for name, eer in eers.items()}
    results = make_results(range(100), scores)
    suitability = assess_suitability(results, [row.id for row in results.info.rows])
    assert (suitability.problem, [row.defense for row in suitability.usable_rows]) == (problem, usable)
