"""A synthetic speech-like signal, and a test of differentiability that uses it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dgap_bench.audio import PCM_SCALE, SAMPLE_RATE
from dgap_bench.utils.rng import seeded


def make_test_signal(row_count: int = 1, sample_count: int = SAMPLE_RATE) -> Tensor:
    """Return (`row_count`, `sample_count`) audio at speech level, on the 16-bit grid.

    Each row is a different amplitude-modulated harmonic tone over low-level noise.
    """
    time = torch.arange(sample_count) / SAMPLE_RATE
    row = torch.arange(row_count)[:, None]
    phase = 2 * math.pi * (110 + 47 * row) * time + 3 * torch.sin(2 * math.pi * 3 * time)
    voiced = torch.stack([torch.sin(harmonic * phase) / harmonic for harmonic in range(1, 16)]).sum(0)
    envelope = 0.15 / (1 + row) * torch.sin(2 * math.pi * 2 * time + 1 + row) ** 2
    noise = 0.002 * torch.randn(row_count, sample_count, generator=torch.Generator().manual_seed(0))
    return ((envelope * voiced + noise) * PCM_SCALE).round() / PCM_SCALE


def has_gradient(function: Callable[[Tensor], Tensor], device: torch.device, share: float) -> bool:
    """Return whether the gradient of `function` on `device` is finite, and nonzero for over `share` of the samples."""
    with torch.inference_mode(False), torch.enable_grad(), seeded("has it a gradient"):
        x = make_test_signal().to(device).requires_grad_()
        try:
            output = function(x.clone())
            (gradient,) = torch.autograd.grad(output, x, torch.randn_like(output))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # Raised for a detached output, and for .numpy() under autograd.
            return False
    return bool(gradient.isfinite().all() and (gradient != 0).float().mean() > share)
