"""SHA-256 hashes of files and of JSON values."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

LARGE_FILE_BYTES = 2**26


def hash_file(path: Path) -> str:
    """Return the hex SHA-256 of the file `path`. From LARGE_FILE_BYTES on, it is cached until the file changes."""
    status = path.stat()
    compute = _compute_sha256 if status.st_size >= LARGE_FILE_BYTES else _compute_sha256.__wrapped__
    return compute(path, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache
def _compute_sha256(path: Path, *cache_key: int) -> str:
    """Cached because dozens of settings name the same purifier, and hashing gigabytes takes seconds."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(*parts: object) -> str:
    """Return the hex SHA-256 of the JSON-serializable `parts`, whatever the order of their dictionary keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
