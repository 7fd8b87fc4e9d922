"""A short-time Fourier transform with a deterministic gradient."""

import torch
from torch import Tensor
from torch.nn import functional as F


def stft(x: Tensor, window: Tensor, hop: int, padding: str = "constant") -> Tensor:
    """Return the complex (batch, bins, frames) spectrum of `x` (batch, samples), with one `window` per `hop` samples.

    `padding` is a mode of `F.pad`. The result equals that of `torch.stft`, whose gradient on a GPU is nondeterministic.
    """
    frames = F.pad(x, (len(window) // 2,) * 2, padding).unfold(1, len(window), hop)
    spectrum: Tensor = torch.fft.rfft(frames * window)
    return spectrum.mT
