"""The `bpf` defense."""

import torch
from pydantic import Field

from dgap_bench import register_defense

from ._butterworth import ButterworthFilter, compute_upper_stopband


@register_defense("bpf")
class BandPass(ButterworthFilter):
    """A Butterworth band-pass filter."""

    low: int = Field(default=300, ge=50, le=1500)
    high: int = Field(default=4000, ge=2000, le=7900)
    grid = {"low": (50, 100, 300, 600), "high": (2000, 3000, 4000, 6000)}

    def load(self, device: torch.device) -> None:
        """Design the filter for a passband from `low` to `high`, in Hz, on `device`."""
        self.design_filter([self.low, self.high], [self.low / 6, compute_upper_stopband(self.high)], device)
