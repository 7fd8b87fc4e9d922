"""Saving and loading trained detectors, and the bundled ones."""

import json
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.detectors.trained import BUNDLED_DETECTORS, FORMAT, TssdnetConfig, load_trained, save_trained
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.paths import PACKAGE_DATA
from dgap_bench.utils.rng import get_random_state, seeded
from helpers.training import measure_eer, read_clips

DEMO = PACKAGE_DATA / "demo"


@pytest.mark.parametrize("block", ["res", "inc"])
def test_round_trip_preserves_scores_and_random_state(tmp_path, block):
    path = tmp_path / "net.safetensors"
    with seeded(block):
        net, x = TSSDNet(block, (4, 8, 8)), torch.randn(3, 500) / 10
    net(x)  # moves the batch statistics off their defaults
    save_trained(path, net, TssdnetConfig(block=block, widths=(4, 8, 8), window=500), {})
    before = get_random_state()
    detector = load_trained(path)
    assert get_random_state() == before
    torch.testing.assert_close(detector(x), net.eval()(x).flip(1))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "needs a newer dgap-bench"),
        ({"block": "dense"}, "block"),
        ({"window": 0}, "window"),
        ({"widths": [4, 4]}, "state_dict"),
    ],
)
def test_invalid_header_raises_one_line_error(tmp_path, change, cause):
    path = tmp_path / "edited.safetensors"
    with safe_open(BUNDLED_DETECTORS["demo-inc"], "pt") as file:
        header = json.loads(file.metadata()[FORMAT])
    save_file(load_file(BUNDLED_DETECTORS["demo-inc"]), path, {FORMAT: json.dumps(header | change)})
    with pytest.raises(UserError, match=rf"edited\.safetensors.*{cause}") as error:
        load_trained(path)
    assert "\n" not in str(error.value)


def test_foreign_or_missing_file_raises(tmp_path):
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign.safetensors")
    shutil.copy(DEMO / "sources.csv", tmp_path / "text.safetensors")
    for name in ("foreign", "text", "missing"):
        with pytest.raises(UserError, match=name):
            load_trained(tmp_path / f"{name}.safetensors")


@pytest.mark.parametrize("name", ["demo-res", "demo-inc"])
def test_bundled_detector_is_accurate_and_vulnerable_to_pgd(name):
    detector = load_trained(BUNDLED_DETECTORS[name])
    bonafide, spoof = read_clips(DEMO / "test/bonafide"), read_clips(DEMO / "test/spoof")
    assert measure_eer(detector, bonafide, spoof) <= 10
    spoof = spoof[:10]
    x = spoof.clone()
    for _ in range(10):
        logits = detector(x.requires_grad_())
        (gradient,) = torch.autograd.grad((logits[:, 1] - logits[:, 0]).sum(), x)
        x = (x.detach() + 0.00125 * gradient.sign()).clamp(spoof - 0.005, spoof + 0.005)
    assert measure_eer(detector, bonafide, x) > 40
