"""The `pgd-l2` attack."""

import torch
from torch import Tensor

from dgap_bench import register_attack

from ._base import ProjectedGradientDescent


@register_attack("pgd-l2")
class PgdL2(ProjectedGradientDescent):
    """Non-adaptive projected gradient descent in the ℓ2 ball of the whole utterance."""

    eps = 1.0
    steps = 10
    budget_norm = "l2"

    def get_random_start(self, x: Tensor) -> Tensor:
        """Return a perturbation of the shape of `x`, with a uniform direction and a uniform radius up to `eps`."""
        return self.eps * torch.rand(()) * self.normalize(torch.randn_like(x))

    def normalize(self, gradient: Tensor) -> Tensor:
        """Scale `gradient` to unit ℓ2 norm."""
        return gradient / _compute_norm(gradient)

    def project(self, delta: Tensor) -> Tensor:
        """Scale the perturbation `delta` down to an ℓ2 norm of at most `eps`."""
        return delta * min(1.0, self.eps / _compute_norm(delta))


def _compute_norm(x: Tensor) -> float:
    return max(float(x.double().norm()), 1e-30)
