"""`submit`, `leaderboard verify` and `leaderboard build`, on valid and on tampered entries."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from dgap_bench.diffusion.model import BUNDLED_PURIFIERS
from dgap_bench.leaderboard.entries import Credits
from dgap_bench.leaderboard.pages import build_comparison_blocks
from dgap_bench.leaderboard.published import Leaderboard
from dgap_bench.leaderboard.submission import submit_run
from dgap_bench.plugins import registry
from dgap_bench.reporting.document import Table
from dgap_bench.reporting.renderers.markdown import escape_markdown
from dgap_bench.results.directory import read_run, write_scores
from dgap_bench.results.worst_case import select_worst_case
from helpers.paths import REPOSITORY_ROOT

MEDIAN = REPOSITORY_ROOT / "examples" / "median.py"


@pytest.fixture(scope="module")
def submission(cli, tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("submission")
    (directory / "leaderboard" / "suites").mkdir(parents=True)
    shutil.copy(tiny, directory / "leaderboard" / "suites")
    cli("run", "--suite", tiny, "-j1", "-d", "none", "-d", "qt", "-d", "dgap", "--out", directory / "run")
    result = cli(
        "submit", directory / "run", "--name", "ours", "--leaderboard", directory / "leaderboard", "--code", "a link"
    )
    assert result.exit_code == 0, result.output
    return directory


@pytest.fixture
def leaderboard(submission, tmp_path):
    return Path(shutil.copytree(submission / "leaderboard", tmp_path / "leaderboard"))


@pytest.fixture
def run_leaderboard(cli, leaderboard):
    return lambda *arguments: cli("leaderboard", *arguments, "--leaderboard", leaderboard)


def replace_in_file(path, pattern, replacement, count=1):
    changed, match_count = re.subn(pattern, replacement, path.read_text(), count=count)
    assert match_count
    path.write_text(changed)


def test_report_with_leaderboard_lists_submitted_rows_once(submission, leaderboard):
    blocks = build_comparison_blocks(read_run(submission / "run"), Leaderboard.read(leaderboard))
    ranking = next(block for block in blocks if isinstance(block, Table))
    assert sorted((row[1], row[-1]) for row in ranking.rows) == [
        (defense, "ours (this run)") for defense in ("dgap", "none", "qt")
    ]


def test_valid_entry_verifies_and_is_ranked(leaderboard, run_leaderboard):
    entry = json.loads((leaderboard / "ours" / "entry.json").read_text())
    assert (entry["code"], entry["run"]["rows"][1]["set_by_hand"]) == ("a link", {})
    assert run_leaderboard("verify").exit_code == 0
    assert run_leaderboard("build", "--check").exit_code == 1
    assert run_leaderboard("build").exit_code == run_leaderboard("build", "--check").exit_code == 0
    eer = {(cell["defense"], cell["attack"]): cell["eer"] for cell in entry["figures"]}
    lines = [
        line.split("|")[1:5]
        for line in (leaderboard / "README.md").read_text().splitlines()
        if re.match(r"\| \d", line)
    ]
    totals = {name.strip(): float(y) for _, name, y, _ in lines}
    assert totals == {name: round(eer[name, "clean"] + eer[name, "worst"], 1) for name in ("none", "qt", "dgap")}
    assert list(totals.values()) == sorted(totals.values())


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "expected_text"),
    [
        ("entry.json", r'"eer": [\d.]+', '"eer": 0.5', "states eer = 0.5"),
        ("entry.json", r'"eer_high": [\d.]+', '"eer_high": 1', "states eer_high"),
        ("scores.csv", r"(pgd-l2,[^,]+,spoof,)[^,]+", r"\1-99", "but its scores give"),
        ("scores.csv", r".*,pgd-l2,.*\n", "", "missing"),
        ("scores.csv", r"(.*,bonafide,.*\n)(.*\n)", r"\2\1", "not in the suite's order"),
        ("scores.csv", r"(.*,pgd-l2,.*\n)", r"\1\1", "repeated"),
        ("scores.csv", r"(.*,pgd-l2,)[^,]+(,.*\n)", r"\g<0>\1other\2", "extra utterance"),
        ("scores.csv", r"(.*),pgd-l2,(.*\n)", r"\g<0>\1,easy,\2", "extra test scores"),
        ("scores.csv", r"(pgd-l2,[^,]+,)spoof", r"\1bonafide", "extra utterance"),
        ("scores.csv", r"(,spoof,)[^,]+", r"\1nan", "finite"),
        ("scores.csv", r"(,spoof,)[^,]+", r"\1-inf", "finite"),
        ("scores.csv", r"(worst,[^,]+,spoof,)[^,]+", r"\1-99", "worst case of"),
        ("worst-draws.csv", r".*,bpda-eot,.*\n", "", "missing"),
        ("entry.json", r'("worst": \[\s*)"pgd-linf",', r"\1", "not over all"),
        ("entry.json", r'"missed_spoofs": \{', '"missed_spoofs": {"test": ["a"]', "missed_spoofs"),
        ("entry.json", r'"without": \[', '"without": ["qt"', "without="),
        ("calibration-scores.csv", r".*,clean,.*\n", "", "missing"),
        ("entry.json", r'("checkpoint": ")[0-9a-f]{40}"', r'\1abc"', "another checkpoint"),
        ("entry.json", r'"measured_y": [\d.]+', '"measured_y": -5', "tuned y of -5"),
        ("entry.json", '"channel": null', '"channel": "mp3"', "suite file that differs"),
        ("entry.json", r'"seed": 0', '"seed": 1', "seed 1"),
        ("entry.json", r'"steps": 5', '"steps": 4', "steps=4, and the suite's has 5"),
        ("entry.json", r'"eps": 0.005', '"eps": 0.001', "eps=0.001"),
        ("entry.json", r'"spoofs": 2', '"spoofs": 1', "spoofs=1"),
        ("entry.json", r'"name": "ours"', '"name": "theirs"', "theirs"),
        ("entry.json", r'"name": "tiny"', '"name": "../tiny"', "pattern"),
        ("entry.json", r'"format_version": 1', '"format_version": 2', "upgrade"),
        ("entry.json", r"\}\s*$", "", "JSON"),
    ],
)
def test_verify_rejects_tampered_entry(leaderboard, run_leaderboard, file, pattern, replacement, expected_text):
    replace_in_file(leaderboard / "ours" / file, pattern, replacement)
    result = run_leaderboard("verify")
    assert result.exit_code == 1
    assert expected_text in result.stdout
    assert run_leaderboard("build").exit_code == 2


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        (["--seed", 3], "seed 3"),
        (["-a", "pgd-linf:steps=1"], "steps=1"),
        (["-m", "demo-inc"], "not one of the suite's"),
    ],
)
def test_submit_rejects_run_with_changed_settings(run, cli, leaderboard, arguments, expected_text):
    result = cli("submit", run("-d", "none", *arguments).out, "--name", "changed", "--leaderboard", leaderboard)
    assert result.exit_code == 2 and expected_text in result.stderr
    assert sorted(path.name for path in leaderboard.iterdir()) == ["ours", "suites"]


@pytest.mark.parametrize("name", ["ours", "OURS", "../out", "suites", "<b>"])
def test_submit_rejects_invalid_or_existing_name(cli, submission, leaderboard, name):
    assert cli("submit", submission / "run", "--name", name, "--leaderboard", leaderboard).exit_code == 2


def test_partial_entries_are_unranked_and_must_state_their_limit(run, leaderboard, run_leaderboard):
    submit_run(run("-d", "lpf:cutoff=3000", "--limit", 2).out, "limited", leaderboard, Credits())
    submit_run(run("-d", "ds:rate=8000", "-a", "pgd-l2").out, "non-adaptive", leaderboard, Credits())
    run_leaderboard("build")
    ranked, unranked = (leaderboard / "README.md").read_text().split("Unranked:")
    assert "lpf" not in ranked and "ds:" not in ranked
    assert re.search("lpf:cutoff=3000.*--limit 2", unranked) and re.search("ds:rate=8000.*no adaptive", unranked)
    replace_in_file(leaderboard / "limited" / "entry.json", '"limit": 2', '"limit": null')
    assert "--limit" in run_leaderboard("verify").stdout


def test_cost_is_relative_to_undefended_latency_of_same_run(run, leaderboard):
    submit_run(run("-d", "lpf:cutoff=3000", "-a", "pgd-l2").out, "slow-machine", leaderboard, Credits())
    seconds = {"ours": {"none": 0.25, "qt": 0.5, "dgap": 1.0}, "slow-machine": {"lpf": 3.0}}
    for name, times in seconds.items():
        entry = json.loads((leaderboard / name / "entry.json").read_text())
        ((detector, measured),) = entry["run"]["bare_seconds_per_score"].items()
        assert measured > 0
        entry["run"]["bare_seconds_per_score"][detector] = 2.0
        for row in entry["run"]["rows"]:
            row["seconds_per_score"] = times[row["name"]]
        (leaderboard / name / "entry.json").write_text(json.dumps(entry))
    rows = Leaderboard.read(leaderboard).list_rows(entry["run"]["suite"]["name"], detector)
    assert {row.row.name: row.extra_columns["cost"].number for row in rows} == {
        "none": 1,
        "qt": 2,
        "dgap": 4,
        "lpf": 1.5,
    }


def test_superseded_row_is_hidden_unless_rerun(run, leaderboard, run_leaderboard):
    submit_run(run("-d", "qt", "-d", "lpf:cutoff=3000", "-a", "pgd-l2").out, "non-adaptive", leaderboard, Credits())

    def list_unranked():
        run_leaderboard("build")
        return re.findall(r"\| (\S+).*no adaptive", (leaderboard / "README.md").read_text())

    assert list_unranked() == ["lpf:cutoff=3000"]
    run_leaderboard("verify", "non-adaptive", "--rerun", 1, "-j1")
    assert sorted(list_unranked()) == ["lpf:cutoff=3000", "qt"]  # an entry without a re-run cannot supersede it


def test_purifier_in_weights_directory_is_recorded_by_name(run, leaderboard, run_leaderboard, tmp_path):
    for machine in ("submitter", "maintainer"):
        (tmp_path / machine).mkdir()
        shutil.copy(BUNDLED_PURIFIERS["waveform"], tmp_path / machine / "own.safetensors")
    result = run("-d", "diffpure:t=40", "--purifier", "own.safetensors", "--weights", tmp_path / "submitter")
    entry = submit_run(result.out, "own", leaderboard, Credits())
    assert result.table("results.csv")[0]["variant"] == "purifier=own.safetensors,t=40"
    assert not any(str(tmp_path) in file.read_text() for file in entry.iterdir())
    shutil.rmtree(tmp_path / "submitter")
    result = run_leaderboard("verify", "own", "--rerun", 1, "-j1", "--weights", tmp_path / "maintainer")
    assert result.exit_code == 0, result.output


def test_entry_with_missing_attack_has_no_objective(run, leaderboard, run_leaderboard):
    submit_run(run("-d", "lpf:cutoff=3000", "-a", "pgd-linf", "-a", "bpda-eot").out, "fewer", leaderboard, Credits())
    run_leaderboard("build")
    ranked = [
        line.split("|") for line in (leaderboard / "README.md").read_text().splitlines() if re.match(r"\| \d", line)
    ]
    assert [line[2].strip() for line in ranked if not line[9].strip()] == ["lpf:cutoff=3000"]


def test_adaptively_tuned_variant_passes_rerun(run, leaderboard, run_leaderboard):
    submit_run(run("-d", "qt:tuned_on=bpda-eot").out, "variant", leaderboard, Credits())
    assert run_leaderboard("verify", "variant", "--rerun", 1, "-j1").exit_code == 0


def test_rerun_status_is_cleared_when_entry_changes(leaderboard, run_leaderboard):
    result = run_leaderboard("verify", "--rerun", 1, "-j1")
    assert result.exit_code == 0, result.output
    run_leaderboard("build")
    assert (leaderboard / "README.md").read_text().count("yes, N=1") == 3
    replace_in_file(leaderboard / "ours" / "entry.json", "a link", "another")
    run_leaderboard("build")
    assert "yes" not in (leaderboard / "README.md").read_text()


@pytest.mark.parametrize("cell", ["clean,[^,]+,bonafide", "pgd-l2,[^,]+,spoof", "bpda-eot,[^,]+,spoof"])
def test_forged_scores_pass_validation_but_fail_rerun(submission, leaderboard, run_leaderboard, tmp_path, cell):
    forged = Path(shutil.copytree(submission / "run", tmp_path / "forged"))
    shift = 1.5 if "bonafide" in cell else -1.5
    replace_in_file(
        forged / "scores.csv", f"(,qt,,{cell},)([^,]+)", lambda match: f"{match[1]}{float(match[2]) + shift}", count=0
    )
    results = read_run(forged)  # keep the worst case consistent with the forged scores
    scores = [score for score in results.scores if score.attack != "worst"]
    write_scores(replace(results, scores=scores + select_worst_case(scores, results.selection_scores)), forged)
    submit_run(forged, "forged", leaderboard, Credits())
    assert run_leaderboard("verify", "forged").exit_code == 0
    result = run_leaderboard("verify", "forged", "--rerun", 2, "-j1")
    assert result.exit_code == 1 and "re-run" in result.stdout
    assert "forged" not in (leaderboard / "reruns.json").read_text()


@pytest.mark.slow
def test_rerun_loads_plugin_only_from_plugin_option(run, leaderboard, run_leaderboard):
    submit_run(run("--plugin", MEDIAN, "-d", "median").out, "median", leaderboard, Credits())
    del registry._entries["defense"]["median"]
    assert "--plugin" in run_leaderboard("verify", "median", "--rerun", 1, "-j1").stdout
    assert run_leaderboard("verify", "median", "--rerun", 1, "-j1", "--plugin", MEDIAN).exit_code == 0


def test_credits_are_escaped_in_markdown(submission, leaderboard, run_leaderboard):
    submit_run(submission / "run", "markup", leaderboard, Credits(authors="<img src=x> | [a](b)\n# *big* \x1b[2J"))
    run_leaderboard("build")
    assert r"| &lt;img src=x&gt; \| \[a\](b) # \*big\* \[2J |" in (leaderboard / "README.md").read_text()
    assert escape_markdown("t_g _a_") == r"t_g \_a\_"
