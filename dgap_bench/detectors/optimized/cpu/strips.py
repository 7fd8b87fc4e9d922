"""The forward and backward kernels of a residual block, which process one cache-sized strip of frames at a time.

An image is (frames, 25 bands, channels), where MARGIN frames at each end and the first and last band are zeros.
Strip s produces the residual sums from frame `s * STRIP_FRAMES` on. Its new hidden frames are one frame later than
those, and it reuses two more from the previous strip.
"""

import math
from pathlib import Path
from typing import cast

import numpy as np

from dgap_bench.detectors.models.encoder import POOL
from dgap_bench.detectors.optimized.cpu import vectors, winograd
from dgap_bench.detectors.optimized.cpu.vectors import Vector, compiled, entry_point, if_greater, inlined, load, store
from dgap_bench.detectors.optimized.cpu.winograd import STRIP_BANDS, STRIP_FRAMES, Floats, Workspace, vector_range
from dgap_bench.detectors.optimized.operations import ELU_SLOPE
from dgap_bench.utils.hashing import hash_file, hash_json

MARGIN = STRIP_FRAMES + POOL
BANDS = STRIP_BANDS - 1
STRIP_POOLS = STRIP_FRAMES // POOL
Weights = tuple[Floats, ...]
"""The first and second convolution in the order of the pass, and the shortcut, which is empty for the identity."""
Saved = tuple[Floats, ...]
"""For the backward pass: the ELU's slopes, with frame t at index t + STRIP_FRAMES - 1, and each pool's argmax."""

# Numba's cache tracks only this file. As a default argument, the hash of the dependencies becomes part of its key.
_CACHE_KEY = hash_json(POOL, ELU_SLOPE, [hash_file(Path(str(module.__file__))) for module in (vectors, winograd)])
# Frame offsets as NumPy integers, because Numba specializes a function for each literal integer argument.
_NO_OFFSET, _OVERLAP_OFFSET, _POOL_OFFSET = cast(list[int], np.array([0, 2, POOL]))
_TAYLOR_COEFFICIENTS = tuple(math.log(2) ** power / math.factorial(power) for power in range(6, 0, -1))
# Adding this rounds to an integer, and leaves that integer's float32 exponent in the lowest bits.
_ROUNDING_BIAS = 1.5 * 2**23 + 127


@inlined
def _exp2m1(x: Vector) -> Vector:
    """Return 2^x - 1, for `x` <= 0."""
    x = if_greater(-100.0, x, -100.0, x)
    shifted = x + _ROUNDING_BIAS
    fraction, scale = x - (shifted - _ROUNDING_BIAS), vectors.shift_to_exponent(shifted)
    series = fraction * _TAYLOR_COEFFICIENTS[0]
    for coefficient in _TAYLOR_COEFFICIENTS[1:]:
        series = (series + coefficient) * fraction
    result: Vector = series * scale + (scale - 1.0)
    return result


@compiled
def _apply_elu(hidden: Floats, bias: Floats, start: int, frame_count: int, slopes: Floats, save: bool) -> None:
    """Activate the new frames of `hidden`. Those outside the image are padding, with zero value and zero slope."""
    for step in range(STRIP_FRAMES):
        frame, row = step + 2, start + STRIP_FRAMES + step
        if not 0 <= start + step + 1 < frame_count:
            hidden[frame].fill(0)
            if save:
                slopes[row].fill(0)
            continue
        for index in vector_range(STRIP_BANDS, hidden.shape[2]):
            x = load(hidden, (frame, 0, index)) + load(bias, (0, 0, index))
            negative = _exp2m1(x)
            store(hidden, (frame, 0, index), if_greater(x, 0.0, x * ELU_SLOPE, negative))
            if save:
                store(slopes, (row, 0, index), if_greater(x, 0.0, ELU_SLOPE, negative * math.log(2) + math.log(2)))


@compiled
def _apply_elu_backward(hidden: Floats, start: int, slopes: Floats) -> None:
    for step in range(STRIP_FRAMES):
        frame, row = step + 2, start + STRIP_FRAMES + step
        for index in vector_range(STRIP_BANDS, hidden.shape[2]):
            store(hidden, (frame, 0, index), load(hidden, (frame, 0, index)) * load(slopes, (row, 0, index)))


@inlined
def _load_sum(main: Floats, shortcut: Floats, frame: int, index: int) -> Vector:
    """`shortcut` has the zero band of an image, and `main` has none."""
    total: Vector = load(main, (frame, 0, index)) + load(shortcut, (frame, 1, index))
    return total


@compiled
def _pool_sums(main: Floats, shortcut: Floats, bias: Floats, out: Floats, first: int, indices: Floats) -> None:
    """Max-pool the residual sums into `out` from pool `first` on. A tie selects the first frame, as in PyTorch."""
    for pool in range(min(STRIP_POOLS, len(out) - 2 * MARGIN - first)):
        for index in vector_range(BANDS, out.shape[2]):
            best, argmax = _load_sum(main, shortcut, POOL * pool, index), vectors.broadcast(0)
            for step in range(1, POOL):
                value = _load_sum(main, shortcut, POOL * pool + step, index)
                best, argmax = if_greater(value, best, value, best), if_greater(value, best, step, argmax)
            store(out, (MARGIN + first + pool, 1, index), best + load(bias, (1, 0, index)))
            if len(indices):
                store(indices, (first + pool, 0, index), argmax)


