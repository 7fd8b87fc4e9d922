"""Decoding an open audio file to 16 kHz mono, one frame at a time."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
import av.filter
import numpy as np
from numpy.typing import DTypeLike, NDArray

from dgap_bench.audio import MAX_PEAK, PCM_SCALE, SAMPLE_RATE, Samples
from dgap_bench.audio.containers import DEMUXERS, AudioDecodeError, guess_demuxer, read_declared_length
from dgap_bench.audio.downmix import PolarityAligner

Downmix = Callable[[Iterable[av.AudioFrame], int, int], Iterator[Samples]]
"""(frames, channel_count, sample_rate) → mono blocks at `sample_rate`."""

MAX_SECONDS = 2 * 3600
MIN_RATE, MAX_RATE = 1000, 768_000
# FFmpeg's sample format: (dtype, offset, full scale).
SAMPLE_FORMATS = {
    "u8": (np.uint8, 2**7, 2**7),
    "s16": (np.int16, 0, PCM_SCALE),
    "s32": (np.int32, 0, 2**31),
    "s64": (np.int64, 0, 2**63),
    "flt": (np.float32, 0, 1),
    "dbl": (np.float64, 0, 1),
}
# These demuxers may flag the last packet of a complete file as corrupt. `read_declared_length` detects truncation.
UNFRAMED_FORMATS = {"wav", "w64", "caf", "aiff", "au", "nistsphere", "mp3"}
NON_AUDIO_PREFIXES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS", bytes(4))
# FFmpeg's default filter rolls off below 7 kHz, and detectors use the band above that.
RESAMPLER_OPTIONS = f"{SAMPLE_RATE}:filter_size=256:cutoff=0.99"


def decode_audio(file: BinaryIO) -> Samples:
    """Decode the seekable `file` to 16 kHz mono. It is decoded twice only if the mean of its channels cancels."""
    aligners: list[PolarityAligner] = []  # One per sequence of frames with the same channel count and sample rate.

    def average_channels(frames: Iterable[av.AudioFrame], channel_count: int, sample_rate: int) -> Iterator[Samples]:
        aligners.append(aligner := PolarityAligner(channel_count, sample_rate))
        for frame in frames:
            values = _read_channels(frame, channel_count)
            aligner.add_frame(values)
            yield _scale_samples(values.mean(0), frame)

    def align_channels(frames: Iterable[av.AudioFrame], channel_count: int, sample_rate: int) -> Iterator[Samples]:
        return aligners.pop(0).downmix(_scale_samples(_read_channels(frame, channel_count), frame) for frame in frames)

    samples = _decode_pass(file, average_channels)
    if sum(aligner.finish() for aligner in aligners):
        del samples
        samples = _decode_pass(file, align_channels)
    return samples


def _decode_pass(file: BinaryIO, downmix: Downmix) -> Samples:
    file.seek(0)
    reader = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)  # Hides the name from FFmpeg.
    options = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
    with av.open(reader, "r", guess_demuxer(file), container_options=options) as container:
        if not container.streams.audio:
            raise AudioDecodeError("has no audio track, or is truncated before it")
        stream = container.streams.audio[0]
        if stream.codec_context is None or not stream.codec_context.rate:
            raise AudioDecodeError("is truncated or corrupt, or uses an unknown codec")
        declared = read_declared_length(file, stream, MAX_SECONDS)
        _check_duration(declared.seconds)
        blocks = _convert_frames(_decode_frames(container, stream), downmix)
        samples = np.concatenate([np.empty(0, np.float32), *blocks])
    if (missing := declared.seconds - len(samples) / SAMPLE_RATE) > declared.padding + 0.5 / SAMPLE_RATE:
        raise AudioDecodeError(f"is truncated or corrupt: it lacks {missing:.3g} of its {declared.seconds:.3g} s")
    if not len(samples):
        raise AudioDecodeError("has no samples")
    return samples.clip(-1, 1, out=samples)


def _check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise AudioDecodeError(f"is longer than the limit of {MAX_SECONDS / 3600:g} hours; split it")


def _decode_frames(container: av.container.InputContainer, stream: av.AudioStream) -> Iterator[av.AudioFrame]:
    demuxer = container.format.name
    if demuxer == "flac":
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
    stream.codec_context.thread_count = 1
    seconds = 0.0
    for packet in container.demux(stream):
        if packet.is_corrupt and demuxer not in UNFRAMED_FORMATS:
            raise AudioDecodeError("is truncated or corrupt: a packet is incomplete")
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if demuxer in ("mp3", "aac") and bytes(packet).startswith(NON_AUDIO_PREFIXES):
                continue
            raise AudioDecodeError(f"is truncated or corrupt after {seconds:.3g} s") from None
        for frame in frames:
            if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
                raise AudioDecodeError(f"has a sample rate of {frame.sample_rate} Hz, outside {MIN_RATE} to {MAX_RATE}")
            seconds += frame.samples / frame.sample_rate
            _check_duration(seconds)  # The header's length may be absent or wrong.
            yield frame


def _convert_frames(frames: Iterable[av.AudioFrame], downmix: Downmix) -> Iterator[Samples]:
    """Yield `frames` as 16 kHz mono blocks. The rate and channel count can change within concatenated files."""
    for sample_rate, segment in itertools.groupby(frames, lambda frame: frame.sample_rate):
        mono = _convert_to_mono(segment, sample_rate, downmix)
        yield from mono if sample_rate == SAMPLE_RATE else [_resample(mono, sample_rate)]


def _convert_to_mono(frames: Iterable[av.AudioFrame], sample_rate: int, downmix: Downmix) -> Iterator[Samples]:
    for channel_count, segment in itertools.groupby(frames, lambda frame: frame.layout.nb_channels):
        if channel_count == 1:
            yield from (_scale_samples(_read_channels(frame, 1)[0], frame) for frame in segment)
        else:
            yield from filter(len, downmix(segment, channel_count, sample_rate))


def _read_channels(frame: av.AudioFrame, channel_count: int) -> Samples:
    """Return a copy of `frame` with shape (channels, samples), at the scale and offset of its sample format."""
    dtype, _, scale = SAMPLE_FORMATS[frame.format.name.removesuffix("p")]
    if frame.format.is_planar:
        values = np.stack([_get_plane(frame, index, dtype, frame.samples) for index in range(channel_count)])
    else:
        values = _get_plane(frame, 0, dtype, frame.samples * channel_count).reshape(-1, channel_count).T
    if scale == 1 and not (peak := np.abs(values).max(initial=0)) <= MAX_PEAK:
        cause = f"reach {peak:.3g}, but full scale is 1" if np.isfinite(peak) else "are NaN or infinite"
        raise AudioDecodeError(f"has samples that {cause}")
    return values.astype(np.float32, order="C")


def _scale_samples(values: Samples, frame: av.AudioFrame) -> Samples:
    """Map `values` in place from the range of `frame`'s sample format to [-1, 1]."""
    _, offset, scale = SAMPLE_FORMATS[frame.format.name.removesuffix("p")]
    if offset:
        values -= offset
    if scale != 1:
        values *= 1 / scale
    return values


