"""Edits that leave speech intact. Each maps a 16 kHz waveform of shape (samples,) to another."""

from torch import Tensor
from torch.nn import functional as F

from dgap_bench.audio import PCM_SCALE, SAMPLE_RATE

TRIM_FRAME_LENGTH = SAMPLE_RATE // 40
TRIM_RATIO = 1e-3


def apply_gain(x: Tensor, decibels: float) -> Tensor:
    """Return `x` amplified by `decibels`, and rounded to 16 bits as in a file."""
    scale: float = 10 ** (decibels / 20) * PCM_SCALE
    return (x * scale).round().clamp(-PCM_SCALE, PCM_SCALE - 1) / PCM_SCALE


def trim_silence(x: Tensor) -> Tensor:
    """Return `x` without the leading and trailing 25 ms frames that are more than 30 dB below its loudest."""
    energy = F.pad(x, (0, -len(x) % TRIM_FRAME_LENGTH)).view(-1, TRIM_FRAME_LENGTH).square().sum(1)
    active = (energy >= TRIM_RATIO * energy.max()).nonzero()
    return x[int(active[0]) * TRIM_FRAME_LENGTH : (int(active[-1]) + 1) * TRIM_FRAME_LENGTH]
