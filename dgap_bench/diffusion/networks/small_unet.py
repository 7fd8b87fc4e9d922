"""The small U-Net over (frames, bins) that both bundled purifiers use."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dgap_bench.diffusion.representations import BIN_COUNT

STRIDE = 8  # The downsampling factor of the coarsest stage.
EMBED_DIM = 32  # Of the noise level's embedding.


class UNetBlock(nn.Module):
    """A residual block of `width` channels, whose bias depends on the noise level.

    `inner_kernel` is the second convolution's size. There is no normalization, so the receptive field is finite.
    """

    def __init__(self, width: int, inner_kernel: int = 3) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.level = nn.Linear(EMBED_DIM, width)
        self.second = nn.Conv2d(width, width, inner_kernel, padding=inner_kernel // 2)
        nn.init.zeros_(self.second.weight)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """`x` has shape (batch, width, frames, bins), and the level embedding `condition` (batch, EMBED_DIM)."""
        hidden = F.silu(self.first(x).add_(self.level(condition)[:, :, None, None]))
        output: Tensor = self.second(hidden).add_(x)
        return output


class SmallUNet(nn.Module):
    """A U-Net of three stages, with `widths` channels from the finest to the coarsest."""

    default_steps = 1

    def __init__(self, widths: Sequence[int] = (32, 48, 96)) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.settings = {"widths": tuple(widths)}
        self.condition = nn.Sequential(nn.Linear(1, EMBED_DIM), nn.SiLU(), nn.Linear(EMBED_DIM, EMBED_DIM), nn.SiLU())
        self.stem = nn.Conv2d(4, fine, 3, padding=1)
        self.frequency = nn.Parameter(0.1 * torch.randn(fine, 1, BIN_COUNT // 2))
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.up = nn.ModuleList([nn.ConvTranspose2d(coarse, middle, 2, 2), nn.ConvTranspose2d(middle, fine, 2, 2)])
        self.blocks = nn.ModuleList([*map(UNetBlock, (middle, coarse, coarse, middle)), UNetBlock(fine, 1)])
        self.across_bands = nn.Parameter(torch.zeros(BIN_COUNT // STRIDE, BIN_COUNT // STRIDE))
        self.head = nn.Conv2d(fine, 4, 1)
        self.to(memory_format=torch.channels_last)

    def predict(self, features: Tensor, sigma: Tensor) -> Tensor:
        """Map `features`, (batch, frames, bins), to one value per bin. `sigma`, (batch, 1), is the noise scale."""
        condition = self.condition(sigma.log() + 1)
        patches = F.pixel_unshuffle(features[:, None], 2).contiguous(memory_format=torch.channels_last)
        fine = F.silu(self.stem(patches).add_(self.frequency))
        middle = self.blocks[0](self.down[0](fine), condition)
        coarse = self.blocks[1](self.down[1](middle), condition)
        coarse = coarse + (self.across_bands @ coarse.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        coarse = self.blocks[2](coarse, condition)
        middle = self.blocks[3](self.up[0](coarse).add_(middle), condition)
        fine = self.blocks[4](self.up[1](middle).add_(fine), condition)
        return F.pixel_shuffle(self.head(fine), 2)[:, 0].float()
