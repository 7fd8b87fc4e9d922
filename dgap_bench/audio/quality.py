"""Measuring the distortion of speech: signal and error energies, and short-time objective intelligibility (STOI)."""

import warnings
from typing import NamedTuple

from torch import Tensor
lazy from pystoi import stoi

from dgap_bench.audio import SAMPLE_RATE

MIN_STOI_SAMPLES = SAMPLE_RATE // 2  # STOI analyses segments of 384 ms.


class Distortion(NamedTuple):
    """`signal` and `error` are energies, which can be summed over utterances. `stoi` is None for too little speech."""

    signal: float
    error: float
    stoi: float | None


def measure_distortion(original: Tensor, processed: Tensor) -> Distortion:
    """Return the distortion of `processed` relative to `original`, both of shape (samples,)."""
    before, after = (waveform.detach().cpu().double().numpy() for waveform in (original, processed))
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as too_short_warnings:
        intelligibility = float(stoi(before, after, SAMPLE_RATE)) if len(before) >= MIN_STOI_SAMPLES else None
    error_energy = float(((after - before) ** 2).sum())
    return Distortion(float(before @ before), error_energy, None if too_short_warnings else intelligibility)
