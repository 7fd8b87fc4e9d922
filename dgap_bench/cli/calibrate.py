"""`dgap-bench calibrate`."""

from pathlib import Path
from typing import Unpack

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench.api import calibrate
lazy from dgap_bench.reporting.renderers.markdown import render_markdown
lazy from dgap_bench.reporting.sections.calibration import build_assessment_blocks


class CalibrateOptions(options.EngineOptions):
    """The values of the options that `calibrate` passes on unchanged."""

    detector: str
    defense: str
    bonafide: Path | None
    spoof: Path | None
    suite: str | None
    false_reject: float
    force: bool


@click.command()
@click.option("--detector", "-m", required=True)
@click.option("--defense", "-d", default="dgap", show_default=True, help="`none` fits only the thresholds.")
@click.option("--bonafide", type=options.DIRECTORY, help="A directory of genuine speech. Half of it is held out.")
@click.option("--spoof", type=options.DIRECTORY, help="A directory of spoofs, to tune on and to attack.")
@click.option("--suite", help="Instead of directories: fit on its calibration split, and evaluate on its test split.")
@click.option("--false-reject", default=5.0, show_default=True, help="The target, in percent of genuine recordings.")
@click.option("--attack", "-a", "attacks", multiple=True, help="For the held-out spoofs.  [default: the suite's]")
@options.engine
@options.force
@click.option("--out", type=options.PATH, required=True, help="The JSON file to write.")
def calibrate_defense(out: Path, attacks: tuple[str, ...], **values: Unpack[CalibrateOptions]) -> None:
    """Fit a defense and its thresholds to a detector on your own audio, and report whether to deploy them."""
    assessment = calibrate(out=out, attacks=attacks or None, **values)
    click.echo(render_markdown(build_assessment_blocks(assessment)), nl=False)
