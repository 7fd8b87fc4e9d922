"""The entry points that the command line and Python share."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Unpack

from dgap_bench.datasets.suite import Suite, load_suite
from dgap_bench.deployment.assessment import Assessment, assess
from dgap_bench.deployment.sources import select_from_directories, select_from_suite
from dgap_bench.diagnostics.audit import Audit
from dgap_bench.diagnostics.audit_plan import make_audit_plan
from dgap_bench.diagnostics.masking import detect_gradient_masking
from dgap_bench.engine.progress import Plan
from dgap_bench.evaluation.config import CommonArguments, EngineArguments, RunArguments, RunConfig
from dgap_bench.evaluation.detector_plan import list_available_detectors
from dgap_bench.evaluation.pipeline import plan_pipeline, run_pipeline
from dgap_bench.evaluation.planning import Experiment, prepare_experiment
from dgap_bench.leaderboard.pages import build_comparison_blocks
from dgap_bench.leaderboard.published import Leaderboard
from dgap_bench.leaderboard.rerun_agreement import check_agreement
from dgap_bench.leaderboard.rerun_records import RERUNS_FILE, Rerun, Reruns
from dgap_bench.leaderboard.rerun_sampling import rerun_sample
from dgap_bench.leaderboard.validation import verify_entry
from dgap_bench.plugins.factory import load_detector
from dgap_bench.plugins.spec import PluginSpec
from dgap_bench.reporting.run_output import write_page, write_run
from dgap_bench.reporting.sections.audit import build_audit_blocks
from dgap_bench.results.directory import AUDIT_FILE, REPORT_FILE, check_output_directory
from dgap_bench.results.results import Results
from dgap_bench.utils.errors import PluginError, UserError, log
from dgap_bench.utils.io import check_path_is_new
from dgap_bench.utils.paths import get_weights_directory
lazy from dgap_bench.reporting.renderers.export import export_blocks


def evaluate(
    suite: str | Path | Suite = "demo",
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    with_leaderboard: str | Path | None = None,
    progress: bool = True,
    **options: Unpack[RunArguments],
) -> Results:
    """Evaluate every combination of detector, defense and attack on `suite`: a name, a file or a `Suite`.

    Args:
        out: The directory for the run's files; without it none are written. `{run}` in it stands for the suite's name
            and a hash of the request.
        overwrite: Replace another run's results in `out`.
        with_leaderboard: A leaderboard directory, whose entries the report shows beside the run.
        progress: Show a progress bar on standard error.
        detectors: Names or paths, as NAME or NAME:KEY=VALUE. Default: those of the suite that have weights.
        defenses: Names in the same form, or `Defense` instances. Default: all that are registered.
        all_defenses: Run all registered defenses in addition to `defenses`.
        attacks: Names in the same form. Default: the suite's. An empty list runs none.
        purifier: The name or path of the diffusion defenses' purifier.
        plugins: Python files that register plugins.
        limit: Keep the first `limit` bonafide utterances and spoofs of every split.
        seed: Replaces the suite's seed.
        data, weights, store: The directories of the corpus, the checkpoints and the stored results.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        jobs: The number of worker processes. Default: one per core, or four per GPU.
        scheduler: The address of a Dask scheduler, whose cluster runs the tasks.
        timeout: The longest that one task may take, in seconds. The default scales with its estimate.
        force: Run a detector that is inverted or near chance on the clean audio.
        retune: With the paper's purifier, search the grid instead of using the paper's settings.
    """
    return run(RunConfig(suite=suite, **options), out, overwrite, with_leaderboard, progress)[0]


def run(
    config: RunConfig, out: str | Path | None, overwrite: bool, with_leaderboard: str | Path | None, progress: bool
) -> tuple[Results, Path | None]:
    """As `evaluate`, from a `config`. Also return the directory that `out` resolved to."""
    leaderboard = Leaderboard.read(with_leaderboard) if with_leaderboard else None  # an error must precede the work
    with _open_experiment(config, progress) as experiment:
        return _run_experiment(experiment, out, overwrite, leaderboard)


def plan(suite: str | Path = "demo", **options: Unpack[RunArguments]) -> Plan:
    """Return the tasks that `evaluate` would run with the same arguments, those already stored, and a time estimate."""
    with _open_experiment(RunConfig(suite=suite, **options), progress=False) as experiment:
        return plan_pipeline(experiment)


def audit(
    defense: str,
    suite: str | Path = "demo",
    *,
    detector: str | None = None,
    spoofs: int = 8,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Unpack[CommonArguments],
) -> Audit:
    """Check whether the EER of `defense` under adaptive attack is reliable, by attacking `spoofs` test spoofs.

    `detector` defaults to the suite's first that has weights. `out` receives the run's files and the audit's. The
    other arguments are those of `evaluate`.
    """
    loaded_suite, weights = load_suite(suite), options.get("weights")
    detector = detector or list_available_detectors(loaded_suite, get_weights_directory(weights))[0]
    audit_plan = make_audit_plan(loaded_suite, PluginSpec.parse(detector).name, spoofs)
    audit_suite, attacks = audit_plan.suite, audit_plan.attacks
    config = RunConfig(suite=audit_suite, detectors=[detector], defenses=[defense], attacks=attacks, **options)
    with _open_experiment(config, progress) as experiment:
        ((label, detector_info),) = experiment.detectors.items()
        if not detector_info.has_gradients:
            raise UserError(f"{label} has no gradients, which the attacks of an audit need")
        results, directory = _run_experiment(experiment, out, overwrite)
    if results.failed:
        raise PluginError(results.failed[0].error)
    (defense_plan,), (row,) = experiment.defenses[label], results.info.rows
    tuned_defense = defense_plan.build(load_detector(detector, weights), row.parameters)
    report = Audit(results, audit_plan, detect_gradient_masking(tuned_defense, audit_plan.eps))
    if directory:
        write_page(blocks := list(build_audit_blocks(report)), directory / AUDIT_FILE)
        export_blocks(blocks, directory)
        log.info("The audit's plots are in %s.", directory / AUDIT_FILE)
    return report


def calibrate(
    detector: str,
    defense: str = "dgap",
    *,
    out: str | Path,
    bonafide: str | Path | None = None,
    spoof: str | Path | None = None,
    suite: str | Path | None = None,
    false_reject: float = 5.0,
    attacks: Sequence[str] | None = None,
    progress: bool = True,
    **options: Unpack[CommonArguments],
) -> Assessment:
    """Fit `defense` and its thresholds to `detector`, for `false_reject` percent, and write them to the file `out`.

    The audio is in the directories `bonafide` and (optionally) `spoof`, or in `suite`. `attacks` run on the held-out
    spoofs. The other arguments are those of `evaluate`.
    """
    check_path_is_new(Path(out))
    Path(out).parent.mkdir(parents=True, exist_ok=True)
    config = RunConfig(attacks=attacks, **options)
    if suite and not (bonafide or spoof):
        source = select_from_suite(suite, config.data, config.limit)
    elif bonafide and not suite:
        source = select_from_directories(Path(bonafide), Path(spoof) if spoof else None, false_reject, config.limit)
        config = replace(config, data=None)
    else:
        raise UserError("name the audio either with --bonafide and, if you have them, --spoof, or with --suite")
    with redirect_stdout(sys.stderr):
        assessment = assess(detector, defense, source, false_reject, config, progress)
    assessment.calibration.write(Path(out))
    log.info("Wrote the calibration to %s.", out)
    return assessment


def rerun(entry: str | Path, count: int, *, seed: int, **options: Unpack[EngineArguments]) -> int:
    """Recompute `count` utterances per class of the leaderboard `entry`, chosen by `seed`, in an empty store.

    Record whether the scores agreed, raise `UserError` if they did not, and return how many were compared.
    """
    directory = Path(entry)
    verified, reruns = verify_entry(directory), Reruns.from_leaderboard(directory.parent)
    with redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as store:
        pairs = list(rerun_sample(verified.results, verified.suite, count, seed, RunConfig(store=store, **options)))
    try:
        check_agreement(pairs, verified.suite)
        record = Rerun(entry_sha256=verified.sha256, utterances=count, seed=seed, date=date.today())
        reruns.entries[directory.name] = record
    except UserError:
        reruns.entries.pop(directory.name, None)  # an earlier agreement no longer counts
        raise
    finally:
        reruns.write(directory.parent / RERUNS_FILE)
    return len(pairs)


@contextmanager
def _open_experiment(config: RunConfig, progress: bool) -> Iterator[Experiment]:
    """What plugins print goes to standard error, since standard output is for results."""
    with redirect_stdout(sys.stderr), prepare_experiment(config, progress) as experiment:
        yield experiment


def _run_experiment(
    experiment: Experiment, out: str | Path | None, overwrite: bool, leaderboard: Leaderboard | None = None
) -> tuple[Results, Path | None]:
    if experiment.left_out:
        log.warning("Left out, since their weights are missing: %s.", ", ".join(experiment.left_out))
    digest = experiment.request_digest
    directory = Path(str(out).replace("{run}", f"{experiment.suite.name}-{digest[:8]}")) if out else None
    if directory:
        check_output_directory(directory, digest, overwrite)
    results = run_pipeline(experiment, with_details=bool(directory))
    log.info("Computed %d tasks, and took %d from the store.", results.info.units_computed, results.info.units_reused)
    if directory:
        check_output_directory(directory, digest, overwrite)  # another run may have finished there meanwhile
        write_run(results, directory, list(build_comparison_blocks(results, leaderboard)) if leaderboard else [])
        log.info("Wrote the results to %s. Open %s in a browser.", directory, directory / REPORT_FILE)
    return results, directory