@compiled
def _unpool_gradient(gradient: Floats, indices: Floats, first: int, out: Floats) -> None:
    for pool in range(len(out) // POOL):
        if not 0 <= first + pool < len(indices):
            out[POOL * pool : POOL * (pool + 1)].fill(0)
            continue
        for index in vector_range(BANDS, out.shape[2]):
            value, argmax = load(gradient, (MARGIN + first + pool, 1, index)), load(indices, (first + pool, 0, index))
            for step in range(POOL):
                distance = argmax - step
                store(out, (POOL * pool + step, 1, index), if_greater(distance * distance, 0.0, 0.0, value))


@compiled
def _store_sums(main: Floats, shortcut: Floats, out: Floats, start: int) -> None:
    for step in range(min(STRIP_FRAMES, len(out) - 2 * MARGIN - start)):
        if out.shape[2] == 1:
            for band in range(BANDS):
                out[MARGIN + start + step, band + 1, 0] = main[step, band, 0] + shortcut[step, band + 1, 0]
        else:
            for index in vector_range(BANDS, out.shape[2]):
                store(out, (MARGIN + start + step, 1, index), _load_sum(main, shortcut, step, index))


@compiled
def _allocate_buffers(weights: Weights) -> tuple[Floats, Floats, Floats, Workspace]:
    (_, in_channels, hidden_channels), out_channels = weights[0].shape, weights[1].shape[2]
    hidden = winograd.allocate_zeros(STRIP_FRAMES + 2, STRIP_BANDS + 1, hidden_channels)
    main = winograd.allocate_zeros(STRIP_FRAMES, STRIP_BANDS, out_channels)
    scratch = winograd.allocate_zeros(STRIP_FRAMES, STRIP_BANDS, out_channels)
    return hidden, main, scratch, winograd.allocate_workspace(max(in_channels, hidden_channels, out_channels))


@compiled
def _advance_hidden(x: Floats, start: int, weight: Floats, hidden: Floats, workspace: Workspace) -> None:
    for index in vector_range(2 * (STRIP_BANDS + 1), hidden.shape[2]):
        store(hidden, (0, 0, index), load(hidden, (STRIP_FRAMES, 0, index)))
    winograd.convolve(x, start, weight, hidden, _OVERLAP_OFFSET, workspace)


@compiled
def _apply_shortcut(x: Floats, start: int, weight: Floats, scratch: Floats, workspace: Workspace) -> Floats:
    if not len(weight):
        return x[start:]
    winograd.convolve(x, start - 1, weight, scratch, _NO_OFFSET, workspace)
    return scratch


@entry_point
def forward(
    x: Floats, out: Floats, weights: Weights, bias: Floats, saved: Saved, first: int, stop: int, _: str = _CACHE_KEY
) -> None:
    """Compute the strips `range(first, stop)` of the image `out` from `x`, and fill `saved` unless it is empty."""
    hidden, main, scratch, workspace = _allocate_buffers(weights)
    slopes, indices = saved
    for strip in range(first - 1, stop):
        start, save_slopes = strip * STRIP_FRAMES, len(slopes) > 0 and (strip >= first or strip < 0)
        _advance_hidden(x, MARGIN + start, weights[0], hidden, workspace)
        _apply_elu(hidden, bias, start, len(x) - 2 * MARGIN, slopes, save_slopes)
        if strip >= first:
            winograd.convolve(hidden, _NO_OFFSET, weights[1], main, _NO_OFFSET, workspace)
            shortcut = _apply_shortcut(x, MARGIN + start, weights[2], scratch, workspace)
            _pool_sums(main, shortcut, bias, out, start // POOL, indices)


@entry_point
def backward(
    gradient: Floats, out: Floats, weights: Weights, saved: Saved, first: int, stop: int, _: str = _CACHE_KEY
) -> None:
    """Like `forward`, from the output's `gradient` to the input's gradient `out`. `weights` are transposed."""
    hidden, main, scratch, workspace = _allocate_buffers(weights)
    slopes, indices = saved
    sum_gradient = winograd.allocate_zeros(STRIP_FRAMES + 2 * POOL, STRIP_BANDS + 1, gradient.shape[2])
    for strip in range(first - 1, stop):
        start = strip * STRIP_FRAMES
        _unpool_gradient(gradient, indices, start // POOL - 1, sum_gradient)
        _advance_hidden(sum_gradient, _POOL_OFFSET, weights[0], hidden, workspace)
        _apply_elu_backward(hidden, start, slopes)
        if strip >= first:
            winograd.convolve(hidden, _NO_OFFSET, weights[1], main, _NO_OFFSET, workspace)
            _store_sums(main, _apply_shortcut(sum_gradient, _POOL_OFFSET, weights[2], scratch, workspace), out, start)
