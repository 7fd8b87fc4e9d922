"""Averaging channels without phase cancellation."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from dgap_bench.audio import Samples

Covariance = NDArray[np.float64]

BLOCK_SECONDS = 0.25
MIN_REFERENCE_POWER = 0.25  # The reference channel's power, as a fraction of the loudest channel's.
MIN_CORRELATION = 0.5  # A weaker correlation does not determine a polarity.
MIN_STANDARD_ERRORS = 5  # The same bound for few samples, in standard errors of the correlation of white noise.
MIN_BLOCK_POWER_GAIN = 20  # A block overrides the file's polarities only if that raises its power by 13 dB.


class PolarityAligner:
    """Measures the channels' polarities in one pass over a stream of frames, and aligns them in a second pass."""

    def __init__(self, channel_count: int, sample_rate: int) -> None:
        self._block_size = round(BLOCK_SECONDS * sample_rate)
        self._covariance = np.zeros((channel_count, channel_count))
        self._sample_count = 0
        self._has_cancelling_block = False
        self._pending: list[Samples] = []
        self._pending_count = 0

    def add_frame(self, frame: Samples) -> None:
        """Accumulate `frame`, of shape (channels, samples), at any scale and offset."""
        for block in self._collect_blocks(frame):
            covariance = self._add_block(block)
            if not self._has_cancelling_block:
                signs = _find_block_signs(covariance, self._block_size, np.ones(len(block), np.float32))
                self._has_cancelling_block = bool((signs < 0).any())

    def finish(self) -> bool:
        """Accumulate the last partial block, and return whether the plain mean cancels anywhere."""
        for block in self._flush_block():
            self._add_block(block)
        return self._has_cancelling_block or bool((_find_signs(self._covariance, self._sample_count) < 0).any())

    def downmix(self, frames: Iterable[Samples]) -> Iterator[Samples]:
        """After `finish`: yield the polarity-aligned mean of the same `frames`, which must be centred on 0."""
        file_signs = signs = _find_signs(self._covariance, self._sample_count)
        previous_block, previous_mix = np.empty((len(signs), 0), np.float32), np.empty(0, np.float32)
        for block in self._split_blocks(frames):
            previous_signs = signs
            if block.shape[1] == self._block_size:
                signs = _find_block_signs(_compute_covariance(block), self._block_size, file_signs)
            mix = np.concatenate([previous_mix, _mix_channels(block, previous_signs)])
            if not np.array_equal(signs, previous_signs):
                # Switch polarities at the index, within these two blocks, that maximises the output's energy.
                new_mix = _mix_channels(np.hstack([previous_block, block]), signs)
                index = np.cumulative_sum(mix**2 - new_mix**2, dtype=np.float64, include_initial=True).argmax()
                mix[index:] = new_mix[index:]
            yield mix[: len(previous_mix)].copy()
            previous_block, previous_mix = block, mix[len(previous_mix) :]
        yield previous_mix

    def _add_block(self, block: Samples) -> Covariance:
        covariance = _compute_covariance(block)
        self._covariance += covariance
        self._sample_count += block.shape[1]
        return covariance

    def _split_blocks(self, frames: Iterable[Samples]) -> Iterator[Samples]:
        for frame in frames:
            yield from self._collect_blocks(frame)
        yield from self._flush_block()

    def _collect_blocks(self, frame: Samples) -> Iterator[Samples]:
        self._pending.append(frame)
        self._pending_count += frame.shape[1]
        if self._pending_count >= self._block_size:
            joined = np.hstack(self._pending)
            *blocks, remainder = np.hsplit(joined, range(self._block_size, self._pending_count + 1, self._block_size))
            self._pending, self._pending_count = [remainder.copy()], remainder.shape[1]
            yield from blocks

    def _flush_block(self) -> list[Samples]:
        blocks = [np.hstack(self._pending)] if self._pending_count else []
        self._pending, self._pending_count = [], 0
        return blocks


def _mix_channels(block: Samples, signs: Samples) -> Samples:
    mix: Samples = (block * signs[:, None]).mean(0)
    return mix


def _compute_covariance(block: Samples) -> Covariance:
    """Return the (channels, channels) sums of products of `block`, without its DC offsets."""
    centred = block - block.mean(1, keepdims=True)
    return (centred @ centred.T).astype(np.float64)


def _find_signs(covariance: Covariance, sample_count: int) -> Samples:
    """Return +1 or -1 per channel. The reference, the first channel within 6 dB of the loudest, gets +1.

    Each further channel is aligned with the already aligned channel that it correlates with most, so that a pair that
    is unrelated to the reference does not cancel either.
    """
    power = covariance.diagonal()
    correlation = covariance / np.sqrt(np.outer(power, power)).clip(min=np.finfo(np.float64).tiny)
    threshold = max(MIN_CORRELATION, MIN_STANDARD_ERRORS / np.sqrt(max(sample_count, 1)))
    signs = np.ones(len(power), np.float32)
    if correlation.min() < -threshold:
        aligned = [int(np.argmax(power >= MIN_REFERENCE_POWER * power.max()))]
        for channel in sorted(set(range(len(power))) - set(aligned)):
            partner = aligned[np.abs(correlation[channel, aligned]).argmax()]
            if correlation[channel, partner] * signs[partner] < -threshold:
                signs[channel] = -1
            aligned.append(channel)
    return signs


def _find_block_signs(covariance: Covariance, sample_count: int, file_signs: Samples) -> Samples:
    """Return the signs for a block with this `covariance`: `file_signs`, unless those cancel it."""
    signs = file_signs * _find_signs(covariance * np.outer(file_signs, file_signs), sample_count)
    cancels = signs @ covariance @ signs > MIN_BLOCK_POWER_GAIN * (file_signs @ covariance @ file_signs)
    return signs if cancels else file_signs
