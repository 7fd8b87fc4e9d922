from torch import Tensor, nn

from dgap_bench import Defense, register_defense


@register_defense("median")
class Median(Defense):
    """Median filter over a short window."""

    width: int = 5
    grid = {"width": (3, 5, 9)}

    def transform(self, x: Tensor) -> Tensor:
        padded = nn.functional.pad(x, (self.width // 2, (self.width - 1) // 2))
        return padded.unfold(1, self.width, 1).median(-1).values
