"""`models.tssdnet` with batch norms folded into the convolutions.

Feature maps are (batch, channels, 1, time) in channels-last format. Each layer includes the max pool that follows it,
and applies it before the last ReLU, which gives the same result from a quarter of the values.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgap_bench.detectors.models.tssdnet import POOL, IncBlock, ResBlock, TSSDNet
from dgap_bench.detectors.optimized.cuda.graphs import CudaGraphModule
from dgap_bench.detectors.optimized.operations import fold_batch_norm


class FrozenConv(nn.Module):
    """A length-preserving convolution with constant `weight` (out_channels, in_channels, taps) and `bias`."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> None:
        super().__init__()
        self.register_buffer("weight", weight[:, :, None].clone(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)
        self.dilation = (1, dilation)
        self.padding = (0, dilation * (weight.shape[2] // 2))

    def forward(self, x: Tensor) -> Tensor:
        """Convolve the feature map `x`."""
        return F.conv2d(x, self.weight, self.bias, padding=self.padding, dilation=self.dilation)


def _fold_conv(conv: nn.Conv1d, norm: nn.BatchNorm1d) -> FrozenConv:
    return FrozenConv(*fold_batch_norm(conv.weight, None, norm), conv.dilation[0])


class FastStem(nn.Module):
    """`conv` and `norm` in polyphase form, with `pool` input channels: single-channel convolutions are slow."""

    def __init__(self, conv: nn.Conv1d, norm: nn.BatchNorm1d, pool: int) -> None:
        super().__init__()
        weight, bias = fold_batch_norm(conv.weight, None, norm)
        radius = weight.shape[2] // 2
        phases = [F.pad(weight, (pool + phase - radius, 2 * pool - 1 - phase - radius)) for phase in range(pool)]
        self.conv = FrozenConv(torch.cat(phases).view(-1, 3, pool).mT, bias.repeat(pool))
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to a feature map of samples // pool time steps."""
        batch_size, sample_count = x.shape
        frames = F.pad(x, (0, -sample_count % self.pool)).reshape(batch_size, 1, -1, self.pool).permute(0, 3, 1, 2)
        phases = self.conv.forward(frames).permute(0, 2, 3, 1)
        signal = phases.reshape(batch_size, 1, phases.shape[2] * self.pool, -1).permute(0, 3, 1, 2)
        pooled = F.max_pool2d(signal, (1, self.pool))
        return (pooled[..., :-1] if sample_count % self.pool else pooled).relu()


class FastIncBlock(nn.Module):
    """A frozen copy of `block`."""

    def __init__(self, block: IncBlock) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_fold_conv(conv, norm) for conv, norm in block.get_branches())

    def forward(self, x: Tensor, pool: int) -> Tensor:
        """Apply the block to the feature map `x`, then a max pool over `pool` time steps."""
        return torch.cat([F.max_pool2d(branch(x), (1, pool)) for branch in self.branches], 1).relu_()


class FastResBlock(nn.Module):
    """A frozen copy of `block`. `bn3` follows the sum, so it scales both terms and shifts only one."""

    def __init__(self, block: ResBlock) -> None:
        super().__init__()
        self.first = _fold_conv(block.conv1, block.bn1)
        self.second = _fold_conv(block.conv2, block.bn2)
        self.third = _fold_conv(block.conv3, block.bn3)
        self.shortcut = FrozenConv(fold_batch_norm(block.nin.weight, None, block.bn3)[0], None)

    def forward(self, x: Tensor, pool: int) -> Tensor:
        """Apply the block to the feature map `x`, then a max pool over `pool` time steps."""
        total = self.third(self.second(self.first(x).relu_()).relu_()).add_(self.shortcut(x))
        return F.max_pool2d(total, (1, pool)).relu()


class FastTSSDNet(CudaGraphModule):
    """A frozen copy of `network`, with the logits swapped so that column 1 is bonafide."""

    def __init__(self, network: TSSDNet) -> None:
        super().__init__()
        self.definition = copy.deepcopy(network)
        self.stem = FastStem(network.conv1, network.bn1, POOL)
        self.blocks = nn.ModuleList(
            FastResBlock(block) if isinstance(block, ResBlock) else FastIncBlock(block)
            for block in network.get_blocks()
        )

    def compute_logits(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2)."""
        self.definition.check_length(x)
        x = self.stem(x)
        for index, block in enumerate(self.blocks, 1):
            x = block(x, POOL if index < len(self.blocks) else x.shape[3])
        return self.definition.classify(x.flatten(1)).flip(1)
