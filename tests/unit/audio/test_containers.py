"""Distinguishing truncated files from streamed ones."""

import io
import struct

import numpy as np
import pytest
import torch

from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_flac
from dgap_bench.utils.errors import UserError
from helpers.audio import (
    LOSSLESS,
    LOSSY,
    STREAMABLE,
    Pipe,
    compute_snr,
    encode_file,
    get_read_error,
    make_noise,
    make_tones,
    write_pcm,
)


@pytest.mark.parametrize(("container", "codec"), [LOSSLESS[0], LOSSLESS[-1], *LOSSY[2:]])
def test_truncated_files_are_rejected(tmp_path, container, codec):
    options = STREAMABLE if container == "ipod" else None
    path = encode_file(tmp_path / "x", container, codec, make_tones(16000, 3), 16000, options=options)
    content = path.read_bytes()
    min_removed_bytes = 600 if container == "mp3" else 1  # An MP3's last two frames may be padding.
    for size in [5, 30, *np.linspace(100, len(content) - min_removed_bytes, 30, dtype=int)]:
        path.write_bytes(content[:size])
        assert "truncated" in get_read_error(path)


def test_corrupt_flac_is_rejected(tmp_path):
    content = encode_flac(torch.from_numpy(make_tones(16000)))
    for position in range(len(content) - 3000, len(content), 211):
        (tmp_path / "x.flac").write_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
        assert "corrupt" in get_read_error(tmp_path / "x.flac")


@pytest.mark.parametrize(("container", "codec"), [LOSSLESS[0], LOSSLESS[-1], *LOSSY[2:4]])
def test_streamed_files_without_length_are_read(tmp_path, container, codec):
    (tmp_path / "x").write_bytes(encode_file(Pipe(), container, codec, make_tones(16000), 16000).getvalue())
    assert 16000 <= len(read_audio(tmp_path / "x")) < 18000


@pytest.mark.parametrize("riff_size", [0, 36, 2_000_000_036, 0xFFFFFFFF])
@pytest.mark.parametrize("data_size", [0, 0x0FFFFFFF, 10**9, 2 * 10**9, 2**31 - 37, 2**32 - 37, 0xFFFFFFFF])
def test_wav_with_placeholder_sizes_is_read(tmp_path, riff_size, data_size):
    pcm = make_noise(5001)
    content = bytearray(write_pcm(tmp_path / "x.wav", pcm).read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", riff_size), struct.pack("<I", data_size)
    np.testing.assert_array_equal(read_audio(io.BytesIO(content)), pcm[:, 0] / 32768)


@pytest.mark.parametrize(("declared", "available"), [(3600 * 32000, 1000), (1_500_000_000, 1_400_000_000)])
def test_long_truncated_wav_is_rejected(tmp_path, declared, available):
    path = write_pcm(tmp_path / "x.wav", make_noise(500))
    with path.open("r+b") as file:
        file.seek(40)
        file.write(struct.pack("<I", declared))
        file.truncate(44 + available)  # A sparse file.
    assert f"{available} of the {declared} bytes" in get_read_error(path)


@pytest.mark.parametrize(
    ("container", "codec"),
    [
        ("aiff", "pcm_s16be"),
        ("au", "pcm_s16be"),
        ("caf", "pcm_s16le"),
        ("w64", "pcm_s16le"),
        ("matroska", "flac"),
        ("webm", "libopus"),
        ("3gp", "aac"),
    ],
)
def test_container_is_read_by_content_and_truncation_is_rejected(tmp_path, container, codec):
    options = STREAMABLE if container == "3gp" else None  # Otherwise its last bytes are optional metadata.
    path = encode_file(tmp_path / "x.txt", container, codec, make_tones(16000), 16000, options=options)
    x, content = read_audio(path), path.read_bytes()
    assert 16000 <= len(x) <= 16384 and compute_snr(x, make_tones(16000)) > 15
    for size in np.linspace(30, len(content) - 4, 12, dtype=int):
        path.write_bytes(content[:size])
        assert "truncated" in get_read_error(path)


@pytest.mark.parametrize(
    ("container", "codec", "delay"),
    [("webm", "libopus", 0), ("caf", "pcm_s16le", 0), ("au", "pcm_s16be", 0), ("adts", "aac", 1024)],
)
def test_live_recording_without_duration_is_read(container, codec, delay):
    content = encode_file(Pipe(), container, codec, make_tones(16000), 16000).getvalue()
    assert compute_snr(read_audio(Pipe(content))[delay:], make_tones(16000)) > 15


@pytest.mark.parametrize(("byte_format", "dtype"), [("01", "<i2"), ("10", ">i2")])
def test_nist_sphere_is_read_and_truncation_is_rejected(byte_format, dtype):
    pcm = make_noise(5001)[:, 0]
    header = (
        "NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i 5001\nsample_rate -i 16000\nsample_n_bytes -i 2\n"
        f"sample_byte_format -s2 {byte_format}\nend_head\n"
    )
    content = header.ljust(1024).encode() + pcm.astype(dtype).tobytes()
    np.testing.assert_array_equal(read_audio(io.BytesIO(content)), pcm / 32768)
    with pytest.raises(UserError, match="truncated"):
        read_audio(io.BytesIO(content[:-2]))
