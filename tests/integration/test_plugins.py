"""Third-party plugins on the command line: registration, `check-defense`, and the isolation of errors."""

import shutil
import sys

import pytest

from dgap_bench.plugins import registry
from helpers.paths import REPOSITORY_ROOT

EXAMPLES = REPOSITORY_ROOT / "examples"
OTHER_KINDS = """
@register_attack("hiss")
class Hiss(Attack):
    eps: float = 0.002
    def perturb(self, target, x):
        return x + self.eps * torch.randn_like(x).sign()

@register_detector("loudness", window=8000)
def loudness(x):
    return x.square().mean(1).log()

@register_purifier("scale")
class Scale(Purifier):
    def purify(self, x, level):
        return x * level / 1000
"""


def make_defense_source(body, name="mine"):
    return f'@register_defense("{name}")\nclass Mine(Defense):\n    def transform(self, x):\n        {body}\n'


@pytest.fixture(params=["--plugin", "package directory", "entry point"])
def register(request, tmp_path, monkeypatch):
    """Install a plugin file by one of the three mechanisms, and return the arguments that `run` needs."""

    def install(file):
        if request.param == "--plugin":
            return ["--plugin", file]
        directory = tmp_path / "site"
        (directory / "mine-1.dist-info").mkdir(parents=True)
        shutil.copy(file, directory / "mine.py")
        if request.param == "package directory":
            package = sys.modules["dgap_bench.defenses"]
            monkeypatch.setattr(package, "__path__", [*package.__path__, str(directory)])
        else:
            (directory / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
            (directory / "mine-1.dist-info" / "entry_points.txt").write_text("[dgap_bench.plugins]\nmine = mine\n")
            monkeypatch.syspath_prepend(directory)
        registry.discover_plugins.cache_clear()
        return []

    yield install
    for module in ("mine", "dgap_bench.defenses.mine"):
        sys.modules.pop(module, None)


def test_example_defense_is_tuned_attacked_and_ranked(run, register):
    result = run(*register(EXAMPLES / "median.py"), "-d", "median", "-d", "none")
    assert result.status == 0, result.stderr
    assert result.info["rows"][0]["tuning"]["settings"] == 3
    adaptive = result.stdout.partition("adaptive attacks")[2]
    assert "| median" in adaptive and "bpda-eot" in adaptive


def test_attack_detector_and_purifier_plugins_run(run, register, plugin):
    result = run(
        *register(plugin(OTHER_KINDS)),
        "-m",
        "loudness",
        "-a",
        "hiss",
        "-d",
        "none",
        "-d",
        "diffpure:t=500",
        "--purifier",
        "scale",
    )
    assert result.status == 0, result.stderr
    assert [row["variant"] for row in result.table("results.csv")] == ["", "", *["purifier=scale,t=500"] * 2]
    assert [a - b for a, b in zip(result.scores("none"), result.scores("diffpure"), strict=True)] == pytest.approx(
        [1.3863] * 9, abs=1e-3
    )


@pytest.mark.parametrize("name", ["median", "denoiser"])
def test_examples_pass_check_defense(cli, name):
    assert cli("check-defense", name, "--plugin", EXAMPLES / f"{name}.py").exit_code == 0


@pytest.mark.parametrize(
    ("body", "check", "expected_text"),
    [
        ("return x[:, ::2]", "shape", "keep the shape"),
        ("return x.numpy()", "shape", "return a torch tensor"),
        ("return x.double()", "type", "return float32"),
        ("return 3 * x", "range", "clamp"),
        ("return x / x.abs().amax(1, keepdim=True)", "silence", "NaN"),
        ("return x.mul_(0.5)", "input mutation", "in place"),
        ("return x / (x.abs().max() + 1)", "batch independence", "others in its batch"),
        ("return (x + x[:1]) / 2", "batch independence", "others in its batch"),
        ("return x + 0 * x[:, 500:501].squeeze(1)[:, None].reshape(len(x), 1)", "short input", "RuntimeError"),
        ("import numpy; return x * numpy.random.default_rng().uniform()", "seed reproducibility", "two results"),
        ("return x\n    def score(self, detector, x):\n        return detector(x).round()", "score", "no gradient"),
        ("return x.roll(-9, 1)\n    lookahead = 4", "lookahead", "raise `lookahead`"),
    ],
)
def test_check_defense_fails_only_violated_check(cli, plugin, body, check, expected_text):
    result = cli("check-defense", "mine", "--plugin", plugin(make_defense_source(body)))
    (failure,) = [line for line in result.stdout.splitlines() if line.startswith("FAIL")]
    assert result.exit_code == 1
    assert failure.startswith(f"FAIL  {check}:") and expected_text in failure


@pytest.mark.parametrize(
    ("source", "expected_text"),
    [
        ("import no_such_module\n" + make_defense_source("return x"), "failed to import: ModuleNotFoundError"),
        (make_defense_source("return x +"), "SyntaxError"),
        ("raise SystemExit(0)\n" + make_defense_source("return x"), "SystemExit"),
        (make_defense_source("return x").replace("transform", "transfrom"), "has no method transform"),
        (make_defense_source("raise ValueError('<b>|no|</b>')"), "ValueError: <b>|no|</b>"),
        (make_defense_source("return x * torch.nan"), "NaN"),
        (make_defense_source("return x[:, 1:]"), "shape"),
        (make_defense_source("return x") + "    def load(self, device):\n        1 / 0", "ZeroDivisionError"),
        (
            make_defense_source("return x")
            + "    gain: float = 1\n    def load(self, device):\n        self.gain *= 2",
            "changed the",
        ),
        (make_defense_source("return x") + "    def __post_init__(self):\n        pass", "use load()"),
        (make_defense_source("return x") + "    assets = {'weights': Asset('gone.pt')}", "gone.pt: no such file"),
        (
            make_defense_source("return x") + "    def score(self, detector, x):\n        return detector(x) / 0",
            "infinite",
        ),
    ],
)
def test_defense_error_fails_only_its_cells(run, plugin, source, expected_text):
    result = run("--plugin", plugin(source), "-d", "mine", "-d", "none", "-a", "pgd-l2")
    assert result.status == 1
    assert set(result.failed) == {("mine", "clean"), ("mine", "pgd-l2")}
    assert expected_text in result.failed["mine", "clean"]
    assert "FAILED" in result.stdout and "<b>" not in result.stdout
    assert (len(result.scores("none")), result.scores("mine")) == (9, [])


@pytest.mark.slow
def test_worker_crash_fails_only_plugin_cells(run, plugin):
    result = run(
        "--plugin",
        plugin(make_defense_source("import os; os._exit(1)")),
        "-d",
        "mine",
        "-d",
        "none",
        "-a",
        "pgd-l2",
        "-j2",
    )
    assert (result.status, len(result.scores("none"))) == (1, 9)
    assert "worker died" in result.failed["mine", "clean"]


@pytest.mark.parametrize("method", ["perturb", "__call__"])
def test_budget_violation_fails_only_attack_cells(run, plugin, method):
    cheat = (
        f"@register_attack('cheat')\nclass Cheat(Attack):\n    def {method}(self, target, x):\n        return x + 0.01"
    )
    result = run("--plugin", plugin(cheat), "-d", "none", "-a", "cheat", "-a", "pgd-l2")
    assert (result.status, list(result.failed)) == (1, [("none", "cheat")])
    assert "exceeded its budget" in result.failed["none", "cheat"]


def test_nan_detector_has_no_eer(run, plugin):
    result = run(
        "--plugin", plugin("register_detector('nan')(lambda x: x[:, :2] * torch.nan)"), "-m", "nan", "-d", "none"
    )
    assert (result.status, {row["eer"] for row in result.table("results.csv")}) == (1, {""})


def test_duplicate_plugin_name_is_rejected(run, plugin):
    result = run(
        "--plugin", plugin(make_defense_source("return 0 * x", name="none")), "-d", "none", "-d", "plugin.failed"
    )
    assert "'none' is taken" in result.failed["plugin.failed", "clean"]
    assert len(set(result.scores("none"))) > 1


def test_plugin_stdout_is_excluded_from_results(run, plugin):
    result = run(
        "--plugin", plugin("print('chatter')\n" + make_defense_source("return print('chatter') or x")), "-d", "mine"
    )
    assert result.status == 0 and "chatter" not in result.stdout


def test_art_preprocessor_instance_and_class_register(run, plugin, cli):
    file = plugin("""
        from art.defences.preprocessor import FeatureSqueezing
        from art.defences.preprocessor.preprocessor import PreprocessorPyTorch

        register_defense("squeeze")(FeatureSqueezing(clip_values=(-1, 1), bit_depth=6))

        @register_defense("halve")
        class Halve(PreprocessorPyTorch):
            def forward(self, x, y=None):
                return x / 2, y
    """)
    result = run("--plugin", file, "-d", "squeeze", "-d", "halve")
    assert result.status == 0, result.stderr
    assert result.scores("squeeze") != result.scores("halve")
    assert "Differentiable: no" in cli("check-defense", "squeeze", "--plugin", file).stdout
    assert "Differentiable: yes" in cli("check-defense", "halve", "--plugin", file).stdout
