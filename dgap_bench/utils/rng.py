"""Seeding the global random generators, so that a plugin may simply call `torch.randn_like`."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import numpy as np
import torch

from dgap_bench.utils.hashing import hash_json


@cache
def _has_gpu() -> bool:
    return torch.cuda.device_count() > 0  # unlike is_available(), this leaves CUDA usable after a fork


def _get_torch_generators() -> list[torch.Generator]:
    """Return the CPU's generator, followed by every GPU's if CUDA is initialized."""
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]


@contextmanager
def seeded(*parts: object) -> Iterator[None]:
    """Seed torch (the CPU and every GPU), NumPy and `random` from `parts`, and restore their states on exit."""
    seed = int(hash_json(*parts)[:15], 16)
    generators = _get_torch_generators()
    states = [generator.get_state() for generator in generators]
    numpy_state, python_state = np.random.get_state(), random.getstate()
    for generator in generators:
        generator.manual_seed(seed)
    if is_cuda_pending := _has_gpu() and not torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)  # torch queues this until CUDA is initialized
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        if is_cuda_pending:  # no GPU had drawn, so its state was the seed that it shares with the CPU
            torch.cuda.manual_seed_all(torch.initial_seed())
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def next_seed() -> int:
    """Draw a seed from torch's global generator."""
    return int(torch.randint(2**62, ()))


def side_stream() -> AbstractContextManager[None]:
    """Seed a stream that is derived from the main stream's position, is independent of it, and does not advance it."""
    state = torch.get_rng_state()
    seed = next_seed()
    torch.set_rng_state(state)
    # A draw on a GPU advances only that GPU's offset. The sum is the same on any GPU, and 0 in a run on the CPU.
    gpu_offset = sum(generator.get_offset() for generator in _get_torch_generators()[1:])
    return seeded(seed, gpu_offset) if gpu_offset else seeded(seed)


def get_random_state() -> tuple[object, ...]:
    """Return a comparable snapshot of the global generators, which changes with every draw."""
    _, keys, *position = np.random.get_state()
    torch_states = (generator.get_state().numpy().tobytes() for generator in _get_torch_generators())
    return (*torch_states, np.asarray(keys).tobytes(), *position, random.getstate())
