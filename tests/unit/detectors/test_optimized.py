"""The optimized networks against their plain definitions, with random weights."""

import copy

import pytest
import torch
from torch import nn

from dgap_bench.detectors.backends import BACKENDS, build_detector
from dgap_bench.detectors.models.aasist import build_aasist_l
from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.detectors.optimized.sinc import FastSincNetwork
from dgap_bench.utils.errors import UserError
from helpers.detectors import compute_logits_and_gradient, compute_relative_error, randomize_batch_norms


def wrap_network(network, window=None, backend="optimized"):
    return build_detector(network, backend, name="small", window=window, checkpoint=None)


@pytest.fixture(scope="module")
def aasist():
    return randomize_batch_norms(build_aasist_l())


@pytest.fixture(params=["aasist", "tssdnet"])
def detector(request, aasist):
    network = aasist if request.param == "aasist" else randomize_batch_norms(TSSDNet("res", (4, 8, 8)))
    return wrap_network(network, window=9_000)


@pytest.mark.parametrize("sample_count", [9_000, 9_004, 9_008])
def test_aasist_matches_reference(aasist, sample_count):
    x = torch.randn(2, sample_count)
    expected, expected_gradient = compute_logits_and_gradient(aasist, x)
    logits, gradient = compute_logits_and_gradient(FastSincNetwork(aasist), x)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    assert compute_relative_error(gradient, expected_gradient) < 0.01


@pytest.mark.parametrize("sample_count", [256, 4_001, 4_003])
@pytest.mark.parametrize("block", ["res", "inc"])
def test_tssdnet_matches_reference(block, sample_count):
    network = randomize_batch_norms(TSSDNet(block, (8, 16, 16, 32, 32)))
    x = torch.randn(3, sample_count)
    expected, expected_gradient = compute_logits_and_gradient(network, x, column=0)
    logits, gradient = compute_logits_and_gradient(wrap_network(network), x)
    torch.testing.assert_close(logits, expected.flip(1))
    assert compute_relative_error(gradient, expected_gradient) < 1e-3


def test_later_calls_do_not_corrupt_pending_gradient(aasist):
    network, x = FastSincNetwork(aasist), torch.randn(1, 9_000, requires_grad=True)
    pending_logits = network(x)
    _, expected = compute_logits_and_gradient(network, x.detach())
    compute_logits_and_gradient(network, torch.full((3, 9_000), torch.nan))
    assert torch.equal(torch.autograd.grad(pending_logits[0, 1], x)[0], expected)


def test_nan_sample_propagates_to_logits(aasist):
    x = torch.randn(1, 9_000)
    x[0, 4_000] = torch.nan
    assert FastSincNetwork(aasist)(x).isnan().all()


def test_result_is_bitwise_independent_of_thread_count(monkeypatch, aasist):
    network, x, results = FastSincNetwork(aasist), torch.randn(1, 9_000), []
    for thread_count in (1, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda thread_count=thread_count: thread_count)
        results.append(compute_logits_and_gradient(network, x))
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_training_source_network_leaves_detector_unchanged():
    network, x = TSSDNet("inc", (4, 8, 8)), torch.randn(2, 400)
    detector = wrap_network(network, window=400)
    expected = detector(x)
    network(x).sum().backward()
    torch.optim.SGD(network.parameters(), lr=1).step()
    assert network.training
    assert torch.equal(detector(x), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_tssdnet_rejects_invalid_block_width_and_length(backend):
    with pytest.raises(UserError, match="res, inc"):
        TSSDNet("dense")
    with pytest.raises(UserError, match=r"\b4\b.*\b6\b"):
        TSSDNet("inc", (4, 6))
    with pytest.raises(UserError, match=r"256.*255"):
        wrap_network(TSSDNet("inc"), backend=backend)(torch.ones(1, 255))


def test_score_is_independent_of_batch_and_autograd_mode(detector):
    x = torch.randn(3, 5_000)
    logits, gradient = compute_logits_and_gradient(detector, x)
    row_logits, row_gradient = compute_logits_and_gradient(detector, x[1:2])
    assert torch.equal(row_logits, logits[1:2])
    assert torch.equal(row_gradient, gradient[1:2])
    with torch.inference_mode():
        assert torch.equal(detector(x), logits)
    assert torch.equal(detector(x.double()), logits)


def test_backward_is_repeatable(detector):
    x = torch.randn(1, 5_000, requires_grad=True)
    logits = detector(x)
    gradients = [torch.autograd.grad(logits[0, column], x, retain_graph=True)[0] for column in (1, 0, 1)]
    assert torch.equal(gradients[0], gradients[2])
    assert not torch.equal(gradients[0], gradients[1])


def test_silence_has_finite_gradient(detector):
    logits, gradient = compute_logits_and_gradient(detector, torch.zeros(1, 100))
    assert logits.isfinite().all()
    assert gradient.isfinite().all()


def test_detector_ignores_train_mode(detector):
    nn.Sequential(detector).train()
    assert not any(module.training for module in detector.modules())
    assert not any(parameter.requires_grad for parameter in detector.parameters())


def test_to_moves_every_tensor(detector):
    moved = copy.deepcopy(detector).to("meta")
    logits, gradient = compute_logits_and_gradient(moved, torch.empty(2, 5_000, device="meta"))
    assert (logits.shape, gradient.shape) == ((2, 2), (2, 5_000))
    assert not [value for module in moved.modules() for value in vars(module).values() if torch.is_tensor(value)]
