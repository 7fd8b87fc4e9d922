"""The optimizers that the attacks share: Adam, and gradient ascent within an ℓ∞ ball."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dgap_bench import PluginError

ASCENT_BETA1, ASCENT_BETA2 = 0.5, 0.95  # Decay rates of the gradient's first and second moments.
INITIAL_STEP_SIZE = 0.5  # As a fraction of eps.


class ScoreAndGradient(NamedTuple):
    """The score of an iterate, and an ascent direction of the iterate's shape."""

    score: float
    gradient: Tensor


type GradientFunction = Callable[[Tensor], ScoreAndGradient]


class LinfBall(NamedTuple):
    """The valid audio within `eps` of `center` in every sample."""

    center: Tensor
    eps: float

    def project(self, x: Tensor) -> Tensor:
        """Clamp `x`, of the shape of `center`, to the ball and to [-1, 1]."""
        return x.clamp(self.center - self.eps, self.center + self.eps).clamp(-1, 1)


def check_finite(gradient: Tensor) -> Tensor:
    """Return `gradient`, or raise PluginError. A NaN would stall the attack and make its target appear robust."""
    if not gradient.isfinite().all():
        raise PluginError("the target's gradient is NaN or infinite")
    return gradient


class Adam:
    """Updates `parameter` in place, as `torch.optim.Adam` does at `learning_rate`.

    That class imports the compiler, which costs each worker seconds and 80 MB.
    """

    def __init__(self, parameter: Tensor, learning_rate: float) -> None:
        self.parameter, self.learning_rate, self.step_count = parameter, learning_rate, 0
        self.first_moment, self.second_moment = torch.zeros_like(parameter), torch.zeros_like(parameter)

    def minimize(self, loss: Tensor) -> None:
        """Take one step against the gradient of the scalar `loss`. Raises PluginError if that is not finite."""
        gradient = check_finite(torch.autograd.grad(loss, self.parameter)[0])
        self.step_count += 1
        self.first_moment.lerp_(gradient, 1 - 0.9)
        self.second_moment.mul_(0.999).addcmul_(gradient, gradient, value=1 - 0.999)
        denominator = self.second_moment.sqrt() / (1 - 0.999**self.step_count) ** 0.5 + 1e-8
        step_size = self.learning_rate / (1 - 0.9**self.step_count)
        self.parameter.detach().addcdiv_(self.first_moment, denominator, value=-step_size)


def run_gradient_ascent(
    compute_gradient: GradientFunction, ball: LinfBall, start: Tensor, steps: int, is_deterministic: bool
) -> Tensor:
    """Maximize a score within `ball`, in `steps` steps from `start`, with a step size that decays along a cosine.

    Returns the best iterate if the score `is_deterministic`, and otherwise the last, which averages out the noise.
    The update is Adam's, but `Adam` orders the operations differently, and its rounding would change stored scores.
    """
    x, first_moment, second_moment = start, torch.zeros_like(start), torch.zeros_like(start)
    best_iterate, best_score = start, -math.inf
    initial_step_size = ball.eps * max(INITIAL_STEP_SIZE, 4 / steps)  # A short run must be able to cross the ball.
    for step in range(1, steps + 1):
        score, gradient = compute_gradient(x)
        if score > best_score:
            best_iterate, best_score = x, score
        gradient = gradient / gradient.abs().mean().clamp_min(1e-30)
        first_moment.lerp_(gradient, 1 - ASCENT_BETA1)
        second_moment.lerp_(gradient**2, 1 - ASCENT_BETA2)
        update = first_moment / (1 - ASCENT_BETA1**step) / ((second_moment / (1 - ASCENT_BETA2**step)).sqrt() + 1e-12)
        step_size = initial_step_size * (1 + math.cos(math.pi * (step - 1) / steps)) / 2
        x = ball.project(x + step_size * update)
    return best_iterate if is_deterministic and best_score > compute_gradient(x).score else x
