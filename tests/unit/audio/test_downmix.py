"""Averaging channels without phase cancellation."""

from unittest import mock

import av
import numpy as np
import pytest

from dgap_bench.audio.reading import read_audio
from helpers.audio import LOSSY, compute_snr, encode_file, make_noise, make_tones, write_pcm


@pytest.mark.parametrize("channels", [2, 3, 11, 64])
def test_channels_are_averaged(tmp_path, channels):
    pcm = np.random.default_rng(0).integers(-32768, 32768, (500, channels))
    np.testing.assert_allclose(read_audio(write_pcm(tmp_path / "x.wav", pcm)), pcm.mean(1) / 32768, atol=1e-7)


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize(
    "gains", [(1, -1), (1, -0.99), (0.99, -1), (1, -0.5, -0.5), (1, -1, 1, -1, -1, 1), (0, 1, -1), (-0.01, 1)]
)
def test_inverted_channels_do_not_cancel(tmp_path, gains, rate):
    source = make_noise(rate + 7)
    expected = read_audio(write_pcm(tmp_path / "mono.wav", source, rate)) * np.abs(gains).mean()
    actual = read_audio(write_pcm(tmp_path / "x.wav", np.rint(source * gains), rate))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_inverted_pair_is_aligned_despite_dc_offset_and_unrelated_reference(tmp_path):
    unrelated, source = make_noise(9000, 2).T
    path = write_pcm(tmp_path / "x.wav", np.stack([unrelated, 20000 + source, 20000 - source], 1))
    np.testing.assert_allclose(read_audio(path), (unrelated + 2 * source) / 3 / 32768, atol=1e-6)


@pytest.mark.parametrize(("start", "stop"), [(0, 9000), (13001, 22222), (8100, 39900), (24000, 48100), (39000, 48100)])
def test_partly_inverted_channel_does_not_cancel(tmp_path, start, stop):
    pcm = make_noise(48100).repeat(2, 1)
    pcm[start:stop, 1] *= -1
    np.testing.assert_array_equal(read_audio(write_pcm(tmp_path / "x.wav", pcm)), pcm[:, 0] / 32768)


@pytest.mark.parametrize(("container", "codec"), [LOSSY[0], *LOSSY[2:]])
def test_inverted_channel_is_aligned_in_lossy_formats(tmp_path, container, codec):
    path = encode_file(tmp_path / "x", container, codec, make_tones(48000), 48000, "stereo", gains=(1, -1))
    assert compute_snr(read_audio(path), make_tones(16000)) > 15


@pytest.mark.parametrize("mixing", [[[1, 0], [0, 1]], [[1, 0.8], [0.2, 1]], [[1, -0.1], [0, 1]], [[1, 0], [0, 0]]])
def test_ordinary_stereo_is_plain_mean_from_one_pass(tmp_path, mixing):
    pcm = np.rint(make_noise(20001, 2) @ np.array(mixing))
    with mock.patch.object(av, "open", wraps=av.open) as open_container:
        np.testing.assert_array_equal(read_audio(write_pcm(tmp_path / "x.wav", pcm)), pcm.mean(1) / 32768)
    assert open_container.call_count == 1
