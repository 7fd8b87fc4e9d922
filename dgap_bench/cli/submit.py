"""`dgap-bench submit`."""

from pathlib import Path

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench.leaderboard.entries import ENTRY_FILE, Credits
lazy from dgap_bench.leaderboard.submission import submit_run


@click.command()
@click.argument("run_directory", metavar="RESULTS_DIR", type=options.PATH)
@click.option("--name", required=True, help="The entry's name, and that of its directory.")
@options.leaderboard
@click.option("--authors")
@click.option("--paper", help="A title or a link.")
@click.option("--code", help="A link to the defense's code.")
@click.option("--commit", help="The commit of that code.")
@click.option("--training-data", help="What the defense was trained on, if anything.")
def submit_entry(run_directory: Path, name: str, leaderboard: Path, **credits: str | None) -> None:
    """Write a run as a leaderboard entry, ready for a pull request."""
    entry_directory = submit_run(run_directory, name, leaderboard, Credits(**credits))
    click.echo(entry_directory)
    if unset_fields := [key for key, value in credits.items() if value is None]:
        click.echo(f"Fill in whichever apply in {entry_directory / ENTRY_FILE}: {', '.join(unset_fields)}.", err=True)
    click.echo("Then run `dgap-bench leaderboard build`, and commit the entry with the pages.", err=True)
