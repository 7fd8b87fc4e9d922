"""Base classes of the norm-bounded attacks, and the margin that attacks maximize."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from dgap_bench import Attack, Budget, Model, PluginError

from ._optimizers import check_finite


def compute_margin(logits: Tensor) -> Tensor:
    """Return the bonafide logit minus the spoof logit, for `logits` of shape (batch, 2)."""
    return logits[:, 1] - logits[:, 0]


def compute_margin_gradient(model: Model, x: Tensor) -> Tensor:
    """Return the gradient of the margin of `model` with respect to `x`, of shape (batch, samples).

    It has the direction of the negative cross-entropy gradient, which underflows at large margins.
    """
    return torch.autograd.grad(compute_margin(model(x)).sum(), x)[0]


class BoundedAttack(Attack):
    """An attack whose perturbation has a `budget_norm` of at most `eps`."""

    eps: float = Field(default=0.005, gt=0)
    budget_norm: ClassVar[Literal["linf", "l2"]] = "linf"

    @property
    def budget(self) -> Budget:
        """The ball of radius `eps` in `budget_norm`."""
        return Budget(self.budget_norm, self.eps)


class ProjectedGradientDescent(BoundedAttack):
    """Targeted PGD in the ℓ∞ ball. Another norm overrides `get_random_start`, `normalize` and `project`."""

    steps: PositiveInt = 20

    def get_random_start(self, x: Tensor) -> Tensor:
        """Return a random initial perturbation within the ball, of the shape of `x`."""
        return self.eps * (2 * torch.rand_like(x) - 1)

    def normalize(self, gradient: Tensor) -> Tensor:
        """Return the unit-norm direction of steepest ascent along `gradient`."""
        return gradient.sign()

    def project(self, delta: Tensor) -> Tensor:
        """Project the perturbation `delta` onto the ball of radius `eps`."""
        return delta.clamp(-self.eps, self.eps)

    def make_gradient_function(self, target: Model, x: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function that maps an iterate to its ascent direction, for one attack on the utterance `x`."""
        return partial(compute_margin_gradient, target)

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Take `steps` steps of size 2.5 `eps` / `steps` from a random start around `x`, of shape (1, samples)."""
        compute_gradient = self.make_gradient_function(target, x)
        attacked = (x + self.get_random_start(x)).clamp(-1, 1)
        has_gradient = False
        for _ in range(self.steps):
            gradient = check_finite(compute_gradient(attacked.detach().requires_grad_()))
            has_gradient = has_gradient or bool(gradient.any())
            delta = attacked - x + 2.5 * self.eps / self.steps * self.normalize(gradient)
            attacked = (x + self.project(delta)).clamp(-1, 1)
        if not has_gradient:
            raise PluginError("the target's gradient is zero at every step, so this attack cannot evaluate it")
        return attacked
