"""The detector interface and checkpoint hashes."""

import pytest
import torch
from torch import nn

from dgap_bench.detectors.base import Checkpoint, Detector
from dgap_bench.utils.errors import UserError
from helpers.detectors import compute_logits_and_gradient


@pytest.mark.parametrize(
    ("window", "expected_input", "expected_gradient"),
    [(7, [1, 2, 3, 1, 2, 3, 1], [3, 2, 2]), (2, [1, 2], [1, 1, 0]), (None, [1, 2, 3], [1, 1, 1])],
)
def test_window_fitting_is_differentiable(window, expected_input, expected_gradient):
    def sum_samples(x):
        assert x.tolist() == [expected_input]
        return x.sum(1, keepdim=True).expand(-1, 2)

    detector = Detector(sum_samples, name="sum", window=window)
    _, gradient = compute_logits_and_gradient(detector, torch.tensor([[1.0, 2, 3]]))
    assert gradient.tolist() == [expected_gradient]


@pytest.mark.parametrize(
    "x", [torch.ones(9), torch.ones(1, 1, 9), torch.ones(1, 0), torch.ones(0, 9), torch.ones(1, 9).short(), [[0.0]]]
)
def test_invalid_input_raises_user_error(x):
    with pytest.raises(UserError, match="detector 'plain'"):
        Detector(nn.Identity(), name="plain", window=2)(x)


def test_checkpoint_hashes_match_sha256sum_and_git(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(b"hello\n")
    assert Checkpoint.from_file(path) == Checkpoint(
        path,
        "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03",
        "ce013625030ba8dba906f756967f9e9ca394464a",
    )
