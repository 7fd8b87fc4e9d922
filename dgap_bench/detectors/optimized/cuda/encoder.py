"""The encoders of AASIST and RawGAT-ST on a GPU: the Triton `kernels` as an autograd function."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dgap_bench.detectors.models.encoder import POOL, ResidualBlock
from dgap_bench.detectors.optimized.cuda import kernels
from dgap_bench.detectors.optimized.folded_block import fold_block, transpose_weight

PITCH: int = kernels.PITCH.value
OPTIONS = {"num_warps": 4, "num_stages": 3, "enable_fp_fusion": True}


def _prepare_weight(weight: Tensor | None) -> Tensor | None:
    return None if weight is None else weight.permute(3, 2, 0, 1).contiguous()


def _launch_kernel(kernel: Any, out: Tensor, *arguments: object) -> None:
    """Launch `kernel` with one program per tile of `out`."""
    kernel[triton.cdiv(_count_positions(out), kernels.TILE.value), len(out)](*arguments, **OPTIONS)


def _count_positions(image: Tensor) -> int:
    return image.shape[1] * PITCH


class GpuBlock:
    """A frozen copy of `block` that operates on the images of `kernels`."""

    def __init__(self, block: ResidualBlock) -> None:
        *weights, self.biases = fold_block(block)
        self.out_channels, self.width = block.conv2.out_channels, self.biases.shape[1]
        self.weights = [_prepare_weight(weight) for weight in weights]
        self.transposed = [_prepare_weight(transpose_weight(weight)) for weight in weights]


class BlockFunction(torch.autograd.Function):
    """The autograd function of a `GpuBlock`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, block: GpuBlock) -> Tensor:
        """Apply `block` to the image `x` (batch, frames, PITCH, channels)."""
        batch, frames, _, inputs = x.shape
        (first, second, shortcut), width, count = block.weights, block.width, _count_positions(x)
        hidden, out = (x.new_empty(batch, length, PITCH, width) for length in (frames, frames // POOL))
        indices = torch.empty_like(out, dtype=torch.int8)
        _launch_kernel(kernels.hidden_forward, hidden, x, first, block.biases[0], hidden, count, inputs, width)
        arrays = hidden, second, x, shortcut, block.biases[1], out, indices
        _launch_kernel(kernels.output_forward, out, *arrays, count, _count_positions(out), inputs, width)
        ctx.save_for_backward(hidden, indices)
        ctx.block, ctx.input_shape = block, x.shape
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        """Return the gradient of the input image, from the output's gradient `upstream`."""
        hidden, indices = ctx.saved_tensors
        (first, second, shortcut), width, count = ctx.block.transposed, ctx.block.width, _count_positions(hidden)
        sum_grad, hidden_grad = torch.empty_like(hidden), torch.empty_like(hidden)
        out = hidden.new_empty(ctx.input_shape)
        pool_arrays = upstream.contiguous(), indices, sum_grad
        _launch_kernel(kernels.pool_backward, sum_grad, *pool_arrays, count, _count_positions(indices), width)
        _launch_kernel(kernels.hidden_backward, hidden_grad, sum_grad, second, hidden, hidden_grad, count, width)
        arrays = hidden_grad, first, sum_grad, shortcut, out
        _launch_kernel(kernels.input_backward, out, *arrays, count, out.shape[3], width)
        return out, None


def encode(image: Tensor, blocks: Sequence[GpuBlock]) -> Tensor:
    """Apply `blocks` to `image` (batch, frames, bands), and return (batch, channels, bands, frames)."""
    image = F.pad(image, (0, 1))[..., None].contiguous()
    for block in blocks:
        image = BlockFunction.apply(image, block)
    return image[:, :, :-1, : blocks[-1].out_channels].permute(0, 3, 2, 1)
