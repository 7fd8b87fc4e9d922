"""The content-addressed store: results in SQLite, and attacked audio in FLAC files named by their hash."""

import hashlib
import json
import shlex
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dgap_bench.engine.database import INSERT, is_damage_error, is_intact, is_read_only_error, open_database
from dgap_bench.utils.errors import UserError, log
from dgap_bench.utils.hashing import hash_file
from dgap_bench.utils.io import write_bytes
from dgap_bench.utils.paths import get_cache_directory

DATABASE_FILE = "store.sqlite"
_AUDIO_PATTERN = f"audio/??/{'[0-9a-f]' * 64}.flac"


class StoredResult(NamedTuple):
    """A task's JSON-serializable `value`, and the `seconds` that it took to compute."""

    value: Any
    seconds: float
    dependencies: str | None = ""
    """The key of the row that lists the undeclared files behind the result: "" if there are none, None if unknown."""


class ResultGroup(NamedTuple):
    """The number of stored results that share three plugin names, and their total compute time."""

    detector: str
    defense: str | None
    attack: str | None
    result_count: int
    seconds: float


class Store:
    """The results and audio files in `directory`. Use `open_store` to get one."""

    def __init__(self, directory: Path, database: sqlite3.Connection) -> None:
        self.directory = directory
        self._database = database
        self.damaged_keys: set[str] = set()

    def get(self, key: str) -> StoredResult | None:
        """Return the result under `key`, or None if there is none or its row fails its checksum."""
        row = self._database.execute("SELECT * FROM results WHERE key = ?", (key,)).fetchone()
        if row is None:
            return None
        stored_key, value, seconds, *_, dependencies, _checksum = row
        if stored_key != key or not is_intact(row):
            self.damaged_keys.add(key)
            return None
        return StoredResult(json.loads(value), seconds, dependencies)

    def put(self, results: Iterable[tuple[str, StoredResult, tuple[str | None, ...]]]) -> None:
        """Write `results`, each (key, result, (detector, defense, attack)), in one transaction.

        The plugin names serve only `summarize` and `prune`.
        """
        rows = [
            (key, json.dumps(value), float(seconds), *names, time.time(), dependencies)
            for key, (value, seconds, dependencies), names in results
        ]
        with self._database:
            self._database.executemany(INSERT, rows)

    def count_damaged_rows(self) -> int:
        """Return the number of rows that fail their checksum."""
        return sum(not is_intact(row) for row in self._database.execute("SELECT * FROM results"))

    def put_audio(self, flac: bytes) -> str:
        """Store the FLAC file content `flac`, and return its SHA-256."""
        sha256 = hashlib.sha256(flac).hexdigest()
        write_bytes(self.get_audio_path(sha256), flac)
        return sha256

    def has_audio(self, sha256: str) -> bool:
        """Return whether the audio file with the hash `sha256` exists and is intact."""
        path = self.get_audio_path(sha256)
        return path.is_file() and hash_file(path) == sha256

    def summarize(self) -> list[ResultGroup]:
        """Group the results by detector, defense and attack."""
        query = "SELECT detector, defense, attack, count(*), sum(seconds) FROM results WHERE detector NOT NULL"
        return [ResultGroup(*row) for row in self._database.execute(f"{query} GROUP BY 1, 2, 3 ORDER BY 1, 2, 3")]

    def get_byte_count(self) -> int:
        """Return the total size of the database and the audio files."""
        return sum(path.stat().st_size for path in (self.directory / DATABASE_FILE, *self._list_audio_files()))

    def prune(self, names: Mapping[str, str], min_age_days: float) -> int:
        """Remove the results that match `names` (column → plugin name) and `min_age_days`, and return their count.

        Audio files that no remaining result refers to are removed too.
        """
        filters = [f"{column} = :{column}" for column in ("detector", "defense", "attack") if column in names]
        condition = " AND ".join(["created <= :cutoff", *filters])
        parameters = {**names, "cutoff": time.time() - min_age_days * 86400}
        with self._database:
            cursor = self._database.execute(f"DELETE FROM results WHERE {condition} RETURNING detector", parameters)
            removed_count = sum(detector is not None for (detector,) in cursor)
        audio_rows = self._database.execute("""SELECT value FROM results WHERE value LIKE '"%' """)
        referenced_hashes = {value.strip('"') for (value,) in audio_rows}
        for path in self._list_audio_files():
            if path.stem not in referenced_hashes:
                path.unlink(missing_ok=True)
        self._database.execute("VACUUM")
        return removed_count

    def _list_audio_files(self) -> list[Path]:
        """Return only the files that the store wrote, because its directory may also hold the user's audio."""
        return [path for path in self.directory.glob(_AUDIO_PATTERN) if path == self.get_audio_path(path.stem)]

    def get_audio_path(self, sha256: str) -> Path:
        """Return the path of the audio file with the hash `sha256`, whether or not it exists."""
        return self.directory / f"audio/{sha256[:2]}/{sha256}.flac"


def locate_store(directory: str | Path | None, create: bool) -> Path:
    """Return the absolute `directory`, by default `store` in the cache. Unless `create`, it must hold a database."""
    directory = Path(directory or get_cache_directory() / "store").expanduser().resolve()
    if directory.exists() and not directory.is_dir():
        raise UserError(f"--store {directory} is not a directory")
    if not (create or (directory / DATABASE_FILE).is_file()):
        raise UserError(f"there is no store in {directory}")
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@contextmanager
def open_store(directory: str | Path | None, create: bool = True) -> Iterator[Store]:
    """Open the store that `locate_store(directory, create)` returns. Database errors are raised as `OSError`."""
    directory = locate_store(directory, create)
    path = directory / DATABASE_FILE
    if any(directory.glob(_AUDIO_PATTERN)) and not (path.is_file() and path.stat().st_size):
        log.warning("%s is empty or missing, though the store holds audio. Its results are computed again.", path)
    try:
        with closing(open_database(path)) as database:
            yield (store := Store(directory, database))
    except sqlite3.DatabaseError as error:
        raise OSError(f"the store {directory} {_describe_failure(error, directory)}") from error
    if store.damaged_keys:
        log.warning("Results in %s that failed their checksum and were not reused: %d.", path, len(store.damaged_keys))


def _describe_failure(error: sqlite3.DatabaseError, directory: Path) -> str:
    if is_read_only_error(error):
        return f"cannot be written ({error}); copy it to a writable directory, and pass that as --store"
    if is_damage_error(error):
        command = f"dgap-bench store repair --store {shlex.quote(str(directory))}"
        return f"is damaged ({error}); `{command}` recovers its intact results, and the next run computes the rest"
    return f"failed: {error}"
