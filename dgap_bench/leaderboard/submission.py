"""Submission of a run as a leaderboard entry."""

import re
import shutil
import tempfile
from pathlib import Path

from dgap_bench.leaderboard.entries import ENTRY_FILE, SUITES_DIRECTORY, Credits, Entry
from dgap_bench.leaderboard.validation import check_run, load_entry_suite
from dgap_bench.results.directory import read_run, write_scores
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.schemas import NAME_PATTERN, NAME_RULE


def submit_run(run_directory: Path, name: str, leaderboard: Path, credits: Credits) -> Path:
    """Write the run in `run_directory` as the entry `name` of `leaderboard`, if it is valid. Return its directory."""
    if not re.fullmatch(NAME_PATTERN, name) or name.lower() == SUITES_DIRECTORY:
        raise UserError(f"--name {name!r}: {NAME_RULE}, and is not {SUITES_DIRECTORY!r}")
    entry_directory = leaderboard / name
    if leaderboard.is_dir() and name.lower() in (path.name.lower() for path in leaderboard.iterdir()):
        raise UserError(f"{entry_directory} already exists; choose another --name, or remove it")
    results = read_run(run_directory)
    try:
        check_run(results, load_entry_suite(results, leaderboard))
    except UserError as error:
        raise UserError(f"{run_directory} cannot be an entry: {error}") from error
    leaderboard.mkdir(parents=True, exist_ok=True)
    entry = Entry(name=name, run=results.info, figures=list(results.cells.values()), **dict(credits))
    with tempfile.TemporaryDirectory(prefix=".", dir=leaderboard) as temporary_directory:
        draft = Path(temporary_directory) / name
        entry.write(draft / ENTRY_FILE)
        write_scores(results, draft)
        shutil.move(draft, entry_directory)
    return entry_directory
