"""The `none` defense."""

from torch import Tensor

from dgap_bench import Defense, register_defense


@register_defense("none")
class NoDefense(Defense):
    """No defense: the detector scores the unmodified audio."""

    lookahead = 0

    def transform(self, x: Tensor) -> Tensor:
        """Return `x`."""
        return x
