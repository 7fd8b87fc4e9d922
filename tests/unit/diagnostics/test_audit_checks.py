"""The audit's decisions, on chosen scores."""

import pytest

from dgap_bench.datasets.suite import load_suite
from dgap_bench.diagnostics.audit import Audit
from dgap_bench.diagnostics.audit_plan import STRONG_ATTACK, WEAKER_ATTACKS, make_audit_plan
from helpers.synthetic_results import make_results


@pytest.fixture(scope="module")
def plan():
    return make_audit_plan(load_suite("demo"), "demo-res", 2)


def make_audit(plan, overrides, masking=None):
    """Return a sound audit, apart from `overrides` (attack → score). Bonafide scores are 10, and clean spoofs' -10."""
    scores = dict.fromkeys(plan.attacks, 0) | {"clean": -10, "noise": -10}
    scores |= {attack: 20 for eps, attack in plan.attacks_by_eps.items() if eps > plan.eps}
    spoof_scores = {attack: [score] * 2 for attack, score in (scores | overrides).items()}
    return Audit(make_results([10, 10], {"defense": spoof_scores}), plan, masking)


def find_failed_checks(audit):
    return [index for index, check in enumerate(audit.checks) if not check.holds]


def test_sound_evaluation_passes_all_checks(plan):
    audit = make_audit(plan, {})
    assert not find_failed_checks(audit) and not audit.is_broken


def test_each_anomaly_fails_only_its_check(plan):
    larger = [attack for eps, attack in plan.attacks_by_eps.items() if eps > plan.eps]
    anomalies = [
        dict.fromkeys(larger, 5),
        {larger[0]: 0},
        {plan.attacks_by_steps[max(plan.attacks_by_steps)]: 5},
        *({attack: 5} for attack in WEAKER_ATTACKS),
        {"noise": 0},
    ]
    assert [find_failed_checks(make_audit(plan, anomaly)) for anomaly in anomalies] == [[index] for index in range(8)]


@pytest.mark.parametrize(("score", "fails"), [(0.99, False), (1.01, True)])
def test_tolerance_is_five_percent_of_class_distance(plan, score, fails):
    assert bool(find_failed_checks(make_audit(plan, {"transfer": score}))) == fails


def test_broken_defense_passes_comparisons(plan):
    audit = make_audit(plan, {STRONG_ATTACK: 20, "transfer": 30})
    assert audit.is_broken and not find_failed_checks(audit)


@pytest.mark.parametrize(
    ("masking", "score", "expected"), [(None, -5, False), ("absent", 0, True), ("rough", 0, False), ("rough", -5, True)]
)
def test_masks_gradients_requires_absent_or_weaker_true_gradients(plan, masking, score, expected):
    assert make_audit(plan, {plan.true_gradient_attack: score}, masking).masks_gradients == expected
