"""Reading paths and file objects, and the limits on them."""

import io
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dgap_bench.audio import decoding, reading
from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_flac, write_audio
from dgap_bench.utils.errors import UserError
from helpers.audio import Pipe, encode_file, get_read_error, make_tones, write_pcm


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".ogg"])
def test_file_object_matches_path(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    write_audio(path, torch.from_numpy(make_tones(16000)))
    expected, content = read_audio(path=path), path.read_bytes()
    with path.open("rb") as file:
        for position in (0, 4, 500, len(content)):
            file.seek(position)
            assert torch.equal(read_audio(file), expected)
    for prefix in (b"", b"header", encode_flac(torch.zeros(9))):
        for stream_type in (io.BytesIO, Pipe):
            stream = stream_type(prefix + content)
            stream.read(len(prefix))
            assert torch.equal(read_audio(stream), expected)
    assert torch.equal(read_audio(SimpleNamespace(read=io.BytesIO(content).read)), expected)


def test_file_object_errors(monkeypatch):
    closed = io.BytesIO()
    closed.close()
    monkeypatch.setattr(reading, "MAX_BYTES", 2**21)
    for stream, cause in [
        (io.BytesIO(), "is empty"),
        (Pipe(encode_flac(torch.from_numpy(make_tones(16000)))[:-500]), "is truncated"),
        (io.StringIO("text"), "is not a binary file object"),
        (closed, "is closed"),
        (SimpleNamespace(read=bytes), "is larger than the limit"),  # An endless stream of zeros.
    ]:
        with pytest.raises(UserError, match=f"^<stream>: {cause}"):
            read_audio(stream)
    with pytest.raises(TypeError, match="not bytes"):
        read_audio(b"RIFF")


@pytest.mark.parametrize("name", ["concat:a.wav|a.wav", "data:,x", "file:a.wav", "%03d.png", "é 声.m3u8", "\udce9.wav"])
def test_file_name_is_not_parsed_as_url_or_pattern(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_audio("a.wav", torch.zeros(9))
    (tmp_path / name).write_bytes(encode_flac(torch.full((7,), 0.5)))
    assert read_audio(name).tolist() == [0.5] * 7


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.wav", "ffconcat version 1.0\nfile a.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.mp3\n#EXT-X-ENDLIST\n"),
        ("page.mp3", "<html>Not found</html>\n" * 200),
    ],
)
def test_playlists_and_text_are_rejected(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    write_audio("a.mp3", torch.zeros(16000))
    (tmp_path / name).write_text(text)
    assert "is not WAV, FLAC" in get_read_error(name)


def test_missing_empty_and_special_files_are_rejected(tmp_path):
    (tmp_path / "empty.wav").touch()
    os.mkfifo(tmp_path / "pipe.wav")
    assert "No such file" in get_read_error(tmp_path / "missing.wav")
    assert get_read_error(tmp_path / "empty.wav") == "is empty"
    assert "directory" in get_read_error(tmp_path)
    assert "pipe" in get_read_error(tmp_path / "pipe.wav")
    assert get_read_error(write_pcm(tmp_path / "header.wav", np.zeros((0, 1)))) == "has no samples"


def test_duration_rate_and_size_limits_are_enforced(tmp_path, monkeypatch):
    header = bytearray(encode_flac(torch.zeros(100)))
    header[22:26] = (3 * 3600 * 16000).to_bytes(4)
    (tmp_path / "long.flac").write_bytes(header)
    assert "limit of 2 hours" in get_read_error(tmp_path / "long.flac")
    assert "sample rate of 1 Hz" in get_read_error(write_pcm(tmp_path / "slow.wav", np.zeros((50, 1)), rate=1))
    (tmp_path / "streamed.flac").write_bytes(encode_file(Pipe(), "flac", "flac", make_tones(16000), 16000).getvalue())
    monkeypatch.setattr(decoding, "MAX_SECONDS", 0.5)
    assert "longer than the limit" in get_read_error(tmp_path / "streamed.flac")
    monkeypatch.setattr(reading, "MAX_BYTES", 100)
    assert "larger than the limit" in get_read_error(tmp_path / "streamed.flac")
