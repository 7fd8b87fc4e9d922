"""A run's HTML page, its exports, and the page in a real browser."""

import json
import re
import shutil

import pytest

from dgap_bench.metrics.eer import compute_eer
from helpers.paths import REPOSITORY_ROOT
from helpers.runs import read_csv

LEADERBOARD = REPOSITORY_ROOT / "leaderboard"


@pytest.fixture(scope="module")
def run_directory(cli, tiny, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    suite = directory / "tiny.toml"
    suite.write_text(f"{tiny.read_text()}[systems]\nworld = ['test-000-en-world', 'test-002-it-world']\n")
    result = cli(
        "run", "--suite", suite, "-j1", "-d", "none", "-d", "diffpure", "-d", "dgap", "--out", directory / "out"
    )
    assert result.exit_code == 0, result.output
    page = (directory / "out/report.html").read_text()
    assert cli("report", directory / "out").exit_code == 0
    assert (directory / "out/report.html").read_text() == page
    return directory / "out"


def read_table(run_directory, name):
    return json.loads((run_directory / "report-tables" / f"{name}.json").read_text())


def test_page_contains_all_tables_and_plots(run_directory):
    page = (run_directory / "report.html").read_text()
    assert re.search("<h2[^>]*>(.*?)<", page)[1] == "demo-res: ranking"
    for part in ("Table I)", "Table II)", "Table III)", "Table IV)", "Table V)", "Fig. 4", "Fig. 5", "Fig. 6", "DET"):
        assert part in page
    assert page.count("<audio") == 9
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert len(list((run_directory / "report-figures").glob("*.pdf"))) == page.count("image/svg+xml") == 8
    assert {path.suffix for path in (run_directory / "report-tables").glob("table-2-*")} == {
        ".md",
        ".csv",
        ".json",
        ".tex",
    }


def test_tables_match_scores(run_directory):
    eer = {(row["defense"], row["attack"]): float(row["eer"]) for row in read_csv(run_directory / "results.csv")}
    ranking = read_table(run_directory, "ranking-demo-res")
    assert [row["clean + worst"] for row in ranking] == sorted(
        eer[name, "clean"] + eer[name, "worst"] for name in ("none", "diffpure", "dgap")
    )
    scores = [row for row in read_csv(run_directory / "scores.csv") if row["defense"] == "none"]
    bonafide = [float(row["score"]) for row in scores if row["label"] == "bonafide"]
    world = [float(row["score"]) for row in scores if row["attack"].startswith("pgd") and "world" in row["utterance"]]
    assert read_table(run_directory, "systems-demo-res-pgd-linf")[0] == {
        "defense": "none",
        "world": compute_eer(bonafide, world).eer,
    }


def test_ablation_and_tuning_curves_match_tuner_objective(run_directory):
    _, uniform, gate = json.loads((run_directory / "run.json").read_text())["rows"]
    _, uniform_curves, gate_curves = (
        row["curves"] for row in json.loads((run_directory / "details.json").read_text())["rows"]
    )

    def get_y(curve, value):
        return sum(ys[curve["values"].index(value)] for ys in curve["y"].values()) / 2

    ys = [row["clean"] + (row["pgd-linf"] + row["pgd-l2"]) / 2 for row in read_table(run_directory, "table-3-demo-res")]
    fallback_y = get_y(uniform_curves["t"], gate["parameters"]["t_p"])
    assert ys == pytest.approx([uniform["tuning"]["measured_y"], fallback_y, gate["tuning"]["measured_y"]])
    assert [get_y(curve, gate["parameters"][key]) for key, curve in gate_curves.items()] == pytest.approx([ys[2]] * 3)


def test_ablation_is_complete_with_fixed_uniform_level(run, cli, tiny, tmp_path):
    (tmp_path / "fixed.toml").write_text(tiny.read_text().replace("diffpure.grid.t = [40, 160]", "diffpure.t = 60"))
    result = run("--suite", tmp_path / "fixed.toml", "-d", "diffpure", "-d", "dgap", "-a", "pgd-l2")
    cli("report", result.out)
    assert [type(row["pgd-l2"]) for row in read_table(result.out, "table-3-demo-res")] == [float] * 3


def test_report_without_details_file(cli, run_directory, tmp_path):
    copied_directory = shutil.copytree(
        run_directory, tmp_path / "copied_directory", ignore=shutil.ignore_patterns("details.json", "report.html")
    )
    assert cli("report", copied_directory).exit_code == 0
    assert "demo-res: ranking" in (copied_directory / "report.html").read_text()


@pytest.mark.slow
def test_with_leaderboard_ranks_run_among_entries(run, tmp_path):
    shutil.copytree(LEADERBOARD / "built-in", tmp_path / "leaderboard" / "built-in")  # the others are slow to verify
    options = ["--suite", "demo", "-m", "demo-res", "--with-leaderboard", tmp_path / "leaderboard"]
    result = run(*options, "-d", "lpf:cutoff=2500")
    ranked = [
        line
        for line in result.stdout.partition("beside the leaderboard")[2].partition("EERs by")[0].splitlines()
        if re.match(r"\| \d", line)
    ]
    assert len(ranked) == 15 and sum("this run" in line for line in ranked) == 1
    modified_attack_run = run(*options, "-d", "none", "-a", "pgd-l2:steps=1", "--limit", 2)
    assert re.search("Unranked:.*steps=1, and the suite's has 10.*this run", modified_attack_run.stdout, re.DOTALL)


@pytest.mark.parametrize(("eps", "warned"), [(0.0001, True), (0.005, False)])
def test_ranking_warns_if_undefended_detector_is_not_broken(run, tiny, tmp_path, eps, warned):
    (suite := tmp_path / "budget.toml").write_text(
        tiny.read_text().replace("0.005, steps = 5", "0.005, steps = 30").replace("0.005", str(eps))
    )
    result = run("--suite", suite, "-d", "none")
    assert "demo-res: ranking" in result.stdout and ("undefended detector:" in result.stdout) == warned


@pytest.mark.parametrize("name", ["report", "leaderboard"])
def test_page_works_offline_at_phone_width(name, run_directory):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    path = run_directory / "report.html" if name == "report" else LEADERBOARD / "index.html"
    errors = []
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 375, "height": 700}, offline=True)
        for event in ("pageerror", "console", "requestfailed"):
            page.on(event, lambda error: errors.append(error))
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.wait_for_function("() => [...document.querySelectorAll('audio')].every(audio => audio.duration === 1)")
        table = page.locator("table").first
        column = table.locator("th").all_text_contents().index("y") + 1
        for descending in (False, True):
            table.locator(f"th:nth-child({column}) button").click()
            ys = table.locator(f"td:nth-child({column})").evaluate_all("cells => cells.map(cell => +cell.dataset.key)")
            assert ys == sorted(ys, reverse=descending) and len(set(ys)) > 1
    assert not errors
