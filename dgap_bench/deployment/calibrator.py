"""Fitting the normalization, range and thresholds of a calibration to labelled audio."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from dgap_bench.audio import Samples
from dgap_bench.audio.activity import Activity, detect_activity
from dgap_bench.audio.edits import apply_gain, trim_silence
from dgap_bench.core.defense import Defense
from dgap_bench.deployment import windows
from dgap_bench.deployment.calibration import Calibration
from dgap_bench.deployment.conditions import ConditionRange, Conditions, compute_median_conditions, measure_conditions
from dgap_bench.deployment.screener import DEFAULT_WINDOW
from dgap_bench.deployment.sources import AudioSource, check_file_count
from dgap_bench.deployment.thresholds import SpeechThresholds, Thresholds, fit_accept_threshold
from dgap_bench.deployment.windows import Normalization, iter_context_windows
from dgap_bench.detectors.base import Detector
from dgap_bench.engine.engine import Engine
from dgap_bench.engine.failures import require_results
from dgap_bench.engine.tasks import ScoreTask, Waveform, make_detector_ref, make_plugin_ref
from dgap_bench.metrics.eer import Floats
from dgap_bench.plugins.factory import build_plugin
from dgap_bench.plugins.fingerprint import hash_calibrated_defense, hash_calibrated_detector
from dgap_bench.plugins.registry import get_plugin_name
from dgap_bench.plugins.spec import to_jsonable
from dgap_bench.results.schema import UNDEFENDED
from dgap_bench.utils.errors import UserError

EDITS: tuple[Callable[[Tensor], Tensor], ...] = (trim_silence, lambda x: apply_gain(x / x.abs().max(), -30))
"""Changes of silence and level, whose remaining effect on a speech window sets the margin between the verdicts."""
MAX_JOINED_FILES = 100


class Calibrator:
    """Fits calibrations for `detector`, loaded from `spec`, to the fitting files of `source`, using `engine`.

    `false_reject` is the target in percent. The class also implements `CalibrationScores` over the genuine files, for
    a defense that is fitted without spoofs.
    """

    def __init__(self, engine: Engine, spec: str, detector: Detector, source: AudioSource, false_reject: float) -> None:
        self._engine, self._detector, self._source, self._false_reject = engine, detector, source, false_reject
        self._detector_ref, self._window = make_detector_ref(spec, detector), detector.window or DEFAULT_WINDOW
        self._waveforms = source.read_waveforms(source.fitting["bonafide"])
        self._bonafide = _detect_speech(self._waveforms)
        check_file_count(len(self._bonafide), false_reject, f"{len(self._bonafide)} contain enough speech")
        self._spoof = _detect_speech(source.read_waveforms(source.fitting["spoof"]))
        if source.fitting["spoof"] and not self._spoof:
            raise UserError(f"none of the spoofs to fit on has {windows.MIN_SPEECH_SECONDS} s of speech")
        self._normalization = Normalization.fit(self._bonafide, self._window)
        self.benign = np.ones(len(self._waveforms), dtype=np.bool_)

    def scores(self, defenses: Sequence[Defense], draw: int = 0) -> Floats:
        """Return the scores of the genuine files, of shape (defenses, files), under noise stream `draw`."""
        files = [[x.numpy()] for x in self._waveforms]
        return np.array([self._score_files(defense, files, draw) for defense in defenses])

    def fit(self, defense: Defense) -> Calibration:
        """Return the calibration of `defense`, which has its final parameters."""
        name = get_plugin_name("defense", type(defense))
        bonafide = self._score_context(defense, self._bonafide)
        # Attacks fill the gap above the clean spoofs' scores, so those must not lower a defense's threshold.
        spoof = self._score_context(defense, self._spoof) if name == UNDEFENDED else []
        return Calibration(
            detector=self._detector.name,
            detector_key=hash_calibrated_detector(self._detector),
            defense=name,
            defense_assets=hash_calibrated_defense(defense),
            parameters=to_jsonable(defense.parameters()),
            thresholds=Thresholds(
                false_reject=self._false_reject,
                one_window=fit_accept_threshold(self._false_reject, bonafide, spoof),
                undefended_speech=self._fit_speech_thresholds(build_plugin("defense", UNDEFENDED, {})),
                defended_speech=None if name == UNDEFENDED else self._fit_speech_thresholds(defense),
            ),
            normalization=self._normalization,
            conditions=ConditionRange.fit(list(map(self._measure_conditions, [*self._bonafide, *self._spoof]))),
            fitted_on=self._source.description,
        )

    @cached_property
    def _edited_bonafide(self) -> list[list[Activity]]:
        """The genuine recordings under each of EDITS."""
        return [[_apply_edit(edit, activity) for activity in self._bonafide] for edit in EDITS]

    def _measure_conditions(self, activity: Activity) -> Conditions:
        parts = windows.split_speech(activity, self._window, self._normalization)
        return compute_median_conditions(list(map(measure_conditions, parts)))

    def _fit_speech_thresholds(self, defense: Defense) -> SpeechThresholds:
        def make_windows(activity: Activity) -> list[Samples]:
            parts = windows.split_speech(activity, self._window, self._normalization)
            return [windows.make_speech_window(part, self._normalization) for part in parts]

        versions = [self._bonafide, *self._edited_bonafide]
        bonafide = np.array([self._score_files(defense, map(make_windows, version)) for version in versions])
        spoof = self._score_files(defense, map(make_windows, self._spoof))
        excerpts = [activity.samples[: activity.segments[0].start + self._window] for activity in self._bonafide]
        joined_windows = make_windows(detect_activity(np.concatenate(excerpts[:MAX_JOINED_FILES])))
        joined = self._score_files(defense, ([window] for window in joined_windows))
        return SpeechThresholds.fit(self._false_reject, bonafide, joined, spoof)

    def _score_context(self, defense: Defense, activities: Iterable[Activity]) -> list[float]:
        files = (iter_context_windows(activity, self._window, self._normalization) for activity in activities)
        return self._score_files(defense, ([window.samples for window in file] for file in files))

    def _score_files(self, defense: Defense, files: Iterable[list[Samples]], draw: int = 0) -> list[float]:
        """Return the lowest score of each element of `files`, which is a list of windows."""
        ref = make_plugin_ref("defense", defense)
        groups = [[ScoreTask(self._detector_ref, ref, Waveform.from_samples(x), draw) for x in file] for file in files]
        results = iter(require_results(self._engine.score(list(chain.from_iterable(groups)))))
        return [min(next(results).score for _ in group) for group in groups]


def _apply_edit(edit: Callable[[Tensor], Tensor], original: Activity) -> Activity:
    edited = detect_activity(edit(torch.from_numpy(original.samples)).numpy())
    return edited if edited.segments else original


def _detect_speech(waveforms: Iterable[Tensor]) -> list[Activity]:
    """Return the activity of those `waveforms` that have enough speech for a verdict."""
    activities = (detect_activity(x.numpy()) for x in waveforms)
    return [activity for activity in activities if activity.speech_seconds >= windows.MIN_SPEECH_SECONDS]
