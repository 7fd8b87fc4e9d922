"""`dgap-bench report`."""

from pathlib import Path

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench.leaderboard.pages import build_comparison_blocks
lazy from dgap_bench.leaderboard.published import Leaderboard
lazy from dgap_bench.reporting.renderers.export import export_blocks
lazy from dgap_bench.reporting.run_output import write_page
lazy from dgap_bench.reporting.run_report import build_run_blocks
lazy from dgap_bench.results.directory import FIGURES_DIRECTORY, REPORT_FILE, TABLES_DIRECTORY, read_run


@click.command()
@click.argument("run_directory", metavar="RESULTS_DIR", type=options.DIRECTORY)
@options.with_leaderboard
def rebuild_report(run_directory: Path, with_leaderboard: Path | None) -> None:
    """Rebuild a run's HTML page, and export its tables (Markdown, CSV, JSON, LaTeX) and plots (PDF)."""
    run = read_run(run_directory)
    comparison = [*build_comparison_blocks(run, Leaderboard.read(with_leaderboard))] if with_leaderboard else []
    blocks = list(build_run_blocks(run, comparison))
    write_page(blocks, run_directory / REPORT_FILE)
    export_blocks(blocks, run_directory)
    click.echo("\n".join(str(run_directory / name) for name in (REPORT_FILE, TABLES_DIRECTORY, FIGURES_DIRECTORY)))
