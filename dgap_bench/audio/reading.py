"""Reading any audio file as 16 kHz mono."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast
lazy from tempfile import SpooledTemporaryFile

import av
import torch

from dgap_bench.audio.containers import FILE_SIGNATURE, FORMAT_NAMES, AudioDecodeError
from dgap_bench.audio.decoding import decode_audio
from dgap_bench.utils.errors import UserError

MAX_BYTES = 4 * 2**30
CHUNK_BYTES = 2**20
MAX_MEMORY_BYTES = 64 * 2**20  # A longer stream is buffered in a temporary file.


def read_audio(path: str | os.PathLike[str] | BinaryIO) -> torch.Tensor:
    """Return a float32 tensor (samples,) in [-1, 1] at 16 kHz: the mean of the polarity-aligned channels.

    `path` is a path or a binary file object, which is read to its end and left open. A seekable object is read from
    byte 0, unless an audio file's header starts at its current position.
    """
    if isinstance(path, str | os.PathLike):
        name, source = str(path), _open_path(Path(path))
    elif hasattr(path, "read"):
        name, source = str(getattr(path, "name", None) or "<stream>"), _buffer_stream(path)
    else:
        raise TypeError(f"path must be a path or a binary file object such as io.BytesIO, not {type(path).__name__}")
    try:
        with source as file:
            size = file.seek(0, os.SEEK_END)
            if not size:
                raise AudioDecodeError("is empty")
            if size > MAX_BYTES:
                raise AudioDecodeError(f"is larger than the limit of {MAX_BYTES >> 30} GiB; split it")
            return torch.from_numpy(decode_audio(file))
    except AudioDecodeError as error:
        raise UserError(f"{name}: {error}") from None
    except av.FFmpegError as error:
        raise UserError(f"{name}: is truncated or corrupt, or is not {FORMAT_NAMES} audio") from error
    except OSError as error:
        raise UserError(f"{name}: cannot be read: {error.strerror or error}") from error


@contextmanager
def _open_path(path: Path) -> Iterator[BinaryIO]:
    if not stat.S_ISREG(path.stat().st_mode):
        raise AudioDecodeError("is a directory, pipe or device, not a regular file")
    with path.open("rb", buffering=0) as file:
        yield file


@contextmanager
def _buffer_stream(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Yield a seekable copy of `stream`, which ends at most one chunk after `MAX_BYTES`."""
    if getattr(stream, "closed", False):
        raise AudioDecodeError("is closed")
    if not isinstance(stream.read(0), bytes):
        raise AudioDecodeError("is not a binary file object; open it with mode 'rb'")
    if hasattr(stream, "seekable") and stream.seekable() and (position := stream.tell()):
        stream.seek(position if FILE_SIGNATURE.match(stream.read(16)) else 0)
    with SpooledTemporaryFile(MAX_MEMORY_BYTES) as buffer:
        while buffer.tell() <= MAX_BYTES and (chunk := stream.read(CHUNK_BYTES)) != b"":
            if chunk is None:
                raise AudioDecodeError("is a non-blocking stream with no data available")
            buffer.write(chunk)
        yield cast(BinaryIO, buffer)
