"""`dgap-bench list`."""

from pathlib import Path

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench.plugins.registry import load_plugins
lazy from dgap_bench.reporting.renderers.markdown import render_markdown
lazy from dgap_bench.reporting.sections.catalog import build_catalog_blocks


@click.command()
@options.plugins
@options.weights
def list_catalog(plugins: tuple[Path, ...], weights: Path | None) -> None:
    """List the detectors, defenses, attacks, purifiers and suites."""
    load_plugins(*plugins)
    click.echo(render_markdown(build_catalog_blocks(weights)), nl=False)
