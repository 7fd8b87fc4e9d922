"""`dgap-bench fetch`, against a loopback server."""

import dataclasses
import hashlib
import io
import random
import shutil
from types import SimpleNamespace

import filelock
import pytest
import torch

from dgap_bench.cli._download_catalog import PROTOCOLS
from dgap_bench.detectors.official import OFFICIAL_DETECTORS

CONTENT = random.Random(0).randbytes(500_000)
WEB_PAGE = b"\n<!DOCTYPE html><title>Quota exceeded</title>"


@pytest.fixture
def target(mirror, tmp_path, monkeypatch):
    """The path of AASIST.pth in the cache. The mirror serves CONTENT as the official checkpoint."""
    git_blob = hashlib.sha1(b"blob %d\0" % len(CONTENT) + CONTENT).hexdigest()
    monkeypatch.setitem(
        OFFICIAL_DETECTORS, "aasist", dataclasses.replace(OFFICIAL_DETECTORS["aasist"], git_blob=git_blob)
    )
    mirror.files["AASIST.pth"] = CONTENT
    (weights_directory := tmp_path / "cache/dgap-bench/weights").mkdir(parents=True)
    return weights_directory / "AASIST.pth"


def read_cache(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()}


def serialize_weights(state):
    torch.save(state, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("start_ratio", [1, 0.5, 0], ids=["range honored", "earlier range", "range ignored"])
def test_interrupted_download_resumes(mirror, target, tmp_path, start_ratio):
    mirror.sent_fraction = 0.9
    result = mirror.run_fetch("aasist")
    assert result.exit_code == 1 and "run fetch again to resume" in result.stderr and not target.exists()
    mirror.sent_fraction, mirror.get_start = 1, lambda offset: int(offset * start_ratio)
    assert mirror.run_fetch("aasist").exit_code == 0
    assert read_cache(tmp_path) == {"AASIST.pth": CONTENT}
    assert mirror.requested_offsets == [0, pytest.approx(450_000, abs=2**14)]


@pytest.mark.parametrize(
    ("partial_content", "expected_offsets"),
    [(CONTENT, [500_000]), (CONTENT + b"x", [500_001, 0]), (bytes(1000), [1000, 0])],
    ids=["complete", "too long", "corrupt"],
)
def test_partial_file_is_verified(mirror, target, tmp_path, partial_content, expected_offsets):
    target.with_name("AASIST.pth.dgap-partial").write_bytes(partial_content)
    assert mirror.run_fetch("aasist").exit_code == 0
    assert (read_cache(tmp_path), mirror.requested_offsets) == ({"AASIST.pth": CONTENT}, expected_offsets)


def test_error_page_preserves_partial_file(mirror, target, tmp_path):
    target.with_name("AASIST.pth.dgap-partial").write_bytes(CONTENT[:1000])
    mirror.files["AASIST.pth"], mirror.get_start = WEB_PAGE, lambda _: 0
    assert "web page" in mirror.run_fetch("aasist").stderr
    assert read_cache(tmp_path) == {"AASIST.pth.dgap-partial": CONTENT[:1000]}


def test_concurrent_download_is_rejected(mirror, target):
    with filelock.FileLock(target.with_name(".AASIST.pth.lock")):
        assert "another process is downloading" in mirror.run_fetch("aasist").stderr
    assert not mirror.requested_offsets


def test_invalid_target_is_backed_up_and_replaced(mirror, target, tmp_path):
    expected = {"AASIST.pth": CONTENT}
    for number, content in enumerate([WEB_PAGE, b"", serialize_weights({"other": torch.ones(1)})], 1):
        target.write_bytes(content)
        assert mirror.run_fetch("aasist").exit_code == 0
        expected[f"AASIST.pth.backup-{number}"] = content
        assert read_cache(tmp_path) == expected


def test_failed_download_preserves_invalid_target(mirror, target, tmp_path):
    target.write_bytes(WEB_PAGE)
    mirror.files["AASIST.pth"] = CONTENT[1:]
    assert mirror.run_fetch("aasist").exit_code == 1
    assert read_cache(tmp_path) == {"AASIST.pth": WEB_PAGE}


def test_custom_checkpoint_is_preserved(mirror, target, tmp_path):
    target.write_bytes(content := serialize_weights(OFFICIAL_DETECTORS["aasist"].build().state_dict()))
    assert "is not the official checkpoint" in mirror.run_fetch("aasist").stdout
    assert (read_cache(tmp_path), mirror.requested_offsets) == ({"AASIST.pth": content}, [])


@pytest.mark.parametrize(
    ("name", "file_name"), [("aasist", "AASIST.pth"), ("purifier", "model300000.pt"), ("la19", "LA.zip")]
)
@pytest.mark.parametrize("message", ["web page", "download was deleted", "404"])
def test_invalid_download_is_discarded(mirror, tmp_path, name, file_name, message):
    contents = {"web page": WEB_PAGE, "download was deleted": serialize_weights({"other": torch.zeros(9999)})}
    mirror.files[file_name] = contents.get(message)
    result = mirror.run_fetch(name)
    assert (result.exit_code, read_cache(tmp_path)) == (1, {})
    assert message in result.stderr and "Licence" in result.stdout


def test_corpus_size_and_md5_are_verified(mirror):
    mirror.files["LA.zip"] = b"PK"
    assert "it has 2 bytes, not 7,640,952,520" in mirror.run_fetch("la19").stderr
    mirror.serve_corpus({f"LA/{PROTOCOLS}/a": "text"})
    mirror.files["LA.zip"] = mirror.files["LA.zip"].replace(b"text", b"test")
    assert "its MD5 is" in mirror.run_fetch("la19").stderr


def test_full_disk_preserves_archive(mirror, tmp_path):
    mirror.serve_corpus({f"LA/{PROTOCOLS}/a": "text"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        assert "0.0 GB are available" in mirror.run_fetch("la19").stderr
    assert mirror.run_fetch("la19").exit_code == 0
    assert (read_cache(tmp_path), mirror.requested_offsets) == ({"a": b"text"}, [0, len(mirror.files["LA.zip"])])


@pytest.mark.parametrize("member", ["LA/../../../out", "/out", "LA\\..\\..\\out"])
def test_archive_path_traversal_is_rejected(mirror, tmp_path, member):
    mirror.serve_corpus({f"LA/{PROTOCOLS}/a": "", member: "x"})
    assert "outside the output directory" in mirror.run_fetch("la19").stderr
    assert not read_cache(tmp_path) and not list(tmp_path.rglob("out"))
