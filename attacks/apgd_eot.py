"""The `apgd-eot` attack."""

from functools import partial
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from dgap_bench import Defended, Defense, Gate, Model, register_attack

from ._base import BoundedAttack
from ._eot import maximize_score, select_best_candidate
from ._gates import GATE_DRAWS, attack_gate
from ._optimizers import LinfBall


@register_attack("apgd-eot")
class ApgdEot(BoundedAttack):
    """The strong adaptive attack: true or straight-through gradients, EOT, momentum, and two stages against a gate.

    Each of the `steps` steps averages `draws` draws of a random defense. `gradients="better"` tries both kinds.
    The result is scored `submissions` times, and the highest score counts.
    """

    steps: PositiveInt = 100
    draws: PositiveInt = 2
    gradients: Literal["better", "true", "straight-through"] = "better"
    submissions: PositiveInt = 1
    adaptive = True

    @property
    def expected_steps(self) -> int:
        """`steps`, plus the cost of the trials and of selecting among candidates."""
        return self.steps + 12

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Attack the samples of `x`, of shape (1, samples), that can affect the score of `target`."""
        defended = target if isinstance(target, Defended) else Defended(target, Defense())
        ball = LinfBall(defended.crop_to_window(x), self.eps)
        attacked = self._attack_defense(defended.detector, ball, defended.defense)
        return x.slice_scatter(attacked, 1, 0, attacked.shape[1])

    def _attack_defense(self, detector: Model, ball: LinfBall, defense: Defense) -> Tensor:
        target = Defended(detector, defense)
        gradient_kinds = ["true", "straight-through"] if self.gradients == "better" else [self.gradients]
        if not isinstance(defense, Gate):
            return maximize_score(target, ball, self.steps, self.draws, gradient_kinds)
        gate_candidate = attack_gate(target, defense, ball, partial(self._attack_defense, detector, ball))
        if defense.follows_its_parts:
            return gate_candidate
        candidates = [gate_candidate, maximize_score(target, ball, self.steps, self.draws, gradient_kinds)]
        return candidates[select_best_candidate(target, candidates, GATE_DRAWS)]
