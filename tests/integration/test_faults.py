"""Interruptions, a full disk, two runs on one store, and many machines."""

import os
import resource
import signal
import subprocess
import threading
import time

import pytest

from helpers.runs import COMMAND, GAIN, count_stored_results

SLOW = "import time\n" + GAIN.format("(time.sleep(0.05) or 0.5)")


@pytest.fixture
def slow(plugin):
    return ["--plugin", plugin(SLOW), "-d", "gain", "-d", "rs"]


@pytest.fixture
def start(tiny, tmp_path, slow):
    def start(out, **options):
        arguments = ["run", "--suite", tiny, "-j1", "--store", tmp_path / "shared", "--out", tmp_path / out, *slow]
        return subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, **options)

    return start


def wait_for_attacks(store, is_running):
    while len(list(store.rglob("*.flac"))) < 4:
        assert is_running()
        time.sleep(0.01)


def test_resume_after_sigint_matches_uninterrupted_run(start, run, slow, tmp_path):
    with start("interrupted", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for_attacks(tmp_path / "shared", lambda: process.poll() is None)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0 and not list((tmp_path / "interrupted").iterdir())
    resumed = run(*slow, store="shared")
    assert resumed.info["units_reused"] > 6 and resumed.table("scores.csv") == run(*slow).table("scores.csv")


@pytest.mark.parametrize("max_file_bytes", [13_000, 20_000], ids=["for the audio", "for the database"])
def test_full_disk_prints_one_line_and_run_resumes(run, max_file_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        full = run("-d", "rs", "-d", "qt", store="shared")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert full.status == 1 and full.stderr.splitlines()[-1].startswith("Error: ")
    resumed = run("-d", "rs", "-d", "qt", store="shared")
    assert resumed.info["units_reused"] and resumed.table("scores.csv") == run("-d", "rs", "-d", "qt").table(
        "scores.csv"
    )


def test_concurrent_runs_share_store(start, run, slow, tmp_path):
    with start("other") as other:
        wait_for_attacks(tmp_path / "shared", lambda: other.poll() is None)
        result = run(*slow, store="shared")
        assert other.wait() == result.status == 0
    assert (tmp_path / "other" / "scores.csv").read_text() == (result.out / "scores.csv").read_text()
    assert result.table("scores.csv") == run(*slow).table("scores.csv")


def test_store_show_and_prune(run, cli, tmp_path):
    def store(*arguments):
        return cli("store", *arguments, "--store", tmp_path / "store")

    assert store("show").exit_code == 2
    first = run("-d", "none", "-d", "qt")
    assert "attack with bpda-eot" in store("show").stdout
    assert store("prune").exit_code == 2
    assert "Removed 0 " in store("prune", "--older-than", 1).stdout
    qt = count_stored_results(tmp_path / "store")["qt"]
    assert f"Removed {qt} " in store("prune", "-d", "qt").stdout
    again = run("-d", "none", "-d", "qt")
    assert (again.info["units_computed"], again.table("scores.csv")) == (qt, first.table("scores.csv"))
    user_file = tmp_path / "store" / "audio" / "en" / "mine.flac"
    user_file.parent.mkdir()
    user_file.touch()
    store("prune", "--all")
    assert not count_stored_results(tmp_path / "store") and list((tmp_path / "store").rglob("*.flac")) == [user_file]


@pytest.mark.slow
def test_cluster_with_killed_worker_matches_serial_run(run, plugin, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    (tmp_path / "factor.txt").write_text("0.5")
    plugin("PAUSE = 0.05", "neighbour.py")
    file = plugin(f"""
        import os, time
        from neighbour import PAUSE

        @register_defense("gain")
        class Gain(Defense):
            assets = {{"factor": Asset("factor.txt")}}
            def transform(self, x):
                assert os.getpid() == {os.getpid()} or not __file__.startswith({str(tmp_path)!r}), "not sent over"
                time.sleep(PAUSE)
                return x * float(self.asset("factor").read_text())
    """)
    axes = ["--plugin", file, "-d", "gain", "-d", "dgap"]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=0, **loopback) as cluster:
        killed_pid = cluster.workers[0].pid

        def kill():
            wait_for_attacks(tmp_path / "shared", threading.main_thread().is_alive)
            os.kill(killed_pid, signal.SIGKILL)

        threading.Thread(target=kill, daemon=True).start()
        remote = run(*axes, "--scheduler", cluster.scheduler_address, store="shared")
        assert cluster.workers[0].pid != killed_pid
    assert remote.status == 0, remote.stderr
    assert remote.table("scores.csv") == run(*axes).table("scores.csv")


def test_lost_scheduler_exits_1(run):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=0, **loopback) as cluster:

        def stop():
            while not cluster.scheduler.tasks and cluster.status.name == "running":
                time.sleep(0.05)
            cluster.close()

        threading.Thread(target=stop, daemon=True).start()
        result = run("-d", "none", "--scheduler", cluster.scheduler_address)
    assert (
        result.status == 1 and "Waiting for a worker" in result.stderr and "was lost; the same command" in result.stderr
    )


def test_gpus_are_claimed_round_robin(monkeypatch, tmp_path):
    pytest.importorskip("distributed")
    from dgap_bench.engine.executors.dask_worker import claim_gpu

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    claims = [claim_gpu.__wrapped__(2) for _ in range(3)]
    assert [gpu for gpu, _ in claims] == [0, 1, 0]
    claims[1][1].release()
    assert claim_gpu.__wrapped__(2)[0] == 1
