"""The engine, with tiny plugins: results, caching, failures and seeding."""

import hashlib
import logging
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

import dgap_bench as db
from dgap_bench.diffusion.model import DiffusionModel
from dgap_bench.engine import worker
from dgap_bench.engine.engine import DryRunEngine
from dgap_bench.engine.failures import NotRunError, TaskError
from dgap_bench.engine.tasks import AttackTask, AudioRef, ScoreTask, Waveform, make_detector_ref, make_plugin_ref
from dgap_bench.evaluation.config import RunConfig, open_engine
from dgap_bench.plugins.factory import build_plugin
from dgap_bench.utils.hashing import hash_file

SEED = 3
PLUGINS = """
register_detector("first-sample")(lambda x: x[:, 0] + 0 * x.sum(1))

@register_defense("random")
class Random(Defense):
    def transform(self, x):
        return torch.rand(()).expand_as(x)

@register_defense("broken")
class Broken(Defense):
    def transform(self, x):
        return x * {}["missing key"]

@register_attack("random")
class RandomAttack(Attack):
    budget = None
    def perturb(self, target, x):
        return torch.rand(()).expand_as(x)
"""


@pytest.fixture
def detector_ref(plugin):
    db.load_plugins(plugin(PLUGINS))
    return make_detector_ref("first-sample", db.load_detector("first-sample"))


@pytest.fixture
def start_engine(detector_ref, tmp_path):
    @contextmanager
    def start(channel=None):
        config = RunConfig(store=tmp_path / "store", jobs=1, device="cpu")
        with open_engine(config, seed=SEED, channel=channel) as engine:
            yield engine

    return start


@pytest.fixture
def files(tmp_path):
    """Three files whose samples, and so whose scores, are 1/8, 2/8 and 3/8."""
    refs = []
    for index in (1, 2, 3):
        db.write_audio(path := tmp_path / f"{index}.flac", torch.full((4000 * index,), index / 8))
        refs.append(AudioRef(f"utterance-{index}", path, hash_file(path), 4000 * index))
    return refs


def make_ref(kind, name, **parameters):
    return make_plugin_ref(kind, build_plugin(kind, name, parameters))


def draw_uniform(*seed_parts, side_stream=False):
    with db.seeded(*seed_parts):
        if not side_stream:
            return torch.rand(()).item()
        with db.side_stream():
            return torch.rand(()).item()


def test_results_follow_task_order_and_are_computed_once(start_engine, detector_ref, files):
    tasks = [ScoreTask(detector_ref, None, files[index]) for index in (1, 0, 2, 1)]
    for expected_counts in [(3, 0), (0, 3)]:
        with start_engine() as engine:
            assert [result.score for result in engine.score(tasks)] == [2 / 8, 1 / 8, 3 / 8, 2 / 8]
            engine.score(tasks)
            assert (len(engine.computed), len(engine.reused)) == expected_counts


def test_plugin_error_fails_only_its_tasks_and_logs_traceback(start_engine, detector_ref, files, caplog):
    caplog.set_level(logging.DEBUG, "dgap_bench")
    tasks = [
        ScoreTask(detector_ref, defense, audio) for defense in (make_ref("defense", "broken"), None) for audio in files
    ]
    with start_engine() as engine:
        results = engine.score(tasks)
    assert [isinstance(result, TaskError) for result in results] == [True] * 3 + [False] * 3
    assert all(text in str(results[0]) for text in ("broken", "KeyError", "utterance-3"))
    (record,) = caplog.records
    assert record.levelno == logging.DEBUG
    for traceback in (record.getMessage(), *results[0].__notes__):
        assert "plugin.py" in traceback and "in transform" in traceback


@pytest.mark.parametrize("function", ["read_audio", "encode_flac", "validate_and_quantize"])
def test_harness_error_propagates(start_engine, detector_ref, files, monkeypatch, function):
    monkeypatch.setattr(worker, function, lambda *_: 1 / 0)
    with start_engine() as engine, pytest.raises(ZeroDivisionError):
        engine.attack([AttackTask(detector_ref, None, files[0], make_ref("attack", "random"))])


def test_modified_audio_file_raises(start_engine, detector_ref, files):
    db.write_audio(files[0].path, torch.zeros(4000))
    with start_engine() as engine, pytest.raises(OSError, match=files[0].path.name):
        engine.score([ScoreTask(detector_ref, None, files[0])])


def test_score_noise_is_seeded_by_utterance_and_draw(start_engine, detector_ref, files):
    defense = make_ref("defense", "random")
    with start_engine() as engine:
        results = engine.score([ScoreTask(detector_ref, defense, files[0], draw) for draw in (0, 1, -1)])
    assert [result.score for result in results] == [
        draw_uniform(SEED, "utterance-1", "score"),
        draw_uniform(SEED, "utterance-1", "score", side_stream=True),
        draw_uniform(SEED, "utterance-1", "score", -1),
    ]


def test_attack_noise_is_seeded_by_utterance_and_attack_name(start_engine, detector_ref, files):
    with start_engine() as engine:
        (attacked,) = engine.attack([AttackTask(detector_ref, None, files[0], make_ref("attack", "random"))])
    expected = round(draw_uniform(SEED, "utterance-1", "attack", "random") * 32768) / 32768
    assert (attacked.utterance, db.read_audio(attacked.path)[0].item()) == ("utterance-1", expected)


def test_waveform_is_seeded_by_samples_and_skips_channel_and_clipping(start_engine, detector_ref):
    x = torch.full((4000,), 2.5)
    defenses = None, make_ref("defense", "random")
    with start_engine(channel="g711-alaw") as engine:
        results = engine.score([ScoreTask(detector_ref, defense, Waveform.from_samples(x)) for defense in defenses])
    sha256 = hashlib.sha256(x.numpy().tobytes()).hexdigest()
    assert [result.score for result in results] == [2.5, draw_uniform(SEED, sha256)]


@pytest.mark.parametrize("x", [torch.zeros(4, dtype=torch.float64), torch.zeros(1, 4)])
def test_waveform_rejects_other_dtype_and_shape(x):
    with pytest.raises(ValueError, match="float32"):
        Waveform.from_samples(x)


def test_dry_run_counts_scores_of_missing_attacks(start_engine, detector_ref, files):
    with start_engine() as engine:
        engine.score([ScoreTask(detector_ref, None, files[0])])
        dry_run = DryRunEngine(engine)
        (attacked,) = dry_run.attack([AttackTask(detector_ref, None, files[0], make_ref("attack", "random"))])
        stored, missing = dry_run.score([ScoreTask(detector_ref, None, audio) for audio in (files[0], attacked)])
    assert (stored.score, type(missing)) == (1 / 8, NotRunError)
    assert {group.kind: count for group, count in dry_run.count_missing().items()} == {"attack": 1, "score": 1}


def test_timing_trial_extrapolates_from_one_purifier_step(start_engine, detector_ref, files, monkeypatch):
    step_counts = []  # one step takes one second
    monkeypatch.setattr(DiffusionModel, "purify", lambda _, x, level, steps: step_counts.append(steps) or x)
    monkeypatch.setattr(worker, "time", SimpleNamespace(perf_counter=lambda: sum(step_counts)))
    task = ScoreTask(detector_ref, make_ref("defense", "diffpure", t=40, purifier="waveform:steps=100"), files[0])
    with start_engine() as engine:
        engine.run_timing_trials([task])
        assert (set(step_counts), engine.estimator.estimate(task.group)) == ({1}, 40)
        assert (engine.measure_seconds([task]), step_counts[-1]) == ([40], 40)
