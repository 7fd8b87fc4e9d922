"""Time a score and a gradient of AASIST and RawGAT-ST against the released implementations."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.released import SAMPLES, build_released, build_sinc_network
from benchmarks.timing import Row, Work, time_in_process
from dgap_bench.detectors.backends import build_detector
from dgap_bench.detectors.base import Detector


def build_optimized(name: str) -> Detector:
    """Return the optimized detector `name` with random weights, like its baseline, so that it needs no checkpoint."""
    return build_detector(build_sinc_network(name), "optimized", name=name, window=SAMPLES, checkpoint=None)


def make_noise() -> Tensor:
    """Return Gaussian noise of shape (1, SAMPLES)."""
    return 0.1 * torch.randn(1, SAMPLES)


def prepare_score(build_model: Callable[[], nn.Module], device: str = "cpu") -> Work:
    """Return a function that runs one forward pass of `build_model()` on `device`."""
    return partial(torch.no_grad()(build_model().to(device).forward), make_noise().to(device))


def prepare_gradient(build_model: Callable[[], nn.Module], device: str = "cpu") -> Work:
    """Return a function that computes one input gradient of `build_model()` on `device`."""
    model, x = build_model().to(device), make_noise().to(device).requires_grad_()
    return lambda: torch.autograd.grad(model(x)[0, 1], x)


def time_detectors(threads: int, runs: int, device: str) -> Iterator[Row]:
    """Yield a row per detector and pass, timed over `runs` runs with `threads` threads on `device`."""
    measure_seconds = partial(time_in_process, threads=threads, runs=runs)
    for name in ("aasist", "rawgat-st"):
        for label, prepare in (("score", prepare_score), ("gradient", prepare_gradient)):
            baseline = measure_seconds(partial(prepare, partial(build_released, name), device))
            optimized = measure_seconds(partial(prepare, partial(build_optimized, name), device))
            yield Row(f"{name} {label}", baseline, optimized)
