"""Selecting a device, and querying and configuring its arithmetic."""

import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from dgap_bench.utils.errors import UserError, make_unknown_name_error

AMPERE_CAPABILITY = (8, 0)


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA if it is available and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device(name)
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
    if name in choices:
        return torch.device(name)
    if name.partition(":")[0] == "cuda":
        raise UserError(f"device {name!r} is not available on this machine; choose from: {', '.join(choices)}")
    raise make_unknown_name_error("device", name, choices)


def normalize_device(device: str | torch.device) -> torch.device:
    """Return `device` as a tensor on it reports it, so that `cuda` equals the current `cuda:N`."""
    device = torch.device(device)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu") if device.type == "cpu" else device


def get_device(model: object) -> torch.device:
    """Return the device of the first parameter or buffer of `model`, or the CPU if it has none."""
    tensors = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    return tensors[0].device if tensors else torch.device("cpu")


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. On a CPU, oneDNN must also be allowed to use them."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= AMPERE_CAPABILITY
    if not (device.type == "cpu" and torch.backends.mkldnn.is_available()):
        return False
    return torch.cpu._is_avx512_bf16_supported() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@cache
def supports_triton(device: torch.device) -> bool:
    """Return whether the Triton kernels run on `device`. They need TF32, and their launcher needs a C compiler."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device) < AMPERE_CAPABILITY:
        return False
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    return has_headers and any(map(shutil.which, ("gcc", "clang"))) and find_spec("triton") is not None


@contextmanager
def disable_tf32(device: torch.device) -> Iterator[None]:
    """Disable TF32 inside the block if `device` is a GPU, because its rounding changes logits by a few 1e-3."""
    cudnn: Any = torch.backends.cudnn
    backends = [cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul] if device.type == "cuda" else []
    previous_settings = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, setting in zip(backends, previous_settings, strict=True):
            backend.fp32_precision = setting
