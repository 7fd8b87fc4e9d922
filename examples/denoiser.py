"""A neural defense with its own weights. To retrain them: python denoiser.py SPEECH_DIRECTORY [STEPS]"""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from dgap_bench import Asset, Defense, read_audio, register_defense

WEIGHTS_FILE = "denoiser.safetensors"


def build_network() -> nn.Module:
    """Return an untrained convolutional autoencoder with soft thresholding."""
    return nn.Sequential(nn.Conv1d(1, 32, 32, 8, 16), nn.Softshrink(0.02), nn.ConvTranspose1d(32, 1, 32, 8, 8))


def denoise(network: nn.Module, x: Tensor) -> Tensor:
    """Apply `network` to `x`, of shape (batch, samples), and return the same shape."""
    denoised: Tensor = network(x[:, None])[:, 0, 8 : 8 + x.shape[1]]
    return denoised


@register_defense("denoiser")
class Denoiser(Defense):
    """Add Gaussian noise, and remove it with a small network."""

    sigma: float = 0.01
    grid = {"sigma": (0.003, 0.01, 0.03)}
    assets = {"weights": Asset(WEIGHTS_FILE)}

    def load(self, device: torch.device) -> None:
        """Load the weights onto `device`."""
        self.network = build_network()
        self.network.load_state_dict(load_file(self.asset("weights")))
        self.network.to(device).requires_grad_(False)

    def transform(self, x: Tensor) -> Tensor:
        """Add noise of standard deviation `sigma` to `x`, of shape (batch, samples), and denoise it."""
        return denoise(self.network, x + self.sigma * torch.randn_like(x)).clamp(-1, 1)


def train_network(directory: Path, steps: int) -> None:
    """Train for `steps` steps on the FLAC files under `directory`, and overwrite the weights file."""
    torch.manual_seed(0)
    crops = torch.cat([read_audio(path) for path in sorted(directory.rglob("*.flac"))]).unfold(0, 2048, 2048)
    network = build_network()
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(steps):
        clean = crops[torch.randint(len(crops), (16,))]
        optimizer.zero_grad()
        (denoise(network, clean + 0.02 * torch.randn_like(clean)) - clean).square().mean().backward()
        optimizer.step()
    save_file(network.state_dict(), Path(__file__).with_name(WEIGHTS_FILE))


if __name__ == "__main__":
    train_network(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 2000)
