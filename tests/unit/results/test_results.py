"""The metrics of `Results`, against values computed by hand."""

from dataclasses import replace

import pytest

from helpers.results import ROW_ID, make_results


def test_cell_metrics_match_hand_computed_values():
    cells = make_results().cells
    clean, attacked = cells[ROW_ID, "clean"], cells[ROW_ID, "pgd"]
    assert -0.5 < clean.threshold == attacked.threshold <= 0.5
    assert (clean.eer, clean.false_reject, clean.false_accept, clean.attack_success) == (25, 25, 25, None)
    assert (attacked.eer, attacked.false_reject, attacked.false_accept) == (50, 25, 75)
    assert attacked.attack_success == pytest.approx(100 * 2 / 3)  # spoof-3 is accepted even when clean
    assert attacked.eer_low < 50 < attacked.eer_high
    assert (attacked.flagged_bonafide, attacked.flagged_spoof) == (None, None)


def test_flag_rates_are_per_class():
    results = make_results()
    results = replace(results, scores=[row._replace(flagged=row.score >= 5) for row in results.scores])
    cell = results.cells[ROW_ID, "pgd"]
    assert (cell.flagged_bonafide, cell.flagged_spoof) == (25, 50)


def test_bonafide_limit_applies_only_to_its_attack():
    cells = make_results({"bonafide": 2}).cells
    assert (cells[ROW_ID, "clean"].n_bonafide, cells[ROW_ID, "pgd"].n_bonafide) == (4, 2)
    assert cells[ROW_ID, "pgd"].false_reject == 0


def test_skipped_defense_has_no_cell():
    assert list(make_results({"without": ["defense"]}).cells) == [(ROW_ID, "clean")]


def test_failed_cell_has_no_metrics_and_no_objective():
    results = make_results(errors={"pgd": "message"})
    assert [(cell.attack, cell.error, cell.eer) for cell in results.failed] == [("pgd", "message", None)]
    assert results.y(ROW_ID, ["pgd"]) is None


@pytest.mark.parametrize(("attacks", "expected"), [(["pgd"], 75), ([], None), (["pgd", "absent"], None)])
def test_objective_requires_every_attack(attacks, expected):
    assert make_results().y(ROW_ID, attacks) == expected


def test_relative_cost_prefers_undefended_row():
    info = make_results().info
    (row,) = info.rows
    row.seconds_per_score = 6.0
    assert info.compute_relative_cost(row) is None
    info.bare_seconds_per_score["detector"] = 3.0
    assert info.compute_relative_cost(row) == 2
    info.rows.append(row.model_copy(update={"name": "none", "variant": "", "seconds_per_score": 2.0}))
    assert info.compute_relative_cost(row) == 3
