"""The options and error handling of all commands, and `list`, `score` and `purify`."""

import json
import logging
import shutil
import subprocess
import sys

import click
import pytest
import torch

import dgap_bench as db
from dgap_bench.cli import main
from dgap_bench.datasets.locating import locate_audio
from dgap_bench.datasets.suite import load_suite
from dgap_bench.utils.paths import PACKAGE_DATA
from helpers.runs import GAIN

CLIPS = PACKAGE_DATA / "demo" / "calibration"
CLIP = CLIPS / "bonafide" / "calibration-000-en-bonafide.flac"


def parse_rows(result):
    return [line.split("\t") for line in result.stdout.splitlines()]


def list_commands(command=main, path=()):
    if not isinstance(command, click.Group):
        return [(path, command)]
    context = click.Context(command)
    subcommands = {name: command.get_command(context, name) for name in command.list_commands(context)}
    return [leaf for name, subcommand in subcommands.items() for leaf in list_commands(subcommand, (*path, name))]


def test_repeated_single_valued_option_is_rejected_by_every_command(cli):
    cases = [
        (path, option)
        for path, command in list_commands()
        for option in command.params
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag)
    ]
    assert {("run",), ("store", "prune"), ("train", "detector")} <= {path for path, _ in cases}
    for path, option in cases:
        result = cli(*path, option.opts[0], "1", option.opts[-1], "2")
        assert (result.exit_code, "is given 2 times" in result.stderr) == (2, True), (path, option)


@pytest.mark.parametrize("option", ["--seed=0", "--jobs=2", "--plugin=unused.py"])
def test_verify_rejects_rerun_options_without_rerun(cli, option):
    result = cli("leaderboard", "verify", option)
    assert result.exit_code == 2 and "--rerun" in result.stderr


def test_every_command_accepts_debug(cli):
    for path, _ in list_commands():
        assert "--debug" in cli(*path, "--debug", "--help").stdout, path


@pytest.fixture
def internal_error(monkeypatch):
    """Make `store show` log at DEBUG level and then raise an unexpected exception."""

    def raise_key_error(*arguments, **keywords):
        logging.getLogger("dgap_bench").debug("debug-record")
        raise KeyError("internal-key")

    monkeypatch.setattr("dgap_bench.cli.store.open_store", raise_key_error)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_debug_prints_traceback_and_debug_log_for_one_invocation(cli, internal_error, index):
    arguments = ["store", "show"]
    debug_result, result = cli(*arguments[:index], "--debug", *arguments[index:]), cli(*arguments)
    assert debug_result.exit_code == result.exit_code == 1
    assert all(text in debug_result.stderr for text in ("Traceback", "raise_key_error", "debug-record"))
    (line,) = result.stderr.splitlines()
    assert all(text in line for text in ("internal error of dgap-bench", "KeyError", "internal-key", "--debug"))


@pytest.mark.parametrize("arguments", [["submit", "missing", "--name", "x"], ["run", "--limit", "0"]])
def test_debug_keeps_exit_code_of_usage_errors(cli, arguments):
    debug_result, result = cli(*arguments, "--debug"), cli(*arguments)
    assert debug_result.exit_code == result.exit_code == 2
    assert "Traceback" in debug_result.stderr and debug_result.stderr.endswith(result.stderr)
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(("parameters", "error_type"), [("self, assets", "KeyError"), ("self", "TypeError")])
def test_exception_in_plugin_load_is_not_reported_as_internal(cli, plugin, parameters, error_type):
    plugin_file = plugin(GAIN.format(1) + f"\n    def load({parameters}):\n        raise KeyError('missing')")
    result = cli("score", CLIP, "-m", "demo-res", "-d", "gain", "--plugin", plugin_file)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and str(plugin_file) in line and error_type in line and "internal" not in line


def test_help_does_not_import_torch():
    program = "import sys; sys.modules.update(torch=None); from dgap_bench.cli import main; main(['--help'])"
    assert "check-defense" in subprocess.check_output([sys.executable, "-P", "-c", program], text=True)


def test_list_shows_every_kind_of_plugin_and_import_failures(cli, plugin):
    catalog = cli("list", "--plugin", plugin("import nothing\nregister_defense('mine')")).stdout
    for text in ("res-tssdnet", "wavepurifier", "bits (tuned)", "bpda-eot", "la19-mini", "waveform", "failed to"):
        assert text in catalog


@pytest.mark.parametrize("options", [[], ["--score-only"]])
def test_score_prints_the_bonafide_logit(cli, detector, options):
    header, *scored = parse_rows(cli("score", CLIP, CLIPS / "spoof", "-m", "demo-res", *options))
    assert (header[:2], len(scored)) == (["file", "score"], 25)
    for file, score, *_ in scored:
        assert float(score) == pytest.approx(detector(db.read_audio(file)[None])[0, 1].item(), abs=1e-5)


