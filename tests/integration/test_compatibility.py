"""Data that commit 979e45a stored still opens, complete and unchanged. See tests/data/README.md."""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
import torch

import dgap_bench as db
from dgap_bench.datasets.suite import load_suite
from dgap_bench.deployment.calibration import Calibration
from dgap_bench.engine.store import open_store
from dgap_bench.results.directory import read_run, write_scores
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.paths import REPOSITORY_ROOT, TEST_DATA
from helpers.runs import read_csv

FORMAT_V1 = TEST_DATA / "format_v1"
EXPECTED = json.loads((FORMAT_V1 / "expected.json").read_text())
STORED_RESULT_COUNT, STORED_AUDIO_COUNT = 248, 18
VERSION_1_ENTRIES = [
    "built-in",
    "built-in-aasist",
    "built-in-aasist-2",
    "built-in-inc-tssdnet",
    "built-in-rawgat-st",
    "spectrogram-aasist",
    "spectrogram-inc-tssdnet",
]


@pytest.fixture(autouse=True)
def unpacked_fixtures(tmp_path):
    """Put suite.toml, corpus/, run/ and store/ into `tmp_path`, because opening a store migrates it in place."""
    shutil.copy(FORMAT_V1 / "suite.toml", tmp_path)
    for archive in FORMAT_V1.glob("*.zip"):
        shutil.unpack_archive(archive, tmp_path)


def query_store(directory, query):
    with closing(sqlite3.connect(directory / "store.sqlite")) as database:
        return database.execute(query).fetchall()


def read_json(path):
    return json.loads(path.read_text())


def assert_contains(actual, expected):
    """Assert that `actual` equals `expected`, except for dictionary keys that a later format adds."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("commands", [[], [["repair"]], [["prune", "--defense", "absent"]]], ids=str)
def test_store_keeps_every_row_and_audio_file(cli, tmp_path, commands):
    directory = tmp_path / "store"
    assert query_store(directory, "PRAGMA user_version") == [(1,)]
    rows = query_store(directory, "SELECT key, value, seconds FROM results")
    expected = {key: (json.loads(value), seconds) for key, value, seconds in rows}
    for arguments in commands:
        assert cli("store", *arguments, "--store", directory).exit_code == 0
    with open_store(directory) as store:
        assert {key: (store.get(key).value, store.get(key).seconds) for key in expected} == expected
        assert store.count_damaged_rows() == 0
        audio_hashes = {value for value, _ in expected.values() if isinstance(value, str)}
        assert len(audio_hashes) == STORED_AUDIO_COUNT
        for sha256 in audio_hashes:
            assert store.has_audio(sha256)
            assert db.read_audio(store.get_audio_path(sha256)).shape == (2000,)


def test_store_show_counts_every_result(cli, tmp_path):
    query = "SELECT count(*) FROM results WHERE detector NOT NULL GROUP BY detector, defense, attack"
    expected = sorted(count for (count,) in query_store(tmp_path / "store", query))
    output = cli("store", "show", "--store", tmp_path / "store").stdout
    assert sorted(map(int, re.findall(r"\| +(\d+) +\|", output))) == expected
    assert sum(expected) == STORED_RESULT_COUNT


def test_run_metrics_match_stored_results_csv(tmp_path):
    expected = read_csv(tmp_path / "run" / "results.csv")
    for cell, row in zip(read_run(tmp_path / "run").cells.values(), expected, strict=True):
        for column, text in row.items():
            value = getattr(cell, column)
            if isinstance(value, int | float):
                assert value == pytest.approx(float(text), abs=1e-9), column
            else:
                assert (value or "") == text, column


def test_run_files_round_trip(tmp_path):
    results = read_run(tmp_path / "run")
    write_scores(results, tmp_path / "copy")
    for name in ("scores.csv", "calibration-scores.csv", "worst-draws.csv"):
        assert_contains(read_csv(tmp_path / "copy" / name), read_csv(tmp_path / "run" / name))
    assert_contains(json.loads(results.info.json_text), read_json(tmp_path / "run" / "run.json"))
    assert_contains(json.loads(results.details.json_text), read_json(tmp_path / "run" / "details.json"))


def test_report_shows_stored_eers_and_keeps_run_files(cli, tmp_path):
    directory = tmp_path / "run"
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    assert cli("report", directory).exit_code == 0
    assert {path: path.read_bytes() for path in contents} == contents
    tables = "".join(path.read_text() for path in (directory / "report-tables").glob("*.md"))
    for row in read_csv(directory / "results.csv"):
        interval = "{:.1f} ({:.1f}–{:.1f})".format(*(float(row[column]) for column in ("eer", "eer_low", "eer_high")))
        assert any(row["defense"] in line and interval in line for line in tables.splitlines())
    assert (directory / "report.html").read_text().count("<audio") > 0


def test_suite_keeps_its_hash_and_reproduces_clean_scores(tmp_path):
    stored = read_run(tmp_path / "run")
    assert load_suite(tmp_path / "suite.toml").sha256 == stored.info.suite.sha256
    options = {"detectors": ["demo-res"], "defenses": ["none"], "attacks": [], "force": True, "jobs": 1}
    results = db.evaluate(tmp_path / "suite.toml", store=tmp_path / "store", device="cpu", **options)
    assert results.info.audio_sha256 == stored.info.audio_sha256
    expected = {score.key: score.score for score in stored.scores if (score.defense, score.attack) == ("none", "clean")}
    assert {score.key: score.score for score in results.scores} == pytest.approx(expected, abs=2e-3)


def test_trained_detector_reproduces_logits(tmp_path):
    detector = db.load_detector(FORMAT_V1 / "detector.safetensors")
    logits = detector(torch.stack([db.read_audio(tmp_path / name) for name in EXPECTED["detector_logits"]]))
    torch.testing.assert_close(logits, torch.tensor(list(EXPECTED["detector_logits"].values())), atol=1e-5, rtol=0)


@pytest.mark.parametrize(("name", "sha256"), EXPECTED["bundled_weights_sha256"].items())
def test_bundled_weights_are_version_1_files_that_load_by_path(speech, name, sha256):
    """test_golden.py checks their outputs. Replacing one of them requires a version 1 fixture instead."""
    path = PACKAGE_DATA / name
    assert hashlib.sha256(path.read_bytes()).hexdigest() == sha256
    outputs = []
    for source in (path, path.stem):
        with db.seeded(0):
            if name.startswith("purifiers"):
                outputs.append(db.load_purifier(source).purify(speech[:1], 80))
            else:
                outputs.append(db.load_detector(source)(speech[:1]))
    assert torch.equal(*outputs)


@pytest.mark.parametrize("name", ["aasist-dgap.json", "demo-res-dgap.json"])
def test_calibration_keeps_its_parameters(name):
    path = FORMAT_V1 / "calibrations" / name
    assert Calibration.read(path).parameters == read_json(path)["parameters"]


def test_version_1_leaderboard_entries_verify(cli):
    leaderboard = REPOSITORY_ROOT / "leaderboard"
    assert {read_json(leaderboard / name / "entry.json")["format_version"] for name in VERSION_1_ENTRIES} == {1}
    result = cli("leaderboard", "verify", "--leaderboard", leaderboard, *VERSION_1_ENTRIES)
    assert result.exit_code == 0, result.output
