"""`dgap-bench fetch`: downloading checkpoints and the corpus."""

import sys
from pathlib import Path

import click

from dgap_bench.cli import _options as options
from dgap_bench.utils.errors import format_error
lazy from dgap_bench.cli._download_catalog import select_downloads
lazy from dgap_bench.datasets.downloads import download_file


@click.command()
@click.argument("names", metavar="[detectors|DETECTOR|purifier|la19]...", nargs=-1)
@options.data
@options.weights
@click.option("--mirror", metavar="URL", help="Download from URL/FILE_NAME instead of the official URLs.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
def command(names: tuple[str, ...], data: Path | None, weights: Path | None, mirror: str | None, yes: bool) -> None:
    """Download the detectors' checkpoints, the paper's purifier and ASVspoof 2019 LA: all, or those named."""
    missing, failure_count = {}, 0
    for name, download in select_downloads(names, data, weights).items():
        is_needed, message = download.check_target()
        if message:
            click.echo(f"{name}: {message}")
        if is_needed:
            missing[name] = download._replace(url=f"{mirror.rstrip('/')}/{download.file_name}") if mirror else download
            click.echo(f"{name}: {download.size}. Licence: {download.licence}. From {missing[name].url}")
    if missing and not yes and sys.stdin.isatty():
        click.confirm("Download?", default=True, abort=True, err=True)
    for name, download in missing.items():
        try:
            if backup := download_file(download.url, download.target, download.verify, download.extract):
                click.echo(f"{name}: moved the previous file to {backup}")
            click.echo(f"{name}: wrote {download.target}")
        except OSError as error:
            click.echo(f"{name}: {format_error(error)}", err=True)
            failure_count += 1
    if failure_count:
        raise click.ClickException(f"{failure_count} of {len(missing)} downloads failed")
