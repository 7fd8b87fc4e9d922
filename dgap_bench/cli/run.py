"""`dgap-bench run`."""

from pathlib import Path
from typing import Unpack

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench import api
lazy from dgap_bench.evaluation.config import RunArguments, RunConfig
lazy from dgap_bench.reporting.renderers.markdown import render_markdown
lazy from dgap_bench.reporting.sections.plan import build_plan_blocks
lazy from dgap_bench.results.directory import LEADERBOARD_FILE


@click.command()
@click.option("--all", "all_defenses", is_flag=True, help="Add all defenses and applicable variants. The default.")
@options.suite
@options.detectors
@click.option("--defense", "-d", "defenses", multiple=True, help="NAME or NAME:KEY=VALUE,... Repeatable.")
@click.option("--attack", "-a", "attacks", multiple=True, help="As for -d. Repeatable.  [default: the suite's]")
@options.engine
@click.option("--out", type=options.PATH, default="results/{run}", help="[default: a directory in results/]")
@options.overwrite
@click.option("--retune", is_flag=True, help="With the paper's purifier, tune instead of using its settings.")
@options.with_leaderboard
@options.force
@click.option("--dry-run", is_flag=True, help="Print the plan, the cached task counts and a time estimate.")
def run_benchmark(
    suite: str, out: Path, overwrite: bool, dry_run: bool, with_leaderboard: Path | None, **values: Unpack[RunArguments]
) -> None:
    """Evaluate each combination of defense, detector and attack, and print the leaderboard."""
    values["attacks"] = values["attacks"] or None  # click's empty tuple would mean no attack
    if dry_run:
        click.echo(render_markdown(build_plan_blocks(api.plan(suite, **values))), nl=False)
        return
    results, run_directory = api.run(RunConfig(suite=suite, **values), out, overwrite, with_leaderboard, progress=True)
    assert run_directory
    click.echo((run_directory / LEADERBOARD_FILE).read_text("utf-8"), nl=False)
    if results.failed:
        raise click.ClickException(f"{len(results.failed)} cells failed; the first: {results.failed[0].error}")
