"""The small denoiser for the spectrogram representation."""

from torch import Tensor

from dgap_bench.diffusion.networks.small_unet import SmallUNet
from dgap_bench.diffusion.schedule import compute_scales

MEAN, STD = -0.15, 0.3  # The mean and standard deviation of speech in this representation.


class SpectralImage(SmallUNet):
    """Predicts a correction to the best linear estimate. The clean channels are equal, so it reads their mean."""

    lookahead = None

    def forward(self, diffused: Tensor, level: Tensor) -> Tensor:
        """Estimate the clean batch from `diffused`, of shape (batch, 3, bins, frames), at `level`, (batch,)."""
        noisy = diffused.mean(1).mT
        signal_scale, noise_scale = compute_scales(level, noisy)
        noisy = noisy / signal_scale - MEAN
        sigma = noise_scale / signal_scale / diffused.shape[1] ** 0.5
        noisy_std = (sigma**2 + STD**2).sqrt()
        correction = self.predict(noisy / noisy_std, sigma[:, 0])
        estimate: Tensor = MEAN + (STD / noisy_std) ** 2 * noisy + sigma * STD / noisy_std * correction
        return estimate.mT[:, None].expand_as(diffused)
