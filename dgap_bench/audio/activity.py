"""Voice activity detection. No decision depends on the absolute level or on the length of silence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft, ndimage

from dgap_bench.audio import SAMPLE_RATE, Samples

Mask = NDArray[np.bool_]

HOP = SAMPLE_RATE // 100  # Durations below are in hops of 10 ms.
FRAME_LENGTH = 4 * HOP
FFT_LENGTH = 1024
FRAMES_PER_BLOCK = 2000  # Bounds the memory of the spectra.

MIN_ZERO_RUN = HOP  # In samples. Shorter runs of zeros occur in quiet 16-bit recordings.
DIGITAL_SILENCE_RATIO = 1e-7  # 70 dB below the nearest speech, which is under the room tone of a studio.
SPEECH_RATIO = 1e-3  # 30 dB below the loudest voiced frame within LEVEL_RADIUS.
LEVEL_RADIUS = 100
MIN_QUIET_SPEECH_SNR = 300  # 25 dB. Separates a much quieter speaker from hum and crosstalk in the room tone.
MIN_FAINT_VOICE_SNR = 10  # 10 dB.
MAX_UNVOICED_DURATION = 30  # Consonants extend this far from a voiced frame, and pauses this short stay in a segment.
MIN_VOICED_DURATION = 5

PITCH_LAGS = slice(SAMPLE_RATE // 500, SAMPLE_RATE // 60)
VOICE_BINS = slice(60 * FFT_LENGTH // SAMPLE_RATE, 3000 * FFT_LENGTH // SAMPLE_RATE)
MIN_PERIODICITY = 0.35
MAX_TONE_SHARE = 0.995  # Of a frame's energy, within the main lobe of its strongest sinusoid.
MAX_STEADY_SIMILARITY = 0.995  # The cosine between a frame's spectrum and the one STEADY_LAG hops earlier.
STEADY_LAG = 3


class Span(NamedTuple):
    """The half-open range of sample indices [start, stop)."""

    start: int
    stop: int


class Activity(NamedTuple):
    """A recording without its digital silence, and the speech in it."""

    samples: Samples
    segments: list[Span]
    """The speech in `samples`, split at pauses."""
    source_indices: NDArray[np.int64]
    """Of shape (2, spans): where each contiguous span starts in `samples`, and in the original recording."""
    faint_voice_seconds: float = 0.0
    """The duration of voiced sound that is audible, but too far below the speech to be in `segments`."""

    @property
    def speech_seconds(self) -> float:
        return sum(stop - start for start, stop in self.segments) / SAMPLE_RATE

    def get_source_index(self, index: int) -> int:
        """Return the index in the original recording of `samples[index]`."""
        start, source_start = self.source_indices[:, self.source_indices[0].searchsorted(index, "right") - 1]
        return int(source_start + index - start)


def detect_activity(x: Samples) -> Activity:
    """Remove the digital silence from the 16 kHz waveform `x`, of shape (samples,), and locate its speech.

    Zeros are removed to the sample before framing, so padding with zeros changes neither `samples` nor `segments`.
    """
    kept = _mask_zero_runs(x)
    samples = x[kept]
    speech, audible, faint = _classify_frames(samples)
    if not audible.all():
        kept[kept.copy()] = np.repeat(audible, HOP)[: len(samples)]
        samples, speech = x[kept], speech[audible]
    segments = [Span(start * HOP, min(stop * HOP, len(samples))) for start, stop in _find_runs(speech).tolist()]
    starts, stops = _find_runs(kept).T
    source_indices = np.stack([np.cumsum(stops - starts) - (stops - starts), starts])
    return Activity(samples, segments, source_indices, int(faint.sum()) * HOP / SAMPLE_RATE)


def _find_runs(mask: Mask) -> NDArray[np.int64]:
    """Return the start and stop of each run of true values in the one-dimensional `mask`, as (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _mask_zero_runs(x: Samples) -> Mask:
    """Return a mask that is false on leading zeros, trailing zeros and runs of at least MIN_ZERO_RUN zeros."""
    kept = np.ones(len(x), np.bool_)
    starts, stops = _find_runs(x == 0).T
    removed = (stops - starts >= MIN_ZERO_RUN) | (starts == 0) | (stops == len(x))
    for start, stop in zip(starts[removed], stops[removed], strict=True):
        kept[start:stop] = False
    return kept


def _classify_frames(x: Samples) -> tuple[Mask, Mask, Mask]:
    """Return three masks with one value per hop: speech, anything above digital silence, and faint voiced sound."""
    none = np.zeros(-(-len(x) // HOP), np.bool_)
    if len(x) < FRAME_LENGTH:
        return none, ~none, none
    energy, voiced = map(np.concatenate, zip(*_analyze_blocks(x), strict=True))
    voiced = ndimage.binary_opening(voiced, np.ones(MIN_VOICED_DURATION))
    if not voiced.any():
        return none, ~none, none
    noise_floor = ndimage.minimum_filter1d(energy, 2 * LEVEL_RADIUS + 1)
    audible_voice = voiced & (energy > MIN_FAINT_VOICE_SNR * noise_floor)
    voiced &= (energy > SPEECH_RATIO * energy[voiced].max()) | (energy > MIN_QUIET_SPEECH_SNR * noise_floor)
    level = ndimage.maximum_filter1d(np.where(voiced, energy, 0), 2 * LEVEL_RADIUS + 1)
    voiced &= energy > SPEECH_RATIO * level
    distance, (nearest,) = ndimage.distance_transform_edt(~voiced, return_indices=True)
    speech = (distance <= MAX_UNVOICED_DURATION) & (energy > SPEECH_RATIO * level[nearest])
    for start, stop in _find_runs(~speech):
        speech[start:stop] = start > 0 and stop < len(speech) and stop - start <= MAX_UNVOICED_DURATION
    return speech, speech | (energy > DIGITAL_SILENCE_RATIO * level[nearest]), audible_voice & ~speech


def _analyze_blocks(x: Samples) -> Iterator[tuple[NDArray[np.float32], Mask]]:
    """Yield the energy of each frame, and whether it is voiced: periodic, and neither a pure tone nor steady."""
    margin = (FRAME_LENGTH - HOP) // 2
    padded = np.pad(x / np.abs(x).max(), (margin, margin + -len(x) % HOP), "reflect")
    frames, window = sliding_window_view(padded, FRAME_LENGTH)[::HOP], np.hanning(FRAME_LENGTH).astype(np.float32)
    for start in range(0, len(frames), FRAMES_PER_BLOCK):
        block = frames[start : start + FRAMES_PER_BLOCK]
        spectra = np.abs(fft.rfft((block - block.mean(1, keepdims=True)) * window, FFT_LENGTH))
        power = spectra**2
        energy = power.sum(1)
        is_tone = 9 * ndimage.uniform_filter1d(power, 9, mode="constant").max(1) > MAX_TONE_SHARE * energy
        unit = spectra / np.sqrt(energy + 1e-30)[:, None]
        is_steady = (unit * np.roll(unit, STEADY_LAG, 0)).sum(1) > MAX_STEADY_SIMILARITY
        # Dividing by the envelope keeps the harmonics, and removes the correlation of coloured noise.
        flattened = np.zeros_like(spectra)
        flattened[:, VOICE_BINS] = (spectra / np.sqrt(ndimage.uniform_filter1d(spectra, 31) + 1e-12))[:, VOICE_BINS]
        correlation = fft.irfft(flattened**2)
        is_periodic = correlation[:, PITCH_LAGS].max(1) > MIN_PERIODICITY * correlation[:, 0]
        yield energy, is_periodic & ~is_tone & ~is_steady
