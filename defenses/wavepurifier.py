"""The `wavepurifier` defense."""

import torch
from pydantic import Field
from torch import Tensor

from dgap_bench import SAMPLE_RATE, Defense, load_purifier, next_seed, register_defense, seeded, stft

FFT_SIZE, HOP_LENGTH = 512, 128
BAND_EDGE_BINS = [frequency * FFT_SIZE // SAMPLE_RATE for frequency in (2000, 4000)]
BAND_LEVELS = (56, 40, 40)  # The original's diffusion levels, from the lowest band up.


@register_defense("wavepurifier")
class WavePurifier(Defense):
    """WavePurifier: diffusion purification with a separate level for each of three frequency bands."""

    scale: float = Field(default=1.0, ge=0.025, le=17)
    purifier: str = "waveform"
    grid = {"scale": (0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 5.0)}

    def load(self, device: torch.device) -> None:
        """Load `purifier`. The base class moves it to `device`."""
        self._purifier = load_purifier(self.purifier)

    def transform(self, x: Tensor) -> Tensor:
        """Purify each band of `x`, of shape (batch, samples), at its level times `scale`."""
        window = torch.hann_window(FFT_SIZE, device=x.device)
        seed, bands_by_level = next_seed(), {}
        for level in set(BAND_LEVELS):  # All passes share one noise draw, so equal levels need only one.
            with seeded(seed):
                purified = self._purifier.purify(x, round(level * self.scale))
            bands_by_level[level] = stft(purified, window, HOP_LENGTH).tensor_split(BAND_EDGE_BINS, 1)
        spectrum = torch.cat([bands_by_level[level][index] for index, level in enumerate(BAND_LEVELS)], 1)
        return torch.istft(spectrum, FFT_SIZE, HOP_LENGTH, window=window, length=x.shape[1]).clamp(-1, 1)

    @property
    def lookahead(self) -> int | None:
        """The purifier's lookahead plus one STFT frame, in samples."""
        return None if self._purifier.lookahead is None else self._purifier.lookahead + FFT_SIZE
