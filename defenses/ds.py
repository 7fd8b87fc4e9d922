"""The `ds` defense."""

import torch
from pydantic import Field
from torch import Tensor
from torchaudio.transforms import Resample

from dgap_bench import SAMPLE_RATE, Defense, register_defense

# The default filter is so short that much of the band to be removed would alias back in.
SINC_FILTER = {"lowpass_filter_width": 32, "resampling_method": "sinc_interp_kaiser", "rolloff": 0.95, "beta": 9.0}


@register_defense("ds")
class Downsampling(Defense):
    """Downsampling: resample to a lower rate and back."""

    rate: int = Field(default=8000, ge=1000, le=SAMPLE_RATE, multiple_of=25)
    grid = {"rate": (4000, 6000, 8000, 10000, 12000, 14000)}
    lookahead = 2048

    def load(self, device: torch.device) -> None:
        """Build the resamplers to and from `rate`, in Hz, on `device`."""
        self._downsample = Resample(SAMPLE_RATE, self.rate, **SINC_FILTER).to(device)
        self._upsample = Resample(self.rate, SAMPLE_RATE, **SINC_FILTER).to(device)

    def transform(self, x: Tensor) -> Tensor:
        """Resample `x`, of shape (batch, samples), to `rate` and back."""
        restored: Tensor = self._upsample(self._downsample(x))
        return restored[:, : x.shape[1]].clamp(-1, 1)
