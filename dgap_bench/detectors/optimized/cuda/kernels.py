"""The forward and backward kernels of a residual block, in Triton.

An image is (batch, frames, PITCH, channels), and a position is a flat index over its frames and bands. The hidden
image uses all PITCH bands. In all others the last band is zero, and pads both the previous and the next frame.
Weights are (frames, bands, outputs, inputs). `count` and `pool_count` are the positions per row before and after
pooling. `inputs`, `outputs` and `width` are channel counts, where `width` is that of the hidden image.
"""

import math

import triton
import triton.language as tl

from dgap_bench.detectors.models import encoder
from dgap_bench.detectors.optimized import operations

POOL = tl.constexpr(encoder.POOL)
PITCH = tl.constexpr(encoder.BANDS // encoder.POOL + 1)
TILE = tl.constexpr(64)  # Positions per program.
SLOPE, LN2 = tl.constexpr(operations.ELU_SLOPE), tl.constexpr(math.log(2))
# Three TF32 products give float32 accuracy. One suffices in the backward pass, where no argmax can change.
FORWARD, BACKWARD = tl.constexpr("tf32x3"), tl.constexpr("tf32")


@triton.jit
def _get_offsets(count: int, position: tl.tensor, channels: tl.constexpr) -> tl.tensor:
    """Return the element offsets of the channels at `position`, in this program's row of the batch."""
    return tl.program_id(1).to(tl.int64) * count * channels + (position[:, None] * channels + tl.arange(0, channels))


@triton.jit
def _load(image: tl.tensor, count: int, position: tl.tensor, channels: tl.constexpr) -> tl.tensor:
    return tl.load(image + _get_offsets(count, position, channels), ((position >= 0) & (position < count))[:, None], 0)


@triton.jit
def _store(image: tl.tensor, count: int, position: tl.tensor, values: tl.tensor) -> None:
    tl.store(image + _get_offsets(count, position, values.shape[1]), values, (position < count)[:, None])


@triton.jit
def _get_tile_positions() -> tl.tensor:
    return tl.program_id(0) * TILE + tl.arange(0, TILE)


@triton.jit
def _zero_last_band(values: tl.tensor, position: tl.tensor) -> tl.tensor:
    return tl.where((position % PITCH < PITCH - 1)[:, None], values, 0)


@triton.jit
def _convolve(
    image: tl.tensor,
    weights: tl.tensor,
    count: int,
    position: tl.tensor,
    bands: tl.constexpr,
    inputs: tl.constexpr,
    outputs: tl.constexpr,
    precision: tl.constexpr,
) -> tl.tensor:
    """Convolve over the three frames around each `position`, and over `bands` bands from it upward."""
    total = tl.zeros((TILE, inputs if outputs == 1 else outputs), tl.float32)
    for tap in range(3 * bands):
        values = _load(image, count, position + (tap // bands - 1) * PITCH + tap % bands, inputs)
        tap_weights = weights + tap * outputs * inputs
        if inputs == 1 or outputs == 1:
            total += values * tl.load(tap_weights + tl.arange(0, inputs * outputs))[None]
        else:
            matrix = tl.load(tap_weights + tl.arange(0, inputs)[:, None] + inputs * tl.arange(0, outputs))
            total = tl.dot(values, matrix, total, input_precision=precision)
    if outputs == 1:
        total = tl.sum(total, 1, keep_dims=True)
    return total


@triton.jit
def _sum_branches(
    hidden: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    shortcut: tl.tensor | None,
    count: int,
    position: tl.tensor,
    width: tl.constexpr,
    inputs: tl.constexpr,
    outputs: tl.constexpr,
    precision: tl.constexpr,
) -> tl.tensor:
    total = _convolve(hidden, weights, count, position, 2, width, outputs, precision)
    if shortcut is None:
        total += _load(x, count, position, inputs)
    else:
        total += _convolve(x, shortcut, count, position, 1, inputs, outputs, precision)
    return total


@triton.jit(do_not_specialize=["count"])
def hidden_forward(
    x: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    hidden: tl.tensor,
    count: int,
    inputs: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Write the ELU of the convolution of `x` with `weights` and `bias` to `hidden`."""
    position = _get_tile_positions()
    z = _convolve(x, weights, count, position - 1, 2, inputs, width, FORWARD) + tl.load(bias + tl.arange(0, width))
    _store(hidden, count, position, tl.where(z > 0, SLOPE * z, tl.exp2(z) - 1))


@triton.jit(do_not_specialize=["count", "pool_count"])
def output_forward(
    hidden: tl.tensor,
    weights: tl.tensor,
    x: tl.tensor,
    shortcut: tl.tensor | None,
    bias: tl.tensor,
    out: tl.tensor,
    indices: tl.tensor,
    count: int,
    pool_count: int,
    inputs: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Max-pool the residual sum of `hidden` and `x` into `out`, and write each pool's argmax to `indices`."""
    pool = _get_tile_positions()
    best, argmax = tl.full((TILE, width), float("-inf"), tl.float32), tl.zeros((TILE, width), tl.int32)
    for frame in range(POOL):
        position = (pool // PITCH * POOL + frame) * PITCH + pool % PITCH
        total = _sum_branches(hidden, weights, x, shortcut, count, position, width, inputs, width, FORWARD)
        is_greater = (total > best) | (total != total)  # NaN must propagate to the score.
        best, argmax = tl.where(is_greater, total, best), tl.where(is_greater, frame, argmax)
    _store(out, pool_count, pool, _zero_last_band(best + tl.load(bias + tl.arange(0, width)), pool))
    _store(indices, pool_count, pool, argmax.to(tl.int8))


@triton.jit(do_not_specialize=["count", "pool_count"])
def pool_backward(
    upstream: tl.tensor, indices: tl.tensor, sum_grad: tl.tensor, count: int, pool_count: int, width: tl.constexpr
) -> None:
    """Scatter the output's gradient `upstream` to the frames `indices` of `sum_grad`."""
    position = _get_tile_positions()
    frame = position // PITCH
    pool = frame // POOL * PITCH + position % PITCH
    is_argmax = _load(indices, pool_count, pool, width) == (frame % POOL)[:, None]
    _store(sum_grad, count, position, tl.where(is_argmax, _load(upstream, pool_count, pool, width), 0))


@triton.jit(do_not_specialize=["count"])
def hidden_backward(
    sum_grad: tl.tensor, weights: tl.tensor, hidden: tl.tensor, hidden_grad: tl.tensor, count: int, width: tl.constexpr
) -> None:
    """Backpropagate `sum_grad` through the transposed `weights` and the ELU output `hidden`, into `hidden_grad`."""
    position = _get_tile_positions()
    total = _convolve(sum_grad, weights, count, position - 1, 2, width, width, BACKWARD)
    activation = _load(hidden, count, position, width)
    _store(hidden_grad, count, position, total * tl.where(activation > 0, SLOPE, LN2 * (activation + 1)))


@triton.jit(do_not_specialize=["count"])
def input_backward(
    hidden_grad: tl.tensor,
    weights: tl.tensor,
    sum_grad: tl.tensor,
    shortcut: tl.tensor | None,
    input_grad: tl.tensor,
    count: int,
    inputs: tl.constexpr,
    width: tl.constexpr,
) -> None:
    """Backpropagate `hidden_grad` through `weights` and `sum_grad` through `shortcut`, into `input_grad`."""
    position = _get_tile_positions()
    total = _sum_branches(hidden_grad, weights, sum_grad, shortcut, count, position, width, width, inputs, BACKWARD)
    _store(input_grad, count, position, _zero_last_band(total, position))
