"""The `resubmit` attack."""

from pydantic import PositiveInt

from dgap_bench import register_attack

from ._base import ProjectedGradientDescent


@register_attack("resubmit")
class Resubmit(ProjectedGradientDescent):
    """PGD-ℓ∞, submitted several times to a random defense. The highest score counts."""

    submissions: PositiveInt = 10
