"""The denoiser for the waveform representation."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from dgap_bench.audio.stft import stft
from dgap_bench.diffusion.networks.small_unet import STRIDE, SmallUNet
from dgap_bench.diffusion.representations import BIN_COUNT, FFT_SIZE, HOP_LENGTH
from dgap_bench.diffusion.schedule import compute_scales

CONTEXT_FRAMES = 64  # The receptive field on either side of a gain.
TILE_FRAMES = 768  # Per forward pass, so that the activations of a long recording stay in cache.


class SpectralGain(SmallUNet):
    """Predicts a gain between 0 and 1 for each bin of the noisy STFT."""

    window: Tensor
    lookahead = (CONTEXT_FRAMES + STRIDE) * HOP_LENGTH + FFT_SIZE
    """The number of later samples that can affect an output sample."""

    def __init__(self, widths: Sequence[int] = (32, 48, 96)) -> None:
        super().__init__(widths)
        self.register_buffer("window", torch.hann_window(FFT_SIZE), persistent=False)

    def forward(self, diffused: Tensor, level: Tensor) -> Tensor:
        """Estimate the clean batch from `diffused`, of shape (batch, samples), at `level`, (batch,)."""
        signal_scale, noise_scale = compute_scales(level, diffused)
        sigma = noise_scale / signal_scale
        spectrum = stft(diffused / signal_scale, self.window, HOP_LENGTH).mT
        real, imaginary = torch.view_as_real(spectrum)[:, :, :BIN_COUNT].unbind(-1)
        power_ratio = (real**2 + imaginary**2) / (sigma[:, None] ** 2 * self.window.square().sum())
        gain = self._predict_gain_tiled(torch.log(power_ratio + 0.25) / 2, sigma)
        gain = torch.cat([gain, gain[:, :, -1:]], 2)  # The Nyquist bin gets the gain of the bin below it.
        return torch.istft((spectrum * gain).mT, FFT_SIZE, HOP_LENGTH, window=self.window, length=diffused.shape[1])

    def _predict_gain_tiled(self, features: Tensor, sigma: Tensor) -> Tensor:
        frame_count = features.shape[1]
        features = F.pad(features, (0, 0, 0, -frame_count % STRIDE))
        tiles = []
        for start in range(0, frame_count, TILE_FRAMES):
            offset = min(start, CONTEXT_FRAMES)
            logits = self.predict(features[:, start - offset : start + TILE_FRAMES + CONTEXT_FRAMES], sigma)
            tiles.append(logits.sigmoid()[:, offset : offset + TILE_FRAMES])
        return torch.cat(tiles, 1)[:, :frame_count]
