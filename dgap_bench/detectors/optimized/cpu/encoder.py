"""The encoders of AASIST and RawGAT-ST on a CPU: the kernels of `strips` as an autograd function."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dgap_bench.detectors.models.encoder import POOL, ResidualBlock
from dgap_bench.detectors.optimized.cpu import strips, winograd
from dgap_bench.detectors.optimized.cpu.memory import allocate
from dgap_bench.detectors.optimized.cpu.strips import BANDS, MARGIN
from dgap_bench.detectors.optimized.cpu.winograd import STRIP_BANDS, STRIP_FRAMES, Floats
from dgap_bench.detectors.optimized.folded_block import fold_block, get_padded_width, transpose_weight

MIN_STRIPS_PER_THREAD = 16  # Each thread recomputes part of a strip, and takes time to start.


def _get_interior(image: Tensor) -> Tensor:
    return image[MARGIN:-MARGIN, 1:-1]


def _allocate_image(frame_count: int, channels: int) -> Tensor:
    """Return an image with a zero border and an uninitialized interior."""
    image = allocate(frame_count + 2 * MARGIN, BANDS + 2, channels)
    array = image.numpy()  # torch would wake its thread pool, which then spins on the cores that the kernels need.
    array[:MARGIN] = array[-MARGIN:] = array[:, 0] = array[:, -1] = 0
    return image


def _run_on_strips(kernel: Callable[[int, int], None], frame_count: int) -> None:
    strip_count = math.ceil(frame_count / STRIP_FRAMES)
    thread_count = min(torch.get_num_threads(), math.ceil(strip_count / MIN_STRIPS_PER_THREAD))
    bounds = [strip_count * thread // thread_count for thread in range(thread_count + 1)]
    with ThreadPoolExecutor(thread_count) as executor:
        pending = executor.map(kernel, bounds[1:-1], bounds[2:])
        kernel(*bounds[:2])
        list(pending)


def _copy_aligned(values: Tensor) -> Floats:
    return allocate(*values.shape).copy_(values).numpy()


def _prepare_weight(weight: Tensor | None) -> Floats:
    """Transform `weight` for `winograd.convolve`, padding a shortcut to two bands. None gives an empty array."""
    if weight is None:
        return np.empty((0, 0, 0), np.float32)
    weight = F.pad(weight, (0, 0, 0, 2 - weight.shape[2]))
    return _copy_aligned(torch.from_numpy(winograd.transform_weight(weight.permute(3, 2, 1, 0).double().numpy())))


class CpuBlock:
    """A frozen copy of `block` that operates on the padded images of `strips`."""

    def __init__(self, block: ResidualBlock) -> None:
        first, second, shortcut, biases = fold_block(block)
        self.out_channels, self.width = block.conv2.out_channels, biases.shape[1]
        self.weights = tuple(map(_prepare_weight, (first, second, shortcut)))
        self.transposed = tuple(_prepare_weight(transpose_weight(weight)) for weight in (second, first, shortcut))
        self.biases = _copy_aligned(biases[:, None].expand(-1, STRIP_BANDS, -1))

    def get_saved_shapes(self, frame_count: int) -> list[tuple[int, ...]]:
        """Return the shapes of the `strips.Saved` arrays for an input of `frame_count` frames."""
        slope_frames = (math.ceil(frame_count / STRIP_FRAMES) + 1) * STRIP_FRAMES
        return [(slope_frames, STRIP_BANDS, self.width), (frame_count // POOL, BANDS, self.width)]

    def forward(self, x: Tensor, saved: Sequence[Tensor]) -> Tensor:
        """Return the output for the image `x`, and fill the tensors `saved` for `backward` unless they are empty."""
        frame_count = len(_get_interior(x))
        out = _allocate_image(frame_count // POOL, self.width)
        arrays = x.numpy(), out.numpy(), self.weights, self.biases, tuple(tensor.numpy() for tensor in saved)
        _run_on_strips(partial(strips.forward, *arrays), frame_count)
        return out

    def backward(self, gradient: Tensor, saved: Sequence[Tensor], frame_count: int) -> Tensor:
        """Return the gradient of the input, of `frame_count` frames, from the output's `gradient` and `saved`."""
        out = _allocate_image(frame_count, self.weights[0].shape[1])
        arrays = gradient.numpy(), out.numpy(), self.transposed, tuple(tensor.numpy() for tensor in saved)
        _run_on_strips(partial(strips.backward, *arrays), frame_count)
        return out


class _EncoderFunction(torch.autograd.Function):
    """A whole encoder, from (frames, bands) to (frames, bands, channels)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, blocks: Sequence[CpuBlock]) -> Tensor:
        ctx.blocks, ctx.frame_counts = blocks, [len(x) // POOL**depth for depth in range(len(blocks))]
        shape_pairs = map(CpuBlock.get_saved_shapes, blocks, ctx.frame_counts, strict=True)
        shapes = [shape if ctx.needs_input_grad[0] else (0, 0, 0) for pair in shape_pairs for shape in pair]
        sizes = [math.prod(shape) for shape in shapes]
        saved = [part.view(shape) for part, shape in zip(allocate(sum(sizes)).split(sizes), shapes, strict=True)]
        image = _allocate_image(len(x), 1)
        _get_interior(image)[..., 0] = x
        for index, block in enumerate(blocks):
            image = block.forward(image, saved[2 * index : 2 * index + 2])
        ctx.save_for_backward(*saved)
        return _get_interior(image)[..., : blocks[-1].out_channels].contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        frame_count, _, channels = gradient.shape
        image = _allocate_image(frame_count, get_padded_width(channels)).zero_()
        _get_interior(image)[..., :channels] = gradient
        for index, block in reversed(list(enumerate(ctx.blocks))):
            image = block.backward(image, ctx.saved_tensors[2 * index : 2 * index + 2], ctx.frame_counts[index])
        return _get_interior(image)[..., 0], None


def encode(image: Tensor, blocks: Sequence[CpuBlock]) -> Tensor:
    """Apply `blocks` to `image` (batch, frames, bands), and return (batch, channels, bands, frames)."""
    return torch.stack([_EncoderFunction.apply(row, blocks) for row in image]).permute(0, 3, 2, 1)
