"""Planning and selection of variants that are tuned under an adaptive attack."""

import numpy as np
import pytest

import dgap_bench as db
from dgap_bench.evaluation.config import RunConfig
from dgap_bench.evaluation.planning import prepare_experiment
from dgap_bench.evaluation.selection import choose_by_separation


@pytest.mark.parametrize(("attack", "variants"), [("pgd-linf", 0), ("apgd-eot:steps=3", 2), (None, 2)])
def test_all_includes_variants_only_with_their_attack(attack, variants):
    """Tuning a variant takes hours on a large detector, and is pointless in a run without its attack."""
    with prepare_experiment(RunConfig(detectors=["demo-res"], attacks=attack and [attack], limit=1, jobs=1)) as run:
        assert sum(bool(plan.tuned_on) for plan in run.defenses["demo-res"]) == variants


def test_adaptive_tie_break_prefers_wider_separation():
    scores = np.array([[3, 4, -5, -5, 1, 2], [3, 4, -5, -5, -1, 0], [30, 40, 35, -5, -50, -51]], dtype=float)
    candidates = db.Candidates([{"a": value} for value in range(3)], scores)
    assert choose_by_separation(candidates, {"a": range(3)}, 2, 2).setting == {"a": 1}
