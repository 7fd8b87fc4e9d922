"""`calibrate`, and its thresholds."""

import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgap_bench.deployment.assessment import Assessment, Count, Trial
from dgap_bench.deployment.calibration import Calibration
from dgap_bench.deployment.sources import select_from_directories
from dgap_bench.metrics.thresholds import compute_min_score_count, fit_exponential_tail, fit_threshold
from dgap_bench.reporting.sections.calibration import build_assessment_blocks
from dgap_bench.utils.paths import PACKAGE_DATA

CLIPS = PACKAGE_DATA / "demo" / "test"
CLIP = CLIPS / "bonafide" / "test-000-en-bonafide.flac"


def test_score_names_calibration_source(cli):
    bundled, unknown = (cli("score", CLIP, "-m", "demo-res", "-d", defense) for defense in ("none", "qt"))
    assert "Higher scores" in bundled.stderr and "calibration utterances of demo" in bundled.stderr
    assert "no verdict" in unknown.stderr
    assert [result.stdout.splitlines()[1].split("\t")[2] for result in (bundled, unknown)] == ["bonafide", ""]


@given(st.floats(0.1, 60))
def test_min_score_count_is_tight(target):
    count = compute_min_score_count(target)
    assert fit_threshold(target, list(range(count)), []) == 0
    with pytest.raises(ValueError, match="cannot show"):
        fit_threshold(target, list(range(count - 1)), [])


def test_thresholds_meet_false_reject_target():
    random = np.random.default_rng(0)
    assert np.mean([fit_threshold(10, list(random.random(39)), []) for _ in range(2000)]) == pytest.approx(
        0.1, abs=0.005
    )
    assert fit_threshold(50, [4, 5, 6], [0, 1]) == 2.5
    start, slope = fit_exponential_tail(5, list(-random.exponential(2, 20_000)))
    for windows in (3, 100):
        worst = -random.exponential(2, (10_000, windows)).max(1)
        assert np.mean(worst < start - slope * np.log(windows)) == pytest.approx(0.05, abs=0.015)


def test_calibrate_without_spoofs(cli, tmp_path, detector):
    file = tmp_path / "own.json"
    uncalibrated = cli("score", CLIP, "-m", "demo-res:window=8000", "-d", "dgap")
    assert uncalibrated.exit_code == 2 and "dgap-bench calibrate" in uncalibrated.stderr
    result = cli("calibrate", "-m", "demo-res:window=8000", "--bonafide", CLIPS / "bonafide", "-j1", "--out", file)
    assert result.exit_code == 0 and "of 20" in result.stdout and "false accepts, " not in result.stdout
    scored = cli("score", CLIPS, "-m", "demo-res:window=8000", "--calibration", file).stdout.splitlines()[1:]
    verdicts = [line.split("\t")[2] for line in scored]
    assert verdicts[:40].count("spoof") < 20 < verdicts[40:].count("spoof")
    for arguments, cause in [
        (["-m", "demo-inc:window=8000"], "another checkpoint"),
        (["-m", "demo-res"], "another checkpoint or window"),
        (["-m", "demo-res:window=8000", "-d", "dgap:t_g=60"], "t_g=80, not 60"),
        (["-m", "demo-res:window=8000", "--purifier", "other"], "purifier=waveform, not other"),
        (["-m", "demo-res:window=8000", "-d", "qt"], "for the defense dgap"),
    ]:
        assert cause in cli("score", CLIP, *arguments, "--calibration", file).stderr
    file.write_text(file.read_text().replace('weights": "', 'weights": "0'))
    assert "other weights" in cli("score", CLIP, "-m", "demo-res:window=8000", "--calibration", file).stderr


def test_calibrate_with_spoofs_tunes_and_attacks(cli, tmp_path):
    options = ["--bonafide", CLIPS / "bonafide", "--spoof", CLIPS / "spoof", "--limit", 3, "--false-reject", 25]
    result = cli(
        "calibrate", "-m", "demo-res", "-d", "qt", *options, "-a", "pgd-l2", "-j1", "--out", tmp_path / "own.json"
    )
    assert result.exit_code == 0, result.output
    for words in ("false rejects", "false accepts, clean", "false accepts, pgd-l2", "median time", "bits="):
        assert words in result.stdout


def test_held_out_split_shares_no_speaker(tmp_path):
    for index, clip in enumerate(sorted((CLIPS / "bonafide").iterdir())[:12]):
        directory = tmp_path / ("train", "test")[index % 2] / ("anna", "Anna", "ben", "BEN")[index % 4]
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, directory)
    source = select_from_directories(tmp_path, None, 25, None)
    halves = [{file.parent.name.lower() for file in half["bonafide"]} for half in (source.fitting, source.held_out)]
    assert sorted(map(sorted, halves)) == [["anna"], ["ben"]]


def test_too_few_files_names_required_count(cli, tmp_path):
    shutil.copy(CLIP, tmp_path)
    for directory, target, required_count in ((tmp_path, 5, 19), (CLIPS / "bonafide", 1, 99)):
        result = cli(
            "calibrate", "-m", "demo-res", "--bonafide", directory, "--false-reject", target, "--out", tmp_path / "a"
        )
        assert result.exit_code == 2 and f"needs {required_count} bonafide files" in result.stderr


@pytest.mark.parametrize(
    ("rejects", "clean", "attacked", "advice"),
    [
        (4, 0, 5, "Deploy the defense"),
        (30, 0, 5, "Do not deploy: it rejects"),
        (4, 80, 80, "Do not deploy: it accepts most"),
        (4, 0, 90, "within the noise"),
        (4, 0, 60, "Do not rely"),
    ],
)
def test_advice_follows_held_out_results(rejects, clean, attacked, advice):
    trials = {"none": make_trial(4, clean=0, cw=95), "dgap": make_trial(rejects, clean=clean, cw=attacked)}
    assert advice in format_advice(trials)


def test_advice_names_table_row_with_highest_false_accept_rate():
    trials = {"none": make_trial(0, clean=0, cw=100, worst=100), "dgap": make_trial(0, clean=0, cw=30, worst=20)}
    assert "30 of 100 (cw), against 100 of 100 (worst)" in format_advice(trials)


def make_trial(reject_count, **accept_counts):
    false_accepts = {attack: Count(count, 100) for attack, count in accept_counts.items()}
    bonafide = Counter(bonafide=100 - reject_count, spoof=reject_count)
    return Trial(bonafide, Counter(spoof=100), Counter(), false_accepts, None, 0.1)


def format_advice(trials):
    calibration = Calibration.read(PACKAGE_DATA / "calibrations" / "demo-res-dgap.json")
    return list(build_assessment_blocks(Assessment(calibration, trials)))[-1].text
