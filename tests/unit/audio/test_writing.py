"""Writing audio."""

import struct
import wave

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_flac, write_audio
from dgap_bench.utils.errors import UserError
from helpers.audio import compute_snr, make_tones


@given(st.integers(1, 10000), st.sampled_from([".wav", ".FLAC"]))
@example(1, ".FLAC")
@example(15, ".FLAC")
def test_round_trip_is_exact(tmp_path_factory, length, suffix):
    x = torch.randint(-32768, 32768, (length,), generator=torch.Generator().manual_seed(length)) / 32768
    path = tmp_path_factory.getbasetemp() / f"round-trip{suffix}"
    write_audio(path, x)
    assert read_audio(path).dtype == torch.float32
    assert torch.equal(read_audio(path), x)


def test_writing_rounds_and_clips(tmp_path):
    write_audio(tmp_path / "x.wav", torch.tensor([1.0, -7.0, 0.6 / 32768, -0.6 / 32768, 0.4 / 32768]))
    with wave.open(str(tmp_path / "x.wav")) as file:
        assert struct.unpack("<5h", file.readframes(9)) == (32767, -32768, 1, -1, 0)


def test_flac_encoding_is_deterministic(tmp_path):
    x = torch.from_numpy(make_tones(16000))
    write_audio(tmp_path / "x.flac", x)
    assert encode_flac(x) == encode_flac(x.clone()) == (tmp_path / "x.flac").read_bytes()


@pytest.mark.parametrize("suffix", [".mp3", ".m4a", ".ogg", ".opus"])
def test_lossy_formats_are_written(tmp_path, suffix):
    write_audio(tmp_path / f"x{suffix}", torch.from_numpy(make_tones(16000)))
    assert compute_snr(read_audio(tmp_path / f"x{suffix}"), make_tones(16000)) > 15


def test_rejected_write_creates_no_file(tmp_path):
    with pytest.raises(UserError, match=r"choose from: \.flac"):
        write_audio(tmp_path / "x.txt", torch.zeros(5))
    with pytest.raises(ValueError, match="NaN"):
        write_audio(tmp_path / "x.wav", torch.tensor([float("nan")]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("x", [torch.ones(9, dtype=torch.int16), np.ones(9, np.int16)])
def test_write_audio_rejects_integer_dtype(tmp_path, x):
    with pytest.raises(UserError, match=r"dtype (torch\.)?int16"):
        write_audio(tmp_path / "x.wav", x)


@pytest.mark.parametrize("length", [1, 300, 16000])
def test_mp3_preserves_length_and_alignment(tmp_path, length):
    click = torch.zeros(length).index_fill(0, torch.tensor(length // 4), 0.8)
    write_audio(tmp_path / "x.mp3", click)
    x = read_audio(tmp_path / "x.mp3")
    assert (len(x), x.abs().argmax()) == (length, length // 4)
