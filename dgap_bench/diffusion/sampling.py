"""The sampler, shared by all representations and networks."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dgap_bench.diffusion.schedule import compute_scales, diffuse, integrate_beta

type Denoiser = Callable[[Tensor, Tensor], Tensor]
"""Maps a diffused batch and its levels, of shape (batch,), to an estimate of the clean batch."""


def purify(
    denoise: Denoiser, clean: Tensor, level: float, steps: int, noise: Callable[[Tensor], Tensor] = torch.randn_like
) -> Tensor:
    """Eq. 8: diffuse the batch `clean` to `level`, then integrate Eq. 4 in reverse, in `steps` Euler–Maruyama steps.

    `noise` returns standard normal noise of its argument's shape. The last step is the estimate of `denoise`,
    because noise added in that step would remain in the result.
    """
    if steps > 1 and clean.requires_grad:  # Store only each step's input, and recompute its activations.
        denoise = partial(checkpoint, denoise, use_reentrant=False)
    levels = [clean.new_full((len(clean),), level * remaining / steps) for remaining in range(steps, 0, -1)]
    x = diffuse(clean, levels[0], noise(clean))
    for current_level, next_level in pairwise(levels):
        signal_scale, noise_scale = compute_scales(current_level, x)
        score = (signal_scale * denoise(x, current_level) - x) / noise_scale**2
        beta_dt = (integrate_beta(current_level) - integrate_beta(next_level)).view_as(signal_scale)
        x = x + beta_dt * (x / 2 + score) + beta_dt.sqrt() * noise(x)
    return denoise(x, levels[-1])
