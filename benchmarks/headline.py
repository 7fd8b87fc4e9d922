"""Time the detectors, a PGD step and a defended score, each beside its baseline."""

from collections.abc import Iterator
from functools import partial

import click
import torch
lazy from art.attacks.evasion import ProjectedGradientDescent
lazy from art.estimators.classification import PyTorchClassifier

import dgap_bench as db
from benchmarks.detectors import build_optimized, make_noise, prepare_score, time_detectors
from benchmarks.released import SAMPLES, build_released
from benchmarks.timing import Row, Work, format_table, time_in_process

STEPS = 10


def prepare_art_pgd(device: str) -> Work:
    """Return a call of ART's PGD on the released AASIST, on `device`."""
    loss = torch.nn.CrossEntropyLoss()
    kind = "cpu" if device == "cpu" else "gpu"
    classifier = PyTorchClassifier(build_released("aasist"), loss, (SAMPLES,), 2, clip_values=(-1, 1), device_type=kind)
    settings = {"eps": 0.005, "eps_step": 0.0125 / STEPS, "max_iter": STEPS, "targeted": True, "verbose": False}
    attack = ProjectedGradientDescent(classifier, **settings)
    return partial(attack.generate, make_noise().numpy(), torch.eye(2)[1:].numpy())


def prepare_pgd(device: str) -> Work:
    """Return a call of `pgd-linf` on the optimized AASIST, on `device`."""
    detector = build_optimized("aasist").to(device)
    return partial(db.load_attack("pgd-linf", steps=STEPS), detector, make_noise().to(device))


def load_defended(flagged: bool) -> torch.nn.Module:
    """Return AASIST behind DGAP, with a gate that flags all inputs if `flagged`, and otherwise none."""
    return db.defend(build_optimized("aasist"), db.load_defense("dgap", eta=-1e9 if flagged else 1e9))


def measure_rows(threads: int, runs: int, device: str) -> Iterator[Row]:
    """Yield each benchmark, as the median of `runs` runs on `device` with `threads` threads."""
    yield from time_detectors(threads, runs, device)
    time_attack = partial(time_in_process, threads=threads, runs=-(-runs // 3), warm_ups=1)
    step_seconds = [time_attack(partial(prepare, device)) / STEPS for prepare in (prepare_art_pgd, prepare_pgd)]
    yield Row("aasist PGD step, against ART", *step_seconds)
    time_score = partial(time_in_process, threads=threads, runs=runs)
    undefended = time_score(partial(prepare_score, partial(build_released, "aasist"), device))
    for flagged in (False, True):
        name = f"aasist score behind dgap, {'flagged' if flagged else 'benign'}, against no defense"
        yield Row(name, undefended, time_score(partial(prepare_score, partial(load_defended, flagged), device)))


@click.command(help=__doc__)
@click.option("--threads", type=click.IntRange(1), default=torch.get_num_threads(), show_default=True)
@click.option("--runs", type=click.IntRange(1), default=7, show_default=True, help="Timed runs per measurement.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
def main(threads: int, runs: int, device: str) -> None:
    click.echo(format_table(measure_rows(threads, runs, device)))


if __name__ == "__main__":
    main()
