"""`dgap-bench check-defense`."""

from pathlib import Path

import click

from dgap_bench.cli import _options as options
from dgap_bench.utils.errors import PluginError, UserError, format_error
lazy from dgap_bench import load_defense, load_detector
lazy from dgap_bench.diagnostics.defense_checks import DefenseChecker
lazy from dgap_bench.plugins.registry import get_entry, load_plugins
lazy from dgap_bench.plugins.spec import PluginSpec


@click.command()
@click.argument("name")
@options.plugins
def check_defense(name: str, plugins: tuple[Path, ...]) -> None:
    """Check that a defense meets its contract, and report violations. NAME may set parameters, as in qt:bits=3."""
    load_plugins(*plugins)
    name, overrides = PluginSpec.parse(name)
    detector = load_detector("demo-res")
    defense_class = get_entry("defense", name).factory
    # The contract holds at any setting, so the parameters that the harness would fit get placeholder values.
    parameters = {key: values[0] for key, values in defense_class.grid.items() if not hasattr(defense_class, key)}
    parameters = dict.fromkeys(defense_class.fitted, 0) | parameters | dict(overrides)
    try:
        checker = DefenseChecker(load_defense(name, detector=detector, **parameters), detector)
    except UserError:
        raise
    except Exception as error:
        raise PluginError(f"{name} could not be built: {format_error(error)}") from error
    failure_count = 0
    for check, problem in checker.run_checks():
        click.echo(f"FAIL  {check}: {problem}" if problem else f"ok    {check}")
        failure_count += bool(problem)
    if failure_count:
        raise click.ClickException(f"{name} fails {failure_count} of the checks")
    traits = checker.measure_properties()
    click.echo(f"\nRandom: {'yes' if traits.random else 'no'}")
    click.echo(f"Differentiable: {'yes' if traits.differentiable else 'no (gradients go straight through it in ART)'}")
    click.echo(f"Cost: {1000 * traits.seconds_per_second:.3g} ms per second of audio")
    click.echo(f"{name} passes every check.")
