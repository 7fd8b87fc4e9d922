"""The detection of gradient masking."""

import pytest
import torch

import dgap_bench as db
from dgap_bench.diagnostics.masking import detect_gradient_masking


@pytest.mark.parametrize("name", ["none", "lpf:cutoff=2000", "bpf", "ds", "itna", "diffpure", "dgap:eta=1"])
def test_faithful_gradient_is_not_reported(name):
    assert detect_gradient_masking(db.load_defense(name), 0.005) is None


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (x * 4096).round() / 4096, "absent"),
        (lambda x: x + 1e-4 * torch.sin(1e6 * x), "rough"),
        (lambda x: 2 * x.detach() - x, "reversed"),
    ],
)
def test_masking_is_classified(function, expected):
    class MaskingDefense(db.Defense):
        def transform(self, x):
            return function(x)

    assert detect_gradient_masking(MaskingDefense(), 0.005) == expected
