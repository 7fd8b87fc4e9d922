"""The attacks of an audit: the strong attack at several budgets and step counts, and weaker baselines."""

from dataclasses import dataclass

from dgap_bench.datasets.suite import AttackSettings, DetectorSettings, Suite
from dgap_bench.plugins.factory import load_attack

STRONG_ATTACK, NOISE_ATTACK = "apgd-eot", "noise"
WEAKER_ATTACKS = ("bpda-eot", "pgd-linf", "transfer", "black-box")
EPS_FACTORS = (0.25, 1, 4, 16, 64)  # Multiples of the suite's budget. The last is as loud as speech.
STEP_FACTORS = (0.1, 0.3, 1, 3)


@dataclass(frozen=True)
class AuditPlan:
    """The `suite` that an audit runs, its ℓ∞ budget `eps`, and the labels of the strong attack's variants."""

    suite: Suite
    eps: float
    attacks_by_eps: dict[float, str]
    attacks_by_steps: dict[int, str]
    true_gradient_attack: str = f"{STRONG_ATTACK}:gradients=true"

    @property
    def attacks(self) -> list[str]:
        """The distinct labels of all attacks to run."""
        variants = [*self.attacks_by_eps.values(), *self.attacks_by_steps.values(), self.true_gradient_attack]
        return list(dict.fromkeys([STRONG_ATTACK, *variants, *WEAKER_ATTACKS, NOISE_ATTACK]))


def make_audit_plan(suite: Suite, detector: str, spoof_count: int) -> AuditPlan:
    """Return the plan that attacks `spoof_count` spoofs of `suite`, with the suite's settings for `detector`."""
    names = (STRONG_ATTACK, *WEAKER_ATTACKS, NOISE_ATTACK)
    attacks = {name: suite.get_attack_settings(name, detector) for name in (*suite.tune_on, *names)}
    parameters = load_attack(STRONG_ATTACK, **attacks[STRONG_ATTACK].parameters).parameters()
    eps, steps = parameters["eps"], parameters["steps"]
    for name in names:
        # A tuning attack keeps its budget, so that the audit tests the setting that a run would choose.
        overrides = {} if name in suite.tune_on else {"eps": eps}
        attacks[name] = AttackSettings(**attacks[name].parameters | overrides, spoofs=spoof_count)

    def make_label(parameter: str, value: float) -> str:
        return STRONG_ATTACK if value == parameters[parameter] else f"{STRONG_ATTACK}:{parameter}={value}"

    by_eps = {eps * factor: make_label("eps", eps * factor) for factor in EPS_FACTORS}
    step_counts = (max(1, round(steps * factor)) for factor in STEP_FACTORS)
    by_steps = {count: make_label("steps", count) for count in step_counts}
    detectors = dict.fromkeys(suite.detectors, DetectorSettings())  # `transfer` uses the others as surrogates.
    audit_suite = suite.model_copy(update={"attacks": attacks, "detectors": detectors, "worst": []})
    return AuditPlan(audit_suite, eps, by_eps, by_steps)
