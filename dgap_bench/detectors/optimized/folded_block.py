"""A `ResidualBlock` as three convolutions around `binary_elu_`, for the CPU and CUDA kernels."""

from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn import functional as F

from dgap_bench.detectors.models.encoder import ResidualBlock
from dgap_bench.detectors.optimized.operations import ELU_INPUT_SCALE, ELU_OUTPUT_SCALE, fold_batch_norm

CHANNEL_GROUP = 32  # Two AVX-512 vectors.


class FoldedBlock(NamedTuple):
    """Weights (out_channels, in_channels, bands, frames), with the channels zero-padded to `get_padded_width`."""

    first: Tensor
    second: Tensor
    shortcut: Tensor | None
    """None for the identity."""
    biases: Tensor
    """(2, out_channels): the bias after the first convolution, and the bias after the residual sum."""


def fold_block(block: ResidualBlock) -> FoldedBlock:
    """Fold the batch norm and the SELU scales of `block` into its convolutions."""
    first, first_bias = fold_batch_norm(block.conv1.weight, block.conv1.bias, block.bn2)
    out_channels, in_channels = first.shape[:2]
    shortcut, last_bias = None, cast(Tensor, block.conv2.bias)
    if block.conv_downsample is not None:
        shortcut = _pad_channels(block.conv_downsample.weight)
        last_bias = last_bias + cast(Tensor, block.conv_downsample.bias)
    elif in_channels != out_channels:
        shortcut = _pad_channels(F.pad(first.new_ones(out_channels, 1, 1, 1), (1, 1)))
    first, second = _pad_channels(first * ELU_INPUT_SCALE), _pad_channels(block.conv2.weight * ELU_OUTPUT_SCALE)
    biases = torch.stack([first_bias * ELU_INPUT_SCALE, last_bias]).detach()
    return FoldedBlock(first, second, shortcut, F.pad(biases, (0, len(first) - out_channels)))


def get_padded_width(channels: int) -> int:
    """Round `channels` up to a multiple of CHANNEL_GROUP, unless it is 1."""
    return 1 if channels == 1 else -(-channels // CHANNEL_GROUP) * CHANNEL_GROUP


def _pad_channels(weight: Tensor) -> Tensor:
    out_padding, in_padding = (get_padded_width(size) - size for size in weight.shape[:2])
    return F.pad(weight.detach(), (0, 0, 0, 0, 0, in_padding, 0, out_padding))


def transpose_weight(weight: Tensor | None) -> Tensor | None:
    """Return the weight of the convolution that backpropagates through `weight`. None stays None."""
    return None if weight is None else weight.transpose(0, 1).flip(2, 3)
