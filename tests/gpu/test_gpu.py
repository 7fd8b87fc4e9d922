"""Detectors, defenses and runs on a CUDA device, against the CPU."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import dgap_bench as db
from dgap_bench.detectors.base import Detector
from dgap_bench.detectors.official import OFFICIAL_DETECTORS
from dgap_bench.detectors.optimized import sinc
from dgap_bench.detectors.optimized.cuda import graphs
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS, DiffusionModel
from dgap_bench.plugins.registry import get_entries
from helpers.detectors import compute_logits_and_gradient, compute_relative_error, randomize_batch_norms, run_script

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")]


@pytest.fixture
def aasist():
    network = sinc.FastSincNetwork(randomize_batch_norms(OFFICIAL_DETECTORS["aasist"].build()))
    return Detector(network, name="small", window=9_000)


@pytest.mark.parametrize("use_triton", [True, False])
@pytest.mark.parametrize("batch_size", [1, 2, graphs.MAX_SAMPLES // 9_000 + 1])
def test_aasist_on_cuda_matches_cpu(monkeypatch, aasist, batch_size, use_triton):
    if not use_triton:
        monkeypatch.setattr(sinc, "supports_triton", lambda device: False)
    on_gpu = copy.deepcopy(aasist).cuda()
    for x in torch.randn(2, batch_size, 9_000):
        expected, expected_gradient = compute_logits_and_gradient(aasist, x)
        logits, gradient = compute_logits_and_gradient(on_gpu, x.cuda())
        torch.testing.assert_close(logits.cpu(), expected, atol=1e-4, rtol=0)
        # Rounding can change a pool's argmax, with or without Triton. One change has caused an error of 0.028.
        assert compute_relative_error(gradient.cpu(), expected_gradient) < 0.05


def test_graph_replays_are_isolated(aasist):
    inputs = [*torch.randn(4, 1, 9_000, device="cuda")]
    with torch.inference_mode(), torch.autocast("cuda"):
        autocast_logits = copy.deepcopy(aasist).cuda()(inputs[0])
    aasist.cuda()
    with torch.inference_mode():
        first = aasist(inputs[0])
    expected_results = [compute_logits_and_gradient(aasist, x) for x in inputs]
    assert torch.equal(first, expected_results[0][0]) and torch.equal(autocast_logits, first)
    with ThreadPoolExecutor(4) as pool:
        threaded = [*pool.map(lambda x: compute_logits_and_gradient(aasist, x), inputs * 10)]
    torch.testing.assert_close(threaded, expected_results * 10, atol=0, rtol=0)
    joint_logits = torch.cat([aasist(x.requires_grad_()) for x in inputs])
    for _ in range(2):
        gradients = torch.autograd.grad(joint_logits[:, 1].sum(), inputs, retain_graph=True)
        torch.testing.assert_close(
            [*zip(joint_logits.split(1), gradients, strict=True)], expected_results, atol=0, rtol=0
        )
    assert aasist(torch.full_like(inputs[0], torch.nan)).isnan().all()
    for moved in (copy.deepcopy(aasist), aasist.cpu().cuda()):
        torch.testing.assert_close(
            compute_logits_and_gradient(moved, inputs[0].detach()), expected_results[0], atol=0, rtol=0
        )


@pytest.mark.parametrize("name", sorted(get_entries("defense")))
def test_defense_on_cuda_matches_cpu_given_same_noise(monkeypatch, speech, name):
    def draw_cpu_noise(like):
        return torch.randn(like.shape).to(like.device)

    monkeypatch.setattr(torch, "randn_like", draw_cpu_noise)
    monkeypatch.setattr("dgap_bench.diffusion.sampling.purify.__defaults__", (draw_cpu_noise,))
    logits = []
    for device in ("cpu", "cuda"):
        detector = db.load_detector("demo-res", device=device)
        with db.seeded(0), torch.no_grad():
            logits.append(db.defend(detector, db.load_defense(name, detector=detector))(speech.to(device)).cpu())
    torch.testing.assert_close(*logits, atol=0.005, rtol=0)


def test_cuda_run_is_independent_of_worker_count(run):
    options = ["-d", "dgap", "-d", "wavepurifier:scale=2", "-d", "lpc:order=8", "-d", "ds:rate=8000", "-d", "rs"]
    options += ["-d", "diffpure:t=40,purifier=spectrogram", "-a", "apgd-eot:steps=8", "-a", "bpda-eot"]
    options += ["--device", "cuda"]
    serial, parallel = run(*options), run(*options, "--jobs", 2, store="another")
    assert (serial.status, serial.info["hardware"]["device"]) == (0, "cuda")
    assert serial.table("scores.csv") == parallel.table("scores.csv")


@pytest.mark.parametrize("index", range(max(1, torch.cuda.device_count())))
def test_dgap_plus_draws_fresh_noise_that_tuning_predicts(monkeypatch, speech, index):
    draws, device = [], f"cuda:{index}"

    def draw_noise(like):
        draws.append(torch.randn_like(like))
        return draws[-1]

    monkeypatch.setattr("dgap_bench.diffusion.sampling.purify.__defaults__", (draw_noise,))
    defended = db.defend(db.load_detector("demo-res", device=device), db.load_defense("dgap-plus", eta=1.0))
    with db.seeded(0):
        for _ in range(3):
            defended(speech[:1].to(device))
    assert len({float(noise.sum()) for noise in draws}) == 6
    with db.seeded(0), db.side_stream():
        assert torch.equal(torch.randn_like(draws[0]), draws[0])
    with db.seeded(0):
        assert torch.equal(torch.randn_like(draws[1]), draws[1])


def test_seeded_covers_cuda_initialized_inside_the_block():
    script = """
