"""Random crops and augmentations of training speech. All draw from the global generators."""

import random

import torch
from torch import Tensor
from torch.nn import functional as F

from dgap_bench.audio import SAMPLE_RATE
from dgap_bench.detectors.base import fit_to_window


def crop_randomly(x: Tensor, length: int) -> Tensor:
    """Return `length` consecutive samples of `x`, of shape (samples,), padded with zeros if `x` is shorter."""
    crop = x[_draw_start(x, length) :][:length]
    return F.pad(crop, (0, length - len(crop)))


def augment_for_purifier(x: Tensor, length: int) -> Tensor:
    """Return a crop of `length` samples of `x`, with a random speed, bandwidth, noise, gain and polarity."""
    speed = random.choice([0.8, 0.9, 1, 1, 1, 1, 1.1, 1.2])
    spectrum = torch.fft.rfft(crop_randomly(x, round(length * speed)), norm="forward")
    if random.random() < 0.08:
        spectrum[round(random.uniform(3400, 4000) * length / SAMPLE_RATE) :] = 0
    crop: Tensor = torch.fft.irfft(spectrum, length, norm="forward")
    if random.random() < 0.1:
        crop = crop + _draw_colored_noise(length) * x.std() * _draw_gain(-35, -10)
    gain = _draw_gain(-24, 0) if random.random() < 0.2 else _draw_gain(-5, 3)
    return (crop * gain * random.choice([-1, 1])).clamp(-1, 1)


def augment_for_detector(x: Tensor, length: int) -> Tensor:
    """Return a crop of `length` samples of `x`, at a random gain, and with white noise half of the time.

    The detector then depends neither on the level nor on low-energy detail.
    """
    crop = fit_to_window(x[None, _draw_start(x, length) :], length)[0]
    if random.random() < 0.5:
        crop = crop + torch.randn_like(crop) * x.square().mean().sqrt() * _draw_gain(-50, -30)
    return (crop * _draw_gain(-6, 3)).clamp(-1, 1)


def _draw_start(x: Tensor, length: int) -> int:
    return random.randint(0, max(0, len(x) - length))


def _draw_gain(min_db: float, max_db: float) -> float:
    return float(10 ** (random.uniform(min_db, max_db) / 20))


def _draw_colored_noise(length: int) -> Tensor:
    spectrum = torch.fft.rfft(torch.randn(length))
    noise: Tensor = torch.fft.irfft(spectrum / (torch.arange(len(spectrum)) + 20) ** random.random(), length)
    return noise / noise.std()
