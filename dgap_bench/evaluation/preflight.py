"""The stages that run on clean audio, before any time is spent on attacks."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from dgap_bench.engine.engine import Engine
from dgap_bench.engine.failures import TaskError, require_results
from dgap_bench.engine.tasks import MarginTask
from dgap_bench.evaluation.rows import DetectorSetup, Row, run_grouped
from dgap_bench.metrics.bootstrap import compute_eer_interval
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.utils.errors import UserError, log

NEAR_CHANCE_EER, INVERTED_EER = 35, 75  # percent
MIN_EER_LOWER_BOUND = 15  # Percent. Reject a detector only if the lower bound of its EER interval exceeds this.


def check_clean_scores(engine: Engine, baselines: Sequence[Row], force: bool) -> None:
    """Score the clean calibration split with the undefended `baselines`. Reject a poor detector, unless `force`."""
    tasks = {}
    for row in baselines:
        with row.isolate_errors():
            tasks[row] = row.setup.make_score_tasks(row.build_defense({}), row.list_calibration_audio())
    for row, results in run_grouped(engine.score, tasks).items():
        with row.isolate_errors():  # the cells of a detector that fails report its error
            scores = [result.score for result in require_results(results)]
            bonafide_count = len(row.setup.splits["calibration"].bonafide)
            _check_eer(row.id.detector, scores[:bonafide_count], scores[bonafide_count:], force)


def _check_eer(detector: str, bonafide: list[float], spoof: list[float], force: bool) -> None:
    eer, (lower_bound, _) = compute_eer(bonafide, spoof).eer, compute_eer_interval(bonafide, spoof)
    means = f"bonafide {fmean(bonafide):.2f}, spoof {fmean(spoof):.2f}"
    summary = f"{detector} has a clean EER of {eer:.1f}% on the calibration split (mean scores: {means})"
    if eer >= NEAR_CHANCE_EER and lower_bound > MIN_EER_LOWER_BOUND and not force:
        inverted = "its scores are inverted, so check its bonafide column and the labels"
        cause = inverted if eer > INVERTED_EER else "that is near chance, so it does not suit this audio"
        raise UserError(f"{summary}: {cause}; --force runs it anyway")
    log.info("%s.", summary)


def drop_missed_spoofs(engine: Engine, setup: DetectorSetup) -> DetectorSetup:
    """Return `setup` without the spoofs that its detector takes for bonafide with no attack, as the paper does."""
    detector, splits = setup.detector, dict(setup.splits)
    if detector.ref is None:
        return setup
    tasks = {name: [MarginTask(detector.ref, None, audio) for audio in split.spoof] for name, split in splits.items()}
    for name, results in run_grouped(engine.score, tasks).items():
        try:
            margins = dict(zip(splits[name].spoof, require_results(results), strict=True))
        except TaskError as error:
            return replace(setup, detector=replace(detector, ref=None, error=str(error)))
        detector.info.missed_spoofs[name] = [audio.utterance for audio, margin in margins.items() if margin.score > 0]
        splits[name] = replace(splits[name], spoof=[audio for audio, margin in margins.items() if not margin.score > 0])
        if not splits[name].spoof:
            raise UserError(f"{detector.label} takes every {name} spoof for bonafide, so none is left to attack")
    return replace(setup, splits=splits)
