"""Checks on the dtype, scale and shape of waveforms that users pass as arrays."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dgap_bench.audio import MAX_PEAK, PCM_SCALE
from dgap_bench.utils.errors import UserError

MAX_CHANNEL_COUNT = 8  # A shape (n, k) with k up to this, and n > k, may be (samples, channels).
_SCALING_HINT = f"scale it to [-1, 1] first (divide int16 by {PCM_SCALE})"


def check_float_dtype(x: Tensor | NDArray[Any]) -> None:
    """Raise UserError unless `x` has a real floating-point dtype."""
    if not (x.is_floating_point() if isinstance(x, Tensor) else np.issubdtype(x.dtype, np.floating)):
        raise UserError(f"audio must have a floating-point dtype, but has dtype {x.dtype}; {_SCALING_HINT}")


def check_float_scale(x: Tensor) -> None:
    """Raise UserError if `x` holds integer PCM values, also after a cast to float, which ART's attacks apply."""
    check_float_dtype(x)
    peak = float(x.detach().abs().max()) if x.numel() else 0
    if peak > MAX_PEAK or (peak > 1 and torch.equal(x, x.round())):
        raise UserError(f"audio reaches {peak:g}, like an integer dtype such as int16 cast to float; {_SCALING_HINT}")


def check_mono_shape(x: Tensor | NDArray[Any]) -> None:
    """Raise UserError unless `x` has shape (samples,), or (batch, samples) with any further axes of size 1."""
    shape = tuple(x.shape)
    is_mono = len(shape) == 1 or (len(shape) > 1 and math.prod(shape[1:]) == max(shape[1:]) > 0)
    is_ambiguous = len(shape) == 2 and shape[1] <= MAX_CHANNEL_COUNT and shape[0] > shape[1]
    if not is_mono or is_ambiguous:
        expected = "mono (batch, samples), (batch, 1, samples) or (batch, samples, 1)"
        raise UserError(f"audio has shape {shape}; expected {expected}")


def reshape_to_rows(x: Tensor) -> Tensor:
    """Return `x` as (batch, samples), from any shape that `check_mono_shape` accepts."""
    check_mono_shape(x)
    return x[None] if x.ndim == 1 else x.flatten(1)


def is_object_array(x: object) -> bool:
    """Return whether `x` is ART's container for waveforms of different lengths."""
    return isinstance(x, np.ndarray) and x.dtype == object


def split_object_array(x: NDArray[Any]) -> list[NDArray[Any]]:
    """Return each waveform of the object array `x` as a numeric batch of one."""
    rows = (np.asarray(row) for row in x)
    return [np.array([row.tolist() if row.dtype == object else row]) for row in rows]


def join_object_array(batches: list[NDArray[Any]]) -> NDArray[Any]:
    """Return a one-dimensional object array of the rows of `batches`, each of which is a batch of one."""
    return np.fromiter((batch[0] for batch in batches), object, len(batches))
