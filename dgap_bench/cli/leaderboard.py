"""`dgap-bench leaderboard`."""

import secrets
from pathlib import Path
from typing import Unpack

import click

from dgap_bench.cli import _options as options
from dgap_bench.utils.errors import PluginError, UserError, format_error, log, make_unknown_name_error
lazy from dgap_bench import api
lazy from dgap_bench.evaluation.config import EngineArguments
lazy from dgap_bench.leaderboard.entries import list_entry_directories
lazy from dgap_bench.leaderboard.site import Site
lazy from dgap_bench.leaderboard.validation import verify_entry


@click.group()
def manage_leaderboard() -> None:
    """Check the leaderboard's entries, and build its pages."""


@manage_leaderboard.command("verify")
@click.argument("names", metavar="[ENTRY]...", nargs=-1)
@options.leaderboard
@click.option("--rerun", type=options.COUNT, metavar="N", help="Score and attack N utterances of each class again.")
@click.option("--seed", type=int, help="Seeds the sample of those utterances.  [default: random]")
@options.data
@options.weights
@options.plugins
@options.jobs
def verify_entries(
    names: tuple[str, ...], leaderboard: Path, rerun: int | None, seed: int | None, **values: Unpack[EngineArguments]
) -> None:
    """Recompute all metrics from the entries' scores, and reject any entry that departs from its suite."""
    if rerun is None and (seed is not None or any(values.values())):
        raise UserError("--seed, --data, --weights, --plugin and --jobs have no effect without --rerun N")
    directories = {directory.name: directory for directory in list_entry_directories(leaderboard)}
    for name in set(names) - set(directories):
        raise make_unknown_name_error("entry", name, directories)
    refused_count = 0
    for name in names or directories:
        try:
            verified = verify_entry(directories[name])
            summary = f"{len(verified.entry.figures)} cells agree with its scores"
            if rerun:
                seed = secrets.randbits(32) if seed is None else seed
                score_count = api.rerun(directories[name], rerun, seed=seed, **values)
                summary += f", and {score_count} scores with a re-run (seed {seed})"
            click.echo(f"ok       {name}: {summary}")
        except (UserError, PluginError) as error:
            log.debug("%r failed:", name, exc_info=True)
            click.echo(f"REFUSED  {name!r:.80}: {format_error(error)}")
            refused_count += 1
    if refused_count:
        raise click.ClickException(f"{refused_count} of {len(names or directories)} entries were refused")
    click.echo(f"Entries verified: {len(names or directories)}.")


@manage_leaderboard.command("build")
@options.leaderboard
@click.option("--check", is_flag=True, help="Write nothing, and fail if the pages are stale.")
def build_pages(leaderboard: Path, check: bool) -> None:
    """Regenerate the Markdown and HTML pages from the entries."""
    site = Site(leaderboard)
    if not check:
        site.write()
    elif stale := site.list_stale_files():
        raise click.ClickException(f"{stale[0]} is stale; run `dgap-bench leaderboard build`")
    click.echo("\n".join(map(str, site.pages)))
