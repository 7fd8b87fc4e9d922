"""The baseline defenses, against reference implementations and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal

import dgap_bench as db
from dgap_bench.defenses.lpc import fit_all_pole


def measure_gain_db(defense, frequency):
    tone = 0.3 * torch.sin(2 * torch.pi * frequency * torch.arange(32000, dtype=torch.float64) / 16000).float()[None]
    return 20 * torch.log10(defense.transform(tone)[0, 8000:24000].norm() / tone[0, 8000:24000].norm()).item()


@given(bits=st.integers(1, 10))
def test_quantization_level_count_and_error(bits):
    x = torch.linspace(-1, 1, 9001)[None]
    out = db.load_defense("qt", bits=bits).transform(x)
    assert len(out.unique()) == 2**bits
    assert (out - x)[x < 1 - 2**-bits].abs().max() <= 2**-bits


@pytest.mark.parametrize(("name", "passband", "stopband"), [("lpf", 4000, 5000), ("bpf", [300, 4000], [50, 5000])])
def test_filters_match_scipy(name, passband, stopband, speech):
    order, edges = signal.buttord(passband, stopband, 3, 40, fs=16000)
    sections = signal.butter(order, edges, "lowpass" if name == "lpf" else "bandpass", output="sos", fs=16000)
    defense = db.load_defense(name)
    np.testing.assert_allclose(defense.transform(speech), signal.sosfilt(sections, speech), atol=1e-5)
    assert measure_gain_db(defense, 4000) == pytest.approx(-3, abs=0.05)
    assert measure_gain_db(defense, 5000) <= -40


@pytest.mark.parametrize("rate", [4000, 10000, 14000])
def test_downsampling_attenuates_only_upper_band(rate):
    defense = db.load_defense("ds", rate=rate)
    assert measure_gain_db(defense, 0.4 * rate) == pytest.approx(0, abs=0.1)
    assert measure_gain_db(defense, 0.55 * rate) < -60


def test_fit_all_pole_solves_normal_equations(speech):
    frame = speech[0, 8000:8400] * torch.hann_window(400)
    correlation = np.correlate(*[frame.double().numpy()] * 2, "full")[399:412]
    correlation[0] *= 1 + 1e-6
    expected = linalg.solve_toeplitz(correlation[:-1], -correlation[1:])
    predictor, error = fit_all_pole(frame, 12)
    np.testing.assert_allclose(predictor[1:], expected, atol=1e-3)
    assert error.item() == pytest.approx(correlation[0] + expected @ correlation[1:], rel=1e-3)


def test_lpc_preserves_envelope_and_decorrelates_waveform():
    x = signal.lfilter([1], [1, -1.3, 0.8], np.random.default_rng(0).normal(0, 0.03, 32000))
    out = db.load_defense("lpc").transform(torch.tensor(x, dtype=torch.float32)[None])[0].numpy()
    bands = [signal.welch(audio, nperseg=32)[1][1:-1] for audio in (x, out)]
    assert np.abs(10 * np.log10(bands[1] / bands[0])).max() < 2
    assert abs(np.corrcoef(x, out)[0, 1]) < 0.1


def test_smoothing_averages_over_draws():
    def compute_energy(x):
        return x.square().mean(1, keepdim=True).repeat(1, 2)

    silence = torch.zeros(200, 64)
    with db.seeded(0):
        once = db.defend(compute_energy, db.load_defense("itna", sigma=0.1))(silence)[:, 1]
        smoothed = db.defend(compute_energy, db.load_defense("rs", sigma=0.1, draws=25))(silence)[:, 1]
    assert [once.mean(), smoothed.mean()] == pytest.approx([0.01, 0.01], rel=0.05)
    assert once.std() / smoothed.std() == pytest.approx(5, rel=0.25)


def test_smoothing_passes_gradcheck():
    def model(x):
        return x.sin().sum(1, keepdim=True).repeat(1, 2)

    x = torch.linspace(-0.5, 0.5, 32, dtype=torch.float64)[None].requires_grad_()
    defended = db.defend(model, db.load_defense("rs", sigma=0.1, draws=40))

    def score_with_fixed_noise(x):
        with db.seeded(0):
            return defended(x)

    assert torch.autograd.gradcheck(score_with_fixed_noise, x, fast_mode=True)


def test_wavepurifier_bands_match_diffpure_with_same_noise(speech):
    with db.seeded(0):
        mixed = db.load_defense("wavepurifier", scale=2).transform(speech)
    for level, band in ((112, slice(0, 1900)), (80, slice(2100, 8000))):
        with db.seeded(0), db.seeded(db.next_seed()):
            single = db.load_defense("diffpure", t=level).transform(speech)
        spectra = [torch.fft.rfft(audio * torch.hann_window(16000))[:, band] for audio in (mixed, single)]
        assert (spectra[0] - spectra[1]).norm() < 1e-3 * spectra[1].norm()
