"""The two kinds of window that a verdict is based on. Both have a normalized level, and both contain speech.

A *context window* keeps the recording's own room tone around the speech. A *speech window* replaces it with a fixed
synthetic one, so its score does not depend on the silence that the sender chose.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from dgap_bench.audio import SAMPLE_RATE, Samples
from dgap_bench.audio.activity import Activity, Span
from dgap_bench.utils.schemas import Record

MIN_SPEECH_SECONDS = 0.4
MIN_CONTEXT_SPEECH = SAMPLE_RATE // 5  # In samples. A shorter remainder is covered by the speech windows alone.
MAX_PADDING_SHARE = 1 / 6  # Of a window, on each side.
ROOM_TONE_GAIN = 2e-3  # Relative to the speech level: -54 dB.
FADE_LENGTH = SAMPLE_RATE // 20
PAUSE_LENGTH = SAMPLE_RATE // 10


class Normalization(Record):
    """The level and the silence that all audio is given before it is scored for a verdict."""

    level: PositiveFloat
    """The RMS amplitude of the speech."""
    padding: NonNegativeInt
    """The samples of synthetic room tone on each side of a speech window."""

    @classmethod
    def fit(cls, bonafide: Sequence[Activity], window: int) -> Self:
        """Return the median level and silence of the `bonafide` recordings, for a detector of `window` samples."""
        levels = [_compute_rms(_join_spans(activity.samples, activity.segments)) for activity in bonafide]
        silences = [
            activity.segments[0].start + len(activity.samples) - activity.segments[-1].stop for activity in bonafide
        ]
        return cls(level=np.median(levels), padding=int(min(np.median(silences) / 2, MAX_PADDING_SHARE * window)))


class ContextWindow(NamedTuple):
    """Speech with the recording's own silence, of shape (samples,)."""

    samples: Samples
    start_seconds: float
    """In the original recording."""


def iter_context_windows(
    activity: Activity, window: int, normalization: Normalization | None
) -> Iterator[ContextWindow]:
    """Yield windows of at most `window` samples that cover the speech. Without `normalization`, they keep their level.

    Detectors are trained on whole utterances, so a window starts in a pause where it can.
    """
    starts, stops = np.array(activity.segments, dtype=np.int64).reshape(-1, 2).T
    lead, covered, anchor = window // 4, 0, -1
    min_speech = min(MIN_CONTEXT_SPEECH, int((stops - starts).max(initial=1)))
    for start, stop in activity.segments:
        while stop - max(start, covered) >= min_speech:
            # The segment's own start, unless the previous window was placed for this segment already.
            begin = max(0, start - lead) if anchor < start else covered
            begin = min(begin, max(0, len(activity.samples) - window))
            anchor, covered = start, begin + window
            overlapping = activity.segments[stops.searchsorted(begin, "right") : starts.searchsorted(covered)]
            speech = _join_spans(activity.samples, [Span(max(a, begin), min(b, covered)) for a, b in overlapping])
            gain = normalization.level / _compute_rms(speech) if normalization else 1
            yield ContextWindow(gain * activity.samples[begin:covered], activity.get_source_index(begin) / SAMPLE_RATE)


def split_speech(activity: Activity, window: int, normalization: Normalization) -> list[Samples]:
    """Return the speech, each segment at the normalized level, in overlapping parts that fill a padded window."""
    segments = [activity.samples[start:stop] for start, stop in activity.segments]
    pause = _make_room_tone(min(PAUSE_LENGTH, normalization.padding), normalization)
    pieces = [
        piece for segment in segments for piece in (pause, segment * (normalization.level / _compute_rms(segment)))
    ]
    speech = np.concatenate(pieces[1:])
    length = min(len(speech), window - 2 * normalization.padding)
    starts = np.linspace(0, len(speech) - length, math.ceil(len(speech) / length), dtype=np.int64)
    return [speech[start : start + length] for start in starts]


def split_utterances(activity: Activity, window: int, normalization: Normalization) -> list[Samples]:
    """Return the parts of `split_speech` for each segment alone. Segments with too little speech are omitted."""
    utterances = [activity._replace(segments=[segment]) for segment in activity.segments]
    long_enough = [utterance for utterance in utterances if utterance.speech_seconds >= MIN_SPEECH_SECONDS]
    return [part for utterance in long_enough for part in split_speech(utterance, window, normalization)]


def make_speech_window(speech: Samples, normalization: Normalization) -> Samples:
    """Return one part from `split_speech`, faded in and out, between two stretches of synthetic room tone."""
    index, fade_length = np.arange(len(speech), dtype=np.float32), min(FADE_LENGTH, normalization.padding)
    envelope = np.minimum(1, (np.minimum(index, index[::-1]) + 1) / (fade_length + 1))
    before, after = np.split(_make_room_tone(2 * normalization.padding, normalization), 2)
    return np.concatenate([before, speech * envelope, after])


def _make_room_tone(length: int, normalization: Normalization) -> Samples:
    # NumPy guarantees the stream of RandomState, on which stored thresholds depend.
    return (np.random.RandomState(0).standard_normal(length) * ROOM_TONE_GAIN * normalization.level).astype(np.float32)


def _join_spans(samples: Samples, spans: Sequence[Span]) -> Samples:
    return np.concatenate([samples[start:stop] for start, stop in spans])


def _compute_rms(samples: Samples) -> float:
    return float(np.sqrt(np.mean(np.square(samples, dtype=np.float64))))
