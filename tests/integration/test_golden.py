"""Scores change only together with NUMERICS, which invalidates stored results.

If a change is meant to move scores, raise NUMERICS and regenerate tests/data/golden.json with helpers/golden.py.
"""

import json

import pytest

from helpers.golden import DEMO_CASES, compute_aasist_scores, compute_demo_scores
from helpers.paths import TEST_DATA

GOLDEN = json.loads((TEST_DATA / "golden.json").read_text())
CLEAN_TOLERANCE = 2e-3
ATTACKED_TOLERANCE = 0.3  # Gradient steps amplify the rounding differences between CPUs.


def assert_matches_golden(actual, case):
    expected = {
        defense: {
            attack: pytest.approx(scores, abs=CLEAN_TOLERANCE if attack == "clean" else ATTACKED_TOLERANCE)
            for attack, scores in cells.items()
        }
        for defense, cells in GOLDEN[case]["scores"].items()
    }
    assert actual["scores"] == expected
    assert actual["numerics"] == GOLDEN[case]["numerics"]


@pytest.mark.parametrize("case", DEMO_CASES)
def test_demo_scores_match_golden_values(tmp_path, case):
    assert_matches_golden(compute_demo_scores(tmp_path, case), case)


def test_aasist_scores_match_golden_values(tmp_path, reference):
    assert_matches_golden(compute_aasist_scores(tmp_path, reference), "aasist")
