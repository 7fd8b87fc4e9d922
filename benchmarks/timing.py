"""Timing of functions in fresh processes, and a table of the times with their baselines."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch
from tabulate import tabulate

Work = Callable[[], object]


def measure_median_seconds(work: Work, runs: int, warm_ups: int = 2) -> float:
    """Return the median time of `runs` calls to `work`, after `warm_ups` calls that are not counted."""
    times = []
    for _ in range(warm_ups + runs):
        start = time.perf_counter()
        work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def time_in_process(prepare: Callable[[], Work], *, threads: int, runs: int = 7, warm_ups: int = 2) -> float:
    """Return the median seconds of the work that `prepare` (picklable, not timed) returns, on `threads` threads.

    A fresh process keeps one measurement's heap and kernel caches from affecting the next.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_measure_in_child, prepare, threads, runs, warm_ups).result()


def _measure_in_child(prepare: Callable[[], Work], threads: int, runs: int, warm_ups: int) -> float:
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    return measure_median_seconds(prepare(), runs, warm_ups)


class Row(NamedTuple):
    """The time of one benchmark, and that of its baseline."""

    name: str
    baseline_seconds: float
    seconds: float


def format_table(rows: Iterable[Row]) -> str:
    """Return `rows` as a Markdown table, in milliseconds."""
    body = [(name, 1e3 * baseline, 1e3 * seconds, baseline / seconds) for name, baseline, seconds in rows]
    headers = ["benchmark", "baseline (ms)", "dgap-bench (ms)", "speed-up"]
    return tabulate(body, headers, tablefmt="github", floatfmt=("", ".1f", ".1f", ".2f"))
