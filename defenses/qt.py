"""The `qt` defense."""

from pydantic import Field
from torch import Tensor

from dgap_bench import Defense, register_defense


@register_defense("qt")
class Quantization(Defense):
    """Quantization: round to 2^bits levels."""

    bits: int = Field(default=5, ge=1, le=16)
    grid = {"bits": (3, 4, 5, 6, 7, 8)}
    lookahead = 0

    def transform(self, x: Tensor) -> Tensor:
        """Round `x`, of shape (batch, samples), to signed integers of `bits` bits, scaled to [-1, 1)."""
        scale = 1 << (self.bits - 1)
        return (x * scale).round().clamp(-scale, scale - 1) / scale
