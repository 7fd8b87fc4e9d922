"""The software and hardware that tasks run on."""

import importlib.metadata
import platform
from typing import NamedTuple

import torch

from dgap_bench.utils.devices import select_device

_PACKAGES = ("dgap-bench", "torch", "torchaudio", "adversarial-robustness-toolbox", "numpy", "numba", "scipy", "av")


class Machine(NamedTuple):
    """A worker's device, and the `versions` and `hardware` that a run records."""

    device: str
    versions: dict[str, str]
    hardware: dict[str, str]


def describe_machine(device_name: str) -> Machine:
    """Describe this machine, with `device_name` as `--device` takes it."""
    device = select_device(device_name)
    versions = {"python": platform.python_version()} | {name: importlib.metadata.version(name) for name in _PACKAGES}
    system = f"{platform.system()} {platform.machine()}"
    hardware = {"system": system, "vector_unit": torch.backends.cpu.get_cpu_capability(), "device": device.type}
    if device.type == "cuda":
        hardware["gpu"] = torch.cuda.get_device_name(device)
    return Machine(str(device), versions, hardware)
