"""The front end of `SincNetwork` as one matrix product, with a sparse backward pass.

Audio is read in overlapping segments of several frames each, because single frames make for short, slow loops. Each
output is the strongest of nine candidates: three adjacent filters at three delays.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dgap_bench.detectors.models.encoder import BANDS, POOL, TAPS
from dgap_bench.detectors.optimized import operations

POOLED_BANDS = BANDS // POOL
FRAMES_PER_SEGMENT, SEGMENTS_PER_TILE = 4, 512
HOP = FRAMES_PER_SEGMENT * POOL
HOPS_PER_SEGMENT = -(-(TAPS + HOP - 1) // HOP)
SPAN = HOPS_PER_SEGMENT * HOP
OUTPUTS = FRAMES_PER_SEGMENT * POOLED_BANDS


def _apply_linear(x: Tensor, weight: Tensor) -> Tensor:
    """`F.linear`, through oneDNN if it is available: MKL takes twice as long on AMD processors."""
    if x.is_cpu and torch.backends.mkldnn.is_available():
        product: Tensor = torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, None, "none", [], "")
        return product
    return F.linear(x, weight)


class FastFrontEnd(nn.Module):
    """The sinc `filters` (BANDS, TAPS), followed by abs, max pooling, the batch norm `norm` and SELU."""

    candidates: Tensor

    def __init__(self, filters: Tensor, norm: nn.BatchNorm2d) -> None:
        super().__init__()
        used_filters = filters[: POOLED_BANDS * POOL]
        delayed = torch.stack([F.pad(used_filters, (delay, SPAN - TAPS - delay)) for delay in range(HOP)])
        by_pool = delayed.view(FRAMES_PER_SEGMENT, POOL, POOLED_BANDS, POOL, SPAN).permute(3, 1, 0, 2, 4)
        self.register_buffer("candidates", by_pool.reshape(POOL * POOL * OUTPUTS, SPAN))
        scale, shift = operations.fold_batch_norm(filters.new_ones(1), None, norm)
        self.scale, self.shift = operations.ELU_INPUT_SCALE * scale.item(), operations.ELU_INPUT_SCALE * shift.item()

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to the encoders' input (batch, frames, POOLED_BANDS)."""
        image: Tensor = _FrontEndFunction.apply(x, self)
        return image

    def select_strongest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return each pool's strongest signed response to `x`, and its index, both (batch, segments, OUTPUTS)."""
        segments = F.pad(x, (0, SPAN - TAPS)).unfold(1, SPAN, HOP)
        values, indices = [], []
        for tile in segments.split(SEGMENTS_PER_TILE, 1) if x.is_cpu else [segments]:
            responses = _apply_linear(tile, self.candidates).view(-1, POOL * POOL, 1, OUTPUTS).permute(0, 3, 1, 2)
            _, argmax = F.max_pool2d(responses.abs(), (POOL * POOL, 1), return_indices=True)
            values.append(responses.gather(2, argmax).view(len(x), -1, OUTPUTS))
            indices.append(argmax.view(len(x), -1, OUTPUTS).int())
        return torch.cat(values, 1), torch.cat(indices, 1)

    def overlap_add(self, weights: Tensor, indices: Tensor) -> Tensor:
        """Sum the candidates at `indices`, scaled by `weights`, into audio: the transpose of `select_strongest`."""
        rows = (indices * OUTPUTS + torch.arange(OUTPUTS, dtype=indices.dtype, device=indices.device)).flatten(0, 1)
        segments = F.embedding_bag(rows, self.candidates, mode="sum", per_sample_weights=weights.flatten(0, 1))
        batch_size, segment_count, _ = indices.shape
        total = weights.new_zeros(batch_size, segment_count + HOPS_PER_SEGMENT, HOP)
        for start, hop in enumerate(segments.view(batch_size, segment_count, HOPS_PER_SEGMENT, HOP).unbind(2)):
            total[:, start : start + segment_count] += hop
        return total.flatten(1)


class _FrontEndFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, front_end: FastFrontEnd) -> Tensor:
        values, indices = front_end.select_strongest(x)
        activations = operations.binary_elu_(values.abs().mul_(front_end.scale).add_(front_end.shift))
        ctx.save_for_backward(values, indices, activations)
        ctx.front_end, ctx.sample_count = front_end, x.shape[1]
        frame_count = (x.shape[1] - TAPS + 1) // POOL
        return activations.view(len(x), -1, POOLED_BANDS)[:, :frame_count] * operations.ELU_OUTPUT_SCALE

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        values, indices, activations = ctx.saved_tensors
        weights = torch.zeros_like(values)
        weights.view(len(values), -1, POOLED_BANDS)[:, : gradient.shape[1]] = gradient
        operations.binary_elu_backward_(weights, activations).mul_(values.sign())
        audio = ctx.front_end.overlap_add(weights, indices)[:, : ctx.sample_count]
        return audio * (ctx.front_end.scale * operations.ELU_OUTPUT_SCALE), None
