"""The format of a leaderboard entry: a directory with a run's per-utterance scores and its credits."""

from pathlib import Path
from typing import Annotated, NamedTuple

from dgap_bench.datasets.suite import Suite
from dgap_bench.results.results import Cell, Results
from dgap_bench.results.schema import RunInfo
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.schemas import Name, Record, make_version_validator

ENTRY_FILE = "entry.json"
SUITES_DIRECTORY = "suites"


class Credits(Record):
    """The optional attribution of an entry, as free text."""

    authors: str | None = None
    paper: str | None = None
    code: str | None = None
    commit: str | None = None
    training_data: str | None = None


class Entry(Credits):
    """The contents of `ENTRY_FILE`. `figures` holds the metrics that the submitter states, per cell."""

    format_version: Annotated[int, make_version_validator(1)] = 1
    name: Name
    run: RunInfo
    figures: list[Cell]


class VerifiedEntry(NamedTuple):
    """An entry that passed `validation.verify_entry`, with its scores and its suite."""

    entry: Entry
    results: Results
    suite: Suite
    sha256: str
    """The hash of the entry's files."""


def list_entry_directories(leaderboard: Path) -> list[Path]:
    """Return the directories of the entries in the directory `leaderboard`, sorted by name."""
    if not leaderboard.is_dir():
        raise UserError(f"--leaderboard {leaderboard}: no such directory")
    directories = (path for path in leaderboard.iterdir() if path.is_dir())
    return sorted(path for path in directories if path.name != SUITES_DIRECTORY and not path.name.startswith("."))
