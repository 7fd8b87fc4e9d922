"""The `black-box` attack."""

import math
import random

import torch
from pydantic import PositiveInt
from torch import Tensor

from dgap_bench import Model, register_attack

from ._base import BoundedAttack, compute_margin


@register_attack("black-box")
class BlackBox(BoundedAttack):
    """Score-based random search over the vertices of the ℓ∞ ball, with one query per step.

    This is the Square attack (Andriushchenko et al., 2020), with square waves of decreasing length for its squares.
    """

    steps: PositiveInt = 500
    needs_gradients = False

    @torch.no_grad()
    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Return the best of `steps` queries to `target` around `x`, of shape (1, samples)."""
        window = min(x.shape[1], getattr(target, "window", None) or x.shape[1])
        best_candidate, best_margin = x, compute_margin(target(x))
        for step in range(1, self.steps):
            length = max(1, round(window * 64 ** -((step / self.steps) ** 0.5) * random.uniform(0.5, 1.5)))
            start = max(0, random.randrange(-length + 1, window))
            end = min(start + length, window)
            phase = random.random() / 2 * torch.arange(end - start, device=x.device) + random.random()  # In cycles.
            candidate = best_candidate.clone()
            candidate[:, start:end] = (x[:, start:end] + self.eps * torch.sin(2 * math.pi * phase).sign()).clamp(-1, 1)
            if (margin := compute_margin(target(candidate))) > best_margin:
                best_candidate, best_margin = candidate, margin
        return best_candidate
