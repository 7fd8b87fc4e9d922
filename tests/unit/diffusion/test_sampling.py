"""The noise schedule and the sampler."""

import pytest
import torch

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.diffusion import sampling
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS, DiffusionModel
from dgap_bench.diffusion.schedule import compute_scales


def test_schedule_matches_discrete_cumulative_product():
    alpha_bar = torch.cumprod(1 - torch.linspace(0.1, 20, 1000, dtype=torch.float64) / 1000, 0)[[19, 159, 299]]
    signal, noise = compute_scales(torch.tensor([20.0, 160, 300]), torch.zeros(3))
    assert (signal**2).tolist() == pytest.approx(alpha_bar.tolist(), rel=2e-3)
    assert (signal**2 + noise**2).tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("steps", [1, 300])
def test_sampler_matches_gaussian_posterior(steps):
    """One step gives the posterior mean. One step per level samples the posterior, which keeps the prior's variance."""
    variance = 0.25

    def denoise(x, level):
        signal, noise = compute_scales(level, x)
        return signal * variance / (signal**2 * variance + noise**2) * x

    with db.seeded(0):
        clean = variance**0.5 * torch.randn(1, 50_000)
        out = sampling.purify(denoise, clean, 300, steps)
    signal, noise = compute_scales(torch.tensor([300.0]), clean)
    explained = (signal**2 * variance / (signal**2 * variance + noise**2)).item()
    assert (out * clean).mean().item() == pytest.approx(explained * variance, rel=0.08)
    assert out.var().item() == pytest.approx(variance * (explained if steps == 1 else 1), rel=0.03)


def test_checkpointing_preserves_gradient_and_saves_memory(monkeypatch):
    denoiser = DiffusionModel.load(BUNDLED_PURIFIERS["waveform"]).denoiser

    def measure_gradient_and_memory():
        x, saved_sizes = make_test_signal().requires_grad_(), []
        with (
            db.seeded(0),
            torch.autograd.graph.saved_tensors_hooks(lambda t: saved_sizes.append(t.numel()) or t, lambda t: t),
        ):
            out = sampling.purify(denoiser, 10 * x, 80, 4)
        return torch.autograd.grad(out.square().sum(), x)[0], sum(saved_sizes)

    actual, checkpointed_size = measure_gradient_and_memory()
    monkeypatch.setattr(sampling, "checkpoint", lambda function, *arguments, **_: function(*arguments))
    plain, plain_size = measure_gradient_and_memory()
    torch.testing.assert_close(actual, plain)
    assert checkpointed_size < plain_size / 20
