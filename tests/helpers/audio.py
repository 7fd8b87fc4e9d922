"""Making and comparing audio files."""

import io
import wave

import av
import numpy as np
import pytest

from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_packets
from dgap_bench.utils.errors import UserError

LOSSLESS = [("wav", f"pcm_{kind}") for kind in ("s16le", "s24le", "s32le", "f32le", "f64le")] + [("flac", "flac")]
LOSSY = [("wav", "pcm_u8"), ("wav", "pcm_mulaw"), ("mp3", "libmp3lame"), ("ogg", "libopus"), ("ipod", "aac")]
STREAMABLE = {"movflags": "faststart"}


def make_tones(rate, seconds=1.0, frequencies=(220, 1330)):
    time = np.arange(round(rate * seconds)) / rate
    return sum(0.3 * np.sin(2 * np.pi * frequency * time) for frequency in frequencies).astype(np.float32)


def make_noise(sample_count, channel_count=1):
    return np.random.default_rng(0).integers(-9000, 9000, (sample_count, channel_count))


def encode_file(path, container_name, codec, x, rate, layout="mono", options=None, gains=None):
    interleaved = np.outer(x, gains or [1] * av.AudioLayout(layout).nb_channels).astype(np.float32).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=layout)
    frame.sample_rate, frame.pts = rate, 0
    target = path if isinstance(path, io.IOBase) else str(path)
    with av.open(target, "w", format=container_name, container_options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout=layout, options={"strict": "experimental"})
        container.mux(encode_packets(frame, stream))
    return path


def write_pcm(path, pcm, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.astype("<i2").tobytes())
    return path


def compute_snr(x, expected):
    error = x.numpy()[: len(expected)] - expected
    return 10 * np.log10(np.sum(expected[400:-400] ** 2) / np.sum(error[400:-400] ** 2))


def get_read_error(path):
    """Return the cause in the one-line error that `read_audio` raises for `path`."""
    with pytest.raises(UserError) as caught:
        read_audio(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ") and "\n" not in message
    return message.removeprefix(f"{path}: ")


class Pipe(io.BytesIO):
    def seekable(self):
        return False
