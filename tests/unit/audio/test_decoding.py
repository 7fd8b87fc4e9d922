"""Decoding and resampling each format."""

import hashlib
import io
import struct
import tracemalloc

import av
import numpy as np
import pytest
import torch

from dgap_bench.audio.discovery import list_audio_files
from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_packets, write_audio
from helpers.audio import (
    LOSSLESS,
    LOSSY,
    compute_snr,
    encode_file,
    get_read_error,
    make_tones,
    write_pcm,
)


@pytest.mark.parametrize(("container", "codec"), [*LOSSLESS, *LOSSY, ("ogg", "vorbis"), ("ipod", "alac")])
@pytest.mark.parametrize("rate", [8000, 48000])
def test_formats_decode_to_same_signal(tmp_path, container, codec, rate):
    x = read_audio(encode_file(tmp_path / "misnamed.txt", container, codec, make_tones(rate), rate, "stereo"))
    assert 0 <= len(x) - 16000 <= (2048 if codec in ("aac", "vorbis") else 0)
    assert compute_snr(x, make_tones(16000)) > (70 if (container, codec) in LOSSLESS else 15)


@pytest.mark.parametrize("rate", [11025, 22050, 44100, 44101, 192000])
@pytest.mark.parametrize("length", [1, 441, 20000])
def test_resampling_preserves_duration(tmp_path, rate, length):
    x = read_audio(write_pcm(tmp_path / "x.wav", np.full((length, 1), 1000), rate))
    assert len(x) == -(-length * 16000 // rate)


def test_resampling_preserves_passband_without_aliasing(tmp_path):
    x = read_audio(encode_file(tmp_path / "x.wav", "wav", "pcm_f32le", make_tones(44100, 1, (7700, 8300)), 44100))
    assert compute_snr(x, make_tones(16000, 1, (7700,))) > 60


def test_eight_planar_channels(tmp_path):
    x = read_audio(encode_file(tmp_path / "x.m4a", "ipod", "alac", make_tones(16000), 16000, "7.1(wide)"))
    assert compute_snr(x, make_tones(16000)) > 70


def test_amr_is_read():
    frame = b"\x3c" + bytes(range(31))  # 20 ms at 12.2 kbit/s.
    assert len(read_audio(io.BytesIO(b"#!AMR\n" + frame * 50))) == 16000


@pytest.mark.parametrize(("name", "video_codec", "codec"), [("x.mp4", "mpeg4", "aac"), ("x.webm", "libvpx", "libopus")])
def test_audio_track_of_longer_video_is_read(tmp_path, name, video_codec, codec):
    frame = av.AudioFrame.from_ndarray(make_tones(16000)[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = 16000, 0
    with av.open(tmp_path / name, "w") as container:
        video = container.add_stream(video_codec, rate=2, width=16, height=16)
        audio = container.add_stream(codec, rate=16000, layout="mono")
        for image in [*(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8)) for _ in range(6)), None]:
            container.mux(video.encode(image))
        container.mux(encode_packets(frame, audio))
    [path] = list_audio_files(tmp_path)
    assert compute_snr(read_audio(path), make_tones(16000)) > 15


def test_non_utf8_metadata_is_ignored(tmp_path):
    content = write_pcm(tmp_path / "x.wav", np.full((500, 1), 1000)).read_bytes()
    title = b"LIST" + struct.pack("<I4s4sI", 18, b"INFO", b"INAM", 6) + b"caf\xe9\0\0"
    (tmp_path / "x.wav").write_bytes(content[:36] + title + content[36:])
    assert len(read_audio(tmp_path / "x.wav")) == 500


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".ogg"])
def test_trailing_tag_is_ignored(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    write_audio(path, torch.from_numpy(make_tones(16000)))
    expected = read_audio(path)
    path.write_bytes(path.read_bytes() + b"TAG" + b"caf\xe9".ljust(125, b"\0"))
    assert torch.equal(read_audio(path), expected)


def test_concatenated_padded_and_untagged_mp3s_are_read(tmp_path):
    def encode_mp3(rate, seconds, layout="mono", **options):
        return encode_file(
            tmp_path / "x", "mp3", "libmp3lame", make_tones(rate, seconds), rate, layout, options
        ).read_bytes()

    joined, padded = encode_mp3(44100, 1, "stereo") + encode_mp3(22050, 1), encode_mp3(44100, 1) + bytes(2000)
    for content, seconds in [
        (joined, 2),
        (padded, 1),
        (encode_mp3(16000, 0.01, write_xing="0", id3v2_version="0"), 0.01),
    ]:
        (tmp_path / "x").write_bytes(content)
        assert 0 <= len(read_audio(tmp_path / "x")) / 16000 - seconds < 0.15


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (32767, "full scale is 1")])
def test_out_of_range_samples_are_rejected(tmp_path, value, cause):
    assert cause in get_read_error(encode_file(tmp_path / "x.wav", "wav", "pcm_f32le", np.float32([0, value]), 16000))


def test_overshoot_is_clipped(tmp_path):
    path = encode_file(tmp_path / "x.wav", "wav", "pcm_f32le", np.float32([1.5, -3, 0.25]), 16000)
    assert read_audio(path).tolist() == [1, -1, 0.25]


def test_peak_memory_is_proportional_to_output(tmp_path):
    path = write_pcm(tmp_path / "x.wav", np.zeros((96000 * 10, 4), np.int16), 96000)
    tracemalloc.start()
    x = read_audio(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_asvspoof_flacs_match_header_md5(reference):
    paths = list_audio_files(reference / "inputs/asvspoof2021") + list_audio_files(reference / "LA")[::40]
    assert len(paths) > 3
    for path in paths:
        pcm = (read_audio(path).numpy() * 32768).astype("<i2")
        assert hashlib.md5(pcm).digest() == path.read_bytes()[26:42]
