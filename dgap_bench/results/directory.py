"""Reading and writing the files of a run directory."""

import csv
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from dgap_bench.results.details import Details
from dgap_bench.results.results import Results
from dgap_bench.results.schema import RunInfo, ScoreRow
from dgap_bench.utils.errors import UserError, format_validation_error
from dgap_bench.utils.io import format_csv, read_text, write_text

SCORES_FILE, CALIBRATION_SCORES_FILE, SELECTION_SCORES_FILE = "scores.csv", "calibration-scores.csv", "worst-draws.csv"
RUN_FILE, DETAILS_FILE, RESULTS_FILE = "run.json", "details.json", "results.csv"
LEADERBOARD_FILE, REPORT_FILE, AUDIT_FILE = "leaderboard.md", "report.html", "audit.html"
TABLES_DIRECTORY, FIGURES_DIRECTORY = "report-tables", "report-figures"
_SCORE_FILES = (SCORES_FILE, CALIBRATION_SCORES_FILE, SELECTION_SCORES_FILE)
RUN_FILES = (RUN_FILE, *_SCORE_FILES, DETAILS_FILE, RESULTS_FILE, LEADERBOARD_FILE, REPORT_FILE)


def check_output_directory(directory: Path, request_hash: str, overwrite: bool) -> None:
    """Create `directory`. Unless `overwrite`, raise `UserError` if it holds a run with another `request_hash`."""
    if directory.exists() and not directory.is_dir():
        raise UserError(f"--out {directory} is not a directory")
    existing = [] if overwrite else [name for name in RUN_FILES if (directory / name).exists()]
    if existing and (RUN_FILE not in existing or RunInfo.read(directory / RUN_FILE).request != request_hash):
        raise UserError(f"{directory} holds the {existing[0]} of another run; choose another --out, or use --overwrite")
    directory.mkdir(parents=True, exist_ok=True)


def write_scores(results: Results, directory: Path) -> None:
    """Write the score files of `results` into `directory`."""
    write_text(directory / SCORES_FILE, format_csv(ScoreRow._fields, results.scores))
    write_text(directory / CALIBRATION_SCORES_FILE, format_csv(ScoreRow._fields, results.calibration_scores))
    if results.selection_scores:
        write_text(directory / SELECTION_SCORES_FILE, format_csv(ScoreRow._fields, results.selection_scores))


def read_run(directory: Path) -> Results:
    """Return the results in the run directory `directory`, with their details if it has any."""
    info = RunInfo.read(directory / RUN_FILE)
    details = Details.read(directory / DETAILS_FILE) if (directory / DETAILS_FILE).exists() else None
    return read_scores(info, directory, details)


def read_scores(info: RunInfo, directory: Path, details: Details | None = None) -> Results:
    """Return the results that consist of `info`, `details` and the score files in `directory`."""
    test_path, calibration_path, selection_path = (directory / name for name in _SCORE_FILES)
    selection_scores = _read_csv(selection_path) if selection_path.exists() else []
    return Results(info, _read_csv(test_path), _read_csv(calibration_path), selection_scores, details)


def _read_csv(path: Path) -> list[ScoreRow]:
    adapter, rows = TypeAdapter(ScoreRow, config={"allow_inf_nan": False}), []
    reader = csv.reader(read_text(path).splitlines())
    try:
        if tuple(next(reader, ())) != ScoreRow._fields:
            raise UserError(f"{path} must start with the header {','.join(ScoreRow._fields)}")
        for fields in filter(any, reader):
            if len(fields) != len(ScoreRow._fields):
                raise UserError(f"{path}, line {reader.line_num}: {len(fields)} fields, not {len(ScoreRow._fields)}")
            row = dict(zip(ScoreRow._fields, fields, strict=True))
            rows.append(adapter.validate_python(row | {"gap": row["gap"] or None, "flagged": row["flagged"] or None}))
    except ValidationError as error:
        raise UserError(f"{path}, line {reader.line_num}: {format_validation_error(error)}") from error
    except csv.Error as error:
        raise UserError(f"cannot read {path}: {error}") from error
    return rows
