"""Causal Butterworth filters, applied as one convolution with their impulse response."""

import numpy as np
import torch
from scipy import signal
from scipy.fft import next_fast_len
from torch import Tensor

from dgap_bench import SAMPLE_RATE, Defense

ATTENUATION_DB = (3, 40)  # At the passband edge, and at the stopband edge.


def compute_upper_stopband(passband: float) -> float:
    """Return the stopband edge in Hz: 1 kHz above `passband`, or halfway to the Nyquist frequency if that is lower."""
    return min(passband + 1000, (passband + SAMPLE_RATE / 2) / 2)


class ButterworthFilter(Defense):
    """The base class of the filters. A subclass calls `design_filter` in `load`."""

    lookahead = 0

    def design_filter(self, passband: float | list[float], stopband: float | list[float], device: torch.device) -> None:
        """Use the lowest order that meets the `passband` and `stopband` edges, in Hz, for audio on `device`."""
        sos = signal.iirdesign(passband, stopband, *ATTENUATION_DB, ftype="butter", output="sos", fs=SAMPLE_RATE)
        response = signal.sosfilt(sos, signal.unit_impulse(SAMPLE_RATE))
        length = np.flatnonzero(abs(response) > 1e-9)[-1] + 1  # The remainder is below float32's resolution.
        self._impulse_response = torch.tensor(response[:length], dtype=torch.float32, device=device)

    def transform(self, x: Tensor) -> Tensor:
        """Filter `x`, of shape (batch, samples), and clamp the result to [-1, 1]."""
        size = next_fast_len(x.shape[1] + len(self._impulse_response), real=True)
        filtered: Tensor = torch.fft.irfft(torch.fft.rfft(x, size) * torch.fft.rfft(self._impulse_response, size), size)
        return filtered[:, : x.shape[1]].clamp(-1, 1)