import torch
from dgap_bench.utils.rng import seeded

def draw_noise():
    return [torch.randn(4, device=f"cuda:{index}").tolist() for index in range(torch.cuda.device_count())]

torch.manual_seed(1)
with seeded(0):
    assert not torch.cuda.is_initialized()
    inside = draw_noise()
after = draw_noise()
with seeded(0):
    assert draw_noise() == inside
torch.manual_seed(1)
assert draw_noise() == after != inside
"""
    run_script(script)


def test_purifier_loads_once_for_cuda_and_its_index(monkeypatch, tmp_path, speech):
    paths, load = [], DiffusionModel.load
    monkeypatch.setattr(DiffusionModel, "load", lambda path: paths.append(path) or load(path))
    defense = db.load_defense("diffpure", purifier=shutil.copy(BUNDLED_PURIFIERS["waveform"], str(tmp_path))).to("cuda")
    model = defense._purifier._model
    db.defend(db.load_detector("demo-res", device="cuda"), defense)(speech[:1].cuda())
    assert len(paths) == 1 and defense._purifier._model is model


@pytest.mark.parametrize("layer_type", [torch.nn.GRU, torch.nn.LSTM, torch.nn.RNN])
def test_recurrent_detector_has_cpu_gradient_on_cuda(speech, layer_type):
    with db.seeded(0):
        layer = layer_type(400, 8, num_layers=2, dropout=0.5, batch_first=True).eval()
    db.register_detector("recurrent")(lambda x: layer(x.unflatten(1, (-1, 400)))[0].mean(1)[:, :2])
    detector = db.load_detector("recurrent")
    expected, expected_gradient = compute_logits_and_gradient(detector, speech)
    layer.cuda()
    logits, gradient = compute_logits_and_gradient(detector, speech.cuda())
    torch.testing.assert_close(logits.cpu(), expected, atol=1e-4, rtol=0)
    assert compute_relative_error(gradient.cpu(), expected_gradient) < 0.01
    attacked = db.load_attack("pgd-linf", steps=3)(detector, speech.cuda())
    assert detector(attacked).diff().mean() > logits.diff().mean() and not layer.training
