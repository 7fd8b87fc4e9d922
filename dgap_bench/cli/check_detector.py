"""`dgap-bench check-detector`."""

from typing import Unpack

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench.api import evaluate
lazy from dgap_bench.datasets.sampling import sample_utterances
lazy from dgap_bench.datasets.suite import load_suite
lazy from dgap_bench.reporting.renderers.markdown import render_markdown
lazy from dgap_bench.reporting.sections.suitability import build_suitability_blocks

DIFFUSION_LEVELS = (20, 40, 80, 160, 300)


@click.command()
@options.detectors
@options.suite
@options.engine
def check_detectors(suite: str, detectors: tuple[str, ...], **values: Unpack[options.EngineOptions]) -> None:
    """Show whether a detector and the purifier suit your audio, from clean calibration scores alone."""
    defenses = ["none", *(f"diffpure:t={level}" for level in DIFFUSION_LEVELS)]
    calibration_suite = sample_utterances(load_suite(suite), values["data"], values["limit"]).restrict_to_calibration()
    results = evaluate(calibration_suite, detectors=detectors, defenses=defenses, attacks=[], force=True, **values)
    click.echo(render_markdown(build_suitability_blocks(results)), nl=False)
    if results.failed:
        raise click.ClickException(str(results.failed[0].error))
