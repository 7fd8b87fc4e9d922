"""What a `candidates` hook receives, and whose errors fail its row."""

import logging

import pytest

import dgap_bench as db
from dgap_bench.api import plan
from dgap_bench.engine.store import Store
from dgap_bench.evaluation import selection

HOOK = """
@register_defense("tuned")
class Tuned(Defense):
    scale: float = 1.0
    fitted = ("scale",)

    def transform(self, x):
        return x

    @classmethod
    def candidates(cls, grid, fixed, calibration):
        try:
            scores = calibration.scores([load_defense("qt", bits=6)])
        except OSError:
            raise AssertionError("the hook received an error of the harness")
        {}
"""
NORMALIZE = 'yield Candidates([{"scale": 1 / float(scores.std())}], scores)'


@pytest.fixture
def evaluate(tiny, tmp_path, plugin):
    def evaluate_hook(statement, function=db.evaluate):
        options = {"defenses": ["tuned", "none"], "attacks": [], "limit": 1, "jobs": 1, "store": tmp_path / "store"}
        return function(tiny, plugins=[plugin(HOOK.format(statement))], **options)

    return evaluate_hook


def test_hook_receives_only_real_scores(evaluate, tmp_path):
    log = tmp_path / "deviations.txt"
    statement = f"print(scores.std(), file=(file := open({str(log)!r}, 'a'))); file.close(); {NORMALIZE}"
    assert evaluate(statement, plan).is_partial
    results = evaluate(statement)
    (deviation,) = map(float, log.read_text().split())
    assert not results.failed
    assert results.info.rows[0].parameters == {"scale": 1 / deviation}


def test_dry_run_is_complete_once_tuning_scores_are_stored(evaluate):
    assert not evaluate(NORMALIZE).failed
    dry_run = evaluate(NORMALIZE, plan)
    assert (dry_run.is_partial, sum(step.to_do for step in dry_run.steps)) == (False, 0)


@pytest.mark.parametrize(
    ("statement", "identifier"),
    [
        ("yield 1 / 0", "ZeroDivisionError"),
        ("yield Candidates([{}], scores[:, 1:])", "(1, 4)"),
        ("yield Candidates([{}], scores * float('nan'))", "finite"),
        ("yield Candidates([{}], scores - float('inf'))", "finite"),
        ("yield Candidates([{'unknown': 1}], scores)", "unknown"),
        ("yield from ()", "candidates()"),
    ],
)
def test_hook_error_fails_only_its_row(evaluate, caplog, statement, identifier):
    caplog.set_level(logging.DEBUG, "dgap_bench")
    (cell,) = evaluate(statement).failed
    assert cell.defense == "tuned" and identifier in cell.error
    assert any(record.exc_info and record.levelno == logging.DEBUG for record in caplog.records)


def test_store_error_inside_hook_ends_run(evaluate, monkeypatch):
    def put_unless_qt(store, rows, put=Store.put):
        rows = list(rows)
        if any("qt" in names for *_, names in rows):
            raise OSError("disk full")
        put(store, rows)

    monkeypatch.setattr(Store, "put", put_unless_qt)
    with pytest.raises(OSError, match="disk full"):
        evaluate(NORMALIZE)


def test_harness_bug_in_selection_ends_run(evaluate, monkeypatch):
    monkeypatch.setattr(selection, "compute_objective_by_attack", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        evaluate(NORMALIZE)
