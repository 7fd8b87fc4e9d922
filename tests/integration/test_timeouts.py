"""A plugin that never returns costs only its cells."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

import dgap_bench as db
from dgap_bench.api import plan
from dgap_bench.engine.deadline import Deadline
from dgap_bench.engine.progress import DurationEstimator
from dgap_bench.engine.tasks import ScoreTask
from dgap_bench.utils.errors import PluginError
from dgap_bench.utils.timeouts import enforce_timeout
from helpers.tasks import make_audio, make_ref

HANG = """
import time

@register_defense("hang")
class Hang(Defense):
    def transform(self, x):
        return x
    def {hook}(self, x):
        {body}
"""


@pytest.fixture
def evaluate(tiny, tmp_path, plugin):
    def evaluate(source, function=db.evaluate, **options):
        options = {"defenses": ["hang", "none"], "attacks": [], "limit": 1, "timeout": 1, "jobs": 1} | options
        return function(tiny, plugins=[plugin(source)], store=tmp_path / "store", **options)

    return evaluate


def assert_only_hang_timed_out(results):
    assert [cell.defense for cell in results.failed] == ["hang"] and len(results.cells) == 2
    assert "timed out after 1 s" in results.failed[0].error


@pytest.mark.parametrize(
    "source",
    [
        HANG.format(hook="transform", body="time.sleep(1e6)"),
        HANG.format(hook="load", body="time.sleep(1e6)"),
        HANG.format(hook="transform", body="return x") + "time.sleep(1e6)",
    ],
    ids=["transform", "load", "import"],
)
def test_timeout_fails_only_cells_of_plugin(evaluate, source):
    assert_only_hang_timed_out(evaluate(source))


def test_timeout_ends_timing_trial(evaluate, caplog):
    evaluate(HANG.format(hook="transform", body="time.sleep(1e6)"), function=plan)
    assert "The timing trial of hang failed" in caplog.text


def test_worker_blocked_in_native_code_exits_and_retry_fails(tmp_path, monkeypatch):
    program = """
import ctypes
from dgap_bench.engine import deadline
deadline.EXIT_GRACE_SECONDS = 0
with deadline.Deadline(0.5, "run", may_exit=True).enforce("key", "task"):
    ctypes.PyDLL(None).pause()  # holds the GIL
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert subprocess.run([sys.executable, "-P", "-c", program]).returncode == 1
    with pytest.raises(PluginError, match="timed out"), Deadline(60, "run").enforce("key", "task"):
        pytest.fail("the retry ran")
    with Deadline(60, "run").enforce("other key", "task"):
        pass


def test_timeout_interrupts_retry_loop_in_other_thread():
    def retry_forever():
        with enforce_timeout(0.05, "loop"):
            while True:
                try:
                    time.sleep(0.01)
                except Exception:
                    continue

    with ThreadPoolExecutor() as executor, pytest.raises(PluginError, match="loop timed out"):
        executor.submit(retry_forever).result()


@pytest.mark.timeout(60)
def test_timeout_kills_only_processes_started_in_block():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as earlier:
        with pytest.raises(PluginError), enforce_timeout(0.5, "shell"):
            shell = subprocess.Popen("sleep 1000 & echo $!; wait", shell=True, stdout=subprocess.PIPE)
            grandchild = psutil.Process(int(shell.stdout.readline()))
            shell.wait()
        shell.communicate()  # returns only once the grandchild has closed the pipe
        with suppress(psutil.NoSuchProcess):  # it closes the pipe before it exits; pytest-timeout bounds the wait
            while grandchild.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
        assert earlier.poll() is None


def test_default_timeout_scales_with_estimate_and_length():
    def make_task(sample_count=16_000, is_third_party=True):
        return ScoreTask(make_ref("detector", is_third_party), None, make_audio("audio", sample_count))

    estimator = DurationEstimator()
    assert estimator.get_timeout(make_task(is_third_party=False)) is None
    assert estimator.get_timeout(make_task()) == 4 * 3600
    estimator.add(make_task(), 2.0)
    assert [estimator.get_timeout(make_task(count)) for count in (8_000, 160_000)] == [900 + 200, 900 + 2000]
