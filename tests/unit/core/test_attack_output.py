"""Validation and 16-bit quantization of an attack's output."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgap_bench as db
from dgap_bench.core.attack import validate_and_quantize
from dgap_bench.core.probing import make_test_signal

X = make_test_signal(2, 400)


@given(norm=st.sampled_from(["linf", "l2"]), eps=st.floats(1e-3, 2), seed=st.integers(0, 99), is_clipped=st.booleans())
def test_quantized_output_is_pcm_within_budget(norm, eps, seed, is_clipped):
    budget, x = db.Budget(norm, eps), (X[:1] * (32 if is_clipped else 1)).clamp(-1, 32767 / 32768)
    direction = torch.randn(x.shape, generator=torch.Generator().manual_seed(seed)).sign()
    expected = (x + eps * direction / budget.size(direction)).clamp(-1, 1)
    out = validate_and_quantize(expected, x, budget)
    assert torch.equal(out * 32768, (out * 32768).round()) and out.max() < 1
    assert budget.size(out - x) <= eps
    assert (out - expected).abs().max() <= 1.5 / 32768 + 0.1 * eps / 20
    assert torch.equal(validate_and_quantize(out, x, budget), out)


@pytest.mark.parametrize(
    ("returned", "cause"),
    [(X[:1] + 0.0051, "eps=0.005"), (X[:1] * torch.nan, "NaN"), (X[:1, 1:], "shape"), (None, "NoneType")],
)
def test_invalid_attack_output_raises(returned, cause):
    with pytest.raises(db.PluginError, match=cause):
        validate_and_quantize(returned, X[:1], db.Budget("linf", 0.005))
