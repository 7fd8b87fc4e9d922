"""Res-TSSDNet and Inc-TSSDNet (Hua, Teoh and Zhang, 2021). Feature maps are (batch, channels, time)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgap_bench.utils.errors import UserError, make_unknown_name_error

OFFICIAL_WIDTHS = (16, 32, 64, 128, 128)
DILATIONS = (1, 2, 4, 8)
POOL = 4


def _build_conv(in_channels: int, out_channels: int, taps: int, dilation: int = 1) -> nn.Conv1d:
    return nn.Conv1d(in_channels, out_channels, taps, padding=dilation * (taps // 2), dilation=dilation, bias=False)


class ResBlock(nn.Module):
    """Three convolutions from `in_channels` to `out_channels`, with a pointwise shortcut."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = _build_conv(in_channels, out_channels, 3)
        self.conv2 = _build_conv(out_channels, out_channels, 3)
        self.conv3 = _build_conv(out_channels, out_channels, 3)
        self.nin = _build_conv(in_channels, out_channels, 1)
        self.bn1 = nn.BatchNorm1d(out_channels)
        self.bn2 = nn.BatchNorm1d(out_channels)
        self.bn3 = nn.BatchNorm1d(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, in_channels, time) to (batch, out_channels, time)."""
        hidden = F.relu(self.bn1(self.conv1(x)))
        hidden = F.relu(self.bn2(self.conv2(hidden)))
        return F.relu(self.bn3(self.conv3(hidden) + self.nin(x)))


class IncBlock(nn.Module):
    """Parallel dilated convolutions of `in_channels`, whose outputs are concatenated to `out_channels`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        branch_channels, remainder = divmod(out_channels, len(DILATIONS))
        if remainder:
            raise UserError(f"an Inc-TSSDNet block's width must be a multiple of {len(DILATIONS)}; got {out_channels}")
        for dilation in DILATIONS:
            self.add_module(f"cv{dilation}", _build_conv(in_channels, branch_channels, 3, dilation))
            self.add_module(f"bn{dilation}", nn.BatchNorm1d(branch_channels))

    def get_branches(self) -> list[tuple[nn.Conv1d, nn.BatchNorm1d]]:
        """Return the convolution and the batch norm of each dilation."""
        return [(getattr(self, f"cv{dilation}"), getattr(self, f"bn{dilation}")) for dilation in DILATIONS]

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, in_channels, time) to (batch, out_channels, time)."""
        return F.relu(torch.cat([norm(conv(x)) for conv, norm in self.get_branches()], 1))


class TSSDNet(nn.Module):
    """A TSSDNet of `block` type. `widths` are the output channels of the first convolution and of each block."""

    def __init__(self, block: Literal["res", "inc"], widths: Sequence[int] = OFFICIAL_WIDTHS) -> None:
        super().__init__()
        block_types = {"res": ("RSM", ResBlock), "inc": ("DCM", IncBlock)}
        if block not in block_types:
            raise make_unknown_name_error("TSSDNet block", block, block_types)
        key_prefix, block_type = block_types[block]
        self.conv1 = _build_conv(1, widths[0], 7)
        self.bn1 = nn.BatchNorm1d(widths[0])
        for index, (in_channels, out_channels) in enumerate(pairwise(widths), 1):
            self.add_module(f"{key_prefix}{index}", block_type(in_channels, out_channels))
        self.fc1 = nn.Linear(widths[-1], 64)
        self.fc2 = nn.Linear(64, 32)
        self.out = nn.Linear(32, 2)

    def get_blocks(self) -> list[ResBlock | IncBlock]:
        """Return the blocks in forward order."""
        return [child for child in self.children() if isinstance(child, ResBlock | IncBlock)]

    def check_length(self, x: Tensor) -> None:
        """Raise UserError if `x` (batch, samples) is too short for the pooling layers."""
        if x.shape[1] < (min_samples := POOL ** len(self.get_blocks())):
            raise UserError(f"this TSSDNet needs at least {min_samples} samples; got {x.shape[1]}")

    def classify(self, features: Tensor) -> Tensor:
        """Map pooled `features` (batch, channels) to logits (batch, 2)."""
        return cast(Tensor, self.out(F.relu(self.fc2(F.relu(self.fc1(features))))))

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2), where column 0 is bonafide."""
        self.check_length(x)
        x = F.relu(self.bn1(self.conv1(x[:, None])))
        for block in self.get_blocks():
            x = block(F.max_pool1d(x, POOL))
        return self.classify(x.max(2).values)
