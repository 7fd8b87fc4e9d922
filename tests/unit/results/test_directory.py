"""Reading and writing a run directory."""

from dataclasses import replace

import pytest

from dgap_bench import UserError
from dgap_bench.results.directory import check_output_directory, read_run, write_scores
from helpers.results import make_results


@pytest.fixture
def results(tmp_path):
    """Results that are also written to `tmp_path`."""
    results = make_results()
    gated_scores = [row._replace(gap=row.score / 3 - 1, flagged=row.score > 0) for row in results.scores]
    results = replace(results, selection_scores=gated_scores)
    results.info.write(tmp_path / "run.json")
    write_scores(results, tmp_path)
    return results


def test_results_round_trip(results, tmp_path):
    assert read_run(tmp_path) == results


def test_scores_saved_by_spreadsheet_are_readable(results, tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text(path.read_text() + ",,,,,,,,\n", encoding="utf-8-sig", newline="\r\n")
    assert read_run(tmp_path) == results


@pytest.mark.parametrize(
    ("name", "old", "new", "location"),
    [
        ("scores.csv", b"gap,flagged", b"flagged,gap", "gap,flagged"),
        ("scores.csv", b"4.0,,", b"nan,,", "line 3"),
        ("scores.csv", b"4.0,,", b"4.0,", "line 3"),
        ("scores.csv", b"bonafide,4.0", b"human,4.0", "human"),
        ("scores.csv", b"4.0", b"\xff", "0xff"),
        ("run.json", b'"format_version": 1', b'"format_version": 99', "format_version = 99"),
        ("run.json", b'"seed"', b'"unknown": 1, "seed"', "unknown"),
    ],
)
def test_invalid_file_error_names_path_and_location(results, tmp_path, name, old, new, location):
    path = tmp_path / name
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(UserError) as error:
        read_run(tmp_path)
    assert str(path) in str(error.value) and location in str(error.value)


def test_output_directory_of_other_run_requires_overwrite(results, tmp_path):
    check_output_directory(tmp_path, results.info.request, overwrite=False)
    check_output_directory(tmp_path, "other-hash", overwrite=True)
    with pytest.raises(UserError, match="--overwrite"):
        check_output_directory(tmp_path, "other-hash", overwrite=False)
    (tmp_path / "run.json").unlink()
    with pytest.raises(UserError, match=r"scores\.csv"):
        check_output_directory(tmp_path, results.info.request, overwrite=False)
    with pytest.raises(UserError, match="--out"):
        check_output_directory(tmp_path / "scores.csv", results.info.request, overwrite=True)
