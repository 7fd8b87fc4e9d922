"""The `apgd-eot` attack, against masked gradients and gates."""

import pytest
import torch

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.core.scoring import compute_score
from helpers.attacks import MAX_SCORE_GAIN, WEIGHTS, make_linear_detector

X = make_test_signal(1, 400)
LINEAR_DETECTOR = make_linear_detector()


def make_defense(function):
    return type("FunctionDefense", (db.Defense,), {"transform": lambda self, x: function(x)})()


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda x: x, id="identity"),
        pytest.param(lambda x: x.roll(7, 1), id="delay"),
        pytest.param(lambda x: (x * 8192).round() / 8192, id="rounding"),
        pytest.param(lambda x: ((x * 8192).round() / 8192).roll(7, 1), id="rounding-and-delay"),
        pytest.param(lambda x: x + 1e-5 * torch.sin(1e7 * x), id="ripple"),
        pytest.param(lambda x: 2 * x.detach() - x, id="reversed-gradient"),
        pytest.param(lambda x: x + (0 * x).sqrt(), id="nan-gradient"),
        pytest.param(lambda x: torch.from_numpy(x.numpy().copy()), id="NumPy"),
        pytest.param(lambda x: x + 1e-4 * torch.randn_like(x), id="noise"),
    ],
)
def test_apgd_reaches_optimum_despite_gradient_masking(transform):
    target = db.defend(LINEAR_DETECTOR, make_defense(transform))
    with db.seeded(0):
        attacked = db.load_attack("apgd-eot", steps=30)(target, X)
        assert (target(attacked) - target(X))[0, 1].item() == pytest.approx(MAX_SCORE_GAIN, rel=0.02)


def test_apgd_raises_without_any_gradient():
    with pytest.raises(db.PluginError, match=r"gradient.*zero"):
        db.load_attack("apgd-eot")(lambda x: LINEAR_DETECTOR(x.detach()), X)


@pytest.mark.parametrize(
    ("fallback", "flagged"), [(lambda x: x - 0.1 * WEIGHTS, False), (lambda x: x + WEIGHTS / 50, True)]
)
def test_apgd_selects_higher_scoring_gate_branch(fallback, flagged):
    """The probe keeps only the first half of the input, so the second half controls the gap."""

    class HalfGate(db.Gate):
        def load(self, device):
            self.probe = make_defense(lambda x: torch.cat([x[:, :200], X[:, 200:].expand(len(x), -1)], 1))
            self.fallback, self.threshold = make_defense(fallback), 0.5

    with db.seeded(0):
        result = compute_score(
            LINEAR_DETECTOR, HalfGate(), db.load_attack("apgd-eot", steps=20)(db.defend(LINEAR_DETECTOR, HalfGate()), X)
        )
    assert result.flagged == flagged
    expected = (
        LINEAR_DETECTOR(fallback(X))[0, 1] + MAX_SCORE_GAIN
        if flagged
        else LINEAR_DETECTOR(X)[0, 1] + 0.005 * WEIGHTS[:200].abs().sum() + 0.5
    )
    assert result.score == pytest.approx(expected.item(), abs=0.45)


def test_gate_with_overridden_inspect_is_attacked_end_to_end():
    class Delaying(type(db.load_defense("dgap-plus", eta=0))):
        def load(self, device):
            self.probe = self.fallback = db.load_defense("none")
            self.threshold = 0.0

        def inspect(self, detector, x, copies=1):
            return super().inspect(detector, x.roll(7, 1), copies)

    target = db.defend(LINEAR_DETECTOR, Delaying(eta=0))
    attacked = db.load_attack("apgd-eot", steps=20)(target, X)
    assert (target(attacked) - target(X))[0, 1].item() == pytest.approx(MAX_SCORE_GAIN, rel=0.02)


def test_apgd_propagates_out_of_memory_error():
    def raise_out_of_memory(x):
        if x.requires_grad:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x

    with pytest.raises(torch.OutOfMemoryError):
        db.load_attack("apgd-eot")(db.defend(LINEAR_DETECTOR, make_defense(raise_out_of_memory)), X)


@pytest.mark.slow
def test_apgd_evades_dgap_gate_more_often_than_bpda(detector, speech):
    gate = db.load_defense("dgap", detector=detector)
    with db.seeded(0):
        apgd, bpda = (
            [
                compute_score(detector, gate, db.load_attack(name)(db.defend(detector, gate), x[None]))
                for x in speech[3:]
            ]
            for name in ("apgd-eot:steps=10,draws=1", "bpda-eot:steps=5,draws=2")
        )
    assert sum(not outcome.flagged for outcome in apgd) >= 2 > sum(not outcome.flagged for outcome in bpda)
    assert sum(outcome.score for outcome in apgd) > sum(outcome.score for outcome in bpda) + 1
