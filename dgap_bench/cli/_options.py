"""Options that several commands share, and the types of their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import click

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)

data = click.option("--data", type=PATH, help="The corpus directory.  [default: $DGAP_BENCH_DATA, then the cache]")
weights = click.option("--weights", type=PATH, help="Checkpoint directory.  [default: $DGAP_BENCH_WEIGHTS, then cache]")
device = click.option("--device", default="auto", show_default=True, help="cpu, cuda or cuda:N; auto prefers CUDA.")
plugins = click.option("--plugin", "plugins", type=PATH, multiple=True, help="A Python file of plugins. Repeatable.")
force = click.option("--force", is_flag=True, help="Run a detector that is inverted or near chance on the clean audio.")
store = click.option("--store", type=PATH, help="The directory of cached results.  [default: in the cache]")
jobs = click.option("--jobs", "-j", type=COUNT, help="Worker processes.  [default: one per core, or four per GPU]")
leaderboard = click.option("--leaderboard", type=PATH, default="leaderboard", show_default=True, help="Its directory.")
with_leaderboard = click.option(
    "--with-leaderboard",
    type=DIRECTORY,
    is_flag=False,
    flag_value="leaderboard",
    help="Compare the run with the published entries, in ./leaderboard or in this directory.",
)
purifier = click.option("--purifier", help="The purifier of the diffusion defenses, by name or path.")
suite = click.option("--suite", default="demo", show_default=True, help="The name or file of a suite.")
detectors = click.option("--detector", "-m", "detectors", multiple=True, help="Repeatable.  [default: the suite's]")
overwrite = click.option("--overwrite", is_flag=True, help="Replace another run's results in --out.")


def _combine_options(*options: Callable[[Any], Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def add_options(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


class LoadOptions(TypedDict):
    """The values of the options that locate and load a detector and a defense."""

    weights: Path | None
    plugins: tuple[Path, ...]
    purifier: str | None
    device: str


class EngineOptions(LoadOptions):
    """The values of the `engine` options, which are fields of `RunConfig`."""

    data: Path | None
    limit: int | None
    seed: int | None
    store: Path | None
    jobs: int | None
    scheduler: str | None
    timeout: float | None


class TrainingOptions(TypedDict):
    """The values of the options that both `train` commands pass on unchanged."""

    steps: int
    batch_size: int
    seed: int


_load = _combine_options(weights, plugins, purifier, device)
engine = _combine_options(
    data,
    _load,
    click.option("--limit", type=COUNT, help="Keep the first N bonafide utterances and N spoofs of each split."),
    click.option("--seed", type=int, help="[default: the suite's]"),
    store,
    jobs,
    click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
    click.option("--timeout", type=float, metavar="SECONDS", help="Time limit per task.  [default: from its estimate]"),
)
single_defense = _combine_options(
    _load,
    click.option("--calibration", type=PATH, help="A file from `calibrate`, instead of the bundled one."),
    click.option("--seed", type=int, help="Seeds the noise, with the audio.  [default: this installation's secret]"),
)
