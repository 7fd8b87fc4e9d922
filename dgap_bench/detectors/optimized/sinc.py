"""AASIST and RawGAT-ST with an optimized front end and compiled encoders."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dgap_bench.detectors.models.encoder import ResidualBlock, SincNetwork
from dgap_bench.detectors.optimized.cuda.graphs import CudaGraphModule
from dgap_bench.detectors.optimized.front_end import FastFrontEnd
from dgap_bench.utils.devices import supports_triton
lazy from dgap_bench.detectors.optimized.cpu import encoder as cpu_encoder
lazy from dgap_bench.detectors.optimized.cuda import encoder as cuda_encoder


class FastSincNetwork(CudaGraphModule):
    """A frozen copy of `network`, with float32 accuracy. Numba or Triton is imported on the first call."""

    def __init__(self, network: SincNetwork) -> None:
        super().__init__()
        self.definition = copy.deepcopy(network).eval()
        self.front_end = FastFrontEnd(network.filters, network.first_bn)
        self.gradient_dtype = torch.float32  # Unused, but part of the fingerprint of a plugin that wraps this.
        self._encoders: dict[torch.device, list[Callable[[Tensor], Tensor]]] = {}

    def compute_logits(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2)."""
        return self.definition.classify(self.compute_feature_maps(x))

    def compute_feature_maps(self, x: Tensor) -> list[Tensor]:
        """Return each encoder's output (batch, channels, bands, frames) for `x` (batch, samples)."""
        if not (x.is_cpu or supports_triton(x.device)):
            return self.definition.compute_feature_maps(x)
        image = self.front_end(x)
        if x.device not in self._encoders:
            self._encoders[x.device] = [_compile_encoder(module, x.device) for module in self.definition.get_encoders()]
        return [encoder(image) for encoder in self._encoders[x.device]]


def _compile_encoder(encoder: torch.nn.Module, device: torch.device) -> Callable[[Tensor], Tensor]:
    blocks = [module for module in encoder.modules() if isinstance(module, ResidualBlock)]
    if device.type == "cuda":
        return partial(cuda_encoder.encode, blocks=[*map(cuda_encoder.GpuBlock, blocks)])
    return partial(cpu_encoder.encode, blocks=[*map(cpu_encoder.CpuBlock, blocks)])
