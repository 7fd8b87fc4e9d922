"""The spectrogram representation."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.diffusion.representations import encode_spectrogram


@given(st.sampled_from([1, 200, 16_000, 32_640, 32_768, 40_000, 65_408, 70_001]), st.integers(1, 2))
def test_spectrogram_round_trip(samples, rows):
    x = make_test_signal(rows, samples)
    windows, decode = encode_spectrogram(x)
    assert windows.shape == (rows * -(-(1 + samples // 128) // 256), 3, 256, 256)
    torch.testing.assert_close(decode(windows), x, atol=1e-5, rtol=0)


def test_spectrogram_matches_paper_definition():
    tone = 0.5 * torch.sin(torch.arange(40_000) * torch.pi / 4)[None]  # bin 64, whose magnitude is 64
    windows, decode = encode_spectrogram(tone)
    assert windows[0, :, 64, 100].tolist() == pytest.approx(
        [2 * (20 * np.log10(64) - 20 + 120) / 145 - 1] * 3, abs=1e-4
    )
    assert torch.equal(windows[1, :, :, :199], windows[0, :, :, 57:])  # the last window overlaps the previous one
    assert decode(windows + 9).abs().max() == 1
    short, silence = encode_spectrogram(tone[:, :1000])[0], torch.zeros(1, 999, requires_grad=True)
    assert (short[..., 8:] == -1).all()
    assert torch.autograd.grad(db.load_purifier("spectrogram").purify(silence, 40).sum(), silence)[0].isfinite().all()
