"""The `backend` and `precision` keywords of `load_detector`."""

import pytest
import torch

import dgap_bench as db
from dgap_bench.detectors.official import OFFICIAL_DETECTORS
from dgap_bench.detectors.trained import BUNDLED_DETECTORS
from dgap_bench.plugins.fingerprint import fingerprint_detector
from helpers.detectors import compute_logits_and_gradient, run_script

BUILT_IN_NAMES = [*OFFICIAL_DETECTORS, *BUNDLED_DETECTORS]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A directory with random weights for every official detector."""
    directory = tmp_path_factory.mktemp("weights")
    for official in OFFICIAL_DETECTORS.values():
        torch.save(official.build().state_dict(), directory / official.file_name)
    return directory


@pytest.mark.parametrize("name", BUILT_IN_NAMES)
def test_reference_backend_trains_saves_and_loads(tmp_path, weights, speech, name):
    options = {} if name == "rawgat-st" else {"window": 9_000}  # RawGAT-ST accepts only its own window.
    optimized = db.load_detector(name, weights, **options)
    model, restored = (db.load_detector(name, weights, backend="reference", **options) for _ in range(2))
    assert fingerprint_detector(model) == fingerprint_detector(optimized)

    x = speech[:1]
    logits = model.requires_grad_()(x)
    torch.testing.assert_close(logits, optimized(x), atol=1e-4, rtol=0)
    logits.diff().sum().backward()
    assert [key for key, parameter in model.named_parameters() if parameter.grad is None] == []
    torch.optim.Adam(model.parameters(), lr=1e-3).step()
    with torch.no_grad():
        trained_logits = model(x)
    assert not torch.allclose(trained_logits, logits, atol=1e-3)

    restored.load_state_dict(model.state_dict())
    assert torch.equal(restored(x), trained_logits)
    assert fingerprint_detector(restored) == fingerprint_detector(model) != fingerprint_detector(optimized)
    if name in OFFICIAL_DETECTORS:
        torch.save(model.state_dict(), tmp_path / "trained.pth")
        reloaded = db.load_detector(name, tmp_path / "trained.pth", **options)
        torch.testing.assert_close(reloaded(x), trained_logits, atol=1e-4, rtol=0)


def test_bundled_calibration_applies_until_weights_change(detector):
    model = db.load_detector("demo-res", backend="reference")
    assert db.load_defense("dgap", detector=model).eta == db.load_defense("dgap", detector=detector).eta
    model.network.out.bias.add_(1)
    with pytest.raises(db.UserError, match="calibrate"):
        db.load_defense("dgap", detector=model)


def test_reference_backend_stays_in_eval_mode_under_art(speech):
    model = db.load_detector("demo-res", backend="reference")
    checkpoint = model.checkpoint
    gradient = db.to_art(model).loss_gradient(speech.numpy(), torch.eye(2)[[0] * 6].numpy(), training_mode=True)
    assert gradient.any()
    assert not any(module.training for module in model.modules())
    assert model.checkpoint == checkpoint


def test_reference_backend_imports_no_kernels(weights):
    run_script(f"""
import sys, torch, dgap_bench as db

model = db.load_detector("aasist-l", {str(weights)!r}, backend="reference", window=9_000)
model(torch.ones(1, 9_000, requires_grad=True)).sum().backward()
assert not [name for name in sys.modules if name.endswith(("optimized.cpu", "optimized.cuda.kernels"))]
assert not any(".optimized" in type(module).__module__ for module in model.modules())
""")


@pytest.mark.parametrize("name", ["demo-res", "inc-tssdnet"])
def test_unknown_backend_is_rejected(weights, name):
    with pytest.raises(db.UserError, match=r"backend 'onnx'.*optimized, reference"):
        db.load_detector(name, weights, backend="onnx")


@pytest.mark.parametrize("name", ["mean", "hf:org/name"])
def test_backend_of_third_party_detector_is_rejected(name):
    db.register_detector("mean")(lambda x: x.mean(1))
    with pytest.raises(db.UserError, match=f"{name} 'backend'"):
        db.load_detector(name, backend="reference")


def test_plugin_receives_its_own_backend_parameter():
    @db.register_detector("exported")
    class Exported(torch.nn.Module):
        def __init__(self, backend="torch"):
            super().__init__()
            self.backend = backend

    assert db.load_detector("exported").network.network.backend == "torch"
    assert db.load_detector("exported", backend="optimized").network.network.backend == "optimized"


def test_run_rejects_backend_parameter(run):
    """The backends round differently and share a fingerprint, so they must not share a store."""
    result = run("-m", "demo-res:backend=reference", "-d", "none", "-a", "pgd-linf")
    assert result.status == 2
    assert "'backend'" in result.stderr


def test_precision_is_validated_and_has_no_effect(weights, speech):
    models = [db.load_detector("aasist-l", weights, precision=name, window=9_000) for name in ("float32", "bfloat16")]
    torch.testing.assert_close(*(compute_logits_and_gradient(model, speech[:1]) for model in models), atol=0, rtol=0)
    with pytest.raises(db.UserError, match=r"'float16'.*float32, bfloat16"):
        db.load_detector("aasist", weights, precision="float16")


WRAPPER_PLUGIN = """
@register_detector("pair", window=16000)
class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = load_detector("demo-res"), load_detector("demo-inc")

    def forward(self, x):
        return self.first(x) + self.second(x)
"""


def test_state_hash_of_wrapper_plugin_matches_stored_calibrations(plugin):
    """Calibrations store this hash, which covers the attribute names of the wrapped modules."""
    db.load_plugins(plugin(WRAPPER_PLUGIN))
    assert fingerprint_detector(db.load_detector("pair"), for_calibration=True).state.startswith("987ebfcb6982")
