"""The `bpda-eot` attack: backward pass differentiable approximation, with expectation over transformation."""

import math
from collections.abc import Callable
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from dgap_bench import Defended, Model, register_attack

from ._base import ProjectedGradientDescent, compute_margin


@register_attack("bpda-eot")
class BpdaEot(ProjectedGradientDescent):
    """PGD-ℓ∞ through the defense, with the identity as its backward pass, averaged over its noise."""

    draws: PositiveInt = 8
    adaptive = True

    def make_gradient_function(self, target: Model, x: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the straight-through gradient of `target`, over at least `draws` draws if it is random on `x`."""
        if not isinstance(target, Defended):
            return super().make_gradient_function(target, x)
        draws = max(self.draws, target.defense.draws) if target.is_random(x) else 1
        return partial(compute_mean_gradient, Defended(target.detector, target.defense, straight_through=True), draws)


def compute_mean_gradient(target: Defended, draws: int, x: Tensor) -> Tensor:
    """Return the descent direction at `x` of the mean cross-entropy over `draws` draws of `target`, in constant memory.

    Each draw's margin is weighted by its spoof probability. These underflow, so weights are relative to the largest.
    If the defense averages its draws into one score, all weights are equal.
    """
    gradient_sum, max_log_weight = torch.zeros_like(x), -math.inf
    for logits in target.draws(x, draws):
        margins = compute_margin(logits)
        log_weights = F.logsigmoid(-margins.detach()) if target.defense.draws == 1 else torch.zeros_like(margins)
        previous_max, max_log_weight = max_log_weight, max(max_log_weight, float(log_weights.max()))
        (gradient,) = torch.autograd.grad(margins, x, (log_weights - max_log_weight).exp())
        gradient_sum = gradient_sum * math.exp(previous_max - max_log_weight) + gradient
    return gradient_sum
