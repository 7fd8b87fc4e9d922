"""`dgap-bench audit`."""

from pathlib import Path
from typing import Unpack

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench import api
lazy from dgap_bench.reporting.renderers.markdown import render_markdown
lazy from dgap_bench.reporting.sections.audit import build_audit_blocks


class AuditOptions(options.EngineOptions):
    """The values of the options of `audit`."""

    suite: str
    detector: str | None
    spoofs: int
    out: Path
    overwrite: bool
    force: bool


@click.command()
@click.argument("defense")
@options.suite
@click.option("--detector", "-m", help="[default: the suite's first that has weights]")
@click.option("--spoofs", type=options.COUNT, default=8, show_default=True, help="The number of spoofs to attack.")
@options.engine
@click.option("--out", type=options.PATH, default="results/audit-{run}", help="[default: a directory in results/]")
@options.overwrite
@options.force
def audit_defense(defense: str, **values: Unpack[AuditOptions]) -> None:
    """Check whether a defense's EER under adaptive attack is reliable. DEFENSE may set parameters."""
    click.echo(render_markdown(build_audit_blocks(api.audit(defense, **values))), nl=False)
