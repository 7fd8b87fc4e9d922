"""The verified entries of a leaderboard, as rows for its tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dgap_bench.datasets.suite import Suite
from dgap_bench.leaderboard.entries import VerifiedEntry, list_entry_directories
from dgap_bench.leaderboard.rerun_records import Rerun, Reruns
from dgap_bench.leaderboard.validation import verify_entry
from dgap_bench.reporting.document import Value
from dgap_bench.reporting.sections.ranking import RankingRow
from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN, RowInfo
from dgap_bench.utils.errors import UserError


class Leaderboard(NamedTuple):
    """The verified `entries` in `directory`, with the record of their re-runs."""

    directory: Path
    entries: list[VerifiedEntry]
    reruns: Reruns

    @classmethod
    def read(cls, directory: str | Path) -> Leaderboard:
        """Read the leaderboard in `directory`. Raise `UserError` if any entry is invalid."""
        entries = []
        for entry_directory in list_entry_directories(Path(directory)):
            try:
                entries.append(verify_entry(entry_directory))
            except UserError as error:
                raise UserError(f"the entry {entry_directory.name} does not verify: {error}") from error
        return cls(Path(directory), entries, Reruns.from_leaderboard(Path(directory)))

    @property
    def suites(self) -> dict[str, Suite]:
        """The suites that have entries, by name."""
        return {verified.suite.name: verified.suite for verified in self.entries}

    def list_rows(self, suite: str, detector: str) -> list[RankingRow]:
        """Return the rows for `suite` and `detector`. Re-run entries come first, as the reference for the rest."""
        confirmed, unconfirmed = list[RankingRow](), list[RankingRow]()
        for verified in self.entries:
            rerun = self.reruns.find_matching_rerun(verified)
            rows = (row for row in verified.entry.run.rows if (verified.suite.name, row.detector) == (suite, detector))
            group = confirmed if rerun else unconfirmed
            group += [make_entry_row(verified.results, row, verified.suite, verified.entry.name, rerun) for row in rows]
        # A row without a re-run never supersedes a row with one.
        return _drop_superseded(confirmed, by=confirmed) + _drop_superseded(unconfirmed, by=confirmed + unconfirmed)


def _drop_superseded(rows: Sequence[RankingRow], by: Sequence[RankingRow]) -> list[RankingRow]:
    """Return the `rows` for which no row in `by` has the same metrics and more attacks."""
    return [row for row in rows if not any(_includes(other, row) and not _includes(row, other) for other in by)]


def _includes(outer: RankingRow, inner: RankingRow) -> bool:
    """Return whether `outer` is the same row as `inner`, and has all its cells with the same metrics."""
    attacks = (CLEAN, *inner.detector.list_attacks(inner.row.name))
    return outer.row.id == inner.row.id and all(outer.get_cell(attack) == inner.get_cell(attack) for attack in attacks)


def merge_rows(entry_rows: Sequence[RankingRow], run_rows: Sequence[RankingRow]) -> list[RankingRow]:
    """Return `entry_rows` and `run_rows` together. A row that is in both appears once, with the most attacks."""
    merged = []
    for row in _drop_superseded(entry_rows, by=run_rows):
        suffix = " (this run)" if any(_includes(row, run_row) for run_row in run_rows) else ""
        columns = {**row.extra_columns, "entry": f"{row.extra_columns['entry']}{suffix}"}
        merged.append(replace(row, extra_columns=columns))
    return merged + [row for row in run_rows if not any(_includes(entry_row, row) for entry_row in entry_rows)]


def make_entry_row(results: Results, row: RowInfo, suite: Suite, entry: str, rerun: Rerun | None = None) -> RankingRow:
    """Return `row` of `results` with the leaderboard's extra columns, for the entry named `entry` on `suite`."""
    latency = Value(row.seconds_per_score and 1000 * row.seconds_per_score, format_spec=".0f")
    non_adaptive = [name for name, attack in suite.attacks.items() if not attack.adaptive]
    status = f"yes, N={rerun.utterances}" if rerun else "no"
    cost = {"cost": Value(results.info.compute_relative_cost(row)), "latency (ms)": latency}
    return RankingRow(results, row, {**cost, "re-run": status, "entry": entry}, y_attacks=non_adaptive)
