"""Detection of gradient masking, by comparing a defense's gradient with a finite difference."""

from typing import Literal

import torch
from torch.nn import functional as F

from dgap_bench.core.defense import Defense
from dgap_bench.core.gate import Gate
from dgap_bench.core.probing import make_test_signal
from dgap_bench.utils.rng import seeded

Masking = Literal["absent", "reversed", "rough"]
MIN_COSINE = 0.1  # Below this magnitude, the gradient is unrelated to the finite difference.


def detect_gradient_masking(defense: Defense, eps: float) -> Masking | None:
    """Return how `defense` masks its gradient, or None if it does not.

    This perturbs a test signal by ±`eps` and backpropagates the change of the output. With a faithful gradient, the
    result is aligned with the perturbation.
    """
    if isinstance(defense, Gate):
        return detect_gradient_masking(defense.fallback, eps)
    if not defense.is_differentiable:
        return "absent"

    def transform(x: torch.Tensor) -> torch.Tensor:
        with seeded("the same draw"):
            return defense.transform(x.clone())

    x = make_test_signal().requires_grad_()
    with seeded("a move"):
        perturbation = eps * torch.randn_like(x).sign()
    with torch.no_grad():
        difference = transform(x + perturbation) - transform(x - perturbation)
    cosine = float(F.cosine_similarity(torch.autograd.grad(transform(x), x, difference)[0], perturbation))
    if cosine < -MIN_COSINE:
        return "reversed"
    return "rough" if cosine < MIN_COSINE else None
