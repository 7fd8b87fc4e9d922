"""`dgap-bench run`: its files, its tuning, and its errors."""

import json
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest

import dgap_bench as db
from dgap_bench.api import plan
from dgap_bench.engine import worker
from dgap_bench.evaluation.config import RunConfig
from dgap_bench.evaluation.planning import prepare_experiment
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.runs import GAIN


def test_output_files_are_consistent(run, detector):
    result = run("-d", "none", "-d", "qt:bits=5", "-d", "qt", "-d", "dgap")
    assert result.status == 0, result.stderr
    assert result.stdout == (result.out / "leaderboard.md").read_text()
    results, scores = result.table("results.csv"), result.table("scores.csv")
    assert ",".join(results[0]).startswith("detector,defense,variant,attack,n_bonafide,n_spoof,eer,eer_low,eer_high")
    assert ",".join(scores[0]) == "detector,defense,variant,attack,utterance,label,score,gap,flagged"
    assert [(row["defense"], row["variant"]) for row in results[::5]] == [
        ("none", ""),
        ("qt", "bits=5"),
        ("qt", ""),
        ("dgap", ""),
    ]
    for cell in results:
        cell_rows = [row for row in scores if (row["defense"], row["variant"]) == (cell["defense"], cell["variant"])]
        bonafide = [float(row["score"]) for row in cell_rows if row["label"] == "bonafide"]
        spoof = [float(row["score"]) for row in cell_rows if (row["label"], row["attack"]) == ("spoof", cell["attack"])]
        assert (len(bonafide), len(spoof)) == (3, 2 if cell["attack"] in ("bpda-eot", "worst") else 3)
        assert (
            float(cell["eer_low"]) <= float(cell["eer"]) == compute_eer(bonafide, spoof).eer <= float(cell["eer_high"])
        )
        assert float(cell["false_accept"]) == pytest.approx(100 * np.mean(np.array(spoof) >= float(cell["threshold"])))
    first = db.read_audio(PACKAGE_DATA / "demo/test/bonafide" / f"{scores[0]['utterance']}.flac")
    assert float(scores[0]["score"]) == pytest.approx(detector(first[None])[0, 1].item(), abs=1e-5)
    assert all(bool(row["gap"]) == bool(row["flagged"]) == (row["defense"] == "dgap") for row in scores)
    assert [row["tuning"] and row["tuning"]["settings"] for row in result.info["rows"]] == [None, None, 2, 502]


def test_predicted_objective_matches_measured(run):
    result = run("-d", "dgap", "-d", "diffpure", "-a", "pgd-l2")
    gate, _ = result.info["rows"]
    assert gate["tuning"]["predicted_y"] == pytest.approx(gate["tuning"]["measured_y"])
    rows = [row for row in result.table("calibration-scores.csv") if row["defense"] == "dgap"]
    assert {row["attack"] for row in rows} == {"clean", "pgd-linf", "pgd-l2"}  # whatever -a says
    assert {row["flagged"] for row in rows} == {"True", "False"}
    benign = np.array([float(row["gap"]) for row in rows if row["attack"] == "clean"])
    assert gate["parameters"]["eta"] == pytest.approx(benign.mean() + gate["parameters"]["gamma"] * benign.std())


def test_tuning_minimizes_calibration_objective(run, tiny, tmp_path):
    tuned, y_by_bits = run("-d", "qt").info["rows"][0], {}
    for bits in (4, 8):
        (tmp_path / "one.toml").write_text(tiny.read_text().replace("[4, 8]", f"[{bits}]"))
        y_by_bits[bits] = run("-d", "qt", "--suite", tmp_path / "one.toml").info["rows"][0]["tuning"]["measured_y"]
    assert y_by_bits[4] != y_by_bits[8]
    assert (tuned["parameters"]["bits"], tuned["tuning"]["predicted_y"]) == min(
        y_by_bits.items(), key=lambda item: item[1]
    )


def test_grid_edge_is_reported(run, tiny, tmp_path):
    (tmp_path / "short.toml").write_text(tiny.read_text().replace("[4, 8]", "[2, 5, 8]"))
    result = run("-d", "qt", "-a", "pgd-linf", "--suite", tmp_path / "short.toml")
    assert "bits=2 (end of the grid: bits)" in result.stdout


