"""Convolutions over 3 frames and 2 bands, on strips of images (frames, bands, channels), compiled for the CPU.

Winograd's method (Lavin and Gray, 2016) computes a tile of 6 frames by 4 bands with 40 products instead of 144.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dgap_bench.detectors.optimized.cpu import vectors
from dgap_bench.detectors.optimized.cpu.vectors import LANES, Vector, broadcast, compiled, inlined, load, store

Floats = NDArray[np.float32]
Workspace = tuple[Floats, Floats]
Vectors = tuple[Vector, ...]

STRIP_FRAMES, STRIP_BANDS = 30, 24
TILE_FRAMES, TILE_BANDS = 6, 4
TILE_ROWS, TILE_COLUMNS = STRIP_FRAMES // TILE_FRAMES, STRIP_BANDS // TILE_BANDS
TILE_COUNT = TILE_ROWS * TILE_COLUMNS
# The interpolation points, besides infinity. The four transforms below are unrolled for these values.
FRAME_POINTS, BAND_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5), (0, 1, -1, 2)


def transform_weight(weight: NDArray[np.float64]) -> Floats:
    """Convert `weight` (3, 2, in_channels, out_channels) to (points or taps, in_channels, out_channels)."""

    def make_matrix(points: Sequence[float], taps: int) -> NDArray[np.float64]:
        gaps = np.subtract.outer(points, points) + np.eye(len(points))
        return np.vstack([np.vander(points, taps, increasing=True) / gaps.prod(1, keepdims=True), np.eye(taps)[-1]])

    if 1 not in weight.shape[2:]:
        weight = np.einsum("pf,qb,fbio->pqio", make_matrix(FRAME_POINTS, 3), make_matrix(BAND_POINTS, 2), weight)
    return np.ascontiguousarray(weight.reshape(-1, *weight.shape[2:]), np.float32)


@compiled
def allocate_zeros(frames: int, bands: int, channels: int) -> Floats:
    """Return zeros (`frames`, `bands`, `channels`) aligned to a cache line: a load across two lines costs double."""
    size = frames * bands * channels
    memory = np.zeros(size + 16, np.float32)
    start = -np.intp(memory.ctypes.data) % 64 // 4
    return memory[start : start + size].reshape(frames, bands, channels)


@compiled
def allocate_workspace(channels: int) -> Workspace:
    """Return buffers of `channels` for a strip transformed in time, and for one of its points in frequency."""
    return allocate_zeros(8 * TILE_ROWS, STRIP_BANDS + 1, channels), allocate_zeros(5 + 1, TILE_COUNT, channels)


@inlined
def vector_range(bands: int, channels: int) -> range:
    """Return the flat offsets of the vectors in `bands` bands of `channels`, so that one loop replaces two."""
    return range(0, bands * channels, LANES)


@compiled
def convolve(x: Floats, start: int, weight: Floats, out: Floats, offset: int, workspace: Workspace) -> None:
    """Convolve `x` from frame `start` with `weight`, unpadded, and write one strip to `out` from frame `offset`."""
    _, in_channels, out_channels = weight.shape
    if in_channels == 1:
        _convolve_from_one_channel(x, start, weight, out, offset)
    elif out_channels == 1:
        _convolve_to_one_channel(x, start, weight, out, offset)
    else:
        rows, tiles = workspace
        _frames_to_points(x, start, rows)
        for point in range(8):
            _bands_to_points(rows, point, in_channels, tiles)
            _multiply_tiles(tiles, weight, 5 * point)
            _points_to_bands(tiles, out_channels, rows, point)
        _points_to_frames(rows, out, offset)


@compiled
def _frames_to_points(x: Floats, start: int, rows: Floats) -> None:
    for row in range(TILE_ROWS):
        frame = start + row * TILE_FRAMES
        for index in vector_range(STRIP_BANDS + 1, x.shape[2]):
            d0, d1, d2, d3, d4, d5, d6, d7 = _load_eight(x, frame, index)
            even1, odd1 = d2 + d6 - d4 * 4.25, d1 + d5 - d3 * 4.25
            even2, odd2 = d6 + d2 * 0.25 - d4 * 1.25, d1 * 0.5 - d3 * 2.5 + d5 * 2.0
            even3, odd3 = d6 + d2 * 4.0 - d4 * 5.0, d1 * 2.0 - d3 * 2.5 + d5 * 0.5
            zero, infinity = d6 - d0 + (d2 - d4) * 5.25, d7 - d1 + (d3 - d5) * 5.25
            values = zero, even1 + odd1, even1 - odd1, even2 + odd2, even2 - odd2, even3 + odd3, even3 - odd3, infinity
            for point in range(8):
                store(rows, (8 * row + point, 0, index), values[point])


@compiled
def _points_to_frames(rows: Floats, out: Floats, offset: int) -> None:
    for row in range(TILE_ROWS):
        for index in vector_range(STRIP_BANDS, out.shape[2]):
            m0, m1, m2, m3, m4, m5, m6, m7 = _load_eight(rows, 8 * row, index)
            even1, even2, even3, odd1, odd2, odd3 = m1 + m2, m3 + m4, m5 + m6, m1 - m2, m3 - m4, m5 - m6
            values = (
                m0 + even1 + even2 + even3,
                odd1 + odd2 * 2.0 + odd3 * 0.5,
                even1 + even2 * 4.0 + even3 * 0.25,
                odd1 + odd2 * 8.0 + odd3 * 0.125,
                even1 + even2 * 16.0 + even3 * 0.0625,
                odd1 + odd2 * 32.0 + odd3 * 0.03125 + m7,
            )
            for step in range(TILE_FRAMES):
                store(out, (offset + row * TILE_FRAMES + step, 0, index), values[step])


@inlined
def _load_six(x: Floats, first: int, row: int, column: int) -> Vectors:
    """Return the vectors at `x[first : first + 6, row, column]`."""
    return (
        load(x, (first, row, column)), load(x, (first + 1, row, column)), load(x, (first + 2, row, column)),
        load(x, (first + 3, row, column)), load(x, (first + 4, row, column)), load(x, (first + 5, row, column)),
    )  # fmt: skip


@inlined
def _load_eight(x: Floats, frame: int, index: int) -> Vectors:
    return (*_load_six(x, frame, 0, index), load(x, (frame + 6, 0, index)), load(x, (frame + 7, 0, index)))


@compiled
def _bands_to_points(rows: Floats, point: int, channels: int, tiles: Floats) -> None:
    """Write from `tiles[1]` on, so that `_multiply_tiles` can work in place."""
    for row in range(TILE_ROWS):
        frame = 8 * row + point
        for channel in range(0, channels, LANES):
            d0 = load(rows, (frame, 0, channel))
            for column in range(TILE_COLUMNS):
                tile, index = row * TILE_COLUMNS + column, column * TILE_BANDS * channels + channel
                d1, d2 = load(rows, (frame, 0, index + channels)), load(rows, (frame, 0, index + 2 * channels))
                d3, d4 = load(rows, (frame, 0, index + 3 * channels)), load(rows, (frame, 0, index + 4 * channels))
                odd = d3 - d1
                values = odd + (d0 - d2) * 2.0, odd - (d1 + d2), odd + (d1 - d2) * 3.0, odd, d4 - d2 - odd * 2.0
                for band_point in range(5):
                    store(tiles, (band_point + 1, tile, channel), values[band_point])
                d0 = d4


@compiled
def _points_to_bands(tiles: Floats, channels: int, rows: Floats, point: int) -> None:
    for row in range(TILE_ROWS):
        for channel in range(0, channels, LANES):
            for column in range(TILE_COLUMNS):
                tile, index = row * TILE_COLUMNS + column, column * TILE_BANDS * channels + channel
                m0, m1, m2, m3, m4, _ = _load_six(tiles, 0, tile, channel)
                even, odd = m1 + m2, m1 - m2
                values = even + m3 + m0, odd + m3 * 2.0, even + m3 * 4.0, odd + m3 * 8.0 + m4
                for step in range(TILE_BANDS):
                    store(rows, (8 * row + point, 0, index + step * channels), values[step])


@inlined
def _load_pair(x: Floats, plane: int, row: int, column: int) -> Vectors:
    return load(x, (plane, row, column)), load(x, (plane, row, column + LANES))


@inlined
def _add_product(sums: Vectors, weights: Vectors, factor: float) -> tuple[Vector, Vector]:
    return sums[0] + weights[0] * factor, sums[1] + weights[1] * factor


@compiled
def _multiply_tiles(tiles: Floats, weight: Floats, first: int) -> None:
    """Set `tiles[p] = tiles[p + 1] @ weight[first + p]`, in blocks of 6 rows by 2 vectors to fit AVX2's registers."""
    _, in_channels, out_channels = weight.shape
    for point in range(5):
        for output in range(0, out_channels, 2 * LANES):
            for tile in range(0, TILE_COUNT, 6):
                a = b = c = d = e = f = broadcast(0), broadcast(0)
                for channel in range(in_channels):
                    weights = _load_pair(weight, first + point, channel, output)
                    a = _add_product(a, weights, tiles[point + 1, tile, channel])
                    b = _add_product(b, weights, tiles[point + 1, tile + 1, channel])
                    c = _add_product(c, weights, tiles[point + 1, tile + 2, channel])
                    d = _add_product(d, weights, tiles[point + 1, tile + 3, channel])
                    e = _add_product(e, weights, tiles[point + 1, tile + 4, channel])
                    f = _add_product(f, weights, tiles[point + 1, tile + 5, channel])
                for row, sums in enumerate((a, b, c, d, e, f)):
                    store(tiles, (point, tile + row, output), sums[0])
                    store(tiles, (point, tile + row, output + LANES), sums[1])


