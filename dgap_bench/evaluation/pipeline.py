"""A run, as stages over the engine, and its dry run."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from dgap_bench.engine.cache import NUMERICS
from dgap_bench.engine.engine import DryRunEngine, Engine
from dgap_bench.engine.failures import NotRunError
from dgap_bench.engine.progress import Plan, Step, has_large_weights
from dgap_bench.evaluation.details import collect_details
from dgap_bench.evaluation.planning import Experiment
from dgap_bench.evaluation.preflight import check_clean_scores, drop_missed_spoofs
from dgap_bench.evaluation.rows import DetectorSetup, Row, list_active, run_attacks, score_rows
from dgap_bench.evaluation.tuning import describe_tuning, guess_setting, has_custom_candidates, tune_rows
from dgap_bench.results.details import Details
from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN, RowInfo, RunInfo, SuiteInfo
from dgap_bench.utils.errors import format_error, log

MIN_TASKS_FOR_TRIAL = 1000


def run_pipeline(experiment: Experiment, with_details: bool = False) -> Results:
    """Run `experiment`. `with_details` adds what only the report shows.

    Every stage covers all rows, and blocks until its results exist. A row whose plugin fails drops out of later stages.
    """
    engine = experiment.engine
    check_clean_scores(engine, experiment.make_baseline_rows(experiment.setups), experiment.config.force)
    setups = _select_spoofs(experiment)
    rows, baselines = experiment.make_rows(setups), experiment.make_baseline_rows(setups)

    dry_run, is_partial = _count_tasks(experiment, setups)
    _log_estimate(engine, dry_run, is_partial)
    with engine.track_progress(dry_run.missing.values()):
        run_attacks(engine, rows, adaptive=False)
        tune_rows(engine, [*rows, *baselines])
        run_attacks(engine, rows, adaptive=True)
        score_rows(engine, [*rows, *baselines])
        details = collect_details(engine, list_active(rows), _get_test_systems(experiment)) if with_details else None
    return _build_results(experiment, rows, baselines, details)


def plan_pipeline(experiment: Experiment) -> Plan:
    """Count the stored and the missing tasks of `experiment`, and estimate their time from short trials."""
    engine = experiment.engine
    dry_run, is_partial = _count_tasks(experiment, _select_spoofs(experiment))
    engine.run_timing_trials(dry_run.missing.values())
    stored, missing = Counter((engine.reused | dry_run.reused).values()), dry_run.count_missing()
    seconds = {group: missing[group] * (engine.estimator.estimate(group) or 0) for group in stored | missing}
    steps = [Step(group, stored[group], missing[group], seconds[group]) for group in seconds]
    return Plan(steps, engine.executor.jobs, is_partial)


def _count_tasks(experiment: Experiment, setups: Sequence[DetectorSetup]) -> tuple[DryRunEngine, bool]:
    """Pass the stages through an engine that runs nothing. Also return whether some tasks could not be counted.

    A `candidates` hook is stopped at its first missing score, and the later stages then count a guessed setting.
    """
    engine = DryRunEngine(experiment.engine)
    rows = [*experiment.make_rows(setups), *experiment.make_baseline_rows(setups)]
    run_attacks(engine, rows, adaptive=False)
    tune_rows(engine, rows)
    untuned = [row for row in rows if isinstance(row.error, NotRunError)]
    for row in untuned:
        row.error = None
        with row.isolate_errors():
            row.defense = row.build_defense(guess_setting(row))
    run_attacks(engine, rows, adaptive=True)
    score_rows(engine, rows)
    return engine, any(map(has_custom_candidates, untuned))


def _select_spoofs(experiment: Experiment) -> Sequence[DetectorSetup]:
    if not experiment.suite.drop_missed_spoofs:
        return experiment.setups
    return [drop_missed_spoofs(experiment.engine, setup) for setup in experiment.setups]


def _log_estimate(engine: Engine, dry_run: DryRunEngine, is_partial: bool) -> None:
    """Before a long run, time one task per group and log the total."""
    tasks, jobs = dry_run.missing.values(), engine.executor.jobs
    task_by_defense = {task.defense: task for task in tasks}
    if len(tasks) >= MIN_TASKS_FOR_TRIAL or any(map(has_large_weights, task_by_defense.values())):
        engine.run_timing_trials(tasks)
        duration = timedelta(seconds=round(engine.estimator.estimate_total(dry_run.count_missing()) / jobs))
        note = ", and more for tuning" if is_partial else ""
        log.info("This will take about %s: %s tasks with --jobs %d%s.", duration, f"{len(tasks):,}", jobs, note)


def _get_test_systems(experiment: Experiment) -> dict[str, str]:
    systems, spoofs = experiment.suite.system_by_utterance, experiment.splits["test"].spoof
    return {audio.utterance: systems[audio.utterance] for audio in spoofs if audio.utterance in systems}


def _build_results(experiment: Experiment, rows: list[Row], baselines: list[Row], details: Details | None) -> Results:
    engine, scored = experiment.engine, list_active(rows)
    info = RunInfo(
        request=experiment.request_digest,
        suite=SuiteInfo(**{name: getattr(experiment.suite, name) for name in SuiteInfo.model_fields}),
        seed=engine.config.seed,
        limit=experiment.config.limit,
        numerics=NUMERICS,
        audio_sha256={name: split.sha256 for name, split in experiment.splits.items()},
        versions=engine.executor.machine.versions,
        hardware=engine.executor.machine.hardware,
        detectors=experiment.detectors,
        left_out=experiment.left_out,
        rows=[_describe_row(row) for row in rows],
        bare_seconds_per_score={row.id.detector: row.seconds_per_score for row in baselines if row.seconds_per_score},
        units_computed=len(engine.computed),
        units_reused=len(engine.reused),
    )
    scores = [score for row in scored for score in row.scores]
    calibration_scores = [score for row in scored for score in row.calibration_scores]
    selection_scores = [score for row in scored for score in row.selection_scores]
    return Results(info, scores, calibration_scores, selection_scores, details)


def _describe_row(row: Row) -> RowInfo:
    plan = row.plan
    info = RowInfo(detector=row.id.detector, name=plan.name, variant=plan.variant, set_by_hand=plan.set_by_hand)
    if row.error:
        info.errors = dict.fromkeys((CLEAN, *row.attack_labels), format_error(row.error))
        return info
    ref = row.setup.get_defense_ref(row.defense)
    info = info.model_copy(update=ref.to_record() | {"parameters": ref.parameters | plan.portable_parameters})
    info.errors = {label: row.attack_errors[label] for label in row.attack_labels if label in row.attack_errors}
    info.tuning, info.seconds_per_score = describe_tuning(row), row.seconds_per_score
    return info
