"""The `itna` defense."""

import torch
from pydantic import Field
from torch import Tensor

from dgap_bench import Defense, register_defense


@register_defense("itna")
class NoiseAddition(Defense):
    """Inference-time noise addition: Gaussian noise, added once."""

    sigma: float = Field(default=0.01, gt=0, le=1)
    grid = {"sigma": (0.001, 0.003, 0.006, 0.01, 0.03, 0.05, 0.08, 0.12)}
    lookahead = 0

    def transform(self, x: Tensor) -> Tensor:
        """Add noise of standard deviation `sigma` to `x`, of shape (batch, samples)."""
        return (x + self.sigma * torch.randn_like(x)).clamp(-1, 1)
