"""The code samples and links in the README and the docs work, and the demo behaves as the README describes."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import click
import pytest
import tomli_w

from dgap_bench.cli import main
from dgap_bench.datasets.suite import BUILT_IN_SUITES, LABELS
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.paths import REPOSITORY_ROOT
from helpers.runs import read_csv

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
SAMPLE = re.compile(r"^(?:<!-- (file|not run): (.*?) -->\n)?```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.fixture
def shorter_demo(tmp_path_factory, monkeypatch):
    """Reduce the demo suite to one detector, and fewer utterances and steps, to save time."""
    suite = tomllib.loads(BUILT_IN_SUITES["demo"].read_text().replace("spoofs = 12", "spoofs = 1"))
    suite["attacks"]["apgd-eot"]["steps"] = 5
    del suite["detectors"]["demo-inc"]
    for name, size in (("calibration", 3), ("test", 5)):
        suite["splits"][name] = {label: suite["splits"][name][label][:size] for label in LABELS}
    path = tmp_path_factory.mktemp("suite") / "demo.toml"
    path.write_text(tomli_w.dumps(suite | {"data": str(PACKAGE_DATA / "demo")}))
    monkeypatch.setitem(BUILT_IN_SUITES, "demo", path)


@pytest.mark.slow
def test_demo_runs_all_defenses_and_attacks_break_undefended_detector(cli, tmp_path, shorter_demo):
    result = cli("run", "--all", "--out", tmp_path)
    assert result.exit_code == 0, result.stderr
    assert "This is a demo" in result.stdout and "--suite la19-mini" in result.stdout
    cells = read_csv(tmp_path / "results.csv")
    assert len(cells) == 14 * 7
    for cell in (cell for cell in cells if cell["defense"] == "none"):
        assert float(cell["eer"]) <= 10 if cell["attack"] == "clean" else float(cell["eer"]) > 40


def assert_options_exist(arguments):
    command = main
    while isinstance(command, click.Group):
        command, arguments = command.get_command(None, arguments[0]), arguments[1:]
    known_options = {name for parameter in command.params for name in parameter.opts}
    assert {argument for argument in arguments if argument.startswith("-")} <= known_options


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked_path = page.parent / target if target else page
        assert linked_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_samples_run(page, cli, tmp_path, monkeypatch, shorter_demo):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(PACKAGE_DATA / "demo" / "test", "speech")
    namespace = {}
    for directive, name, language, body in SAMPLE.findall(page.read_text()):
        commands = [shlex.split(line)[1:] for line in re.findall(r"dgap-bench .*", body)] if language == "sh" else []
        if directive == "file":
            Path(name).write_text(body)
        elif directive == "not run":
            for arguments in commands:
                assert_options_exist(arguments)
        elif language == "python":
            exec(body, namespace)
        elif language == "sh":
            assert len(commands) == len(body.splitlines())
            for arguments in commands:
                # One process, because starting workers for each small sample would take most of the time.
                uses_workers = arguments[0] in ("run", "check-detector", "calibrate", "audit") or "--rerun" in arguments
                result = cli(*arguments, *(["-j1"] if uses_workers else []))
                assert result.exit_code == 0, (arguments, result.output)
