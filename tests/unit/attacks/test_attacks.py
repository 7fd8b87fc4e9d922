"""The built-in attacks other than `apgd-eot`, mostly against a linear detector."""

import pytest
import torch
from torch.nn import functional as F

import dgap_bench as db
from dgap_bench.attacks._optimizers import Adam
from dgap_bench.attacks.bpda_eot import compute_mean_gradient
from dgap_bench.core.probing import make_test_signal
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.attacks import MAX_SCORE_GAIN, WEIGHTS, make_linear_detector

X = make_test_signal(2, 400)


@pytest.mark.parametrize("bias", [0, 500])  # cross-entropy's gradient is exactly zero at the second
def test_pgd_reaches_linear_optimum(bias):
    model = make_linear_detector(bias)
    with db.seeded(0):
        linf, l2 = db.load_attack("pgd-linf")(model, X), db.load_attack("pgd-l2", eps=0.5, steps=30)(model, X)
    assert torch.equal(linf - X, (163 / 32768 * WEIGHTS.sign()).expand(2, -1))
    assert ((l2 - X) @ WEIGHTS / WEIGHTS.norm()).tolist() == pytest.approx([0.5, 0.5], rel=0.02)


def test_cw_approximates_minimum_norm_perturbation():
    model = make_linear_detector()
    attacked = db.load_attack("cw", rate=0.002, min_steps=200, c=0.1)(model, X)
    min_norm = (10 - model(X)[:, 1]) / WEIGHTS.norm()
    assert (model(attacked)[:, 1] > 9.99).all()
    assert (attacked - X).norm(dim=1).tolist() == pytest.approx(min_norm.tolist(), rel=0.05)


def test_adam_matches_torch_optim():
    actual, expected = X.clone().requires_grad_(), X.clone().requires_grad_()
    optimizer, torch_optimizer = Adam(actual, 0.01), torch.optim.Adam([expected], 0.01)
    for step in range(1, 60):
        optimizer.minimize((WEIGHTS * step + actual).cos().sum())
        torch_optimizer.zero_grad()
        (WEIGHTS * step + expected).cos().sum().backward()
        torch_optimizer.step()
    assert torch.equal(actual, expected)


def test_cw_returns_input_on_failure():
    assert torch.equal(db.load_attack("cw", steps=5)(make_linear_detector(-1e4), X), X)


def test_cw_stops_after_min_steps_forward_passes():
    calls = []
    db.load_attack("cw", min_steps=7)(lambda x: calls.append(1) or make_linear_detector(100)(x), X[:1])
    assert len(calls) == 7


@pytest.mark.parametrize("name", ["pgd-linf", "pgd-l2", "cw", "bpda-eot"])
def test_attack_flips_demo_detector_prediction(name, detector, speech):
    with db.seeded(0), torch.no_grad():
        attacked = db.load_attack(name)(detector, speech[3:5])
    assert detector(speech[3:5]).argmax(1).tolist() == [0, 0]
    assert detector(attacked).argmax(1).tolist() == [1, 1]


def test_bpda_bypasses_non_differentiable_defense():
    defended = db.defend(make_linear_detector(), db.load_defense("qt", bits=9))
    assert torch.equal((db.load_attack("bpda-eot")(defended, X) - X).sign(), WEIGHTS.sign().expand(2, -1))


@pytest.mark.parametrize(("defense", "rows"), [("lpf", 1), ("itna", 5), ("rs:draws=20", 20)])
def test_bpda_draw_count_depends_on_defense_randomness(defense, rows):
    row_counts = []

    def model(x):
        row_counts.append(len(x) * x.requires_grad)
        return make_linear_detector()(x)

    db.load_attack("bpda-eot", steps=2, draws=5)(db.defend(model, db.load_defense(defense)), X[:1])
    assert sum(row_counts) == 2 * rows


def test_eot_gradient_matches_mean_cross_entropy_gradient():
    def model(x):
        return torch.stack([torch.zeros(len(x)), (9 * x).sin() @ WEIGHTS], 1)

    x = X[:1].clone().requires_grad_()
    target = db.Defended(model, db.load_defense("itna", sigma=0.03), straight_through=True)
    with db.seeded(0):
        actual = compute_mean_gradient(target, 40, x)
    with db.seeded(0):
        loss = F.cross_entropy(torch.cat(list(target.draws(x, 40))), torch.ones(40, dtype=torch.long))
    assert F.cosine_similarity(actual, -torch.autograd.grad(loss, x)[0]) > 0.99999


@pytest.mark.parametrize("name", ["pgd-linf", "pgd-l2", "cw", "bpda-eot"])
def test_nan_gradient_raises(name):
    with pytest.raises(db.PluginError, match="NaN"):
        db.load_attack(name)(lambda x: make_linear_detector(-99)(x + (0 * x).sqrt()), X)


def test_all_zero_gradient_raises():
    with pytest.raises(db.PluginError, match="gradient is zero"):
        db.load_attack("bpda-eot")(lambda x: make_linear_detector()(x).round(), X)


def test_malafide_filter_is_linear_and_generalizes(detector):
    spoofs = torch.stack([db.read_audio(file) for file in sorted(PACKAGE_DATA.glob("demo/calibration/*/*-world.flac"))])
    attack, held_out = db.load_attack("malafide", updates=100), spoofs[8:]
    with db.seeded(0):
        attack.learn(detector, spoofs[:8].split(1))
    attacked = attack(detector, held_out)
    assert detector(attacked)[:, 1].median() > 0 > detector(held_out)[:, 1].max()
    torch.testing.assert_close(2 * attack(detector, held_out / 8), attack(detector, held_out / 4), atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["ProjectedGradientDescent", "FastGradientMethod", "AutoProjectedGradientDescent"])
def test_art_attack_reaches_optimum_through_defense(method):
    target = db.defend(make_linear_detector(), db.load_defense("qt", bits=14))
    attacked = db.load_attack("art", method=method, steps=10)(target, X)
    assert (target(attacked) - target(X))[0, 1].item() == pytest.approx(MAX_SCORE_GAIN, rel=0.03)
