"""The stage that collects what only the report shows: audio quality, tuning curves, gate costs and audio samples."""

import base64
import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from dgap_bench.audio.quality import Distortion
from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_flac
from dgap_bench.core.defense import Defense
from dgap_bench.core.gate import Gate
from dgap_bench.engine.engine import Engine
from dgap_bench.engine.failures import TaskError, require_results
from dgap_bench.engine.tasks import AudioRef, DistortionTask, PurifyTask, ScoreTask
from dgap_bench.evaluation.rows import LabeledAudio, Row, run_grouped
from dgap_bench.plugins.factory import build_plugin
from dgap_bench.results.details import Clip, Curve, Details, GateDetails, Quality, RowDetails, Sample
from dgap_bench.results.schema import CLEAN, UNDEFENDED
from dgap_bench.utils.errors import PluginError

QUALITY_UTTERANCE_COUNT = 12
CLIP_UTTERANCE_COUNT = 3
MAX_CLIP_SAMPLES = 160_000


def collect_details(engine: Engine, rows: Sequence[Row], system_by_utterance: dict[str, str]) -> Details:
    """Return the details of the scored `rows`, with the test spoofs' `system_by_utterance`.

    A defense may fail to produce audio, and a gate's parts need not be registered. Those details are then omitted.
    """
    details = {row: RowDetails(id=row.id, curves=_get_curves(row)) for row in rows}
    tasks = {(row, label): _make_distortion_tasks(row, label) for row in rows for label in row.get_audio("test")}
    for (row, label), results in run_grouped(engine.measure_distortion, tasks).items():
        with suppress(TaskError):
            details[row].quality[label] = _summarize_quality(require_results(results))
    for row in rows:
        if isinstance(row.defense, Gate) and not row.plan.tuned_on:
            with suppress(PluginError):
                details[row].gate = _describe_gate(engine, row, row.defense, rows)
    samples = []
    if rows:  # of the first gate or, if there is none, of the first defense
        sample_row = min(rows, key=lambda row: (row.scores[0].flagged is None, row.plan.name == UNDEFENDED))
        with suppress(TaskError):
            samples = _collect_samples(engine, sample_row)
    return Details(system_of=system_by_utterance, rows=list(details.values()), samples=samples)


def _get_curves(row: Row) -> dict[str, Curve]:
    attacks, curves = row.list_attacks("calibration"), row.choice.curves if row.choice else {}
    y_by_attack = {name: dict(zip(attacks, y.T.tolist(), strict=True)) for name, y in curves.items()}
    return {name: Curve(values=list(row.plan.grid[name]), y=y) for name, y in y_by_attack.items()}


def _make_distortion_tasks(row: Row, label: str) -> list[DistortionTask]:
    """Under `clean`, measure what the defense does to bonafide speech. Otherwise, what the attack does to spoofs."""
    setup, split = row.setup, row.setup.splits["test"]
    defense, originals = (setup.get_defense_ref(row.defense), split.bonafide) if label == CLEAN else (None, split.spoof)
    pairs = zip(row.get_audio("test")[label], originals[:QUALITY_UTTERANCE_COUNT], strict=False)
    return [DistortionTask(setup.ref, defense, item.audio, original) for item, original in pairs]


def _summarize_quality(distortions: Sequence[Distortion]) -> Quality:
    signal, error = sum(item.signal for item in distortions), sum(item.error for item in distortions)
    stois = [item.stoi for item in distortions if item.stoi is not None]
    snr = 10 * math.log10(signal / error) if signal and error else None
    return Quality(utterances=len(distortions), snr=snr, stoi=fmean(stois) if stois else None)


def _describe_gate(engine: Engine, row: Row, gate: Gate, rows: Sequence[Row]) -> GateDetails:
    """Most of these tasks have run during tuning."""
    setup, calibration, benign = row.setup, row.list_calibration_audio(), row.get_audio("calibration")[CLEAN]

    def score(defense: Defense) -> list[float]:
        return [result.score for result in require_results(engine.score(setup.make_score_tasks(defense, calibration)))]

    def measure_seconds(defense: Defense, items: Sequence[LabeledAudio], draw: int = 0) -> float:
        return fmean(engine.measure_seconds(setup.make_score_tasks(defense, items, draw)))

    fallback_name = setup.get_defense_ref(gate.fallback).name
    uniform_row = next((other for other in rows if other.id == row.id.with_defense(fallback_name)), None)
    scoring_seconds = measure_seconds(build_plugin("defense", UNDEFENDED, {}), benign)
    return GateDetails(
        threshold=gate.threshold,
        fallback=fallback_name,
        fallback_scores=score(gate.fallback),
        uniform_scores=score(uniform_row.defense) if uniform_row else [],
        seconds={
            "probe": max(0, measure_seconds(gate.probe, benign, draw=1) - scoring_seconds),
            "fallback": max(0, measure_seconds(gate.fallback, benign) - scoring_seconds),
            "scoring": scoring_seconds,
            **{label: measure_seconds(gate, items) for label, items in row.get_audio("test").items()},
        },
    )


def _collect_samples(engine: Engine, row: Row) -> list[Sample]:
    """Take the first spoofs under the first attack, so that none is selected for its result."""
    setup = row.setup
    defense, undefended = map(setup.get_defense_ref, (row.defense, build_plugin("defense", UNDEFENDED, {})))
    items = next((items for label, items in row.get_audio("test").items() if label != CLEAN), [])
    pairs = zip(setup.splits["test"].spoof, items, strict=False)
    short_pairs = [(original, item) for original, item in pairs if original.sample_count <= MAX_CLIP_SAMPLES]
    samples = []
    for original, (attack, _, attacked) in short_pairs[:CLIP_UTTERANCE_COUNT]:
        (defended,) = require_results(engine.purify([PurifyTask(setup.ref, defense, attacked)]))
        clips = [
            _make_clip(engine, "original", original, ScoreTask(setup.ref, undefended, original)),
            _make_clip(engine, "attacked", attacked, ScoreTask(setup.ref, undefended, attacked)),
            _make_clip(engine, "defended", defended, ScoreTask(setup.ref, defense, attacked)),
        ]
        samples.append(Sample(row=row.id, attack=attack, utterance=original.utterance, clips=clips))
    return samples


def _make_clip(engine: Engine, stage: str, audio: AudioRef, task: ScoreTask) -> Clip:
    (result,) = require_results(engine.score([task]))
    return Clip(stage=stage, score=result.score, flac=base64.b64encode(encode_flac(read_audio(audio.path))))
