"""`calibrate`: fit a calibration, and measure its verdicts on the held-out files."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from dgap_bench.audio import SAMPLE_RATE
from dgap_bench.datasets.splitting import TEMPLATE_SUITE
from dgap_bench.datasets.suite import LABELS, Label, load_suite
from dgap_bench.deployment.calibration import Calibration
from dgap_bench.deployment.calibrator import Calibrator
from dgap_bench.deployment.screener import Decision, Screener
from dgap_bench.deployment.sources import AudioSource, check_file_count
from dgap_bench.evaluation.config import RunConfig, open_engine
from dgap_bench.evaluation.defense_plan import DefensePlan, DefensePlanner
from dgap_bench.evaluation.pipeline import run_pipeline
from dgap_bench.evaluation.planning import prepare_experiment
from dgap_bench.plugins.factory import load_detector
from dgap_bench.plugins.registry import load_plugins
from dgap_bench.results.results import Results
from dgap_bench.results.schema import UNDEFENDED, ScoreRow
from dgap_bench.utils.errors import PluginError

LONG_SECONDS = 60
MAX_LONG_RECORDINGS = 5


class Count(NamedTuple):
    """A rate, as `events` out of `total`."""

    events: int
    total: int


class Trial(NamedTuple):
    """One calibration's results on the held-out files."""

    bonafide: Counter[Decision | None]
    spoof: Counter[Decision | None]
    long_bonafide: Counter[Decision | None]
    """The verdicts on recordings of LONG_SECONDS, concatenated from the genuine files."""
    false_accepts: dict[str, Count]
    """By attack, `clean` included: the spoofs whose `score` reaches the threshold `one_window`."""
    flagged: Count | None
    seconds: float
    """The median latency of a verdict on a genuine file."""


class Assessment(NamedTuple):
    """The result of `calibrate`."""

    calibration: Calibration
    trials: dict[str, Trial]
    """By defense: `none`, and then the calibrated one."""


def assess(
    detector: str, defense: str, source: AudioSource, false_reject: float, config: RunConfig, progress: bool
) -> Assessment:
    """Calibrate `defense` for `detector` on `source`, for `false_reject` percent, and try it beside `none`."""
    check_file_count(len(source.fitting["bonafide"]), false_reject, f"there are {len(source.fitting['bonafide'])}")
    load_plugins(*config.plugins)
    suite = source.suite or load_suite(TEMPLATE_SUITE)
    planner = DefensePlanner(suite, config.purifier, config.weights)
    plans = {plan.name: plan for plan in (planner.plan(spec, detector) for spec in (UNDEFENDED, defense))}
    for plan in plans.values():
        if plan.error:
            raise PluginError(plan.error)
    model = load_detector(detector, config.weights, device=config.device)
    seed, results = suite.seed if config.seed is None else config.seed, None
    if source.suite:
        config = replace(config, suite=suite, detectors=[detector], defenses=[UNDEFENDED, defense])
        with prepare_experiment(config, progress) as experiment:
            results = run_pipeline(experiment)
        for cell in results.failed:
            raise PluginError(cell.error)
    screeners = {}
    with open_engine(config, seed=seed, progress=progress) as engine, engine.track_progress():
        calibrator = Calibrator(engine, detector, model, source, false_reject)
        for name, plan in plans.items():
            built = plan.build(model, _choose_parameters(plan, results, calibrator))
            screeners[name] = Screener(model, built, calibration := calibrator.fit(built))
    held_out = {label: source.read_waveforms(source.held_out[label]) for label in LABELS}
    scores = results.scores if results else ()
    trials = {name: _run_trial(screener, held_out, scores, seed, progress) for name, screener in screeners.items()}
    return Assessment(calibration, trials)


def _choose_parameters(plan: DefensePlan, results: Results | None, calibrator: Calibrator) -> Mapping[str, Any]:
    """Without spoofs there are no `results` to tune on, so the grid's parameters keep their defaults."""
    if results:
        return next(row.parameters for row in results.info.rows if row.name == plan.name)
    assert plan.cls
    if set(plan.cls.fitted) <= set(plan.fixed):
        return {}
    return next(plan.cls.candidates({}, plan.fixed, calibrator)).settings[0]


def _count_false_accepts(rows: Iterable[ScoreRow], calibration: Calibration) -> dict[str, Count]:
    accepted_by_attack = defaultdict(list)
    for row in rows:
        if row.defense == calibration.defense and row.label == "spoof":
            accepted_by_attack[row.attack].append(row.score >= calibration.thresholds.one_window)
    return {attack: Count(sum(accepted), len(accepted)) for attack, accepted in accepted_by_attack.items()}


def _run_trial(
    screener: Screener, held_out: dict[Label, list[Tensor]], scores: Iterable[ScoreRow], seed: int, progress: bool
) -> Trial:
    """Run the deployed code path in this process, so that the verdicts and the latency are those of `score`."""
    assert screener.calibration

    def track(waveforms: Sequence[Tensor]) -> Iterable[Tensor]:
        return tqdm(waveforms, "held-out files", leave=False, disable=not progress)

    verdicts, latencies = [], []
    for x in track(held_out["bonafide"]):
        start = time.perf_counter()
        verdicts.append(screener(x, seed))
        latencies.append(time.perf_counter() - start)
    length = LONG_SECONDS * SAMPLE_RATE
    long_recordings = [x for x in torch.cat(held_out["bonafide"]).split(length) if len(x) == length]
    flags = [verdict.flagged for verdict in verdicts if verdict.flagged is not None]
    return Trial(
        bonafide=Counter(verdict.verdict for verdict in verdicts),
        spoof=Counter(screener(x, seed).verdict for x in track(held_out["spoof"])),
        long_bonafide=Counter(screener(x, seed).verdict for x in track(long_recordings[:MAX_LONG_RECORDINGS])),
        false_accepts=_count_false_accepts(scores, screener.calibration),
        flagged=Count(sum(flags), len(flags)) if flags else None,
        seconds=median(latencies),
    )
