"""Encoding 16 kHz mono audio at 16 bits."""

import io
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import torch

from dgap_bench.audio import PCM_SCALE, SAMPLE_RATE
from dgap_bench.audio.waveforms import check_float_dtype
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.io import write_bytes


class Encoding(NamedTuple):
    """An FFmpeg `container` and `codec`, with `sample_rate` in Hz and `bit_rate` in bit/s (None for the default)."""

    container: str
    codec: str
    sample_rate: int = SAMPLE_RATE
    bit_rate: int | None = None


ENCODINGS = {
    ".flac": Encoding("flac", "flac"),
    ".wav": Encoding("wav", "pcm_s16le"),
    ".mp3": Encoding("mp3", "libmp3lame"),
    ".m4a": Encoding("ipod", "aac"),
    ".ogg": Encoding("ogg", "libopus"),
    ".opus": Encoding("opus", "libopus"),
}


def write_audio(path: str | Path, x: torch.Tensor) -> None:
    """Write `x` (samples,) in the format that the suffix of `path` names. WAV and FLAC are lossless at 16 bits."""
    if (suffix := Path(path).suffix.lower()) not in ENCODINGS:
        raise UserError(f"{path}: cannot write audio with the suffix {suffix!r}; choose from: {', '.join(ENCODINGS)}")
    write_bytes(Path(path), encode_audio(x, ENCODINGS[suffix]))


def encode_flac(x: torch.Tensor) -> bytes:
    """Return `x` (samples,) as a FLAC file. Equal samples give equal bytes."""
    return encode_audio(x, ENCODINGS[".flac"])


def encode_audio(x: torch.Tensor, encoding: Encoding) -> bytes:
    """Return `x` (samples,), rounded and clipped to 16 bits, as a file in `encoding`."""
    check_float_dtype(x)
    samples = torch.as_tensor(x).detach().cpu().float().numpy()
    if samples.ndim != 1 or not samples.size:
        raise ValueError(f"audio to write must have a non-empty shape (samples,), but has shape {samples.shape}")
    if not np.isfinite(samples).all():
        raise ValueError("audio to write has NaN or infinite samples")
    pcm = np.rint(samples.clip(-1, 1 - 1 / PCM_SCALE) * PCM_SCALE).astype(np.int16)
    frame = av.AudioFrame.from_ndarray(pcm[None], format="s16", layout="mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=encoding.container, container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream(encoding.codec, rate=encoding.sample_rate, layout="mono")
        assert isinstance(stream, av.AudioStream)
        if encoding.bit_rate:
            stream.codec_context.bit_rate = encoding.bit_rate
        container.mux(encode_packets(frame, stream))
    return buffer.getvalue()


def encode_packets(frame: av.AudioFrame, stream: av.AudioStream) -> list[av.Packet[av.AudioStream]]:
    """Encode `frame` as the whole of `stream`, and return the packets."""
    packets = [*stream.encode(frame), *stream.encode(None)]
    if stream.container.format.name == "mp3":
        # The encoder spreads its delay over two packets, but the header records only that of the first.
        skip_samples = packets[0].get_sidedata("skip_samples")
        memoryview(skip_samples)[:4] = stream.codec_context.initial_padding.to_bytes(4, "little")
        packets[0].set_sidedata(skip_samples)
    return packets
