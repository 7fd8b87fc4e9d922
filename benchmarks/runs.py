"""Time whole runs: the harness's overhead, a repeat, and growth with the data. Other options go to `dgap-bench run`."""

import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import click
from tabulate import tabulate

from benchmarks.commands import measure_command


def measure_run(limit: int, jobs: int, arguments: tuple[str, ...]) -> list[float]:
    """Return a table row for `run --limit limit --jobs jobs` with `arguments`, in an empty store."""
    with tempfile.TemporaryDirectory() as store:
        run = ["run", "--limit", limit, "--jobs", jobs, "--store", store, "--out", Path(store, "out"), *arguments]
        usage = measure_command(*run, memory=True)
        with closing(sqlite3.connect(Path(store, "store.sqlite"))) as database:
            (task_seconds,) = database.execute("SELECT sum(seconds) FROM results").fetchone()
        overhead = 100 * (1 - task_seconds / jobs / usage.seconds)
        return [limit, usage.seconds, overhead, usage.megabytes, measure_command(*run).seconds]


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.option("--limit", "limits", type=int, multiple=True, default=(4, 40), show_default=True)
@click.option("--jobs", default=2, show_default=True)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def main(limits: tuple[int, ...], jobs: int, arguments: tuple[str, ...]) -> None:
    headers = ["--limit", "time (s)", "outside attacks and scores (%)", "peak memory (MB)", "repeat (s)"]
    rows = [measure_run(limit, jobs, arguments) for limit in limits]
    click.echo(tabulate(rows, headers, tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
