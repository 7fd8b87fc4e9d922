"""The maintainers' record of re-runs. It is stored outside the entries, so that no submitter writes it."""

from datetime import date
from pathlib import Path
from typing import Annotated

from dgap_bench.leaderboard.entries import VerifiedEntry
from dgap_bench.utils.schemas import Record, make_version_validator

RERUNS_FILE = "reruns.json"


class Rerun(Record):
    """A successful re-run of `utterances` utterances per class, sampled with `seed`."""

    entry_sha256: str
    utterances: int
    seed: int
    date: date


class Reruns(Record):
    """The contents of `RERUNS_FILE`: the latest successful re-run of each entry, by name."""

    format_version: Annotated[int, make_version_validator(1)] = 1
    entries: dict[str, Rerun] = {}

    @classmethod
    def from_leaderboard(cls, leaderboard: Path) -> Reruns:
        """Read the record in the directory `leaderboard`, or return an empty one if there is none."""
        return cls.read(leaderboard / RERUNS_FILE) if (leaderboard / RERUNS_FILE).exists() else cls()

    def find_matching_rerun(self, verified: VerifiedEntry) -> Rerun | None:
        """Return the re-run of `verified`, or None if there is none or the entry has changed since."""
        rerun = self.entries.get(verified.entry.name)
        return rerun if rerun and rerun.entry_sha256 == verified.sha256 else None
