"""Atomic file writes, text files and CSV formatting."""

import csv
import io
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dgap_bench.utils.errors import UserError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success, so that no reader sees a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating its parent directories."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 with no newline translation."""
    write_bytes(path, text.encode())


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path` without a byte order mark. Raise `UserError` if it is unreadable."""
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def format_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Return `header` and `rows` as CSV text, with spreadsheet formulas escaped."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(escape_csv_formula, row) for row in (header, *rows))
    return buffer.getvalue()


def escape_csv_formula(value: object) -> object:
    """Prefix `value` with an apostrophe if it is text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def check_path_is_new(path: Path) -> None:
    """Raise `UserError` if `path`, the value of --out, exists."""
    if path.exists():
        raise UserError(f"{path} already exists; choose another --out, or remove it")
