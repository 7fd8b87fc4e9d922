"""Fixtures and hooks that all tests share."""

import hashlib
import http.server
import io
import itertools
import math
import os
import random
import textwrap
import threading
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

import dgap_bench as db
from dgap_bench.cli import _download_catalog as downloads
from dgap_bench.cli import main
from dgap_bench.datasets.suite import load_suite
from dgap_bench.deployment.noise import SECRET_BYTES, SECRET_FILE
from dgap_bench.plugins import registry
from dgap_bench.reporting.renderers import html
from dgap_bench.utils.paths import PACKAGE_DATA, get_cache_directory
from helpers.mirror import MirrorHandler
from helpers.runs import TINY_SUITE, Run

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the tests run in two processes
os.environ["OMP_NUM_THREADS"] = "1"  # likewise for the commands that they start


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="Also check the ADM at its full size.")


def pytest_itemcollected(item):
    """Derive the markers `reference_data` and `gpu` from the fixtures of `item`."""
    if "reference" in item.fixturenames:
        item.add_marker(pytest.mark.reference_data)
    if hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda":
        item.add_marker(pytest.mark.gpu)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """Seed module and session fixtures, which are set up before `seeded_generators`."""
    if fixturedef.scope != "function":
        seed_generators()


def seed_generators():
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)


@pytest.fixture(autouse=True)
def seeded_generators():
    """Make each test's noise independent of the tests that ran before it."""
    seed_generators()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Replace the user's store, data and weights with a temporary cache that has a fixed installation secret."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("DGAP_BENCH_DATA", raising=False)
        patch.delenv("DGAP_BENCH_WEIGHTS", raising=False)
        cache_directory = get_cache_directory()
        if cache_directory.is_relative_to(tmp_path_factory.getbasetemp()):  # Windows ignores XDG_CACHE_HOME.
            cache_directory.mkdir()
            (cache_directory / SECRET_FILE).write_text("00" * SECRET_BYTES)
        yield


@pytest.fixture(scope="session")
def reference():
    """The directory of ASVspoof speech, official checkpoints and oracle values, which cannot be redistributed."""
    directory = os.environ.get("DGAP_BENCH_TEST_DATA")
    if not directory:
        pytest.skip("DGAP_BENCH_TEST_DATA is not set")
    return Path(directory).resolve()


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("requires a CUDA device")
    return request.param


@pytest.fixture(scope="session")
def formula_weights():
    """Make a deterministic state dict from {key: shape}, for checkpoints that the reference data lacks."""

    def make_weight(key, shape):
        z = np.float32(np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape))
        if len(shape) > 1:
            return torch.tensor(z / math.sqrt(math.prod(shape[1:])))
        return torch.tensor(key.endswith(("weight", "running_var")) + 0.1 * z if shape else 0)

    return lambda shapes: {key: make_weight(key, shape) for key, shape in shapes.items()}


@pytest.fixture(scope="session")
def cli():
    """Run the real command line in this process."""
    return lambda *arguments: CliRunner().invoke(main, [str(value) for value in arguments], catch_exceptions=False)


@pytest.fixture(autouse=True)
def private_registry():
    """Unregister the plugins that a test registers."""
    registry.discover_plugins()
    before = {kind: dict(named) for kind, named in registry._entries.items()}
    yield
    registry._entries.update(before)


@pytest.fixture(scope="session")
def detector():
    return db.load_detector("demo-res")


@pytest.fixture(scope="session")
def speech():
    """Three bonafide clips and three spoofs of the demo's calibration split, (6, 16000)."""
    directory = PACKAGE_DATA / "demo" / "calibration"
    files = [file for label in ("bonafide", "spoof") for file in sorted((directory / label).iterdir())[:3]]
    return torch.stack([db.read_audio(file) for file in files])


@pytest.fixture
def plugin(tmp_path):
    """Write a plugin file, with the usual imports."""

    def write_plugin(body, name="plugin.py"):
        path = tmp_path / name
        path.write_text("import torch\nfrom dgap_bench import *\n" + textwrap.dedent(body))
        return path

    return write_plugin


@pytest.fixture
def mirror(cli, tmp_path, monkeypatch):
    """A loopback server of `files` (name: bytes) with Range support. `run_fetch` downloads into tmp_path/cache."""

    def serve_corpus(members):
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        server.files["LA.zip"] = content = buffer.getvalue()
        monkeypatch.setattr(downloads, "CORPUS_SIZE", len(content))
        monkeypatch.setattr(downloads, "CORPUS_MD5", hashlib.md5(content).hexdigest())

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.files, server.requested_offsets, server.sent_fraction = {}, [], 1
        server.get_start = lambda offset: offset
        server.serve_corpus = serve_corpus
        server.run_fetch = lambda *names: cli("fetch", "--mirror", f"http://127.0.0.1:{server.server_port}", *names)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, detector):
    """A suite file of 3 + 3 calibration and 3 + 3 test clips, which runs in a second or two."""
    text = TINY_SUITE.format(data=str(PACKAGE_DATA / "demo"), checkpoint=detector.checkpoint.git_blob)
    for name, split in load_suite("demo").splits.items():
        text += f"[splits.{name}]\nbonafide = {split.bonafide[:3]}\nspoof = {split.spoof[:3]}\n"
    path = tmp_path_factory.mktemp("suite") / "tiny.toml"
    path.write_text(text)
    return path


@pytest.fixture
def run(cli, tiny, tmp_path, monkeypatch):
    """Run `dgap-bench run`, by default on the tiny suite with `--jobs 1`. The runs of one test share a store."""
    for drawn in ("render_plot", "render_spectrogram"):  # slow, and tested in test_report.py
        monkeypatch.setattr(html, drawn, lambda *_: b"")
    run_indices = itertools.count()

    def run_suite(*arguments, store="store", out=None):
        out = tmp_path / (out or f"out{next(run_indices)}")
        suite = [] if "--suite" in arguments else ["--suite", tiny]
        jobs = [] if any(str(text).startswith(("--jobs", "-j", "--scheduler")) for text in arguments) else ["--jobs", 1]
        return Run(cli("run", *suite, *jobs, "--store", tmp_path / store, "--out", out, *arguments), out)

    return run_suite
