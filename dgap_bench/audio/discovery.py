"""Finding audio files."""

import os
from collections import Counter
from pathlib import Path

from dgap_bench.utils.errors import UserError, log
from dgap_bench.utils.schemas import MEDIA_SUFFIX

MAX_LISTED_SUFFIXES = 5


def list_audio_files(directory: str | Path) -> list[Path]:
    """Return the audio files at any depth under `directory`, sorted, and log a count of the skipped files."""
    audio_files: list[Path] = []
    skipped: Counter[str] = Counter()
    hidden_directory_count = 0
    visited: set[Path] = set()
    for parent, subdirectories, names in os.walk(directory, onerror=_raise_listing_error, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:  # Symlinks can form a cycle, or repeat a directory.
            subdirectories.clear()
            continue
        visited.add(resolved)
        hidden_directory_count += sum(name.startswith(".") for name in subdirectories)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for name in sorted(names):
            if name.startswith("."):
                skipped["hidden"] += 1
            elif MEDIA_SUFFIX.search(name):
                audio_files.append(Path(parent, name))
            else:
                skipped[repr(suffix.lower()) if (suffix := Path(name).suffix) else "no suffix"] += 1
    if skipped:
        counts = ", ".join(f"{kind}: {count}" for kind, count in skipped.most_common(MAX_LISTED_SUFFIXES))
        counts += ", ..." if len(skipped) > MAX_LISTED_SUFFIXES else ""
        log.warning("%s: skipped %d non-audio or hidden file(s) (%s).", directory, skipped.total(), counts)
    if hidden_directory_count:
        log.warning("%s: skipped %d hidden subdirectory tree(s).", directory, hidden_directory_count)
    return sorted(audio_files)


def _raise_listing_error(error: OSError) -> None:
    raise UserError(f"{error.filename}: cannot list the directory: {error.strerror}") from error
