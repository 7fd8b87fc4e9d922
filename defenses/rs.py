"""The `rs` defense."""

from pydantic import PositiveInt

from dgap_bench import register_defense

from .itna import NoiseAddition


@register_defense("rs")
class RandomizedSmoothing(NoiseAddition):
    """Randomized smoothing: the mean score over noisy copies of the input."""

    draws: PositiveInt = 100
