"""The `lpf` defense."""

import torch
from pydantic import Field

from dgap_bench import register_defense

from ._butterworth import ButterworthFilter, compute_upper_stopband


@register_defense("lpf")
class LowPass(ButterworthFilter):
    """A Butterworth low-pass filter."""

    cutoff: int = Field(default=4000, ge=100, le=7900)
    grid = {"cutoff": (1500, 2000, 3000, 4000, 5000, 6000, 7000)}

    def load(self, device: torch.device) -> None:
        """Design the filter for a passband up to `cutoff`, in Hz, on `device`."""
        self.design_filter(self.cutoff, compute_upper_stopband(self.cutoff), device)
