"""Splitting recordings by speaker and partition."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgap_bench.datasets.importers import Recording, import_class_directory
from dgap_bench.datasets.splitting import split_by_speaker
from dgap_bench.datasets.suite import LABELS
from dgap_bench.utils.errors import UserError


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["bonafide", "spoof"])), max_size=40), st.integers(0, 9))
def test_splits_share_no_speaker_and_have_both_classes(extra, seed):
    pairs = [(0, "bonafide"), (1, "bonafide"), (0, "spoof"), (1, "spoof"), *extra]
    recordings = [
        Recording(Path(f"{index}.wav"), label, str(speaker), "") for index, (speaker, label) in enumerate(pairs)
    ]
    splits = split_by_speaker(recordings, {"calibration": 3, "test": 6}, seed)
    assert splits == split_by_speaker(recordings[::-1], {"calibration": 3, "test": 6}, seed)
    assert not set.intersection(*({recording.speaker for recording in split} for split in splits.values()))
    for split, size in zip(splits.values(), (3, 6), strict=True):
        assert all(1 <= sum(recording.label == label for recording in split) <= size for label in ("bonafide", "spoof"))


def test_class_directories_keep_partitions_and_speakers_disjoint():
    recordings = []
    for label in LABELS:
        files = [Path(label, partition, speaker, "0.wav") for partition in ("train", "test") for speaker in "abcd"]
        recordings += import_class_directory(Path(label), files, label)
    calibration, test = split_by_speaker(recordings, {"calibration": 9, "test": 9}, 0).values()
    assert [recording.file.parts[1] for recording in calibration + test] == ["train"] * 4 + ["test"] * 4
    assert not {recording.speaker for recording in calibration} & {recording.speaker for recording in test}


def test_class_missing_from_test_partition_is_rejected():
    groups = [("train", "bonafide"), ("test", "bonafide"), ("train", "spoof"), ("train", "spoof")]
    recordings = [
        Recording(Path(f"{index}.wav"), label, "", "", partition=partition)
        for index, (partition, label) in enumerate(groups)
    ]
    with pytest.raises(UserError, match="the test split would have no spoof audio"):
        split_by_speaker(recordings, {"calibration": 9, "test": 9}, 0)
