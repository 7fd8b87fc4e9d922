"""Transmission channels: codecs that audio passes through before the defense."""

import io

import torch
from torch import Tensor
from torch.nn import functional as F

from dgap_bench.audio.decoding import decode_audio
from dgap_bench.audio.writing import Encoding, encode_audio

CHANNELS = {
    "g711-ulaw": Encoding("wav", "pcm_mulaw", sample_rate=8000),
    "g711-alaw": Encoding("wav", "pcm_alaw", sample_rate=8000),
    "opus": Encoding("ogg", "libopus", bit_rate=16_000),
    "mp3": Encoding("mp3", "libmp3lame", bit_rate=32_000),
}
FLUSH_SAMPLE_COUNT = 2048  # Trailing silence that flushes any resampler and codec.


def apply_codec(x: Tensor, channel: str) -> Tensor:
    """Return `x` (samples,) after encoding and decoding by `channel`, with the same rate, length and alignment."""
    decoded = decode_audio(io.BytesIO(encode_audio(F.pad(x, (0, FLUSH_SAMPLE_COUNT)), CHANNELS[channel])))
    return torch.from_numpy(decoded[: len(x)])
