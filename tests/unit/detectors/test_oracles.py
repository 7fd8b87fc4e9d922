"""Both backends of the five published detectors, against values that their authors' code computed."""

import csv
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import dgap_bench as db
from dgap_bench.detectors.backends import BACKENDS
from dgap_bench.detectors.official import OFFICIAL_DETECTORS

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


class OracleCase(NamedTuple):
    name: str
    weights: Path
    oracle_name: str


@pytest.fixture(scope="module", params=OFFICIAL_DETECTORS)
def case(request, reference, formula_weights, tmp_path_factory):
    if request.param != "res-tssdnet":
        return OracleCase(request.param, reference / "checkpoints", request.param)
    shapes = json.loads((reference / "oracles/res-tssdnet-shapes.json").read_text())
    path = tmp_path_factory.mktemp("weights") / "formula.pth"
    torch.save({"model_state_dict": formula_weights(shapes)}, path)
    return OracleCase(request.param, path, "res-tssdnet-formula")


def read_utterance(reference, utterance):
    return db.read_audio(next(reference.glob(f"LA/*/flac/{utterance}.flac")))[None]


def test_logits_match_oracle(reference, case, backend, device):
    detector = db.load_detector(case.name, case.weights, backend=backend, device=device)
    with (reference / "oracles/detector-logits.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["detector"] == case.oracle_name]
    assert len(rows) == 16
    rows = rows[::4] if backend == "reference" else rows  # The reference backend is about six times slower.
    logits = torch.cat([detector(read_utterance(reference, row["utterance"]).to(device)).cpu() for row in rows])
    expected = torch.tensor([[float(row["spoof_logit"]), float(row["bonafide_logit"])] for row in rows])
    torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
    assert (detector.checkpoint.git_blob == OFFICIAL_DETECTORS[case.name].git_blob) == (case.name == case.oracle_name)


def test_gradient_matches_oracle(reference, case, backend, device):
    with np.load(reference / "oracles/detector-gradients.npz") as oracles:
        x = read_utterance(reference, oracles["utterance"]).requires_grad_()
        expected = torch.tensor(oracles[case.oracle_name])
    detector = db.load_detector(case.name, case.weights, backend=backend, device=device)
    (gradient,) = torch.autograd.grad(detector(x.to(device))[0, 1], x)
    assert torch.cosine_similarity(gradient[0], expected, dim=0) > 0.999
    assert 0.98 < gradient.norm() / expected.norm() < 1.02
