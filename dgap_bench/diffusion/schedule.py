"""The noise schedule of the variance-preserving SDE (the paper's Eq. 2), over 1000 levels."""

import torch
from torch import Tensor

MAX_LEVEL = 1000
MIN_BETA, MAX_BETA = 0.1, 20.0


def integrate_beta(level: Tensor) -> Tensor:
    """Return the integral of β(t) from 0 to t = `level` / MAX_LEVEL, elementwise."""
    t = level / MAX_LEVEL
    return MIN_BETA * t + (MAX_BETA - MIN_BETA) * t**2 / 2


def compute_scales(level: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the signal scale √ᾱ and the noise scale √(1 − ᾱ) at `level`, of shape (batch,), broadcastable to `x`."""
    integral = integrate_beta(level).view(-1, *[1] * (x.ndim - 1))
    return torch.exp(-integral / 2), torch.sqrt(-torch.expm1(-integral))


def diffuse(clean: Tensor, level: Tensor, noise: Tensor) -> Tensor:
    """Return √ᾱ · `clean` + √(1 − ᾱ) · `noise`, with one `level` per batch row."""
    signal_scale, noise_scale = compute_scales(level, clean)
    return signal_scale * clean + noise_scale * noise
