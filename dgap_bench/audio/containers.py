"""The lengths that audio containers declare. They detect truncation, which FFmpeg does not report."""

import math
import os
import re
from typing import BinaryIO, NamedTuple

import av

# Excludes playlists, which open other files.
DEMUXERS = "wav,w64,flac,mp3,ogg,mov,matroska,nistsphere,aiff,caf,au,aac,amr"
FORMAT_NAMES = "WAV, FLAC, MP3, Ogg, MP4, WebM, Matroska, AAC, AMR, AIFF, CAF, AU or NIST SPHERE"
FILE_SIGNATURE = re.compile(
    rb"RIF[FX]|RF64|BW64|riff|fLaC|ID3|OggS\0\x02|....ftyp|\x1aE\xdf\xa3|NIST_1A|FORM|caff|\.snd|#!AMR", re.DOTALL
)
# The data sizes that FFmpeg, LAME, SoX and arecord write when they stream to a pipe.
UNKNOWN_WAV_SIZES = (0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x7FFFEFFF, 0x7FFFEFFC, 0x80000000)
MIN_PLACEHOLDER_BYTES = 999_999_999  # Other streaming encoders declare an arbitrary size of at least this.
MAX_OGG_PAGE_BYTES = 27 + 255 + 255 * 255
MP3_FRAME_COUNT = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\x01\x03\x05\x07\x09\x0b\x0d\x0f]|VBRI.{10})(.{4})", re.DOTALL)


class AudioDecodeError(Exception):
    """An audio file cannot be decoded. The message is a predicate, which `read_audio` appends to the file name."""


class DeclaredLength(NamedTuple):
    """The duration in a container's header, and its tolerance, in seconds."""

    seconds: float  # 0 if the header has none.
    padding: float  # A complete file may be this much shorter, because of its codec's delay and padding.


def guess_demuxer(file: BinaryIO) -> str | None:
    """Return "mp3" if `file` starts with an MP3 frame, else None. FFmpeg misses an untagged MP3 of a few frames."""
    sync = int.from_bytes(file.read(2)) & 0xFFE6
    file.seek(0)
    return "mp3" if sync == 0xFFE2 else None


def read_declared_length(file: BinaryIO, stream: av.AudioStream, max_seconds: float) -> DeclaredLength:
    """Return the length of `stream` in the header of `file`. Raise AudioDecodeError if its structure shows truncation.

    In formats that streaming encoders write with a placeholder size, a length above `max_seconds` counts as one.
    """
    seconds = float((stream.duration or 0) * (stream.time_base or 0))
    rate, position = stream.codec_context.rate, file.tell()
    try:
        match stream.container.format.name:
            case "flac":
                return DeclaredLength(seconds, 0)
            case "wav":
                _check_wav(file, (stream.codec_context.bit_rate or math.inf) / 8 * max_seconds)
                return DeclaredLength(seconds, seconds)  # Compressed WAVs miscount samples. The byte check is exact.
            case "mp3":
                samples_per_frame = 1152 if rate >= 32000 else 576
                return DeclaredLength(_read_mp3_frame_count(file) * samples_per_frame / rate, 3456 / rate)
            case "ogg":
                _check_ogg(file)
            case "aiff" | "au" | "nistsphere":
                if seconds > max_seconds:
                    return DeclaredLength(0, 0)
                if stream.codec_context.name.startswith("pcm_"):
                    return DeclaredLength(seconds, 0)
            case "w64":
                file.seek(16)
                _check_size(file, 0, int.from_bytes(file.read(8), "little"))
            case "caf":
                _check_caf(file)
            case "mov,mp4,m4a,3gp,3g2,mj2":
                _check_mp4(file)
            case "matroska,webm":
                _check_matroska(file)
            case "aac" | "amr":
                return DeclaredLength(0, 0)  # FFmpeg's duration is an estimate from the bit rate.
        return DeclaredLength(seconds, 4096 / rate)
    finally:
        file.seek(position)


def _check_size(file: BinaryIO, start: int, size: int) -> None:
    """Raise AudioDecodeError unless `file` holds `size` bytes from the offset `start`."""
    if (available := file.seek(0, os.SEEK_END) - start) < size:
        raise AudioDecodeError(f"is truncated: it has {available} of the {size} bytes that its header declares")


def _check_wav(file: BinaryIO, max_bytes: float) -> None:
    """Check the data chunk's size, unless it is a placeholder: huge or above `max_bytes`, and mostly absent."""
    end = file.seek(0, os.SEEK_END)
    file.seek(0)
    is_big_endian = file.read(12).startswith(b"RIFX")
    rf64_size = None
    while len(chunk := file.read(8)) == 8:
        size, start = int.from_bytes(chunk[4:], "big" if is_big_endian else "little"), file.tell()
        if chunk.startswith(b"ds64"):
            rf64_size = int.from_bytes(file.read(16)[8:], "little")
        elif chunk.startswith(b"data"):
            size = rf64_size or size
            is_placeholder = size >= min(MIN_PLACEHOLDER_BYTES, max_bytes) and size > 2 * (end - start)
            if not is_placeholder and size not in UNKNOWN_WAV_SIZES:
                _check_size(file, start, size)
            return
        file.seek(start + size + size % 2)


def _check_caf(file: BinaryIO) -> None:
    file.seek(8)
    while len(chunk := file.read(12)) == 12:
        size = int.from_bytes(chunk[4:], signed=True)  # -1 in a streamed file.
        if chunk.startswith(b"data") or size < 0:
            _check_size(file, file.tell(), size)
            return
        file.seek(size, os.SEEK_CUR)


def _check_mp4(file: BinaryIO) -> None:
    """Check the size of each top-level `mdat` box. A size of 0 extends to the end, and 1 announces a 64-bit size."""
    start, end = 0, file.seek(0, os.SEEK_END)
    while start + 8 <= end:
        file.seek(start)
        header = file.read(16)
        size = int.from_bytes(header[8:] if header.startswith(b"\0\0\0\1") else header[:4])
        if size < 8:
            return
        if header[4:8] == b"mdat":
            _check_size(file, start, size)
        start += size


def _check_matroska(file: BinaryIO) -> None:
    """Check the size of the Segment element. It is an EBML integer, with all bits set in a live recording."""
    file.seek(0)
    before, segment_id, after = file.read(1024).partition(b"\x18\x53\x80\x67")
    if after:
        width = 9 - after[0].bit_length()
        unknown_size = (1 << 7 * width) - 1
        if (size := int.from_bytes(after[:width]) & unknown_size) != unknown_size:
            _check_size(file, len(before + segment_id) + width, size)


def _read_mp3_frame_count(file: BinaryIO) -> int:
    """Return the frame count in a Xing or VBRI header, or 0. FFmpeg's duration may be estimated from the bit rate."""
    file.seek(0)
    while (header := file.read(64)).startswith(b"ID3"):
        size = sum(byte << shift for byte, shift in zip(header[6:10], (21, 14, 7, 0), strict=False))
        file.seek(10 + size - len(header), os.SEEK_CUR)
    count = MP3_FRAME_COUNT.search(header)
    return int.from_bytes(count[1]) if count else 0


def _check_ogg(file: BinaryIO) -> None:
    """Voice recorders often omit the end-of-stream flag, so only an incomplete last page counts as truncation."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - MAX_OGG_PAGE_BYTES))
    page = b"OggS\0" + file.read().rpartition(b"OggS\0")[2]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise AudioDecodeError("is truncated: its last Ogg page is incomplete")