def test_all_defenses_adds_to_named_defenses(tiny, tmp_path):
    def list_rows(**options):
        with prepare_experiment(RunConfig(suite=tiny, attacks=[], store=tmp_path, jobs=1, **options)) as experiment:
            return {(plan.name, plan.variant) for plan in experiment.defenses["demo-res"]}

    assert list_rows(all_defenses=True, defenses=["qt", "qt:bits=3"]) == list_rows() | {("qt", "bits=3")}


def test_cost_excludes_first_call_and_has_one_baseline(tiny, tmp_path, plugin, monkeypatch):
    clock = types.SimpleNamespace(seconds=0)
    clock.perf_counter = lambda: clock.seconds
    monkeypatch.setattr(worker, "time", clock)
    file = plugin("""
        from dgap_bench.engine import worker
        started = set()

        def advance_clock(name, seconds):
            worker.time.seconds += seconds if name in started else 1000
            started.add(name)

        register_detector("metered")(lambda x: advance_clock("detector", 1) or x.std(1))

        @register_defense("metered")
        class Metered(Defense):
            def transform(self, x):
                return advance_clock("defense", 2) or x
    """)
    for index, defenses in enumerate((["metered"], ["metered", "none"])):
        options = {"plugins": [file], "attacks": [], "store": tmp_path / str(index), "jobs": 1, "force": True}
        info = db.evaluate(tiny, detectors=["metered"], defenses=defenses, **options).info
        assert (info.compute_relative_cost(info.rows[0]), info.bare_seconds_per_score) == (3, {"metered": 1})


def test_limit_and_seed(run):
    full, limited, reseeded = run("-d", "rs"), run("-d", "rs", "--limit", 2), run("-d", "rs", "--seed", 1)
    expected = [row for row in full.table("scores.csv") if "-002-" not in row["utterance"]]
    assert limited.table("scores.csv") == expected
    assert not set(full.scores("rs")) & set(reseeded.scores("rs"))


def test_different_request_requires_overwrite(run):
    first = run("-d", "none", out="same").table("scores.csv")
    assert run("-d", "none", out="same").status == 0
    refused = run("-d", "qt", out="same")
    assert (refused.status, refused.table("scores.csv")) == (2, first)
    assert run("-d", "qt", "--overwrite", out="same").scores("qt")


def test_dry_run_count_matches_run(run, tiny, tmp_path):
    def count_tasks():
        steps = plan(tiny, **options).steps
        return sum(step.stored for step in steps), sum(step.to_do for step in steps)

    options = {"defenses": ["none", "qt"], "limit": 1, "store": tmp_path / "store", "jobs": 1}
    counts_before = count_tasks()
    task_count = db.evaluate(tiny, **options).info.units_computed
    assert count_tasks() == (task_count, 0)
    assert counts_before == (0, task_count)
    result = run(*(f"-d{name}" for name in options["defenses"]), "--limit", 1, "--dry-run")
    assert f"{task_count} tasks" in result.stdout and not result.out.exists()


def test_detector_without_weights_is_skipped(run, tiny, tmp_path):
    suite = tmp_path / "more.toml"
    suite.write_text(tiny.read_text().replace("detectors.demo-res", "detectors.aasist = {}\ndetectors.demo-res"))
    result = run("-d", "none", "--suite", suite, "--limit", 1)
    assert (result.status, result.info["left_out"]) == (0, ["aasist"])
    assert "aasist" in result.stdout and "aasist" in result.stderr


