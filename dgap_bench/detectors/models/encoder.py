"""The sinc front end and the residual encoder that AASIST and RawGAT-ST share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgap_bench.audio import SAMPLE_RATE

BANDS, TAPS, POOL = 70, 129, 3


def make_sinc_filters() -> Tensor:
    """Return band-pass filters (BANDS, TAPS), evenly spaced on the mel scale."""
    nyquist_ratio = torch.tensor(1 + SAMPLE_RATE / 2 / 700, dtype=torch.float64)
    edges = 700 * (nyquist_ratio ** torch.linspace(0, 1, BANDS + 1, dtype=torch.float64) - 1)
    cutoffs = 2 * edges[:, None] / SAMPLE_RATE
    low_passes = cutoffs * torch.sinc(cutoffs * (torch.arange(TAPS) - TAPS // 2))
    return (low_passes.diff(dim=0) * torch.hamming_window(TAPS, periodic=False, dtype=torch.float64)).float()


class ResidualBlock(nn.Module):
    """Two convolutions from `in_channels` to `out_channels`, a shortcut, and a max pool over time.

    With `broadcast`, a single input channel is its own shortcut. The checkpoints also contain a `bn1`, whose output the
    released models discard.
    """

    def __init__(self, in_channels: int, out_channels: int, *, broadcast: bool = False) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(in_channels, out_channels, (2, 3), padding=(1, 1))
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, (2, 3), padding=(0, 1))
        is_identity = in_channels == out_channels or (broadcast and in_channels == 1)
        self.conv_downsample = None if is_identity else nn.Conv2d(in_channels, out_channels, (1, 3), padding=(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, in_channels, bands, frames) to (batch, out_channels, bands, frames // POOL)."""
        shortcut = x if self.conv_downsample is None else self.conv_downsample(x)
        return F.max_pool2d(self.conv2(F.selu(self.bn2(self.conv1(x)))) + shortcut, (1, POOL))


def build_encoder(widths: Sequence[int], *, broadcast: bool = False) -> nn.Sequential:
    """Return a `ResidualBlock` per element of `widths`, its output channels. `broadcast` applies to the first."""
    blocks = [ResidualBlock(*channels, broadcast=broadcast) for channels in pairwise((1, *widths))]
    return nn.Sequential(*map(nn.Sequential, blocks))


class SincNetwork(nn.Module):
    """A sinc front end, followed by the parallel encoders and the graph layers that a subclass defines."""

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", make_sinc_filters(), persistent=False)
        self.first_bn = nn.BatchNorm2d(1)

    def get_encoders(self) -> list[nn.Sequential]:
        """Return the child modules that `build_encoder` made."""
        return [child for child in self.children() if isinstance(child, nn.Sequential)]

    def classify(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Map the encoders' `feature_maps` (batch, channels, bands, frames) to logits (batch, 2)."""
        raise NotImplementedError

    def compute_feature_maps(self, x: Tensor) -> list[Tensor]:
        """Return each encoder's output (batch, channels, bands, frames) for `x` (batch, samples)."""
        bands = F.conv1d(x[:, None], self.filters[:, None]).abs()
        image = F.selu(self.first_bn(F.max_pool2d(bands[:, None], POOL)))
        return [encoder(image) for encoder in self.get_encoders()]

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2), where column 1 is bonafide."""
        return self.classify(self.compute_feature_maps(x))
