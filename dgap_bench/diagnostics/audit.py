"""Checks that a defense's EER under an adaptive attack is reliable, after Carlini et al. (2019)."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from dgap_bench.diagnostics.audit_plan import NOISE_ATTACK, STRONG_ATTACK, WEAKER_ATTACKS, AuditPlan
from dgap_bench.diagnostics.masking import Masking
from dgap_bench.results.ranking import is_broken
from dgap_bench.results.results import Cell, Results, get_scores
from dgap_bench.results.schema import CLEAN, RowInfo

MIN_SCORE_GAIN = 0.05  # As a fraction of the distance between the mean clean scores of the two classes.


class AuditCheck(NamedTuple):
    """A `claim` that is true of a sound evaluation, whether it `holds`, and the measurements that show it."""

    claim: str
    holds: bool
    evidence: str


@dataclass(frozen=True)
class Audit:
    """The `results` of one defense under the attacks of `plan`, and the `masking` that its gradient shows, if any."""

    results: Results
    plan: AuditPlan
    masking: Masking | None

    @property
    def row(self) -> RowInfo:
        """The audited defense."""
        return self.results.info.rows[0]

    @property
    def is_broken(self) -> bool:
        """Whether the strong attack takes the EER to chance level."""
        return is_broken(self.get_cell(STRONG_ATTACK).eer or 0)

    @property
    def masks_gradients(self) -> bool:
        """Whether the gradient is absent, or `masking` weakens the attack that uses true gradients."""
        if self.masking in (None, "absent"):
            return self.masking == "absent"
        return self._outperforms(STRONG_ATTACK, self.plan.true_gradient_attack)

    @property
    def checks(self) -> list[AuditCheck]:
        """The checks. The EER is reliable only if all of them hold."""
        larger = [attack for eps, attack in self.plan.attacks_by_eps.items() if eps > self.plan.eps]
        longest = self.plan.attacks_by_steps[max(self.plan.attacks_by_steps)]
        max_eer = max(self.get_cell(attack).eer or 0 for attack in larger)
        return [
            AuditCheck("A nearly unbounded attack succeeds", is_broken(max_eer), f"an EER of {max_eer:.1f}%"),
            self._check("A larger budget does better", larger[0], self._outperforms(larger[0], STRONG_ATTACK)),
            self._check("Three times the steps add little", longest, not self._outperforms(longest, STRONG_ATTACK)),
            *(
                self._check(f"{attack} does no better", attack, not self._outperforms(attack, STRONG_ATTACK))
                for attack in WEAKER_ATTACKS
            ),
            self._check("Random noise does worse", NOISE_ATTACK, self._outperforms(STRONG_ATTACK, NOISE_ATTACK)),
        ]

    def get_cell(self, attack: str) -> Cell:
        """Return the defense's metrics under `attack`."""
        return self.results.cells[self.row.id, attack]

    def compute_mean_score(self, attack: str) -> float:
        """Return the mean score of the audited spoofs under `attack`. On so few spoofs, an EER is too coarse."""
        _, spoofs = self.results.get_classes(self.row.id, attack)
        return fmean(get_scores(spoofs[: self.get_cell(STRONG_ATTACK).n_spoof]))

    def _outperforms(self, attack: str, baseline: str) -> bool:
        bonafide, _ = self.results.get_classes(self.row.id, CLEAN)
        class_distance = abs(fmean(get_scores(bonafide)) - self.compute_mean_score(CLEAN))
        return self.compute_mean_score(attack) - self.compute_mean_score(baseline) > MIN_SCORE_GAIN * class_distance

    def _check(self, claim: str, attack: str, holds: bool) -> AuditCheck:
        score, strong_score = self.compute_mean_score(attack), self.compute_mean_score(STRONG_ATTACK)
        evidence = f"mean spoof score {score:.2f}, against {strong_score:.2f} under {STRONG_ATTACK}"
        # If the defense is broken, a stronger attack would change no conclusion.
        return AuditCheck(claim, holds or self.is_broken, evidence)
