"""Refit the thresholds and range of the bundled calibrations. Their defenses keep their tuned parameters.

    python -P scripts/refit_calibrations.py aasist demo-res

The official detectors need $DGAP_BENCH_DATA and $DGAP_BENCH_WEIGHTS. Only a suite's calibration split is read.
"""

import click

from dgap_bench import load_defense, load_detector
from dgap_bench.deployment.calibration import BUNDLED_DIRECTORY, iter_bundled_calibrations
from dgap_bench.deployment.calibrator import Calibrator
from dgap_bench.deployment.sources import select_from_suite
from dgap_bench.evaluation.config import RunConfig, open_engine

FALSE_REJECT = 5.0


@click.command()
@click.argument("detector_names", nargs=-1, required=True)
def main(detector_names: tuple[str, ...]) -> None:
    """Refit the calibrations of the detectors in DETECTOR_NAMES."""
    with open_engine(RunConfig(device="cpu"), seed=0, progress=True) as engine:
        for name in detector_names:
            detector = load_detector(name)
            source = select_from_suite("demo" if name.startswith("demo-") else "la19-mini", data=None, limit=None)
            calibrator = Calibrator(engine, name, detector, source, FALSE_REJECT)
            for bundled in iter_bundled_calibrations():
                if bundled.detector == name:
                    path = BUNDLED_DIRECTORY / f"{name}-{bundled.defense}.json"
                    calibrator.fit(load_defense(bundled.defense, **bundled.parameters)).write(path)
                    click.echo(path)


if __name__ == "__main__":
    main()
