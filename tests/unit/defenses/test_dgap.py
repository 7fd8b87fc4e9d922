"""The `dgap` and `dgap-plus` defenses."""

import numpy as np
import pytest
import torch

import dgap_bench as db
from dgap_bench.defenses.dgap import compute_threshold


@pytest.mark.parametrize(("gamma", "expected"), [(0, 5), (1.5, 8)])
def test_threshold_is_mean_plus_gamma_population_deviations(gamma, expected):
    assert compute_threshold(np.array([2.0, 4, 4, 4, 5, 5, 7, 9]), gamma) == expected


def test_dgap_purifies_only_flagged_inputs(detector, speech):
    with db.seeded(0):
        gaps = db.load_defense("dgap", detector=detector, eta=0).inspect(detector, speech).gap
    dgap = db.load_defense("dgap", detector=detector, t_p=160, eta=gaps.median().item())
    with db.seeded(0):
        logits, gap, flagged = dgap.inspect(detector, speech)
    with db.seeded(0):
        out = dgap.transform(speech)
    assert flagged.tolist() == (gap > dgap.eta).tolist() and flagged.sum() == 3
    assert torch.equal(out[~flagged], speech[~flagged])
    assert (out[flagged] != speech[flagged]).any(1).all()
    torch.testing.assert_close(logits[~flagged], detector(speech)[~flagged])


def test_probe_noise_is_independent_across_calls_and_of_fallback(detector, speech):
    torch.manual_seed(0)  # two independent draws may score alike by chance
    x = speech[:1]
    never_flagging = db.load_defense("dgap", detector=detector, eta=99)
    assert never_flagging.inspect(detector, x).gap != never_flagging.inspect(detector, x).gap
    logits, gap, _ = db.load_defense("dgap", detector=detector, t_g=80, t_p=80, eta=-99).inspect(detector, x)
    assert abs(detector(x)[0, 1] - gap - logits[0, 1]) > 1e-4


@pytest.mark.parametrize(("eta", "copies", "passes"), [(99, 1, 2), (-99, 1, 3), (99, 4, 5)])
def test_dgap_detector_pass_count(detector, speech, eta, copies, passes):
    rows = []
    dgap = db.load_defense("dgap", eta=eta)
    dgap.score_copies(lambda x: rows.append(len(x)) or detector(x), speech[:1], copies)
    assert sum(rows) == passes


def test_dgap_plus_caps_raw_score_at_purified_score_plus_eta(detector, speech):
    x = torch.cat([speech[:1], db.load_attack("pgd-l2")(detector, speech[3:4])])
    gate, raw = db.load_defense("dgap-plus", detector=detector, t=80, eta=3), detector(x)[:, 1]
    with db.seeded(0):
        logits, gap, flagged = gate.inspect(detector, x.requires_grad_())
    assert flagged.tolist() == [False, True]
    assert logits[:, 1].tolist() == pytest.approx(torch.minimum(raw, raw - gap + 3).tolist(), abs=1e-5)
    assert torch.autograd.grad(logits[:, 1].sum(), x)[0].any(1).all()