def _get_plane(frame: av.AudioFrame, index: int, dtype: DTypeLike, count: int) -> NDArray[Any]:
    """Return a view of `count` samples. `frame.planes` needs a null terminator, which 8 channels overwrite."""
    plane: Any = av.audio.plane.AudioPlane(frame, index)
    return np.frombuffer(plane, dtype, count)


def _resample(blocks: Iterable[Samples], rate: int) -> Samples:
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate))
    graph.link_nodes(source, graph.add("aresample", RESAMPLER_OPTIONS), graph.add("abuffersink")).configure()
    # Trailing silence flushes the filter, which outputs nothing for a clip shorter than its kernel.
    silence = np.zeros(max(rate // 50, 512), np.float32)
    input_length, output = 0, []
    for block in itertools.chain(blocks, [silence]):
        frame = av.AudioFrame.from_ndarray(block[None], format="flt", layout="mono")
        frame.sample_rate = rate
        graph.push(frame)
        input_length += len(block)
        with suppress(av.BlockingIOError):
            while True:
                resampled = graph.pull()
                assert isinstance(resampled, av.AudioFrame)
                output.append(_get_plane(resampled, 0, np.float32, resampled.samples).copy())
    return np.concatenate(output)[: math.ceil(Fraction((input_length - len(silence)) * SAMPLE_RATE, rate))]
