"""Checkpoint layouts, for detectors and for the ADM purifier."""

import argparse
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import dgap_bench as db
from dgap_bench.detectors import official
from dgap_bench.detectors.base import Checkpoint
from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.diffusion.networks.adm import FIRST_KEY, Adm
from dgap_bench.utils.checkpoints import read_state_dict

METADATA = {
    "eer": np.float64(0.8),
    "history": [np.arange(3), np.array([]), np.array(["a", None], dtype=object)],
    "args": argparse.Namespace(lr=np.float32(0.1), output_directory=Path("runs")),
    "metrics": defaultdict(list, loss=[1.0]),
    "rng_state": torch.zeros(4, dtype=torch.uint8),
    "optimizer": {"state": {index: {"exp_avg": torch.full((2,), index)} for index in range(3)}},
}


def add_prefix(state, prefix):
    return {prefix + key: tensor for key, tensor in state.items()}


@pytest.fixture(scope="module")
def state():
    with db.seeded(0):
        return TSSDNet("inc").state_dict()


@pytest.mark.parametrize("prefix", ["", "net.", "_orig_mod.", "model.module._orig_mod.detector."])
@pytest.mark.parametrize("location", [["state_dict"], ["model"], ["model_state_dict"], ["checkpoint", "weights"]])
def test_state_dict_is_found_at_any_location_and_prefix(tmp_path, state, location, prefix):
    content = add_prefix(state, prefix) | {"criterion.weight": torch.tensor([0.1, 0.9])}
    for key in reversed(location):
        content = METADATA | {key: content}
    torch.save(content, tmp_path / "model.ckpt")
    torch.testing.assert_close(read_state_dict(tmp_path / "model.ckpt"), state, atol=0, rtol=0)


def test_safetensors_and_lightning_checkpoints_match_plain_checkpoint(tmp_path, state, speech):
    torch.save(state, tmp_path / "plain")
    torch.save(METADATA | {"state_dict": add_prefix(state, "model.")}, tmp_path / "lightning")
    save_file({key.replace(".", "._orig_mod.", 1): tensor for key, tensor in state.items()}, tmp_path / "safe")
    logits = [db.load_detector(f"inc-tssdnet:checkpoint={path}")(speech[:1]) for path in tmp_path.iterdir()]
    assert torch.equal(logits[0], logits[1]) and torch.equal(logits[0], logits[2])


def test_ambiguous_checkpoints_are_rejected(tmp_path, state):
    path, averaged = tmp_path / "model.pt", {key: tensor + 1 for key, tensor in state.items()}
    torch.save({"model": state, "ema": averaged}, path)
    with pytest.raises(db.UserError, match="under 'model' and 'ema'"):
        read_state_dict(path)
    torch.save({"ema": averaged, "model_state_dict": state}, path)
    torch.testing.assert_close(read_state_dict(path), state)
    torch.save(add_prefix(state, "backbone.") | {"head.weight": torch.ones(2, 32)}, path)
    with pytest.raises(db.UserError, match="not a checkpoint of inc-tssdnet"):
        db.load_detector("inc-tssdnet", path)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: argparse.Namespace(x=x), lambda x: np.array([x])])
@pytest.mark.parametrize("load", [db.load_purifier, db.load_detector, lambda path: db.load_detector("aasist", path)])
def test_pickle_with_code_is_rejected_and_not_executed(tmp_path, state, wrap, load):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    torch.save({"state_dict": state, "extra": wrap(Payload())}, tmp_path / "model.pt")
    with pytest.raises(db.UserError, match=r"mkdir|no such header"):
        load(tmp_path / "model.pt")
    assert not (tmp_path / "executed").exists()


def test_adm_purifier_accepts_same_layouts(monkeypatch, tmp_path):
    states, expected = [], {FIRST_KEY: torch.ones(2), "out.0.bias": torch.zeros(2)}
    monkeypatch.setattr(Adm, "from_openai", lambda state: states.append(state) or torch.nn.Identity())
    monkeypatch.setattr(torch.nn.Identity, "default_steps", 1, raising=False)
    torch.save(METADATA | {"state_dict": add_prefix(expected, "unet.")}, tmp_path / "adm.ckpt")
    save_file(expected, tmp_path / "adm.safetensors")
    for path in tmp_path.iterdir():
        db.load_purifier(path)
    torch.testing.assert_close(states, [expected, expected])


def test_checkpoint_as_detector_name_hints_at_its_network(tmp_path, state):
    torch.save(state, tmp_path / "mine.pth")
    with pytest.raises(db.UserError, match=r"use -m inc-tssdnet:checkpoint=.*mine\.pth$"):
        db.load_detector(tmp_path / "mine.pth")
    with pytest.raises(db.UserError, match=r"no such file.*-m aasist:checkpoint=.*AASIST\.pth$"):
        db.load_detector(tmp_path / "AASIST.pth")


def test_rawgat_add_checkpoint_is_rejected_by_blob_id(monkeypatch, tmp_path):
    path = tmp_path / "Best_epoch.pth"
    torch.save(official.OFFICIAL_DETECTORS["rawgat-st"].build().state_dict(), path)
    official.load_network("rawgat-st", path)
    add_checkpoint = Checkpoint(path, "", "603d009f642c38daad21d093064ca7823f01856e")
    monkeypatch.setattr(Checkpoint, "from_file", lambda path: add_checkpoint)
    with pytest.raises(db.UserError, match=r'"add" checkpoint.*RawGAT_ST_mul'):
        db.load_detector("rawgat-st", path)