def test_gated_score_is_independent_of_other_files(cli):
    header, single_row = parse_rows(cli("score", CLIP, "-m", "demo-res", "-d", "dgap"))
    assert header == ["file", "score", "verdict", "worst_score", "worst_time", "threshold", "gap", "flagged", "reason"]
    assert (
        parse_rows(cli("score", next((CLIPS / "spoof").iterdir()), CLIP, "-m", "demo-res", "-d", "dgap"))[2]
        == single_row
    )
    assert parse_rows(cli("score", CLIP, "-m", "demo-res", "-d", "dgap", "--seed", 1))[1][-3] != single_row[-3]


def test_metrics_reads_output_of_score(cli, tmp_path):
    (tmp_path / "scores.tsv").write_text(cli("score", CLIPS, "-m", "demo-res", "-d", "dgap").stdout)
    (tmp_path / "labels.txt").write_text("".join(f"{file.stem} {file.parent.name}\n" for file in CLIPS.rglob("*.flac")))
    metrics = json.loads(
        cli("metrics", tmp_path / "scores.tsv", "--protocol", tmp_path / "labels.txt", "--json").stdout
    )
    assert (metrics["n_bonafide"], metrics["n_spoof"]) == (24, 24) and metrics["eer"] < 15


def test_score_continues_after_unreadable_files(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CLIP, "=b.flac")
    (tmp_path / "a.wav").write_text("not audio")
    result = cli("score", "a.wav", "missing.wav", "=b.flac", "-m", "demo-res")
    assert (result.exit_code, [row[0] for row in parse_rows(result)]) == (2, ["file", "./=b.flac"])
    assert [line.split(":")[1] for line in result.stderr.splitlines()[1:]] == [" a.wav", " missing.wav"]


@pytest.mark.parametrize("options", [[], ["--debug"]])
def test_score_continues_after_plugin_exception(cli, plugin, tmp_path, options):
    db.write_audio(tmp_path / "short.wav", torch.zeros(10))
    file = plugin("register_detector('mine')(lambda x: x[:, 99])")
    result = cli("score", tmp_path / "short.wav", CLIP, "-m", "mine", "--plugin", file, *options)
    assert (result.exit_code, len(parse_rows(result))) == (1, 2) and "short.wav: IndexError" in result.stderr
    assert ("Traceback" in result.stderr) == bool(options)


def test_purify_accepts_file_and_directory(cli, tmp_path):
    assert cli("purify", CLIP, tmp_path / "one.wav", "-d", "qt:bits=4").exit_code == 0
    assert torch.equal(
        db.read_audio(tmp_path / "one.wav"), db.load_defense("qt", bits=4).transform(db.read_audio(CLIP))
    )
    db.write_audio(tmp_path / "in" / "deep" / "two.mp3", db.read_audio(CLIP))
    shutil.copy(CLIP, tmp_path / "in" / "three.flac")
    assert cli("purify", tmp_path / "in", tmp_path / "out", "-d", "dgap", "-m", "demo-res").exit_code == 0
    assert sorted(path.name for path in (tmp_path / "out").rglob("*.*")) == ["three.flac", "two.mp3.flac"]


def test_purify_does_not_overwrite_existing_files(cli, tmp_path):
    input_path = shutil.copy(CLIP, tmp_path)
    assert cli("purify", tmp_path, tmp_path, "-d", "qt").exit_code == 2
    assert torch.equal(db.read_audio(input_path), db.read_audio(CLIP))


def test_defend_rejects_gate_fitted_to_another_detector(detector):
    with pytest.raises(db.UserError, match="fitted to"):
        db.defend(db.load_detector("demo-inc"), db.load_defense("dgap", detector=detector))


def test_res_tssdnet_calibrations_load(reference):
    """Its gate passes many attacks, as docs/deploying.md reports, so the next test does not apply to it."""
    detector = db.load_detector("res-tssdnet", weights=reference / "checkpoints")
    assert all(db.load_screener(detector, defense).calibration for defense in ("none", "dgap", "dgap-plus"))


# On RawGAT-ST the first spoof passes the gate, as it does in the leaderboard's entry.
@pytest.mark.parametrize(
    ("name", "spoof_count"), [("aasist", 1), ("aasist-l", 1), ("inc-tssdnet", 1), ("rawgat-st", 2)]
)
def test_bundled_calibrations_flag_only_attacked_audio(reference, name, spoof_count):
    detector = db.load_detector(name, weights=reference / "checkpoints")
    assert all(db.load_screener(detector, defense).calibration for defense in ("none", "dgap", "dgap-plus"))
    dgap = db.load_defense("dgap", detector=detector)
    suite = load_suite("la19-mini")
    bonafide, *_, spoof = (
        db.read_audio(path)[None]
        for path in locate_audio(suite, suite.list_utterances("calibration", spoof_count), reference)
    )
    with db.seeded(0):
        attacked = db.load_attack("pgd-l2")(detector, spoof)
        assert [bool(dgap.inspect(detector, x).flagged) for x in (bonafide, spoof, attacked)] == [False, False, True]
