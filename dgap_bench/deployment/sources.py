"""The audio that `calibrate` fits on and holds out, from the user's directories or from a suite."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from dgap_bench.audio import SAMPLE_RATE
from dgap_bench.audio.codecs import apply_codec
from dgap_bench.audio.discovery import list_audio_files
from dgap_bench.audio.reading import read_audio
from dgap_bench.datasets.importers import Recording, import_class_directory
from dgap_bench.datasets.locating import locate_audio
from dgap_bench.datasets.sampling import sample_utterances
from dgap_bench.datasets.splitting import build_suite, split_by_speaker
from dgap_bench.datasets.suite import LABELS, Label, SplitName, Suite, load_suite
from dgap_bench.metrics.thresholds import compute_min_score_count
from dgap_bench.utils.errors import UserError

MAX_FILES_PER_CLASS = 200  # Of each split, unless the false-reject target needs more.
MAX_SECONDS_PER_FILE = 60  # Bounds the memory.


class AudioSource(NamedTuple):
    """The files to fit on and to hold out, by label."""

    suite: Suite | None
    """None if there are no spoofs."""
    fitting: dict[Label, list[Path]]
    held_out: dict[Label, list[Path]]
    description: str

    def read_waveforms(self, paths: Sequence[Path]) -> list[Tensor]:
        """Return the start of each file in `paths`, after the suite's channel if it has one."""
        waveforms = [read_audio(path)[: MAX_SECONDS_PER_FILE * SAMPLE_RATE].clone() for path in paths]
        channel = self.suite and self.suite.channel
        return [apply_codec(x, channel) for x in waveforms] if channel else waveforms


def select_from_suite(name: str | Path, data: str | Path | None, limit: int | None) -> AudioSource:
    """Fit on the calibration split of the suite `name`, and hold out its test split."""
    suite = sample_utterances(load_suite(name), data, limit)

    def locate_classes(split: SplitName) -> dict[Label, list[Path]]:
        utterances = suite.list_utterances(split, limit)
        files = list(zip(utterances, locate_audio(suite, utterances, data), strict=True))
        return {label: [path for utterance, path in files if utterance.label == label] for label in LABELS}

    description = f"{len(suite.list_utterances('calibration', limit))} calibration utterances of {suite.name}"
    return AudioSource(suite, locate_classes("calibration"), locate_classes("test"), description)


def select_from_directories(bonafide: Path, spoof: Path | None, false_reject: float, limit: int | None) -> AudioSource:
    """Hold out about half of the files. Subdirectories are speakers, if each class has several."""
    classes = [_list_recordings(path, label) for path, label in zip((bonafide, spoof), LABELS, strict=True) if path]
    file_count = len(classes[0])
    check_file_count(file_count // 2, false_reject, f"{bonafide} has {file_count} files, of which half are held out")
    speakers = [{recording.speaker for recording in recordings} for recordings in classes]
    by_speaker = all(len(names) > 1 and all(names) for names in speakers)
    recordings = [item if by_speaker else item._replace(speaker="") for group in classes for item in group]
    size = limit or max(MAX_FILES_PER_CLASS, 2 * compute_min_score_count(false_reject))
    splits = split_by_speaker(recordings, {"calibration": size, "test": size}, seed=0)
    fitting, held_out = (
        {label: [recording.file for recording in split if recording.label == label] for label in LABELS}
        for split in splits.values()
    )
    suite = build_suite(splits, bonafide, name="own-audio", seed=0) if spoof else None
    counts = f"{len(fitting['bonafide'])} bonafide files of {bonafide.resolve().name}, and {len(fitting['spoof'])}"
    return AudioSource(suite, fitting, held_out, f"{counts} spoofs")


def check_file_count(count: int, false_reject: float, actual: str) -> None:
    """Raise UserError unless `count` genuine files can show `false_reject` percent. `actual` describes the files."""
    if not 0 < false_reject < 100:
        raise UserError(f"the false-reject target is in percent, above 0 and below 100, and cannot be {false_reject}")
    if count < (required := compute_min_score_count(false_reject)):
        requirement = f"a false-reject target of {false_reject:g}% needs {required} bonafide files to fit on"
        raise UserError(f"too few files: {requirement}, and {actual}; add files, or raise --false-reject")


def _list_recordings(directory: Path, label: str) -> Sequence[Recording]:
    if not (files := list_audio_files(directory)):
        raise UserError(f"{directory} holds no audio files")
    return import_class_directory(directory, files, label)
