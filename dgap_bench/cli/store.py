"""`dgap-bench store`."""

from pathlib import Path

import click

from dgap_bench.cli import _options as options
from dgap_bench.utils.errors import UserError
lazy from dgap_bench.engine.database import repair_database
lazy from dgap_bench.engine.store import DATABASE_FILE, locate_store, open_store
lazy from dgap_bench.reporting.renderers.markdown import render_markdown
lazy from dgap_bench.reporting.sections.plan import build_store_blocks


@click.group()
def manage_store() -> None:
    """Show, prune and repair the store of cached results."""


@manage_store.command("show")
@options.store
def show_store(store: Path | None) -> None:
    """List the stored results and their compute time."""
    with open_store(store, create=False) as result_store:
        click.echo(render_markdown(build_store_blocks(result_store)), nl=False)


@manage_store.command("repair")
@options.store
def repair_store(store: Path | None) -> None:
    """Rebuild a damaged store from its intact results. No run may be using it."""
    result_count, backup = repair_database(locate_store(store, create=False) / DATABASE_FILE)
    click.echo(f"Recovered {result_count:,} results. The original database is now {backup}.")


@manage_store.command("prune")
@options.store
@click.option("--detector", "-m", help="Only this detector's results.")
@click.option("--defense", "-d", help="Only this defense's scores and adaptive attacks.")
@click.option("--attack", "-a", help="Only this attack's audio.")
@click.option("--older-than", type=click.FloatRange(min=0), metavar="DAYS", help="Only results at least this old.")
@click.option("--all", "remove_all", is_flag=True, help="All results.")
def prune_store(store: Path | None, older_than: float | None, remove_all: bool, **names: str | None) -> None:
    """Remove results from the store. Those that a run needs again are computed again."""
    filters = {column: name for column, name in names.items() if name is not None}
    if remove_all == bool(filters or older_than is not None):
        raise UserError("select the results to remove: either --all, or any of -m, -d, -a and --older-than")
    with open_store(store, create=False) as result_store:
        freed_bytes = result_store.get_byte_count()
        removed_count = result_store.prune(filters, older_than or 0)
        freed_bytes -= result_store.get_byte_count()
    click.echo(f"Removed {removed_count:,} results, and freed {freed_bytes / 1e6:.1f} MB.")
