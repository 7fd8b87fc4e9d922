"""The `pgd-linf` attack."""

from dgap_bench import register_attack

from ._base import ProjectedGradientDescent


@register_attack("pgd-linf")
class PgdLinf(ProjectedGradientDescent):
    """Non-adaptive projected gradient descent in the ℓ∞ ball."""
