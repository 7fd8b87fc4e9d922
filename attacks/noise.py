"""The `noise` attack."""

import torch
from torch import Tensor

from dgap_bench import Model, register_attack

from ._base import BoundedAttack


@register_attack("noise")
class Noise(BoundedAttack):
    """A random vertex of the ℓ∞ ball: the baseline for the other attacks."""

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Add ±`eps` to each sample of `x`. `target` is not queried."""
        return x + self.eps * torch.randn_like(x).sign()
