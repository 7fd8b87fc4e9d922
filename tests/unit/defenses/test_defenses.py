"""Properties that every built-in defense has."""

import pytest
import torch

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.plugins.registry import get_entries
from helpers.defenses import DEFENSE_NAMES, build_defense


def test_registry_lists_built_in_defenses():
    assert list(get_entries("defense")) == DEFENSE_NAMES


@pytest.mark.parametrize("name", DEFENSE_NAMES)
def test_defense_passes_check_defense(cli, name):
    result = cli("check-defense", name)
    assert result.exit_code == 0, result.output
    is_random = name in ("dgap", "dgap-plus", "diffpure", "itna", "rs", "wavepurifier")
    assert f"Random: {'yes' if is_random else 'no'}" in result.stdout
    assert f"Differentiable: {'no' if name == 'qt' else 'yes'}" in result.stdout


@pytest.mark.parametrize("name", DEFENSE_NAMES)
@pytest.mark.parametrize(
    "x", [torch.zeros(1, 4000), torch.ones(1, 4000), torch.full((1, 1), 0.1), make_test_signal(1, 160)]
)
def test_degenerate_audio_gives_finite_scores_and_gradients(name, x, detector):
    x = x.clone().requires_grad_()
    logits = db.defend(detector, build_defense(name, detector))(x)
    assert logits.isfinite().all()
    assert torch.autograd.grad(logits[0, 1], x)[0].isfinite().all()


@pytest.mark.parametrize("name", sorted(set(DEFENSE_NAMES) - {"rs"}))
def test_cropping_to_lookahead_preserves_score(name, detector):
    defense, x = build_defense(name, detector), make_test_signal(1, 48_000)
    assert db.defend(detector, defense).crop_to_window(x).shape[1] < 30_000
    with db.seeded(1):
        actual = db.defend(detector, defense)(x)
    with db.seeded(1):
        expected = defense.score(detector, x)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
