"""The bundled purifiers, and loading model files."""

import json

import pytest
import torch
from safetensors.torch import save_file

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS, METADATA_KEY, DiffusionModel
from dgap_bench.diffusion.networks import spectral_gain
from dgap_bench.training.purifier import compute_loss


def test_tiled_inference_matches_single_pass(monkeypatch):
    denoiser, x = DiffusionModel.load(BUNDLED_PURIFIERS["waveform"]).denoiser, 10 * make_test_signal(1, 40_000)
    expected = denoiser(x, torch.tensor([80.0]))
    monkeypatch.setattr(spectral_gain, "TILE_FRAMES", 96)
    torch.testing.assert_close(denoiser(x, torch.tensor([80.0])), expected, atol=1e-5, rtol=0)


def test_bundled_waveform_purifier_size_and_loss(speech):
    assert BUNDLED_PURIFIERS["waveform"].stat().st_size < 5e6
    with db.seeded(0):
        assert compute_loss(DiffusionModel.load(BUNDLED_PURIFIERS["waveform"]), speech) < 0.25


def test_bundled_spectrogram_purifier_size_and_loss(speech):
    assert BUNDLED_PURIFIERS["spectrogram"].stat().st_size < 10e6
    with db.seeded(0):
        assert (
            compute_loss(DiffusionModel.load(BUNDLED_PURIFIERS["spectrogram"]), speech[:2].reshape(1, -1).repeat(4, 1))
            < 0.2
        )  # the mean of the channels gives 1/3


def test_invalid_purifier_file_raises(tmp_path):
    (tmp_path / "text").write_text("hello")
    save_file({"a": torch.zeros(1)}, tmp_path / "newer", {METADATA_KEY: json.dumps({"format_version": 2})})
    with pytest.raises(db.UserError, match=r"text.*train purifier"):
        db.load_purifier(tmp_path / "text")
    with pytest.raises(db.UserError, match=r"newer: .*format_version"):
        db.load_purifier(tmp_path / "newer")


def test_loading_checkpoint_does_not_execute_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"a": Payload()}, tmp_path / "payload.pt")
    with pytest.raises(db.UserError, match=r"payload\.pt.*ADM"):
        db.load_purifier(tmp_path / "payload.pt")
    assert not (tmp_path / "ran").exists()
