"""`dgap-bench train purifier`."""

import pytest

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS
from dgap_bench.training import loop, purifier
from dgap_bench.utils.paths import PACKAGE_DATA

SPEECH_DIRECTORY = PACKAGE_DATA / "demo" / "calibration" / "bonafide"


def test_resume_after_interrupt_matches_uninterrupted_run(cli, tmp_path, monkeypatch):
    def train(name, steps=4):
        return cli(
            "train", "purifier", "--audio", SPEECH_DIRECTORY, "--steps", steps, "--batch", 1, "--out", tmp_path / name
        )

    assert "Held-out loss" in train("whole.safetensors").stdout
    crops, original = [], purifier.augment_for_purifier

    def crop_or_interrupt(*arguments):
        crops.append(1)
        if len(crops) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(loop, "SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(purifier, "augment_for_purifier", crop_or_interrupt)
    assert train("cut.safetensors").exit_code == 1
    assert "differs in steps" in train("cut.safetensors", steps=5).stderr
    assert train("cut.safetensors").exit_code == 0
    assert len(crops) == 5
    assert (tmp_path / "cut.safetensors").read_bytes() == (tmp_path / "whole.safetensors").read_bytes()
    assert "already exists" in train("cut.safetensors").stderr
    assert (
        db.load_defense("diffpure", purifier=str(tmp_path / "cut.safetensors")).transform(make_test_signal()).std() > 0
    )


@pytest.mark.slow
def test_fine_tuning_and_feature_matching_change_held_out_loss(cli, tmp_path, reference):
    def measure_held_out_loss(name, *options):
        arguments = ["--audio", SPEECH_DIRECTORY, "--steps", 1, "--batch", 1, "--out", tmp_path / name, *options]
        return float(cli("train", "purifier", *arguments).stdout.split()[-1].rstrip("."))

    start = ["--from", BUNDLED_PURIFIERS["waveform"]]
    tuned = measure_held_out_loss("tuned", *start)
    assert tuned < measure_held_out_loss("fresh") - 0.05
    assert (
        tuned
        < measure_held_out_loss("matched", *start, "--match", "aasist-l", "--weights", reference / "checkpoints") - 0.05
    )
