"""The bundled demo corpus."""

import csv
from collections import Counter

import numpy as np
import pytest
from scipy import signal

from dgap_bench.audio.discovery import list_audio_files
from dgap_bench.audio.reading import read_audio
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.utils.paths import PACKAGE_DATA

DEMO = PACKAGE_DATA / "demo"
LABELS = ("bonafide", "spoof")
SOURCES = list(csv.DictReader((DEMO / "sources.csv").read_text().splitlines()))


def compute_silence_fraction(x):
    power = np.square(x).reshape(-1, 320).mean(axis=1)
    return np.mean(power < power.max() / 1000)


def make_band_feature(low, high):
    def compute_fraction(x):
        frequency, power = signal.welch(x, 16_000, nperseg=1024)
        return power[(low <= frequency) & (frequency < high)].sum() / power.sum()

    return compute_fraction


BAND_EDGES = (0, 70, 250, 500, 1000, 2000, 4000, 6000, 7000, 7600, 8001)
TRIVIAL_FEATURES = {
    "level": np.std,
    "peak": lambda x: np.abs(x).max(),
    "offset": lambda x: abs(x.mean()),
    "silence fraction": compute_silence_fraction,
    **{
        f"band from {low} Hz": make_band_feature(low, BAND_EDGES[index + 1])
        for index, low in enumerate(BAND_EDGES[:-1])
    },
}


@pytest.fixture(scope="module")
def clips():
    paths = list_audio_files(DEMO)
    return [np.stack([read_audio(path).numpy() for path in paths if path.parent.name == label]) for label in LABELS]


def test_sources_list_every_clip_once():
    listed = [DEMO / row["split"] / row["label"] / f"{row['utterance']}.flac" for row in SOURCES]
    assert sorted(listed) == list_audio_files(DEMO)
    assert len({row["utterance"] for row in SOURCES}) == len(SOURCES)
    sizes = Counter((row["split"], row["label"]) for row in SOURCES)
    assert sizes == {(split, label): size for split, size in [("calibration", 24), ("test", 40)] for label in LABELS}


def test_prompts_are_disjoint_across_splits_and_labels():
    assignments = {(row["prompt"], row["split"], row["label"]) for row in SOURCES}
    assert len(assignments) == len({row["prompt"] for row in SOURCES})
    assert len({(row["voice"], row["prompt"]) for row in SOURCES}) == len(SOURCES)


@pytest.mark.parametrize("split", ["calibration", "test"])
@pytest.mark.parametrize(("label", "system_count"), [("bonafide", 1), ("spoof", 2)])
def test_first_clips_cover_all_voices_and_vocoders(split, label, system_count):
    by_name = {row["utterance"]: row for row in SOURCES}
    first = [by_name[path.stem] for path in list_audio_files(DEMO / split / label)[: 5 * system_count]]
    assert len({(row["voice"], row["system"]) for row in first}) == 5 * system_count


def test_clips_have_expected_length_level_and_peak(clips):
    for x in clips:
        assert x.shape == (64, 16_000)
        assert x.std(axis=1).min() > 0.049
        assert x.std(axis=1).max() < 0.121
        assert np.abs(x).max() < 0.9


@pytest.mark.parametrize("name", TRIVIAL_FEATURES)
def test_trivial_feature_does_not_predict_label(clips, name):
    eer, _ = compute_eer(*([TRIVIAL_FEATURES[name](x) for x in batch] for batch in clips))
    assert 37 < eer < 63  # Three standard errors around chance, for 64 clips per label.


def test_every_voice_is_credited():
    credits = (DEMO / "CREDITS.md").read_text()
    assert [row["voice"] for row in SOURCES if row["voice"] not in credits] == []
