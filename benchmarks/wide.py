"""Time every defense, attack and command through Python, ART and the command line, on short and long audio."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from tabulate import tabulate

import dgap_bench as db
from benchmarks.commands import measure_command
from benchmarks.timing import Work, measure_median_seconds
from dgap_bench.core.probing import make_test_signal
from dgap_bench.plugins.registry import get_entries

SECONDS = {"1 s": 1, "4 s": 4, "10 min": 600}
DETECTOR = "demo-res"  # so fast that the time is the defense's or the attack's


def measure_milliseconds(work: Work, duration: int) -> float:
    """Return the time of `work`, with fewer runs if its audio has a `duration` of at least 60 seconds."""
    return 1000 * (measure_median_seconds(work, 5, 1) if duration < 60 else measure_median_seconds(work, 1, 0))


def _call_on_array(defense: db.Defense, x: torch.Tensor) -> object:
    return defense(x.numpy())


def measure_library(clips: dict[int, torch.Tensor]) -> Iterator[list[object]]:
    """Yield a table row per defense interface and per attack. `clips` maps seconds to waveforms (1, samples)."""

    def measure(call: Callable[[torch.Tensor], object], step_count: float = 1) -> list[float]:
        return [measure_milliseconds(partial(call, x), duration) / step_count for duration, x in clips.items()]

    detector = db.load_detector(DETECTOR)
    for name in get_entries("defense"):
        defense = db.load_defense(name, detector=detector)
        yield [name, "transform", *measure(torch.no_grad()(defense.transform))]
        yield [name, "ART object", *measure(torch.no_grad()(partial(_call_on_array, defense)))]
        yield [name, "score", *measure(torch.no_grad()(db.defend(detector, defense)))]
    defended = db.defend(detector, db.load_defense("dgap", detector=detector))
    for name, entry in get_entries("attack").items():
        if "steps" in entry.factory.get_parameter_names():
            attack = db.load_attack(name, steps=5)
            attack.prepare([detector])
            target = defended if attack.adaptive else detector
            yield [name, "per step", *measure(partial(attack, target), attack.expected_steps)]


def measure_commands(clips: dict[int, torch.Tensor], directory: Path) -> Iterator[list[object]]:
    """Yield the seconds of each command, on `clips` and on a score file, which are written to `directory`."""
    for duration, x in clips.items():
        db.write_audio(path := directory / f"{duration}.flac", x[0])
        for arguments in (["score", path], ["purify", path, path.with_suffix(".wav")]):
            usage = measure_command(*arguments, "-m", DETECTOR, "-d", "dgap")
            yield [f"{arguments[0]} -d dgap, {duration} s of audio", usage.seconds]
    with (score_file := directory / "scores.txt").open("w") as file:
        for index, score in enumerate(np.random.default_rng(0).normal(size=700_000)):
            file.write(f"u{index} - spoof {score}\n" if index % 10 else f"u{index} - bonafide {score + 3}\n")
    yield ["metrics with its bootstrap, 700,000 scores", measure_command("metrics", score_file).seconds]
    for command in ("--help", "list", "check-defense dgap", "leaderboard verify"):
        yield [command, measure_command(*command.split()).seconds]


@click.command(help=__doc__)
def main() -> None:
    x = make_test_signal(1, 4 * db.SAMPLE_RATE).repeat(1, 150)
    clips = {duration: x[:, : duration * db.SAMPLE_RATE] for duration in SECONDS.values()}
    click.echo(tabulate(measure_library(clips), ["ms", "", *SECONDS], tablefmt="github", floatfmt=".1f") + "\n")
    with tempfile.TemporaryDirectory() as directory:
        click.echo(tabulate(measure_commands(clips, Path(directory)), ["command", "s"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
