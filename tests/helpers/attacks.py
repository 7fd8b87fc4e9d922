"""A linear detector, whose optimal attacks have a closed form."""

import torch

WEIGHTS = torch.randn(400, generator=torch.Generator().manual_seed(0))
MAX_SCORE_GAIN = 163 / 32768 * WEIGHTS.abs().sum().item()  # 163 is the largest 16-bit step within eps = 0.005.


def make_linear_detector(bias=0.0):
    """Return a detector of 400 samples, whose bonafide logit is `x @ WEIGHTS + bias` and whose spoof logit is 0."""
    return lambda x: torch.stack([torch.zeros(len(x)), x @ WEIGHTS + bias], 1)
