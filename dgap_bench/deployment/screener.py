"""The verdict on a whole recording: `bonafide`, `spoof`, or `unsure` with a reason."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from dgap_bench.audio import Samples
from dgap_bench.audio.activity import Activity, detect_activity
from dgap_bench.audio.waveforms import check_float_scale
from dgap_bench.core.defense import Defense
from dgap_bench.core.scoring import Score, compute_score
from dgap_bench.deployment import windows
from dgap_bench.deployment.calibration import Calibration, find_bundled_calibration, iter_bundled_calibrations
from dgap_bench.deployment.conditions import compute_median_conditions, measure_conditions
from dgap_bench.deployment.loading import load_defense
from dgap_bench.deployment.noise import GENERATOR_LOCK, seeded_by_audio
from dgap_bench.deployment.windows import MIN_SPEECH_SECONDS, Normalization
from dgap_bench.detectors.base import Detector
from dgap_bench.plugins.fingerprint import hash_calibrated_detector
from dgap_bench.plugins.registry import get_plugin_name
from dgap_bench.plugins.spec import to_jsonable
from dgap_bench.utils.errors import UserError

DEFAULT_WINDOW = 64_600  # For a detector that takes any length, in which a short spoof would be diluted.
DEFAULT_LEVEL = 0.1  # RMS. For a version 1 calibration of a detector that has no bundled one.
MAX_FAINT_VOICE_SECONDS = 0.5
OUT_OF_RANGE_REASON = "outside the calibration's range ({}); run `dgap-bench calibrate` on audio like this"

Decision = Literal["bonafide", "spoof", "unsure"]


class Verdict(NamedTuple):
    """The result for one recording. The fields are the columns of `dgap-bench score`."""

    score: float
    """The published convention: the score of the recording as it is, which covers its first window."""
    verdict: Decision | None
    """None without a calibration."""
    worst_score: float | None
    """The lowest score of any context window. None if there is no speech, as is `worst_time`."""
    worst_time: float | None
    """The start of that window, in seconds."""
    threshold: float | None
    """What `worst_score` must reach for `bonafide`."""
    gap: float | None
    """A gate's largest gap over the first window and the context windows."""
    flagged: bool | None
    reason: str | None
    """Why the verdict is `unsure`. None for any other verdict."""


