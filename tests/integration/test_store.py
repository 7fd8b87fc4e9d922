"""A run reuses stored results, unless something that they depend on has changed."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

import dgap_bench as db
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.paths import REPOSITORY_ROOT
from helpers.runs import COMMAND, GAIN, count_stored_results

EXAMPLES = REPOSITORY_ROOT / "examples"


def test_repeated_run_computes_nothing_and_defenses_share_attacks(run, tmp_path):
    first, second = run("-d", "none", "-d", "dgap"), run("-d", "dgap", "-d", "none")
    assert (second.info["units_computed"], second.info["units_reused"]) == (0, first.info["units_computed"])
    assert second.scores("dgap") == first.scores("dgap")
    with closing(sqlite3.connect(tmp_path / "store/store.sqlite")) as database:
        (shared_count,) = database.execute(
            "SELECT count(*) FROM results WHERE attack NOT NULL AND defense IS NULL"
        ).fetchone()
    assert shared_count == 2 * (3 + 3)  # two non-adaptive attacks, on two splits


def test_truncated_audio_file_is_recomputed(run, tmp_path):
    first = run("-d", "none", "-a", "pgd-l2")
    audio_path = next((tmp_path / "store" / "audio").rglob("*.flac"))
    audio_path.write_bytes(audio_path.read_bytes()[:100])
    second = run("-d", "none", "-a", "pgd-l2")
    assert (second.info["units_computed"], second.scores("none")) == (1, first.scores("none"))


@pytest.mark.slow
def test_resume_after_sigkill_matches_uninterrupted_serial_run(run, tiny, tmp_path, plugin):
    slow_plugin = plugin("import time\n" + GAIN.format("(time.sleep(0.1) or 0.5)"))
    options = ["-d", "dgap", "-d", "rs", "-d", "gain", "--plugin", slow_plugin]
    arguments = ["run", "--suite", tiny, "-j2", "--store", tmp_path / "killed", "--out", tmp_path / "out", *options]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE) as process:
        while len(list((tmp_path / "killed").rglob("*.flac"))) < 6:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
        process.communicate(timeout=60)  # returns only when the workers, which share the pipe, have exited
    resumed, uninterrupted = run(*options, "--jobs", 2, store="killed"), run(*options)
    assert 0 < resumed.info["units_computed"] < uninterrupted.info["units_computed"]
    for name in ("scores.csv", "calibration-scores.csv", "results.csv"):
        assert resumed.table(name) == uninterrupted.table(name)


@pytest.mark.slow
def test_edited_defense_invalidates_only_itself_and_its_dependents(run, tiny, tmp_path):
    options = ["-d", "none", "-d", "qt", "-d", "itna:sigma=0.01", "-d", "rs", "-d", "diffpure", "-d", "dgap"]
    first, before = run(*options), count_stored_results(tmp_path / "store")
    package_copy = tmp_path / "edited" / "dgap_bench"
    shutil.copytree(PACKAGE_DATA.parent, package_copy)
    for package in (sys.modules["dgap_bench.defenses"], sys.modules["dgap_bench.attacks"]):
        shutil.copytree(package.__path__[0], package_copy / package.__name__.split(".")[1], dirs_exist_ok=True)
    for edited in ("defenses/diffpure.py", "defenses/itna.py", "utils/rng.py"):
        (package_copy / edited).write_text((package_copy / edited).read_text() + "EDITED = True\n")
    arguments = ["run", "--suite", tiny, "-j1", "--store", tmp_path / "store", "--out", tmp_path / "after", *options]
    subprocess.run([*COMMAND, *arguments], env=os.environ | {"PYTHONPATH": str(package_copy.parent)}, check=True)
    after = count_stored_results(tmp_path / "store")
    assert {name for name in after if after[name] != before[name]} == {"itna", "rs", "diffpure", "dgap"}
    assert (tmp_path / "after" / "scores.csv").read_text() == (first.out / "scores.csv").read_text()


@pytest.mark.parametrize(
    ("body", "helper"),
    [
        ("from factors import FACTOR\n" + GAIN.format("FACTOR"), "FACTOR = {}"),
        (GAIN.format("__import__('factors').FACTOR"), "FACTOR = {}"),
        ("lazy from factors import FACTOR\n" + GAIN.format("FACTOR"), "FACTOR = {}"),
        (GAIN.format("load_defense('inner').transform(torch.ones(1))"), GAIN.replace("gain", "inner")),
    ],
    ids=["imported", "imported when called", "lazy", "loaded by name"],
)
def test_edited_helper_module_invalidates_results(run, plugin, body, helper):
    scores = []
    for factor in ("0.5", "0.2"):
        inner = plugin(helper.format(factor), "factors.py")
        files = ["--plugin", plugin(body), *(["--plugin", inner] if "register" in helper else [])]
        scores.append(run(*files, "-d", "gain", "-a", "pgd-l2").scores("gain"))
    assert scores[0] and not set(scores[0]) & set(scores[1])


def test_weights_retrained_in_place_invalidate_results(run, tmp_path):
    directory = shutil.copytree(EXAMPLES, tmp_path / "examples")
    arguments = ["--plugin", directory / "denoiser.py", "-d", "denoiser"]
    before = run(*arguments)
    assert (before.status, run(*arguments).info["units_computed"]) == (0, 0)
    subprocess.run([sys.executable, directory / "denoiser.py", PACKAGE_DATA / "demo" / "calibration", "3"], check=True)
    after = run(*arguments)
    assert not set(before.scores("denoiser")) & set(after.scores("denoiser"))
    assert before.info["rows"][0]["assets"]["weights"] != after.info["rows"][0]["assets"]["weights"]


@pytest.mark.parametrize(
    "body",
    [
        "FACTOR = torch.tensor(float(open({file!r}).read()))\n" + GAIN.format("FACTOR"),
        "FACTOR = float(open({file!r}).read())\n" + GAIN.format("FACTOR"),
        GAIN.format("self.factor") + "    def load(self, device):\n        self.factor = float(open({file!r}).read())",
        GAIN.format("FACTOR") + "FACTOR = float(open({file!r}).read())",
        GAIN.format("self.factor") + "    factor = float(open({file!r}).read())",
        "import types\nSTATE = types.SimpleNamespace(factor=float(open({file!r}).read()))\n"
        + GAIN.format("STATE.factor"),
        GAIN.format("self.steps[0].transform(torch.ones(1))")
        + "    def load(self, device):\n        self.steps = [Inner()]\n"
        + "class Inner(Defense):\n    assets = dict(factor=Asset({file!r}))\n"
        + "    def transform(self, x):\n        return x * float(self.asset('factor').read_text())",
    ],
    ids=["tensor on import", "number on import", "in load", "below the class", "class", "wrapped", "in a chain"],
)
def test_changed_undeclared_weights_invalidate_results(run, plugin, tmp_path, body):
    scores = []
    for factor in ("0.5", "0.2"):
        (tmp_path / "factor.txt").write_text(factor)
        file = plugin(body.format(file=str(tmp_path / "factor.txt")))
        scores.append(run("--plugin", file, "-d", "gain", "-a", "pgd-l2").scores("gain"))
    assert scores[0] and not set(scores[0]) & set(scores[1])


@pytest.mark.parametrize(
    "body", ["lazy from weights import X\n" + GAIN.format("X"), "lazy import weights\n" + GAIN.format("weights.X")]
)
def test_changed_weights_behind_lazy_import_invalidate_results(run, plugin, tmp_path, body):
    plugin(f"X = float(open({str(tmp_path / 'factor.txt')!r}).read())", "weights.py")
    runs = []
    for factor in ("0.5", "0.2", "0.2"):
        (tmp_path / "factor.txt").write_text(factor)
        result = run("--plugin", plugin(body), "-d", "gain", "-a", "pgd-l2")
        runs.append((result.scores("gain"), result.info["units_computed"]))
    assert runs[0][0] and not set(runs[0][0]) & set(runs[1][0]) and runs[2] == (runs[1][0], 0)


def test_changed_weights_in_detector_closure_invalidate_results(run, plugin, tmp_path):
    file = plugin(f"""
        def make_detector(factor):
            return lambda x: factor * x.std(1)
        register_detector("mine")(make_detector(float(open({str(tmp_path / "factor.txt")!r}).read())))
    """)
    scores = []
    for factor in ("1", "2", "2"):
        (tmp_path / "factor.txt").write_text(factor)
        result = run("--plugin", file, "-m", "mine", "-d", "none", "-a", "pgd-l2", "--force", out="same")
        scores.append(result.scores("none"))
    assert scores[1][:6] == pytest.approx([2 * score for score in scores[0][:6]]) and result.info["units_computed"] == 0
    (earlier_directory,) = (result.out / "earlier").iterdir()
    assert str(scores[0][0]) in (earlier_directory / "scores.csv").read_text()


def test_changed_closure_of_local_defense_invalidates_results(tiny, tmp_path):
    def compute_scores(factor):
        @db.register_defense("gain")
        class Gain(db.Defense):
            def transform(self, x):
                return x * factor

        return {row.score for row in db.evaluate(tiny, defenses=["gain"], attacks=[], store=tmp_path).scores}

    assert not compute_scores(0.5) & compute_scores(0.2)


def test_changed_audio_invalidates_only_its_results(run, tiny, tmp_path):
    shutil.copytree(PACKAGE_DATA / "demo", tmp_path / "demo")
    (tmp_path / "copy.toml").write_text(tiny.read_text().replace(str(PACKAGE_DATA), str(tmp_path)))
    first = run("-d", "none")
    changed = tmp_path / "demo/test/bonafide/test-000-en-bonafide.flac"
    db.write_audio(changed, db.read_audio(changed) / 2)
    second = run("-d", "none", "--suite", tmp_path / "copy.toml")
    assert second.info["units_computed"] == 2  # its score and its audio quality
    assert first.scores("none")[0] != second.scores("none")[0]
    assert first.scores("none")[1:] == second.scores("none")[1:]


@pytest.mark.parametrize("problem", ["newer version", "not a database"])
def test_unusable_store_gives_one_line_error_and_stays_unchanged(run, tmp_path, problem):
    (tmp_path / "store").mkdir()
    path = tmp_path / "store" / "store.sqlite"
    if problem == "newer version":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    else:
        path.write_text("not a database" * 99)
    content = path.read_bytes()
    result = run("-d", "none")
    (message,) = result.stderr.splitlines()
    assert result.status != 0 and str(path.parent) in message
    assert ("store repair" in message) == (problem == "not a database")
    assert path.read_bytes() == content
