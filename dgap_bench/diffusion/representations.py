"""Signal representations (the `--space` of a purifier): the tensor that is diffused, and its inverse transform."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from dgap_bench.audio.stft import stft

type Decoder = Callable[[Tensor], Tensor]
"""Maps an encoded tensor back to waveforms. It holds what the encoding omits, such as the phase."""

WAVEFORM_GAIN = 10.0
FFT_SIZE, HOP_LENGTH, BIN_COUNT, WINDOW_FRAMES = 512, 128, 256, 256
MIN_MAGNITUDE, OFFSET_DB, MIN_DB, MAX_DB = 1e-5, 20, -120, 25


def encode_waveform(x: Tensor) -> tuple[Tensor, Decoder]:
    """Return `x`, of shape (batch, samples), scaled so that speech has about unit variance, and its decoder."""
    return x * WAVEFORM_GAIN, lambda purified: (purified / WAVEFORM_GAIN).clamp(-1, 1)


def encode_spectrogram(x: Tensor) -> tuple[Tensor, Decoder]:
    """Return log-magnitude windows of `x`, of shape (batch, samples), and their decoder (Eqs. 7, 9 and 10).

    The windows are normalized to [-1, 1], and have shape (batch × windows, 3 equal channels, bins, frames).
    """
    hann = torch.hann_window(FFT_SIZE, device=x.device)
    spectrum = stft(x, hann, HOP_LENGTH, "reflect" if x.shape[1] > FFT_SIZE // 2 else "constant")
    power = torch.view_as_real(spectrum[:, :BIN_COUNT]).square().sum(-1)
    magnitude = power.clamp_min(MIN_MAGNITUDE**2).sqrt()  # Clamping first gives digital silence a finite gradient.
    image = 2 * (20 * magnitude.log10() - OFFSET_DB - MIN_DB) / (MAX_DB - MIN_DB) - 1
    frame_count = image.shape[2]
    image = F.pad(image, (0, max(0, WINDOW_FRAMES - frame_count)), value=-1)
    starts = [min(start, image.shape[2] - WINDOW_FRAMES) for start in range(0, frame_count, WINDOW_FRAMES)]
    windows = torch.stack([image[:, :, start : start + WINDOW_FRAMES] for start in starts], 1)

    def decode(purified: Tensor) -> Tensor:
        *leading, last = purified.mean(1).view_as(windows).unbind(1)
        joined = torch.cat([*leading, last[:, :, len(leading) * WINDOW_FRAMES - starts[-1] :]], 2)[:, :, :frame_count]
        decibels = (joined.clamp(-1, 1) + 1) / 2 * (MAX_DB - MIN_DB) + MIN_DB + OFFSET_DB
        scaled = torch.cat([spectrum[:, :BIN_COUNT] * (10 ** (decibels / 20) / magnitude), spectrum[:, BIN_COUNT:]], 1)
        audio = torch.istft(scaled, FFT_SIZE, HOP_LENGTH, window=hann, length=x.shape[1])
        return audio / audio.abs().amax(1, keepdim=True).clamp_min(1)

    return windows.flatten(0, 1)[:, None].expand(-1, 3, -1, -1), decode


ENCODERS = {"waveform": encode_waveform, "spectrogram": encode_spectrogram}