@dataclass(frozen=True)
class Screener:
    """A `detector` behind a `defense`. Call it on a recording for a `Verdict`. Calls are thread-safe."""

    detector: Detector
    defense: Defense
    calibration: Calibration | None = None

    @property
    def window(self) -> int:
        return self.detector.window or DEFAULT_WINDOW

    def __call__(self, x: Tensor, seed: int | None = None) -> Verdict:
        """Return the verdict on the 16 kHz waveform `x`, of shape (samples,).

        A random defense's noise is a function of the samples and `seed`, or of the installation's secret if it is None.
        """
        x = _check_waveform(x)
        published, activity = self.compute_score(x, seed), detect_activity(x.numpy())
        normalization = self.calibration.normalization if self.calibration else None
        context_windows = windows.iter_context_windows(activity, self.window, normalization)
        context = {window.start_seconds: self.compute_score(window.samples, seed) for window in context_windows}
        worst_score, worst_time = min(((score.score, time) for time, score in context.items()), default=(None, None))
        gap = flagged = None
        if published.gap is not None:
            scores = [published, *context.values()]
            gap, flagged = max(score.gap or 0.0 for score in scores), any(score.flagged for score in scores)
        decision = threshold = reason = None
        if self.calibration:
            threshold = self.calibration.thresholds.one_window
            decision, reason = self._decide(self.calibration, activity, worst_score, seed)
        return Verdict(published.score, decision, worst_score, worst_time, threshold, gap, flagged, reason)

    def compute_score(self, x: Tensor | Samples, seed: int | None = None) -> Score:
        """Return the defended score of `x`, of shape (samples,), as it is."""
        x = torch.as_tensor(x)
        with seeded_by_audio(x, seed):
            return compute_score(self.detector, self.defense, x[None].to(self.defense.device))

    @cached_property
    def undefended(self) -> Screener:
        with GENERATOR_LOCK:
            return Screener(self.detector, Defense().to(self.defense.device))

    def _iter_speech_scores(
        self, parts: list[Samples], normalization: Normalization, seed: int | None
    ) -> Iterator[float]:
        return (self.compute_score(windows.make_speech_window(part, normalization), seed).score for part in parts)

    def _decide(
        self, calibration: Calibration, activity: Activity, worst_score: float | None, seed: int | None
    ) -> tuple[Decision, str | None]:
        """Level and silence cannot move the speech windows, and `spoof` and `bonafide` need disjoint scores of them."""
        if worst_score is None or activity.speech_seconds < MIN_SPEECH_SECONDS:
            return "unsure", f"too little speech: {activity.speech_seconds:.2f} s, minimum {MIN_SPEECH_SECONDS} s"
        thresholds, normalization = calibration.thresholds, calibration.normalization
        assert normalization
        parts = windows.split_speech(activity, self.window, normalization)
        utterance_parts = windows.split_utterances(activity, self.window, normalization)
        mismatches: list[str | None] = [None] * len(parts)
        if condition_range := calibration.conditions:
            conditions = list(map(measure_conditions, parts))
            if mismatch := condition_range.describe_mismatch(compute_median_conditions(conditions)):
                return "unsure", OUT_OF_RANGE_REASON.format(mismatch)
            mismatches = list(map(condition_range.describe_mismatch, conditions))
        in_range = [mismatch is None for mismatch in mismatches]
        reason = next((f"in part {OUT_OF_RANGE_REASON.format(text)}" for text in mismatches if text), None)
        if activity.faint_voice_seconds > MAX_FAINT_VOICE_SECONDS:
            reason = f"{activity.faint_voice_seconds:.1f} s of voice are too faint to score beside the louder speech"
        for screener, limits in ((self.undefended, thresholds.undefended_speech), (self, thresholds.defended_speech)):
            if limits is None:
                continue
            scores = list(screener._iter_speech_scores(parts, normalization, seed))
            reject_threshold = limits.compute_reject_threshold(len(parts), activity.speech_seconds)
            if any(score < reject_threshold for score in compress(scores, in_range)):
                # Concatenating utterances lowers genuine scores, so one of them must also score low on its own.
                alone = screener._iter_speech_scores(utterance_parts, normalization, seed)
                if len(activity.segments) == 1 or any(score < reject_threshold for score in alone):
                    return "spoof", None
            if min(scores) < limits.accept:
                values = f"{min(scores):.2f}, below {limits.accept:.2f}"
                reason = f"the speech scores too low for bonafide ({values}), but is not clearly a spoof"
        if reason:
            return "unsure", reason
        if worst_score < thresholds.one_window:
            values = f"{worst_score:.2f}, below {thresholds.one_window:.2f}"
            return "unsure", f"the speech passes with normalized silence, but not with its own ({values})"
        return "bonafide", None


def _check_waveform(x: Any) -> Tensor:
    waveform = torch.as_tensor(x)
    check_float_scale(waveform)
    if waveform.ndim != 1 or not len(waveform):
        raise UserError(f"a recording has the shape (samples,) and is not empty; got shape {tuple(waveform.shape)}")
    if not waveform.isfinite().all():
        raise UserError("the recording has NaN or infinite samples")
    return waveform.detach().cpu().float()


def load_screener(
    detector: Detector, defense: str = "none", *, calibration: str | Path | None = None, **parameters: Any
) -> Screener:
    """Return a screener of `detector` behind the defense named `defense`, which takes `parameters`.

    Its thresholds come from the file `calibration`, or else from the bundled calibration of the two, if there is one.
    """
    with GENERATOR_LOCK:  # Loading a plugin seeds the global generators.
        built = load_defense(defense, detector=detector, calibration=calibration, **parameters)
        if calibration is not None:
            return Screener(detector, built, _complete_version_1(Calibration.read(Path(calibration)), detector))
        name, key = get_plugin_name("defense", type(built)), hash_calibrated_detector(detector)
        return Screener(detector, built, find_bundled_calibration(name, key, to_jsonable(built.parameters())))


def _complete_version_1(calibration: Calibration, detector: Detector) -> Calibration:
    """Fill in the fields that version 1 lacks, from the bundled calibration of the same detector if there is one."""
    if calibration.normalization:
        return calibration
    padding = int(windows.MAX_PADDING_SHARE * (detector.window or DEFAULT_WINDOW))
    bundled = next((other for other in iter_bundled_calibrations() if other.detector == calibration.detector), None)
    if not (bundled and bundled.normalization):
        return calibration.model_copy(update={"normalization": Normalization(level=DEFAULT_LEVEL, padding=padding)})
    thresholds = calibration.thresholds
    if bundled.detector_key == calibration.detector_key:
        thresholds = thresholds.model_copy(update={"undefended_speech": bundled.thresholds.undefended_speech})
    padding = min(padding, bundled.normalization.padding)
    normalization = Normalization(level=bundled.normalization.level, padding=padding)
    fields = {"thresholds": thresholds, "normalization": normalization, "conditions": bundled.conditions}
    return calibration.model_copy(update=fields)
