"""A cache key covers all that determines a result, and existing stores keep matching."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dgap_bench.engine.cache import compute_key
from dgap_bench.engine.tasks import (
    AttackTask,
    DistortionTask,
    MarginTask,
    PurifyTask,
    ScoreTask,
    Waveform,
    WorkerConfig,
)
from helpers.tasks import make_audio, make_ref

CONFIG = WorkerConfig(7, "cpu", Path(), channel="g711-alaw")
DETECTOR, DEFENSE, OTHER = map(make_ref, ("detector", "defense", "other"))
AUDIO, OTHER_AUDIO = map(make_audio, "ab")
SCORE = ScoreTask(DETECTOR, DEFENSE, AUDIO, draw=1)
ATTACK = AttackTask(DETECTOR, DEFENSE, AUDIO, make_ref("attack"), (make_ref("surrogate"),), (OTHER_AUDIO,))
DISTORTION = DistortionTask(DETECTOR, DEFENSE, AUDIO, OTHER_AUDIO)


@pytest.mark.parametrize(
    ("task", "device", "expected_prefix"),
    [
        (SCORE, "cpu", "d0f3360df607849c"),
        (ATTACK, "cpu", "b266e2e5b338d094"),
        (DISTORTION, "cpu", "2dd355a1c76f508b"),
        (MarginTask(DETECTOR, None, AUDIO), "cpu", "504a3709de6ddc2f"),
        (PurifyTask(DETECTOR, DEFENSE, AUDIO), "cpu", "2a2c7f014ae36e04"),
        (ScoreTask(DETECTOR, DEFENSE, replace(AUDIO, is_redecoded=True)), "cuda:1", "6d8399ca36039dae"),
    ],
)
def test_key_matches_existing_stores(task, device, expected_prefix):
    assert compute_key(task, replace(CONFIG, device=device)).startswith(expected_prefix)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        (SCORE, {"detector": OTHER}),
        (SCORE, {"defense": OTHER}),
        (SCORE, {"defense": None}),
        (SCORE, {"draw": 0}),
        (SCORE, {"audio": replace(AUDIO, sha256="other")}),
        (SCORE, {"audio": replace(AUDIO, utterance="other")}),
        (SCORE, {"audio": replace(AUDIO, is_redecoded=True)}),
        (ATTACK, {"attack": OTHER}),
        (ATTACK, {"defense": None}),
        (ATTACK, {"surrogate_detectors": (OTHER,)}),
        (ATTACK, {"examples": (AUDIO,)}),
        (ATTACK, {"examples": (replace(OTHER_AUDIO, is_redecoded=True),)}),
        (DISTORTION, {"reference_audio": AUDIO}),
    ],
)
def test_task_field_changes_key(task, changes):
    assert compute_key(replace(task, **changes), CONFIG) != compute_key(task, CONFIG)


@pytest.mark.parametrize("changes", [{"seed": 8}, {"device": "cuda"}, {"channel": None}])
def test_config_field_changes_key(changes):
    assert compute_key(SCORE, replace(CONFIG, **changes)) != compute_key(SCORE, CONFIG)


def test_task_kind_changes_key():
    assert len({compute_key(cls(DETECTOR, None, AUDIO), CONFIG) for cls in (ScoreTask, MarginTask, PurifyTask)}) == 3


def test_key_ignores_paths_and_gpu_index():
    moved = replace(SCORE, audio=replace(AUDIO, path=Path("moved")))
    first, second = replace(CONFIG, device="cuda:0"), replace(CONFIG, device="cuda:1", weights=Path("moved"))
    assert compute_key(SCORE, first) == compute_key(moved, second)


def test_attack_key_ignores_channel():
    assert compute_key(ATTACK, CONFIG) == compute_key(ATTACK, replace(CONFIG, channel=None))


def test_waveform_key_depends_only_on_samples():
    def compute_waveform_key(value, config=CONFIG):
        return compute_key(replace(SCORE, audio=Waveform.from_samples(np.full(4, value, np.float32))), config)

    assert compute_waveform_key(2) == compute_waveform_key(2, replace(CONFIG, channel=None)) != compute_waveform_key(3)
