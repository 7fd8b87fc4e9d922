"""Resumable downloads. The target path only ever holds a complete file that has passed its check."""

import hashlib
import itertools
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import filelock
import requests
from tqdm import tqdm

from dgap_bench.utils.errors import UserError, format_error

TIMEOUT = 60  # Seconds without a byte from the server.
CHUNK_SIZE = 2**14  # Bytes. A broken connection loses at most one chunk.
MAX_EXTRACTED_BYTES = 20 * 10**9

Verify = Callable[[Path], object]
"""Raises UserError if the file is not the expected one."""
Extract = Callable[[Path, Path], Path]
"""Extracts an archive into a directory, and returns the path to move to the target."""


def download_file(url: str, target: Path, verify: Verify, extract: Extract | None = None) -> Path | None:
    """Download `url` to `target`, resuming from `TARGET.dgap-partial` if an earlier call left it.

    A file at `target` is renamed once its replacement has passed `verify`. Return its new path, or None.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_file = target.with_name(f"{target.name}.dgap-partial")
    try:
        with _lock_target(target):
            _download_verified(url, partial_file, verify)
            with tempfile.TemporaryDirectory(prefix=".download-", dir=target.parent) as scratch_directory:
                source = extract(partial_file, Path(scratch_directory)) if extract else partial_file
                backup = _vacate_target(target)
                source.replace(target)
            partial_file.unlink(missing_ok=True)
            return backup
    except UserError as error:
        partial_file.unlink(missing_ok=True)
        raise OSError(f"{url} is not a valid {target.name}, and the download was deleted: {error}") from error


@contextmanager
def _lock_target(target: Path) -> Iterator[None]:
    """Hold an inter-process lock on `target`, so that two downloads never append to one partial file."""
    lock_path = target.with_name(f".{target.name}.lock")
    try:
        lock = filelock.FileLock(lock_path).acquire(blocking=False)
    except filelock.Timeout as error:
        raise OSError(f"another process is downloading {target}") from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot unlink an open file.
                lock_path.unlink()


def _download_verified(url: str, partial_file: Path, verify: Verify) -> None:
    """Complete `partial_file`. If a resumed file fails `verify`, it was stale or corrupt, so restart from byte 0."""
    is_resumed = _transfer_remainder(url, partial_file)
    try:
        verify(partial_file)
    except UserError:
        if not is_resumed:
            raise
        partial_file.unlink()
        _transfer_remainder(url, partial_file)
        verify(partial_file)


def _transfer_remainder(url: str, partial_file: Path) -> bool:
    """Request the bytes that `partial_file` lacks. Return whether it still holds bytes from an earlier transfer."""
    offset = partial_file.stat().st_size if partial_file.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True  # The partial file is complete or too long, which its check decides.
            response.raise_for_status()
            return _write_response(response, partial_file, offset) > 0
    except OSError as error:
        advice = f"; run fetch again to resume from {partial_file}" if partial_file.exists() else ""
        raise OSError(f"{url} could not be downloaded completely: {format_error(error)[:300]}{advice}") from error


def _write_response(response: requests.Response, partial_file: Path, offset: int) -> int:
    """Write the body into `partial_file`, which has `offset` bytes, and return the position at which it starts."""
    start, total_size = 0, None  # Status 200 carries the whole file, whatever range was requested.
    if response.status_code == HTTPStatus.PARTIAL_CONTENT:
        content_range = response.headers.get("Content-Range", "")
        match = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", content_range)
        if not match or int(match[1]) > offset:
            raise OSError(f"the server answered a request from byte {offset} with Content-Range {content_range!r}")
        start, total_size = int(match[1]), int(match[2]) if match[2] else None
    chunks = response.iter_content(CHUNK_SIZE)
    first_chunk = next(chunks, b"")
    # Checked before the truncation, so that a quota page does not discard the bytes already downloaded.
    if start == 0 and first_chunk.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        raise OSError("the server sent a web page")
    length = response.headers.get("Content-Length", "")
    progress_total = start + int(length) if length.isdecimal() else None
    progress = tqdm(initial=start, total=progress_total, unit="B", unit_scale=True, disable=None)
    with progress, partial_file.open("ab") as file:
        file.truncate(start)
        for chunk in itertools.chain([first_chunk], chunks):
            progress.update(file.write(chunk))
    if total_size and (size := partial_file.stat().st_size) < total_size:
        raise OSError(f"the server stopped at byte {size} of {total_size}")
    return start


def _vacate_target(target: Path) -> Path | None:
    """Remove an empty directory at `target`, or rename a file there to an unused name and return that."""
    if target.is_dir():
        target.rmdir()
    elif target.exists():
        backups = (target.with_name(f"{target.name}.backup-{number}") for number in itertools.count(1))
        return target.rename(next(path for path in backups if not path.exists()))
    return None


def verify_md5(file: Path, expected_size: int, expected_md5: str) -> None:
    """Raise UserError unless `file` has `expected_size` bytes and the hex digest `expected_md5`."""
    if (size := file.stat().st_size) != expected_size:
        raise UserError(f"it has {size:,} bytes, not {expected_size:,}")
    with file.open("rb") as content:
        md5 = hashlib.file_digest(content, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if md5 != expected_md5:
        raise UserError(f"its MD5 is {md5}, not {expected_md5}")


def extract_archive(archive: Path, directory_name: str, output_directory: Path) -> Path:
    """Extract `directory_name` from the zip `archive` into `output_directory`, verify its CRCs, and return its path."""
    try:
        with zipfile.ZipFile(archive) as zip_file:
            for name in zip_file.namelist():
                if ".." in (parts := PurePosixPath(name.replace("\\", "/")).parts) or parts[:1] == ("/",):
                    raise UserError(f"its member {name!r} is outside the output directory")
            members = [member for member in zip_file.infolist() if member.filename.startswith(f"{directory_name}/")]
            size = sum(member.file_size for member in members)
            max_size = min(MAX_EXTRACTED_BYTES, shutil.disk_usage(archive).free)
            if size > max_size:  # Not a UserError: the archive is valid, and is kept.
                raise OSError(f"{archive} needs {size / 1e9:.1f} GB, but {max_size / 1e9:.1f} GB are available")
            zip_file.extractall(output_directory, members)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"it is not a valid zip archive ({error})") from error
    return output_directory / directory_name
