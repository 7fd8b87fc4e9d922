"""The thresholds of a verdict, in logits, and how they are fitted to scores."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from dgap_bench.metrics.eer import Floats
from dgap_bench.metrics.thresholds import fit_exponential_tail, fit_threshold
from dgap_bench.utils.schemas import Record

SHORT_SPEECH_SECONDS = 1.25  # With less speech, the measured recording conditions are unreliable.
MARGIN_QUANTILE = 0.98


def fit_accept_threshold(false_reject: float, bonafide: Sequence[float], spoof: Sequence[float]) -> float:
    """Return the threshold that rejects `false_reject` percent of `bonafide`, lowered halfway to the equal-error one.

    The former leaves no margin for other speakers, and the latter none for other spoofing systems.
    """
    return (fit_threshold(false_reject, bonafide, []) + fit_threshold(false_reject, bonafide, spoof)) / 2


class SpeechThresholds(Record):
    """Thresholds on the scores of a recording's speech windows."""

    accept: float
    """What every window must reach for `bonafide`, at any length."""
    reject: float
    """A window below this gives `spoof`. The margin to `accept` absorbs the effects of level, silence and noise."""
    short_reject: float
    """Replaces `reject` for less than SHORT_SPEECH_SECONDS of speech."""
    long_start: float
    long_slope: float

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.short_reject <= self.reject <= self.accept:
            raise ValueError("expected short_reject <= reject <= accept")
        return self

    @classmethod
    def fit(cls, false_reject: float, bonafide: Floats, joined: Sequence[float], spoof: Sequence[float]) -> Self:
        """Return thresholds that reject at most `false_reject` percent of genuine recordings, under any edit.

        `bonafide` has shape (edits, files). `joined` are the windows of concatenated genuine files. `spoof` has one
        score per file, and may be empty.
        """
        lowest = bonafide.min(0).tolist()
        long_start, long_slope = fit_exponential_tail(false_reject, joined)
        margin = max(long_slope, float(np.quantile(np.ptp(bonafide, axis=0), MARGIN_QUANTILE)))
        accept = fit_accept_threshold(false_reject, lowest, spoof)
        reject = min(accept - margin, fit_threshold(false_reject, lowest, spoof))
        short_reject = min(reject, (reject + float(np.median(spoof))) / 2) if spoof else reject - long_slope
        return cls(
            accept=accept, reject=reject, short_reject=short_reject, long_start=long_start, long_slope=long_slope
        )

    def compute_reject_threshold(self, window_count: int, speech_seconds: float) -> float:
        """Return the score below which one of `window_count` windows gives `spoof`.

        Each window is another chance to reject genuine speech, so the threshold falls with `window_count`.
        """
        log_count = math.log(window_count)
        threshold = self.reject - (self.accept - self.reject) * log_count
        if speech_seconds < SHORT_SPEECH_SECONDS:
            threshold = self.short_reject
        return threshold if window_count == 1 else min(threshold, self.long_start - self.long_slope * log_count)


class Thresholds(Record):
    """All thresholds of one calibration."""

    false_reject: float
    """The target of each threshold, in percent of genuine recordings."""
    one_window: float
    """What the defended score of every context window must reach for `bonafide`, at any length."""
    undefended_speech: SpeechThresholds | None = None
    """None in version 1."""
    defended_speech: SpeechThresholds | None = None
    """None without a defense."""
    high_spoof: float | None = None
    """The 90th percentile of the spoofs' scores. Only version 1 records it."""

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, fields: Any) -> Any:
        """Version 1 has one threshold. The scale of its tail, `long_slope`, is its only estimate of a margin."""
        match fields:
            case {
                "one_window": int(accept) | float(accept),
                "long_start": start,
                "long_slope": int(slope) | float(slope),
                **rest,
            }:
                reject = accept - slope
                limits = {"accept": accept, "reject": reject, "short_reject": reject - slope}
                speech = limits | {"long_start": start, "long_slope": slope}
                return {"one_window": accept, "defended_speech": speech, **rest}
        return fields

    @model_validator(mode="after")
    def _check_speech_thresholds(self) -> Self:
        if not (self.undefended_speech or self.defended_speech):
            raise ValueError("expected undefended_speech or defended_speech")
        return self
