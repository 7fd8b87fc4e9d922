"""The `malafide` attack."""

import random
from collections.abc import Sequence

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torchaudio.functional import fftconvolve

from dgap_bench import Attack, Model, PluginError, register_attack

from ._base import compute_margin
from ._optimizers import Adam


@register_attack("malafide")
class Malafide(Attack):
    """Malafide (Panariello et al., 2023): one learned linear filter per spoofing system.

    The filter has `taps` coefficients, which Adam trains for `updates` steps at the learning rate `rate`.
    """

    taps: int = Field(default=513, ge=3)
    updates: PositiveInt = 300
    rate: float = Field(default=0.001, gt=0)
    budget = None

    def learn(self, detector: Model, spoofs: Sequence[Tensor]) -> None:
        """Train the filter against `detector` on `spoofs`, each of shape (1, samples)."""
        coefficients = spoofs[0].new_zeros(self.taps).requires_grad_()
        optimizer = Adam(coefficients, self.rate)
        for _ in range(self.updates):
            optimizer.minimize(-compute_margin(detector(_apply_filter(random.choice(spoofs), coefficients))).sum())
        self._coefficients = coefficients.detach()

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Apply the learned filter to `x`, of shape (1, samples). `target` is not queried."""
        if not hasattr(self, "_coefficients"):
            raise PluginError("malafide has no trained filter; call attack.learn(detector, spoofs) first")
        return _apply_filter(x, self._coefficients)


def _apply_filter(x: Tensor, coefficients: Tensor) -> Tensor:
    """Convolve with the central tap fixed at 1, which preserves the speech. Scale the result down if it would clip."""
    taps = coefficients.index_fill(0, torch.tensor([(len(coefficients) - 1) // 2], device=x.device), 1)
    filtered: Tensor = fftconvolve(x, taps[None], "same")
    return filtered / filtered.abs().max().clamp_min(1)