@compiled
def _convolve_from_one_channel(x: Floats, start: int, weight: Floats, out: Floats, offset: int) -> None:
    for channel in range(0, out.shape[2], 2 * LANES):
        low, high = _load_six(weight, 0, 0, channel), _load_six(weight, 0, 0, channel + LANES)
        for frame in range(STRIP_FRAMES):
            for band in range(STRIP_BANDS):
                sums = broadcast(0), broadcast(0)
                for tap in range(6):
                    sums = _add_product(sums, (low[tap], high[tap]), x[start + frame + tap // 2, band + tap % 2, 0])
                store(out, (offset + frame, band, channel), sums[0])
                store(out, (offset + frame, band, channel + LANES), sums[1])


@inlined
def _add_row(sums: Vector, pixels: Vectors, low: Vectors, high: Vectors, tap: int) -> Vector:
    return sums + pixels[0] * low[tap] + pixels[1] * high[tap] + pixels[2] * low[tap + 1] + pixels[3] * high[tap + 1]


@compiled
def _convolve_to_one_channel(x: Floats, start: int, weight: Floats, out: Floats, offset: int) -> None:
    for channel in range(0, x.shape[2], 2 * LANES):
        low, high = _load_six(weight, 0, channel, 0), _load_six(weight, 0, channel + LANES, 0)
        for band in range(STRIP_BANDS):
            # Each frame is loaded once, for the three outputs that it contributes to.
            newest = older = broadcast(0)
            for step in range(STRIP_FRAMES + 2):
                pixels = _load_pair(x, start + step, band, channel) + _load_pair(x, start + step, band + 1, channel)
                total = vectors.sum_lanes(_add_row(older, pixels, low, high, 4))
                newest, older = _add_row(broadcast(0), pixels, low, high, 0), _add_row(newest, pixels, low, high, 2)
                if step >= 2:
                    frame = offset + step - 2
                    out[frame, band, 0] = total + (out[frame, band, 0] if channel else np.float32(0))
