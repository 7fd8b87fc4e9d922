"""The `cw` attack."""

import math

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from dgap_bench import Attack, Model, register_attack

from ._base import compute_margin
from ._optimizers import Adam


@register_attack("cw")
class CarliniWagner(Attack):
    """Carlini and Wagner's non-adaptive attack: the smallest ℓ2 perturbation that reaches a margin.

    Adam, at the learning rate `rate`, minimizes ‖x′ − x‖² + `c` · max(0, `kappa` − margin), where x′ = tanh(w).
    It stops once the margin reaches `kappa` at or after `min_steps`, or after `steps`.
    """

    steps: PositiveInt = 200
    min_steps: PositiveInt = 50
    rate: float = Field(default=0.01, gt=0)
    c: float = Field(default=1.0, gt=0)
    kappa: float = Field(default=10.0, ge=0)
    budget = None

    @property
    def expected_steps(self) -> int:
        """The attack usually stops at `min_steps`."""
        return min(self.steps, self.min_steps)

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Return the iterate nearest to `x`, of shape (1, samples), whose margin reaches `kappa`, or else `x`."""
        w = torch.atanh(x.clamp(-1 + 1e-6, 1 - 1e-6)).requires_grad_()
        optimizer = Adam(w, self.rate)
        best_iterate, best_distance = x, math.inf
        for step in range(1, self.steps + 1):
            attacked = torch.tanh(w)
            distance = (attacked - x).square().sum()
            hinge = self.kappa - compute_margin(target(attacked))[0]
            is_adversarial = hinge <= 0
            if is_adversarial and distance < best_distance:
                best_iterate, best_distance = attacked.detach(), distance.item()
            if is_adversarial and step >= self.min_steps:
                break
            # Where the hinge is flat, omitting it saves the detector's backward pass.
            optimizer.minimize(distance if is_adversarial else distance + self.c * hinge)
        return best_iterate
