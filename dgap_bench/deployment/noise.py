"""The noise of a deployed defense: repeatable for its operator, and unpredictable for the sender of a recording."""

import contextlib
import hashlib
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from torch import Tensor

from dgap_bench.utils.paths import get_cache_directory
from dgap_bench.utils.rng import seeded

SECRET_FILE = "noise-secret"
SECRET_BYTES = 32

GENERATOR_LOCK = threading.RLock()
"""Defenses draw from the global generators, which all threads share."""


@contextlib.contextmanager
def seeded_by_audio(x: Tensor, seed: int | None) -> Iterator[None]:
    """Hold GENERATOR_LOCK, and seed the global generators from the samples of `x` and `seed`.

    If `seed` is None, the installation's secret takes its place.
    """
    samples_sha256 = hashlib.sha256(x.detach().cpu().contiguous().numpy().data).hexdigest()
    with (
        GENERATOR_LOCK,
        seeded(load_secret(get_cache_directory() / SECRET_FILE) if seed is None else seed, samples_sha256),
    ):
        yield


@cache
def load_secret(path: Path) -> str:
    """Return the secret in `path`, which is created on first use, readable by its owner alone.

    Where `path` cannot be written or read, or is truncated, the secret lasts for this process only.
    """
    secret = secrets.token_hex(SECRET_BYTES)
    with contextlib.suppress(OSError):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete_on_close=False) as file:
                file.write(secret)
                file.close()
                with contextlib.suppress(FileExistsError):  # A concurrent process created it first.
                    os.link(file.name, path)
        if len(stored := path.read_text("latin-1").strip()) >= len(secret):
            return stored
    return secret
