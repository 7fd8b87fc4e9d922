"""Paths in suite files, which must work on both Windows and POSIX."""

import os
from collections.abc import Collection
from pathlib import Path

from dgap_bench.utils.errors import UserError


def join_path(root: Path, relative_path: str) -> Path:
    """Return `root / relative_path`. A backslash is a separator, unless a file has one in its name."""
    literal_path = root / relative_path
    if "\\" not in relative_path or os.path.lexists(literal_path):
        return literal_path
    return root / relative_path.replace("\\", "/")


def format_relative_path(path: str, start: str) -> str:
    """Return `path` with forward slashes: relative to the directory `start`, or absolute if it is on another drive."""
    try:
        return os.path.relpath(path, start).replace(os.path.sep, "/")
    except ValueError:
        return path.replace(os.path.sep, "/")


def find_common_directory(base: str, directories: Collection[str]) -> str:
    """Return the deepest ancestor of all absolute `directories`, and of `base` too if that is on their drive."""
    drives = {os.path.splitdrive(directory)[0].lower() for directory in directories}
    if len(drives) > 1:
        cause = f"the audio is on the drives {' and '.join(sorted(drives))}, but a suite has one data directory"
        raise UserError(f"{cause}; move it to one drive, or link it there with mklink /J")
    is_same_drive = os.path.splitdrive(base)[0].lower() in drives
    return os.path.commonpath([base, *directories] if is_same_drive else list(directories))
