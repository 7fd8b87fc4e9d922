"""Checksums, migration and repair of the store's database."""

import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import dgap_bench as db
from dgap_bench.engine.store import StoredResult, open_store
from dgap_bench.utils.hashing import hash_json
from helpers.runs import GAIN

VALUES = {hash_json(index): [index + 0.5, None, None] for index in range(500)}
VERSION_1_SCHEMA = """
CREATE TABLE results (
    key TEXT PRIMARY KEY, value TEXT NOT NULL, seconds REAL NOT NULL,
    detector TEXT, defense TEXT, attack TEXT, created REAL NOT NULL
) WITHOUT ROWID;
PRAGMA user_version = 1;
"""


@pytest.fixture
def version_1_file(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "store.sqlite")) as database, database:
        database.executescript(VERSION_1_SCHEMA)
        rows = [(key, json.dumps(value)) for key, value in VALUES.items()]
        database.executemany("INSERT INTO results VALUES (?, ?, 2.0, 'detector', NULL, NULL, 0)", rows)
    return path


def read_values(directory):
    with open_store(directory) as store:
        return {key: stored.value for key in VALUES if (stored := store.get(key))}


def test_concurrent_migrations_keep_every_result(version_1_file, tmp_path):
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(read_values, [tmp_path] * 4)) == [VALUES] * 4
    with closing(sqlite3.connect(version_1_file)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)


def test_read_only_version_1_store_is_readable_and_unchanged(version_1_file, tmp_path, monkeypatch):
    connect, content = sqlite3.connect, version_1_file.read_bytes()
    monkeypatch.setattr(  # file permissions do not apply to root
        sqlite3,
        "connect",
        lambda path, **_: connect(f"file:{path}?mode={'memory' if path == ':memory:' else 'ro'}", uri=True),
    )
    assert read_values(tmp_path) == VALUES
    with pytest.raises(OSError, match=r"readonly.*--store"), open_store(tmp_path) as store:
        store.put([("key", StoredResult(1, 0), (None, None, None))])
    assert version_1_file.read_bytes() == content


@pytest.mark.parametrize("replacement", [b"[923.5,", b"[\xff23.5,", b"{123.5,"])
def test_changed_byte_fails_checksum(version_1_file, tmp_path, caplog, cli, replacement):
    read_values(tmp_path)
    version_1_file.write_bytes(version_1_file.read_bytes().replace(b"[123.5,", replacement))
    assert read_values(tmp_path) == {key: value for key, value in VALUES.items() if key != hash_json(123)}
    assert [record.args for record in caplog.records] == [(version_1_file, 1)]
    assert re.search(r"checksum.*\b1\b", cli("store", "show", "--store", tmp_path).stdout)


@pytest.mark.parametrize("replacement", [b"cre\xffted REAL", b"cr3ated REAL", b"created(REAL"])
def test_damaged_schema_names_repair_command(version_1_file, tmp_path, replacement):
    read_values(tmp_path)
    version_1_file.write_bytes(version_1_file.read_bytes().replace(b"created REAL", replacement))
    with pytest.raises(OSError, match="dgap-bench store repair"):
        read_values(tmp_path)


def test_checksum_covers_key(version_1_file, tmp_path):
    read_values(tmp_path)
    with closing(sqlite3.connect(version_1_file)) as database, database:
        database.execute("UPDATE OR REPLACE results SET key = ? WHERE key = ?", (hash_json(1), hash_json(2)))
    assert VALUES.keys() - read_values(tmp_path) == {hash_json(1), hash_json(2)}


@pytest.mark.parametrize("is_migrated", [False, True])
def test_repair_recovers_intact_rows_of_truncated_store(version_1_file, tmp_path, cli, is_migrated):
    if is_migrated:
        read_values(tmp_path)
    content = version_1_file.read_bytes()
    version_1_file.write_bytes(truncated := content[: len(content) * 3 // 4])
    with pytest.raises(OSError, match="dgap-bench store repair"):
        read_values(tmp_path)
    output, recovered = cli("store", "repair", "--store", tmp_path).stdout, read_values(tmp_path)
    assert f"Recovered {len(recovered)} " in output and len(recovered) > len(VALUES) / 2
    assert all(VALUES[key] == value for key, value in recovered.items())
    assert [path.read_bytes() for path in tmp_path.glob("*.damaged")] == [truncated]


def test_version_1_results_are_reused_unless_third_party(tiny, tmp_path, plugin):
    options = {"plugins": [plugin(GAIN.format(0.5))], "attacks": [], "limit": 1, "store": tmp_path, "jobs": 1}
    first = db.evaluate(tiny, defenses=["none", "gain"], **options)
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.executescript(
            "ALTER TABLE results DROP checksum; ALTER TABLE results DROP dependencies; PRAGMA user_version = 1"
        )
    second = db.evaluate(tiny, defenses=["none", "gain"], **options)
    assert (second.info.units_computed, second.info.units_reused, second.scores) == (4, 4, first.scores)


@pytest.mark.parametrize(
    ("names", "min_age_days", "expected_removed"),
    [
        ({}, 0, {"a", "b", "old"}),
        ({}, 1, {"old"}),
        ({"defense": "a"}, 0, {"a"}),
        ({"defense": "a"}, 1, set()),
        ({"detector": "detector", "attack": "b"}, 0, {"b"}),
        ({"defense": "a", "attack": "b"}, 0, set()),
        ({"defense": "' OR ''='"}, 0, set()),
    ],
)
def test_prune_removes_only_matching_results_and_their_audio(tmp_path, names, min_age_days, expected_removed):
    with open_store(tmp_path) as store:
        hashes = {name: store.put_audio(name.encode()) for name in ("a", "b", "old")}
        store.put((hash_json(name), StoredResult(hashes[name], 1), ("detector", name, name)) for name in hashes)
        with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database, database:
            database.execute("UPDATE results SET created = created - 2 * 86400 WHERE defense = 'old'")
        assert store.prune(names, min_age_days) == len(expected_removed)
        assert {name for name in hashes if not store.get(hash_json(name))} == expected_removed
        assert {name for name in hashes if not store.has_audio(hashes[name])} == expected_removed
