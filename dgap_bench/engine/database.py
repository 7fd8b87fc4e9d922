"""The store's SQLite file: its schema, row checksums, migration and repair."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from dgap_bench.utils.errors import UserError
from dgap_bench.utils.io import replace_atomically

FORMAT_VERSION = 2
INSERT = "INSERT OR REPLACE INTO results VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, checksum(?1, ?2, ?3, ?8))"
"""Its parameters are key, value, seconds, detector, defense, attack, created and dependencies."""
_VERSION_1_SCHEMA = """
CREATE TABLE IF NOT EXISTS results (
    key TEXT PRIMARY KEY, value TEXT NOT NULL, seconds REAL NOT NULL,
    detector TEXT, defense TEXT, attack TEXT, created REAL NOT NULL
) WITHOUT ROWID
"""
_COLUMNS = ("key", "value", "seconds", "detector", "defense", "attack", "created", "dependencies", "checksum")
_KEY_PREFIX_DIGITS = 3


def compute_checksum(*fields: object) -> str:
    """Return 64 bits of the SHA-256 of `fields`, in hex."""
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


def is_intact(row: tuple[Any, ...]) -> bool:
    """Return whether `row`, with all columns of format version 2, matches its checksum."""
    key, value, seconds, *_, dependencies, checksum = row
    return checksum == compute_checksum(key, value, seconds, dependencies) and _is_well_formed(row)


def _is_well_formed(row: tuple[Any, ...]) -> bool:
    """Check the types in `row`, which alone can reveal damage that predates its checksum."""
    key, value, seconds, *_ = row
    try:
        json.loads(value)
        return len(bytes.fromhex(key)) == hashlib.sha256().digest_size and isinstance(seconds, float)
    except TypeError, ValueError:
        return False


def _connect(path: Path | str) -> sqlite3.Connection:
    # The default journal, unlike WAL, is safe on a cluster's network file system.
    database = sqlite3.connect(path, timeout=120)
    database.text_factory = lambda text: text.decode(errors="replace")  # damaged text then fails its checksum
    database.create_function("checksum", -1, compute_checksum, deterministic=True)
    return database


def open_database(path: Path) -> sqlite3.Connection:
    """Connect to `path`, in the current format. A read-only file of version 1 is migrated in memory."""
    database = _connect(path)
    try:
        if _get_version(database, path) < FORMAT_VERSION:
            _migrate(database, path)
        if tuple(name for name, *_ in database.execute("SELECT * FROM results LIMIT 0").description) != _COLUMNS:
            raise sqlite3.DatabaseError("unexpected columns")
    except BaseException as error:
        with closing(database):
            if isinstance(error, UnicodeDecodeError):  # sqlite3 decodes the schema's text strictly
                raise sqlite3.DatabaseError("malformed schema") from error
            if not is_read_only_error(error):
                raise
            database.backup(copy := _connect(":memory:"))
        _migrate(copy, path)
        copy.execute("PRAGMA query_only = ON")
        return copy
    return database


def is_read_only_error(error: BaseException) -> bool:
    """Return whether `error` means that SQLite cannot write to the file or its directory."""
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN"))


def is_damage_error(error: sqlite3.DatabaseError) -> bool:
    """Return whether `error` is about the file's content, not about the disk or a lock."""
    system_errors = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_NOMEM", "SQLITE_PERM")
    return not (is_read_only_error(error) or getattr(error, "sqlite_errorname", "").startswith(system_errors))


def _get_version(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise UserError(f"the store {path.parent} is from a newer dgap-bench; upgrade, or choose another --store")
    return version


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    """Create or migrate the table, in one transaction."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        _get_version(database, path)  # another process may have migrated it while this one waited for the lock
        database.execute(_VERSION_1_SCHEMA)
        if "checksum" not in (name for _, name, *_ in database.execute("PRAGMA table_info(results)")):
            database.execute("ALTER TABLE results ADD COLUMN dependencies TEXT")
            database.execute("ALTER TABLE results ADD COLUMN checksum TEXT")
            database.execute("UPDATE results SET checksum = checksum(key, value, seconds, dependencies)")
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def repair_database(path: Path) -> tuple[int, Path]:
    """Rebuild `path` from its intact rows. Return their count, and the path to which the original was moved."""
    backup_path = path.with_name(f"{path.name}.{datetime.now():%Y-%m-%d-%H%M%S-%f}.damaged")
    with replace_atomically(path) as temporary_path:
        with closing(_connect(path)) as damaged, closing(open_database(temporary_path)) as rebuilt, rebuilt:
            damaged.execute("PRAGMA writable_schema = ON")  # otherwise SQLite reads nothing from a truncated file
            with suppress(sqlite3.DatabaseError, UnicodeDecodeError):
                _get_version(damaged, path)
            for row in _read_rows(damaged):
                with suppress(sqlite3.IntegrityError):
                    if len(row) == _COLUMNS.index("dependencies") and _is_well_formed(row):  # version 1: no checksum
                        rebuilt.execute(INSERT, (*row, None))
                    elif len(row) == len(_COLUMNS) and is_intact(row):
                        rebuilt.execute(INSERT, row[:-1])  # INSERT recomputes the checksum
            (row_count,) = rebuilt.execute("SELECT count(*) FROM results WHERE detector NOT NULL").fetchone()
        path.rename(backup_path)
    return row_count, backup_path


def _read_rows(database: sqlite3.Connection) -> Iterator[tuple[Any, ...]]:
    """Yield the readable rows by key range, so that an unreadable page loses only the ranges on it."""
    for index in range(16**_KEY_PREFIX_DIGITS):
        prefix = f"{index:0{_KEY_PREFIX_DIGITS}x}"
        try:
            yield from database.execute("SELECT * FROM results WHERE key >= ?1 AND key < ?1 || 'g'", (prefix,))
        except UnicodeDecodeError:  # a damaged column name
            return
        except sqlite3.DatabaseError as error:
            if not is_damage_error(error):
                raise
