"""Verdicts on whole recordings: their invariances, their range, and their noise."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from torch.nn import functional as F

import dgap_bench as db
from dgap_bench.audio.activity import Activity, Span, detect_activity
from dgap_bench.audio.codecs import apply_codec
from dgap_bench.audio.edits import apply_gain, trim_silence
from dgap_bench.core.scoring import Score
from dgap_bench.datasets.locating import locate_audio
from dgap_bench.datasets.suite import load_suite
from dgap_bench.deployment.calibration import Calibration, iter_bundled_calibrations
from dgap_bench.deployment.noise import SECRET_FILE, load_secret
from dgap_bench.deployment.screener import Screener
from dgap_bench.deployment.thresholds import SpeechThresholds
from dgap_bench.deployment.windows import iter_context_windows
from dgap_bench.utils.paths import PACKAGE_DATA, get_cache_directory
from helpers.paths import TEST_DATA

VERSION_1 = TEST_DATA / "format_v1" / "calibrations"
CLIP = PACKAGE_DATA / "demo/test/bonafide/test-000-en-bonafide.flac"
TIME = np.arange(32_000) / 16_000
NOISE = np.random.default_rng(0).standard_normal(len(TIME))
NON_SPEECH = {
    "zeros": 0 * TIME,
    "offset": 0 * TIME + 1,
    "white noise": NOISE,
    "brown noise": signal.lfilter([0.1], [1, -0.99], NOISE),
    "noise bursts": NOISE * (TIME % 0.5 < 0.25),
    "tone": np.sin(2 * np.pi * 440 * TIME),
    "beeps": np.sin(2 * np.pi * 300 * TIME) * (TIME % 0.5 < 0.25),
    "sawtooth": signal.sawtooth(2 * np.pi * 120 * TIME),
    "sweep": signal.chirp(TIME, 100, 2, 4000),
}
EDITS = {
    "-30 dB": lambda x: apply_gain(x, -30),
    "trimmed": trim_silence,
    "padded": lambda x: F.pad(trim_silence(x), (14_400, 14_400)),
    "60 s appended": lambda x: F.pad(x, (0, 960_000)),
    "looped": lambda x: x.repeat(2),
}


@pytest.fixture(scope="module", params=["none", "dgap", "version 1"])
def screener(request, detector):
    if request.param == "version 1":
        return db.load_screener(detector, "dgap", calibration=VERSION_1 / "demo-res-dgap.json")
    return db.load_screener(detector, request.param)


@settings(max_examples=12)
@given(st.integers(0, 5), st.integers(-30, 3), st.integers(0, 40_000), st.integers(0, 40_000))
def test_gain_and_padding_never_flip_verdict(screener, speech, index, decibels, before, after):
    verdict = screener(F.pad(apply_gain(speech[index], decibels), (before, after)), seed=0)
    assert verdict.verdict != ("spoof" if index < 3 else "bonafide")
    assert (verdict.verdict == "unsure") == bool(verdict.reason)


def test_zero_padding_changes_only_score_and_time(screener, speech):
    for x, expected in ((speech[0], "bonafide"), (speech[3], "spoof")):
        original, padded = screener(x, seed=0), screener(F.pad(x, (8000, 960_000)), seed=0)
        assert (original.verdict, padded.verdict) == (expected, expected)
        assert (padded.worst_score, padded.threshold) == (original.worst_score, original.threshold)
        assert padded.worst_time == pytest.approx(original.worst_time + 0.5)


@pytest.mark.parametrize("name", NON_SPEECH)
def test_non_speech_is_unsure(screener, name):
    verdict = screener(torch.tensor(0.1 * NON_SPEECH[name], dtype=torch.float32), seed=0)
    assert (verdict.verdict, verdict.worst_score) == ("unsure", None) and "too little speech" in verdict.reason


@pytest.mark.parametrize("length", [1, 700, 1600])
def test_short_speech_is_unsure(screener, speech, length):
    assert [screener(x[8000 : 8000 + length], seed=0).verdict for x in speech[2:4]] == ["unsure"] * 2


@pytest.mark.parametrize("decibels", [0, -35])
def test_spoof_after_genuine_speech_is_not_accepted(speech, decibels):
    screener, genuine = db.load_screener(db.load_detector("demo-inc")), speech[:2].flatten()
    verdict = screener(torch.cat([genuine, apply_gain(speech[3:].flatten(), decibels)]))
    assert screener(genuine).verdict == "bonafide" != verdict.verdict
    assert verdict.score > verdict.threshold > verdict.worst_score and verdict.worst_time > 1.5
    assert verdict.threshold == screener(speech[0]).threshold


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 40_000)), min_size=1, max_size=4), st.integers(8000, 70_000)
)
def test_context_windows_cover_speech(speech, layout, window):
    room_tone = 1e-4 * torch.randn(40_000, generator=torch.Generator().manual_seed(0))
    x = torch.cat([part for index, pause in layout for part in (room_tone[:pause], speech[index])]).numpy()
    activity, is_covered = detect_activity(x), np.zeros(len(x), bool)
    for samples, start_seconds in iter_context_windows(activity, window, None):
        start = round(start_seconds * 16_000)
        assert len(samples) == min(window, len(activity.samples)) and samples[0] == x[start]
        is_covered[start : start + window] = True
    assert 0.8 * len(layout) < activity.speech_seconds < 1.1 * len(layout) + 0.3 * (len(layout) - 1)
    for start, stop in activity.segments:
        assert np.sum(~is_covered[activity.get_source_index(start) : activity.get_source_index(stop - 1)]) < 3300


def test_faint_noisy_spoof_after_genuine_speech_is_unsure(speech):
    screener, spoof = db.load_screener(db.load_detector("demo-inc")), speech[3:].flatten()
    faint = apply_gain(F.pad(spoof, (32_000, 0)) + 0.02 * torch.randn(32_000 + len(spoof)), -35)
    verdict = screener(torch.cat([speech[:2].flatten(), faint]))
    assert verdict.verdict == "unsure" and "faint" in verdict.reason


def test_partly_out_of_range_audio_is_unsure(speech):
    screener, genuine = db.load_screener(db.load_detector("demo-inc")), speech[:2].flatten()
    verdict = screener(torch.cat([genuine, genuine, apply_codec(genuine, "g711-ulaw")]))
    assert verdict.verdict == "unsure" and "dgap-bench calibrate" in verdict.reason


def test_short_separate_syllables_have_context_window(speech):
    segments = [Span(start, start + 2400) for start in (0, 8000, 16_000)]
    activity = Activity(speech[:2].flatten().numpy(), segments, np.zeros((2, 1), np.int64))
    assert list(iter_context_windows(activity, 16_000, None))


def test_spoof_verdict_needs_low_score_of_single_utterance(detector, speech, monkeypatch):
    def score_by_length(self, x, seed=None):
        """Any window that is longer than one utterance scores as a spoof."""
        return Score(-9.0 if len(x) > 12_000 else 9.0)

    monkeypatch.setattr(Screener, "compute_score", score_by_length)
    pause, screener = 1e-4 * torch.randn(12_000), db.load_screener(detector)
    assert screener(speech[0]).verdict == "spoof"
    assert screener(torch.cat([speech[0, :10_000], pause]).repeat(3)).verdict == "unsure"


def test_narrowband_audio_is_out_of_range(screener, speech):
    for x in speech[2:4]:
        verdict = screener(apply_codec(x, "g711-ulaw"), seed=0)
        assert (
            verdict.verdict == "unsure" and "bandwidth" in verdict.reason and "dgap-bench calibrate" in verdict.reason
        )


@given(st.integers(1, 10_000), st.floats(0.4, 7200))
def test_reject_threshold_stays_below_accept_threshold(window_count, seconds):
    random = np.random.default_rng(window_count)
    limits = SpeechThresholds.fit(5, random.normal(4, 1, (3, 40)), list(random.normal(3, 1, 40)), [-5.0, 0.0, 3.0])
    threshold = limits.compute_reject_threshold(window_count, seconds)
    assert limits.compute_reject_threshold(window_count + 1, seconds) <= threshold < limits.accept


@pytest.mark.parametrize(
    "x", [torch.zeros(2, 100), torch.zeros(0), torch.zeros(9).short(), torch.full((9,), torch.nan)]
)
def test_invalid_waveform_is_rejected(detector, x):
    with pytest.raises(db.UserError):
        db.load_screener(detector)(x)


def test_default_noise_depends_on_installation_secret(cli, monkeypatch, tmp_path):
    def get_gap(installation, *options):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / installation))
        load_secret.cache_clear()
        return json.loads(cli("score", CLIP, "-m", "demo-res", "-d", "dgap", "--json", *options).stdout)["gap"]

    assert get_gap("a", "--seed", 0) == get_gap("b", "--seed", 0) != get_gap("a") == get_gap("a") != get_gap("b")
    assert [path.name for path in get_cache_directory().iterdir()] == [SECRET_FILE]
    assert stat.S_IMODE((get_cache_directory() / SECRET_FILE).stat().st_mode) == 0o600


def test_unusable_secret_file_gives_random_secret(tmp_path):
    (tmp_path / "empty").touch()
    secrets = {load_secret(tmp_path / "empty"), load_secret(tmp_path / "empty" / "unwritable")}
    assert [len(secret) for secret in secrets] == [64, 64]


def test_threads_match_serial_results(detector, speech):
    screener = db.load_screener(detector, "dgap")
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(screener, speech)) == list(map(screener, speech))


def test_json_matches_table(cli, tmp_path):
    db.write_audio(tmp_path / "silence.wav", torch.zeros(16_000))
    arguments = ("score", CLIP, tmp_path / "silence.wav", "-m", "demo-res", "-d", "dgap", "--seed", 0)
    header, *rows = (line.split("\t") for line in cli(*arguments).stdout.splitlines())
    records = [json.loads(line) for line in cli(*arguments, "--json").stdout.splitlines()]
    assert [list(record) for record in records] == [header] * 2
    assert [record["verdict"] for record in records] == [row[2] for row in rows] == ["bonafide", "unsure"]
    assert [record["score"] for record in records] == pytest.approx([float(row[1]) for row in rows], abs=1e-6)
    assert [record["reason"] for record in records] == [None, rows[1][-1]]


def test_purify_decides_per_window(cli, detector, speech, tmp_path):
    with db.seeded(0):
        attacked = db.load_attack("pgd-linf")(detector, speech[3:4])[0]
    x = torch.cat([speech[0], attacked, speech[0], attacked[:8000], attacked])
    db.write_audio(tmp_path / "in.wav", x)
    arguments = ("-d", "dgap:t_g=40,t_p=160,eta=2", "-m", "demo-res", "--seed", 0)
    assert cli("purify", tmp_path / "in.wav", tmp_path / "out.wav", *arguments).exit_code == 0
    is_changed = [bool(part.any()) for part in (db.read_audio(tmp_path / "out.wav") != x).split(8000)]
    assert is_changed[:6] == [False, False, True, True, False, False] and all(is_changed[7:])


def test_version_1_calibration_keeps_its_values():
    stored = json.loads((VERSION_1 / "aasist-dgap.json").read_text())["thresholds"]
    calibration = Calibration.read(VERSION_1 / "aasist-dgap.json")
    thresholds = calibration.thresholds.model_dump()
    assert stored.items() <= (thresholds | thresholds["defended_speech"]).items()
    assert Calibration.model_validate_json(calibration.json_text) == calibration


def test_every_built_in_detector_has_current_calibrations():
    actual = {(item.detector, item.defense) for item in iter_bundled_calibrations() if item.conditions}
    detectors = ("aasist", "aasist-l", "rawgat-st", "res-tssdnet", "inc-tssdnet", "demo-res", "demo-inc")
    assert actual == {(name, defense) for name in detectors for defense in ("none", "dgap", "dgap-plus")}


@pytest.mark.slow
@pytest.mark.parametrize(("defense", "calibration"), [("none", None), ("dgap", VERSION_1 / "aasist-dgap.json")])
def test_edits_never_flip_aasist_verdict(reference, defense, calibration):
    screener = db.load_screener(db.load_detector("aasist", reference / "checkpoints"), defense, calibration=calibration)
    suite = load_suite("la19-mini")
    genuine, spoof = map(db.read_audio, locate_audio(suite, suite.list_utterances("test", 1), reference))
    assert [screener(x, seed=0).verdict for x in (genuine, spoof)] == ["bonafide", "spoof"]
    assert {screener(edit(spoof), seed=0).verdict for edit in EDITS.values()} == {"spoof"}
    assert screener(trim_silence(genuine), seed=0).verdict != "spoof"
    assert screener(db.read_audio(CLIP), seed=0).verdict == "unsure"
