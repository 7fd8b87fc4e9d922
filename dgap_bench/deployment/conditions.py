"""Recording conditions, and whether they are within the range of a calibration's audio."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveFloat

from dgap_bench.audio import SAMPLE_RATE, Samples
from dgap_bench.audio.activity import HOP, SPEECH_RATIO
from dgap_bench.utils.schemas import Record

FFT_LENGTH = 512
FREQUENCIES = np.fft.rfftfreq(FFT_LENGTH, 1 / SAMPLE_RATE)
BANDWIDTH_DROP_DB = 50  # Below the mean spectrum between 300 and 3000 Hz.
IN_RANGE_QUANTILE = 0.95
MIN_MAX_DISTANCE = 2.5  # In standard deviations. A few similar files must not define a range that excludes the next.

Conditions = dict[str, float]


class Measure(NamedTuple):
    """One property of a recording. `min_deviation` is a lower bound on its fitted deviation, in `unit`."""

    description: str
    unit: str
    direction: int
    """1 if only high values indicate degraded audio, -1 if only low values do, and 0 if both do."""
    min_deviation: float


MEASURES = {
    "bandwidth": Measure("bandwidth", "Hz", 0, 300),
    "noise_floor": Measure("noise floor", "dB", 1, 2),
    "high_band": Measure("level above 4 kHz", "dB", 1, 2),
    "crest_factor": Measure("crest factor (dynamic range)", "dB", -1, 0.5),
    "spectral_holes": Measure("depth of spectral holes (lossy coding)", "dB", 1, 0.8),
}


def measure_conditions(speech: Samples) -> Conditions:
    """Return each of MEASURES for `speech`, of shape (samples,), at 16 kHz. None depends on its level."""
    padded = np.pad(speech.astype(np.float64), (0, max(0, FFT_LENGTH - len(speech))))
    frames = sliding_window_view(padded, FFT_LENGTH)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(FFT_LENGTH))) ** 2
    energy = power.sum(1)
    is_active = energy >= SPEECH_RATIO * energy.max()
    power = power / energy[is_active].mean() + 1e-16
    loud = power[energy >= np.median(energy[is_active])]
    spectrum = _to_decibels(loud).mean(0)
    voice_level = spectrum[(FREQUENCIES >= 300) & (FREQUENCIES < 3000)].mean()
    bands = loud[:, (FREQUENCIES >= 2000) & (FREQUENCIES < 7000)].reshape(len(loud), -1, 8)
    squares = frames[is_active, :HOP] ** 2
    return {
        "bandwidth": float(FREQUENCIES[spectrum > voice_level - BANDWIDTH_DROP_DB].max()),
        "noise_floor": float(_to_decibels(np.quantile(power[:, FREQUENCIES >= 500], 0.1, axis=0)).mean()),
        "high_band": float(spectrum[(FREQUENCIES >= 4000) & (FREQUENCIES < 7250)].mean()),
        "crest_factor": float(_to_decibels(np.quantile(squares, 0.999) / squares.mean())),
        "spectral_holes": float(_to_decibels(bands.mean(2)).mean() - _to_decibels(bands).mean()),
    }


def compute_median_conditions(conditions: Sequence[Conditions]) -> Conditions:
    """Return the median of each measure over `conditions`."""
    return {name: float(np.median([measured[name] for measured in conditions])) for name in MEASURES}


class Distribution(Record):
    """The median and the robust standard deviation of one measure, in its unit."""

    median: float
    deviation: PositiveFloat


class ConditionRange(Record):
    """The calibration audio's conditions. Audio is in range if its z-scores have a norm of at most `max_distance`."""

    measures: dict[str, Distribution]
    max_distance: float

    @classmethod
    def fit(cls, conditions: Sequence[Conditions]) -> Self:
        """Return the range that contains IN_RANGE_QUANTILE of `conditions`, which has one element per file."""
        measures = {}
        for name, measure in MEASURES.items():
            low, median, high = np.quantile([measured[name] for measured in conditions], [0.16, 0.5, 0.84])
            measures[name] = Distribution(median=median, deviation=max(measure.min_deviation, (high - low) / 2))
        distances = list(map(cls(measures=measures, max_distance=0).compute_distance, conditions))
        return cls(measures=measures, max_distance=max(MIN_MAX_DISTANCE, np.quantile(distances, IN_RANGE_QUANTILE)))

    def compute_distance(self, conditions: Conditions) -> float:
        """Return the norm of the z-scores of `conditions`, in standard deviations."""
        return float(np.linalg.norm(list(self._compute_excesses(conditions).values())))

    def describe_mismatch(self, conditions: Conditions) -> str | None:
        """Return the measure that deviates most, with its values, or None if `conditions` are in range."""
        if self.compute_distance(conditions) <= self.max_distance:
            return None
        excesses = self._compute_excesses(conditions)
        name = max(excesses, key=excesses.__getitem__)
        description, unit, *_ = MEASURES[name]
        return f"{description} {conditions[name]:.1f} {unit}, calibrated {self.measures[name].median:.1f} {unit}"

    def _compute_excesses(self, conditions: Conditions) -> dict[str, float]:
        """Return each measure's z-score in the direction of degradation, or 0 in the other direction."""
        excesses = {}
        for name in MEASURES.keys() & self.measures.keys():
            z = (conditions[name] - self.measures[name].median) / self.measures[name].deviation
            excesses[name] = max(0, z * direction) if (direction := MEASURES[name].direction) else abs(z)
        return excesses


def _to_decibels(power: ArrayLike) -> NDArray[np.float64]:
    return 10 * np.log10(np.asarray(power, np.float64))
