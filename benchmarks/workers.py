"""Compare the throughput of one worker per core with that of one worker on all cores."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click
import torch
from tabulate import tabulate

from benchmarks.detectors import build_optimized, prepare_gradient, prepare_score
from benchmarks.timing import time_in_process


@click.command(help=__doc__)
def main() -> None:
    cores, rows = torch.get_num_threads(), []
    model = partial(build_optimized, "aasist")
    for label, task in (("score", prepare_score), ("gradient", prepare_gradient)):
        measure = partial(time_in_process, partial(task, model), runs=40)
        with ThreadPoolExecutor(cores) as executor:
            futures = [executor.submit(measure, threads=1) for _ in range(cores)]
        throughput = sum(1 / future.result() for future in futures)
        rows.append([f"aasist {label}", throughput, 1 / measure(threads=cores)])
    click.echo(tabulate(rows, ["per second", "one worker per core", "one worker"], tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
