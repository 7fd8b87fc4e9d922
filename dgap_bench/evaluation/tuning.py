"""The stage that chooses the setting of every row on the calibration split."""

from collections.abc import Iterator, Mapping, Sequence
from inspect import getattr_static
from typing import Any

import numpy as np

from dgap_bench.core.defense import Candidates, Defense, Grid, expand_grid
from dgap_bench.engine.engine import Engine
from dgap_bench.engine.failures import NotRunError, harness_boundary, plugin_boundary, require_results
from dgap_bench.evaluation.rows import DetectorSetup, LabeledAudio, Row, list_active, run_attacks, run_grouped
from dgap_bench.evaluation.selection import choose_by_objective, choose_by_separation
from dgap_bench.metrics.eer import Floats
from dgap_bench.metrics.objective import compute_objective
from dgap_bench.results.schema import CLEAN, Tuning
from dgap_bench.utils.errors import PluginError
from dgap_bench.utils.rng import seeded


class EngineScores:
    """The `CalibrationScores` for `Defense.candidates`: `engine` scores `items` on the detector of `setup`."""

    def __init__(self, engine: Engine, setup: DetectorSetup, items: Sequence[LabeledAudio]) -> None:
        self._engine, self._setup, self._items = engine, setup, items
        self.benign = np.array([item.attack == CLEAN for item in items])

    def scores(self, defenses: Sequence[Defense], draw: int = 0) -> Floats:
        """Return the scores with the noise of `draw`, of shape (defenses, items). Blocks until all are computed."""
        tasks = [task for defense in defenses for task in self._setup.make_score_tasks(defense, self._items, draw)]
        with harness_boundary(), seeded("engine"):  # the hook's own noise must not depend on what is cached
            results = require_results(self._engine.score(tasks))
        return np.array([result.score for result in results]).reshape(-1, len(self._items))


def tune_rows(engine: Engine, rows: Sequence[Row]) -> None:
    """Set `Row.choice` of the `rows` that are tuned, and `Row.defense` of all. Non-adaptive attacks must have run."""
    tuned = [row for row in list_active(rows) if row.plan.is_tuned]
    _tune_non_adaptively(engine, [row for row in tuned if not row.plan.tuned_on])
    _tune_adaptively(engine, [row for row in tuned if row.plan.tuned_on])
    for row in list_active(rows):
        with row.isolate_errors():
            row.defense = row.build_defense(row.choice.setting if row.choice else {})


def has_custom_candidates(row: Row) -> bool:
    """Return whether the defense of `row` overrides `candidates`, so that its grid does not determine its tasks."""
    return getattr_static(row.plan.cls or Defense, "candidates") is not getattr_static(Defense, "candidates")


def guess_setting(row: Row, point: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return a setting for counting and timing only: `point` (default: mid-grid), and 1 for what has no default."""
    plan = row.plan
    middle = {name: values[len(values) // 2] for name, values in plan.grid.items()}
    fitted = plan.cls.fitted if plan.cls else ()
    return (
        {name: 1 for name in fitted if name not in plan.fixed and not hasattr(plan.cls, name)}
        | middle
        | dict(point or {})
    )


def describe_tuning(row: Row) -> Tuning | None:
    """Return the record of the choice of `row`, with the y that its calibration scores give."""
    if row.choice is None:
        return None
    (y,) = compute_objective(np.array([[item.score for item in row.calibration_scores]]), *_count_classes(row))
    choice, attack, edges = row.choice, row.plan.tuned_on, row.choice.find_grid_edge_parameters(row.plan.grid)
    return Tuning(settings=choice.setting_count, predicted_y=choice.y, measured_y=y, attack=attack, at_grid_end=edges)


def _tune_non_adaptively(engine: Engine, rows: Sequence[Row]) -> None:
    """All settings are judged on the same audio, from the suite's `tune_on` attacks."""
    tasks = []
    for row in rows:  # the plain grids go to the workers together; a custom hook submits its own tasks
        with row.isolate_errors():
            for setting in () if has_custom_candidates(row) else expand_grid(row.plan.grid):
                tasks += row.setup.make_score_tasks(row.build_defense(setting), row.list_calibration_audio())
    engine.score(tasks)
    for row in list_active(rows):
        with row.isolate_errors(), seeded(engine.config.seed, "tuning"):
            scores = EngineScores(engine, row.setup, row.list_calibration_audio())
            candidates = _call_candidates(row, row.plan.grid, row.plan.fixed, scores)
            row.choice = choose_by_objective(candidates, row.plan.grid, *_count_classes(row))


def _tune_adaptively(engine: Engine, rows: Sequence[Row]) -> None:
    """Every setting is attacked by itself, as a temporary row."""
    settings: dict[Row, list[dict[str, Any]]] = {}
    variants: dict[Row, list[Row]] = {}
    for row in rows:
        with row.isolate_errors():
            settings[row] = _list_fitted_settings(engine, row)
            variants[row] = [_make_variant(row, setting) for setting in settings[row]]
    all_variants = [variant for group in variants.values() for variant in group]
    run_attacks(engine, all_variants, adaptive=True, splits=["calibration"])
    tasks = {}
    for variant in list_active(all_variants):
        with variant.isolate_errors():
            tasks[variant] = variant.setup.make_score_tasks(variant.defense, variant.list_calibration_audio())
    results = run_grouped(engine.score, tasks)
    for row in list_active(rows):
        with row.isolate_errors():
            if error := next((variant.error for variant in variants[row] if variant.error), None):
                raise error
            scores = np.array([[item.score for item in require_results(results[variant])] for variant in variants[row]])
            row.choice = choose_by_separation(Candidates(settings[row], scores), row.plan.grid, *_count_classes(row))


def _list_fitted_settings(engine: Engine, row: Row) -> list[dict[str, Any]]:
    """Return the points of the grid, with the `fitted` parameters that the clean calibration audio gives for them."""
    points = expand_grid(row.plan.grid)
    if not (row.plan.cls and row.plan.cls.fitted):
        return points
    scores = EngineScores(engine, row.setup, row.get_audio("calibration")[CLEAN])
    settings = []
    with seeded(engine.config.seed, "tuning"):
        for point in points:
            try:
                candidates = next(_call_candidates(row, {}, row.plan.fixed | point, scores))
                settings.append({**point, **candidates.settings[0]})
            except NotRunError:  # only in a dry run, which still has to count this point's attacks
                settings.append(guess_setting(row, point))
    return settings


def _make_variant(row: Row, setting: Mapping[str, Any]) -> Row:
    variant = Row(row.setup, row.plan, attacked=dict(row.attacked))
    variant.defense = row.build_defense(setting)
    return variant


def _call_candidates(row: Row, grid: Grid, fixed: Mapping[str, Any], scores: EngineScores) -> Iterator[Candidates]:
    """Yield what the defense's `candidates` hook yields, and raise `PluginError` where that breaks its contract."""
    assert row.plan.cls
    setting_count = 0
    with plugin_boundary():
        for block in row.plan.cls.candidates(grid, fixed, scores):
            settings, values = [dict(setting) for setting in block.settings], np.asarray(block.scores, dtype=np.float64)
            if values.shape != (shape := (len(settings), len(scores.benign))) or not np.isfinite(values).all():
                raise PluginError(f"candidates() must yield finite scores of shape {shape}; got {values.shape}")
            if settings:
                setting_count += len(settings)
                yield Candidates(settings, values)
    if not setting_count:
        raise PluginError("candidates() yielded no setting")


def _count_classes(row: Row) -> tuple[int, int]:
    split = row.setup.splits["calibration"]
    return len(split.bonafide), len(split.spoof)
