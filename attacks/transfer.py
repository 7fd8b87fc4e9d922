"""The `transfer` attack."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from dgap_bench import Model, PluginError, register_attack

from ._base import ProjectedGradientDescent, compute_margin_gradient


@register_attack("transfer")
class Transfer(ProjectedGradientDescent):
    """PGD-ℓ∞ with momentum on an ensemble of the other detectors. It never queries the target."""

    steps = 30
    needs_gradients = False

    def prepare(self, others: Sequence[Model]) -> None:
        """Use `others` as the surrogate detectors."""
        self._surrogate_detectors = others

    def make_gradient_function(self, target: Model, x: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the running sum of the surrogates' normalized gradients, of the shape of `x`. `target` is unused."""
        if not getattr(self, "_surrogate_detectors", None):
            raise PluginError("transfer has no surrogate detectors; call attack.prepare(detectors) first")
        momentum = torch.zeros_like(x)

        def accumulate_gradients(iterate: Tensor) -> Tensor:
            for detector in self._surrogate_detectors:
                gradient = compute_margin_gradient(detector, iterate)
                momentum.add_(gradient / gradient.abs().mean().clamp_min(1e-30))
            return momentum

        return accumulate_gradients