@pytest.mark.parametrize("source", [GAIN.format("(1 / 0)"), GAIN.format(1) + "1 / 0"], ids=["transform", "import"])
def test_debug_prints_plugin_traceback(cli, tiny, tmp_path, plugin, source):
    arguments = ["--suite", tiny, "-j1", "--limit", 1, "--store", tmp_path / "store", "--out", tmp_path / "out"]
    arguments += ["--plugin", plugin(source), "-d", "gain", "-a", "pgd-l2"]
    assert 'plugin.py", line' not in cli("run", *arguments).stderr
    assert 'plugin.py", line' in cli("--debug", "run", *arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["-d", "qtt"], "unknown defense 'qtt'; choose from: bpf, dgap"),
        (["-d", "qt:bit=5"], "'bit'; choose from: bits"),
        (["-d", "qt:bits=five"], "bits = 'five'"),
        (["-d", "qt:bits=0"], "greater than or equal to 1"),
        (["-d", "itna:sigma=nan"], "sigma"),
        (["-d", "qt:5"], "NAME:KEY=VALUE"),
        (["-a", "pgd"], "choose from: apgd-eot, art, black-box, bpda-eot, cw"),
        (["-a", "cw:steps=0"], "steps"),
        (["-m", "asist"], "choose from: aasist"),
        (["-m", "aasist"], "AASIST.pth: no such checkpoint"),
        (["-m", "demo-res:size=3"], "choose from: window"),
        (["--purifier", "wave"], "choose from: "),
        (["--suite", "la"], "choose from: demo, la19"),
        (["--suite", "la19-mini"], "has weights"),
        (["--suite", "la19-mini", "-m", "demo-res"], "is missing (0 of the 120 files"),
        (["--plugin", "nowhere.py"], "no such file"),
        (["--limit", "0"], "--limit"),
        (["--device", "tpu"], "choose from: auto, cpu"),
        (["--nonsense"], "--nonsense"),
        (["--timeout", "0"], "timeout must be above 0"),
        (["--timeout", "nan"], "timeout must be above 0"),
        (["--jobs", "2", "--scheduler", "unused"], "--jobs has no effect"),
        (["-d", "dgap", "--retune"], "--retune has no effect"),
    ],
)
def test_invalid_option_prints_one_line_and_exits_2(run, arguments, expected_text):
    result = run(*arguments)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert expected_text in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "expected_text"),
    [
        ("spoof = ['test", "spoof = []\n# ", "needs both bonafide and spoof"),
        ("'test-001-fr-bonafide'", "'calibration-000-en-bonafide'", "listed twice"),
        ("'test-001-fr-bonafide'", "'../../secret'", "inside the data directory"),
        ("'test-001-fr-bonafide'", "'=1+1'", "=1+1"),
        ("format_version = 1", "format_version = 2", "upgrade dgap-bench"),
        ("seed = 0", "seed = ", "not a TOML file"),
        ("qt.grid.bits", "qt.grid.bit", "choose from: bits"),
        ('"pgd-l2"]', '"bpda-eot"]', "adaptive"),
    ],
)
def test_invalid_suite_is_rejected(run, tiny, tmp_path, old, new, expected_text):
    (tmp_path / "bad.toml").write_text(tiny.read_text().replace(old, new))
    result = run("--suite", tmp_path / "bad.toml")
    assert (result.status, result.stderr.count("\n")) == (2, 1)
    assert expected_text in result.stderr


def test_truncated_audio_fails_before_any_task(run, tiny, tmp_path):
    shutil.copytree(PACKAGE_DATA / "demo", tmp_path / "demo")
    (tmp_path / "copy.toml").write_text(tiny.read_text().replace(str(PACKAGE_DATA), str(tmp_path)))
    truncated_file = tmp_path / "demo/test/bonafide/test-002-it-bonafide.flac"
    truncated_file.write_bytes(truncated_file.read_bytes()[:5000])
    result = run("--suite", tmp_path / "copy.toml")
    assert (result.status, result.stderr.count("\n")) == (2, 1)
    assert truncated_file.name in result.stderr


def test_evaluate_in_python(tiny, tmp_path):
    options = {"attacks": ["pgd-l2"], "store": tmp_path, "jobs": 1}
    results = db.evaluate(tiny, defenses=["qt:bits=3", db.load_defense("qt", bits=4)], **options)
    assert [(cell.variant, cell.attack) for cell in results.cells.values()] == [
        (variant, attack) for variant in ("bits=3", "bits=4") for attack in ("clean", "pgd-l2")
    ]
    row = results.info.rows[0].id
    assert results.y(row, ["pgd-l2"]) == results.cells[row, "clean"].eer + results.cells[row, "pgd-l2"].eer


def test_help_and_metrics_import_neither_torch_nor_art(tmp_path):
    (tmp_path / "scores.txt").write_text("a - bonafide 1\nb A01 spoof 0\n")
    program = """
import sys
from dgap_bench.cli import main
for arguments in (["--help"], ["run", "--help"], ["train", "--help"], ["metrics", sys.argv[1], "--json"]):
    main(arguments, standalone_mode=False)
assert not {"torch", "art"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path / "scores.txt"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout[result.stdout.rindex("{") :])["eer"] == 0
