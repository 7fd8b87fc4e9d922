"""`dgap-bench train`."""

import click

from dgap_bench.cli import _train_detector, _train_purifier


@click.group(commands=[_train_detector.run_training, _train_purifier.run_training])
def train_model() -> None:
    """Train a purifier or a small detector."""
