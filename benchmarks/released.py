"""A baseline that runs the same layers as the released AASIST and RawGAT-ST, with random weights.

It keeps what makes them slow: separate batch norms (the unused ones too), the default memory layout and trainable
weights. Its graph layers are those of dgap-bench, which compute no more than the released ones.
"""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from dgap_bench.detectors.models.encoder import POOL, ResidualBlock, SincNetwork
from dgap_bench.detectors.official import OFFICIAL_DETECTORS

SAMPLES = 64_600
WIDTHS = (1, 32, 32, 64, 64, 64, 64)


class ReleasedBlock(ResidualBlock):
    """A `ResidualBlock` that also computes `bn1` and discards its output, as the released code does."""

    def __init__(self, in_channels: int, out_channels: int, *, broadcast: bool) -> None:
        super().__init__(in_channels, out_channels, broadcast=broadcast)
        self.bn1 = nn.BatchNorm2d(in_channels) if in_channels > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, in_channels, bands, frames) to (batch, out_channels, bands, frames // POOL)."""
        if self.bn1 is not None:
            F.selu(self.bn1(x), inplace=True)
        total = self.conv2(F.selu(self.bn2(self.conv1(x)), inplace=True))
        total += x if self.conv_downsample is None else self.conv_downsample(x)
        return F.max_pool2d(total, (1, POOL))


class ReleasedNetwork(nn.Module):
    """`network` with encoders of `ReleasedBlock`s. See `build_encoder` for `broadcast`."""

    def __init__(self, network: SincNetwork, *, broadcast: bool) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            nn.Sequential(*(ReleasedBlock(*channels, broadcast=broadcast) for channels in pairwise(WIDTHS)))
            for _ in network.get_encoders()
        )
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, SAMPLES) to logits (batch, 2)."""
        bands = F.conv1d(x[:, None], self.network.filters[:, None]).abs()
        image = F.selu(self.network.first_bn(F.max_pool2d(bands[:, None], POOL)), inplace=True)
        return self.network.classify([encoder(image) for encoder in self.encoders])


def build_sinc_network(name: str) -> SincNetwork:
    """Return the plain network of `aasist` or `rawgat-st`, with random weights."""
    network = OFFICIAL_DETECTORS[name].build()
    assert isinstance(network, SincNetwork)
    return network


def build_released(name: str) -> ReleasedNetwork:
    """Return the baseline of `aasist` or `rawgat-st`, in eval mode."""
    return ReleasedNetwork(build_sinc_network(name), broadcast=name == "rawgat-st").eval()
