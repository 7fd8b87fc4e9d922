"""`audit`, and a default run, on defenses that only mask their gradients."""

import json

import pytest

PLUGIN_SOURCE = """
    @register_defense("masking")
    class Masking(Defense):
        def transform(self, x):
            return {}
"""
SHORT_ATTACKS = """[attacks]
apgd-eot = { eps = 0.005, steps = 10, draws = 1, spoofs = 2, adaptive = true }
black-box.steps = 10
transfer.steps = 3
"""


@pytest.fixture
def run_audit(cli, tiny, tmp_path):
    suite = tmp_path / "strong.toml"
    suite.write_text(tiny.read_text().replace("[attacks]\n", SHORT_ATTACKS))
    options = ["--suite", suite, "-j1", "--spoofs", 2, "--store", tmp_path / "store", "--out", tmp_path / "audit"]
    return lambda *arguments: cli("audit", *options, *arguments)


def read_failed_checks(audit_directory):
    checks = json.loads((audit_directory / "report-tables" / "audit-checks.json").read_text())
    return [check["check"] for check in checks if check["holds"] != "yes"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("(x * 4096).round() / 4096", "zero or missing"),
        ("x + 1e-4 * torch.sin(1e6 * x)", "ripple"),
        ("2 * x.detach() - x", "reversed"),
    ],
)
def test_gradient_masking_is_broken_by_run_and_reported_by_audit(run_audit, run, plugin, tmp_path, expression, cause):
    path = plugin(PLUGIN_SOURCE.format(expression))
    default_run = run("--suite", "demo", "-m", "demo-res", "--limit", 3, "--plugin", path, "-d", "masking")
    assert {cell["attack"]: float(cell["eer"]) for cell in default_run.table("results.csv")}["apgd-eot"] == 100
    result = run_audit("masking", "--plugin", path)
    assert result.exit_code == 0, result.output
    assert not read_failed_checks(tmp_path / "audit")
    assert "is broken" in result.stdout and cause in result.stdout
    assert (tmp_path / "audit" / "audit.html").read_text().count("<img") == 2
    assert (tmp_path / "audit" / "report-figures" / "audit-steps.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_audit_fails_when_no_gradient_estimate_works(run_audit, plugin, tmp_path):
    """The delay defeats the straight-through gradient, and NumPy defeats the true gradient."""
    expression = "torch.from_numpy(x.detach().numpy()[:, ::-1].copy()).flip(1).roll(999, 1)"
    result = run_audit("masking", "--plugin", plugin(PLUGIN_SOURCE.format(expression)))
    (failed_check,) = [check for check in read_failed_checks(tmp_path / "audit") if "pgd-linf" in check]
    conclusion = result.stdout.split("\n\n")[1]
    assert failed_check in conclusion


def test_audit_rejects_detector_without_gradients_before_writing(run_audit, plugin, tmp_path):
    path = plugin("""
        @register_detector("opaque")
        def opaque(x):
            return torch.stack([x.std(1), x.mean(1)], 1).detach()
    """)
    result = run_audit("qt", "--plugin", path, "-m", "opaque")
    assert result.exit_code == 2 and "opaque" in result.stderr and "gradients" in result.stderr
    assert not (tmp_path / "audit").exists()
