"""`dgap-bench train detector`."""

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

from dgap_bench.cli._train_detector import run_training
from dgap_bench.detectors.trained import load_trained
from dgap_bench.training import detector as detector_training
from dgap_bench.training import loop
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_file
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.training import measure_eer, read_clips

DEMO = PACKAGE_DATA / "demo"


TINY_OPTIONS = ("--block", "inc", "--widths", "4,4", "--window", 4000, "--crop", 1000, "--batch", 4, "--steps", 4)


def run_train_command(out, *options, bonafide=DEMO / "calibration/bonafide", spoof=DEMO / "calibration/spoof"):
    arguments = ["--bonafide", bonafide, "--spoof", spoof, "--out", out, "--device", "cpu", *TINY_OPTIONS, *options]
    return CliRunner().invoke(run_training, [str(value) for value in arguments], catch_exceptions=False)


def test_trained_detector_separates_labels(tmp_path):
    out = tmp_path / "mine.safetensors"
    result = run_train_command(
        out, "--widths", "8,16,16,16", "--crop", 4000, "--window", 16_000, "--batch", 8, "--steps", 80
    )
    assert "on 6 held-out files" in result.stdout
    detector = load_trained(out)
    assert (detector.name, detector.window, detector.checkpoint.sha256) == ("mine", 16_000, hash_file(out))
    assert measure_eer(detector, read_clips(DEMO / "calibration/bonafide"), read_clips(DEMO / "calibration/spoof")) < 25


def test_resume_matches_uninterrupted_run_and_seed_changes_weights(tmp_path, monkeypatch):
    expected, resumed, reseeded = (tmp_path / f"{name}.safetensors" for name in ("whole", "resumed", "reseeded"))
    run_train_command(expected)
    run_train_command(reseeded, "--seed", 1)
    examples, original_augment = iter(range(9)), detector_training.augment_for_detector

    def augment_or_interrupt(x, samples):
        if next(examples, None) is None:
            raise KeyboardInterrupt
        return original_augment(x, samples)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SAVE_INTERVAL_SECONDS", -1)
        patch.setattr(detector_training, "augment_for_detector", augment_or_interrupt)
        assert run_train_command(resumed).exit_code == 1
    with pytest.raises(UserError, match="differs in block"):
        run_train_command(resumed, "--block", "res")
    run_train_command(resumed)
    assert resumed.read_bytes() == expected.read_bytes()
    assert not torch.equal(load_file(reseeded)["out.weight"], load_file(expected)["out.weight"])


@pytest.mark.parametrize("options", [("--widths", "8"), ("--widths", "8,x"), ("--widths", "8,0"), ("--out", "a.pt")])
def test_invalid_option_is_usage_error(tmp_path, options):
    result = run_train_command(tmp_path / "a.safetensors", *options)
    assert result.exit_code == 2
    assert options[0] in result.stderr


def test_invalid_training_input_raises(tmp_path):
    out = tmp_path / "a.safetensors"
    with pytest.raises(UserError, match="--spoof needs at least 2"):
        run_train_command(out, spoof=tmp_path)
    with pytest.raises(UserError, match="the same file is in --spoof"):
        run_train_command(out, spoof=DEMO / "calibration")
    with pytest.raises(UserError, match="at least 16"):
        run_train_command(out, "--widths", "4,4,4", "--window", 15)
    out.touch()
    with pytest.raises(UserError, match="already exists"):
        run_train_command(out)
