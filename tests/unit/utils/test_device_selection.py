"""Device names and TF32 settings."""

import pytest
import torch

from dgap_bench.utils.devices import disable_tf32, select_device
from dgap_bench.utils.errors import UserError


@pytest.mark.parametrize(("gpu_count", "expected_default"), [(0, "cpu"), (1, "cuda")])
def test_select_device(monkeypatch, gpu_count, expected_default):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    assert select_device() == torch.device(expected_default)
    assert select_device("cpu") == torch.device("cpu")
    for name in (f"cuda:{gpu_count}", "gpu"):
        with pytest.raises(UserError, match=f"'{name}'.*auto, cpu"):
            select_device(name)


def test_disable_tf32_restores_previous_setting():
    previous_setting = torch.backends.cudnn.conv.fp32_precision
    with disable_tf32(torch.device("cuda")):
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == previous_setting
