"""A free list of large CPU buffers. Zeroing fresh pages would take an eighth of the time of a gradient."""

import math
import weakref
from collections import deque
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

CACHE_LINE = 64


@lru_cache(maxsize=32)
def _get_free_list(byte_count: int) -> deque[NDArray[np.uint8]]:
    """Two buffers suffice for both of RawGAT-ST's encoders. Any more that a batch allocates are freed."""
    return deque(maxlen=2)


def allocate(*shape: int) -> torch.Tensor:
    """Return an uninitialized float32 tensor of `shape`, aligned to a cache line."""
    byte_count = math.prod(shape) * torch.float32.itemsize
    free_list = _get_free_list(byte_count)
    try:
        buffer = free_list.pop()
    except IndexError:
        buffer = np.empty(byte_count + CACHE_LINE, np.uint8)  # Unlike PyTorch, NumPy requests huge pages.
    aligned = buffer[-buffer.ctypes.data % CACHE_LINE :]  # The tensor and all its views keep this array alive.
    weakref.finalize(aligned, free_list.append, buffer)
    return torch.from_numpy(aligned)[:byte_count].view(torch.float32).view(shape)
