"""Batch-norm folding and a base-2 ELU, which the optimized networks share."""

import math

import torch
from torch import Tensor, nn

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805

# SELU(z) = ELU_OUTPUT_SCALE * binary_elu_(ELU_INPUT_SCALE * z), and both factors fold into the adjacent weights.
ELU_INPUT_SCALE = 1 / math.log(2)
ELU_OUTPUT_SCALE = SELU_SCALE * SELU_ALPHA
ELU_SLOPE = math.log(2) / SELU_ALPHA


def fold_batch_norm(weight: Tensor, bias: Tensor | None, norm: BatchNorm) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of one layer that equals the layer (`weight`, `bias`) followed by `norm`."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    shift = -norm.running_mean if bias is None else bias - norm.running_mean
    return (weight * scale.view(-1, *[1] * (weight.ndim - 1))).detach(), (shift * scale + norm.bias).detach()


def binary_elu_(x: Tensor) -> Tensor:
    """Overwrite `x` with 2^x - 1 below zero and ELU_SLOPE * x above. PyTorch's ELU is several times slower."""
    negative = x.clamp_max(0).exp2_().sub_(1)
    return torch.add(negative, x.relu_(), alpha=ELU_SLOPE, out=x)


def binary_elu_backward_(gradient: Tensor, output: Tensor) -> Tensor:
    """Multiply `gradient` in place by the derivative of `binary_elu_` where it returned `output`."""
    elu_backward = torch.ops.aten.elu_backward.grad_input
    elu_backward(gradient, 1 / ELU_SLOPE, ELU_SLOPE, math.log(2), True, output, grad_input=gradient)
    return gradient
