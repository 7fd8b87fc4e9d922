"""Running tasks. The same code runs in a worker process and in the coordinating one."""

import copy
import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dgap_bench.audio.codecs import apply_codec
from dgap_bench.audio.quality import Distortion, measure_distortion
from dgap_bench.audio.reading import read_audio
from dgap_bench.audio.writing import encode_flac
from dgap_bench.core.attack import Attack, validate_and_quantize
from dgap_bench.core.defended import Defended, validate_defended_audio
from dgap_bench.core.defense import Defense
from dgap_bench.core.gate import Gate
from dgap_bench.core.plugin import Plugin
from dgap_bench.core.purifier import DiffusionPurifier
from dgap_bench.core.scoring import Score, compute_score
from dgap_bench.detectors.base import Detector
from dgap_bench.engine import tasks
from dgap_bench.engine.batching import Batch
from dgap_bench.engine.failures import plugin_boundary
from dgap_bench.engine.tasks import AttackTask, AudioRef, PluginRef, Task, Waveform, WorkerConfig
from dgap_bench.plugins.factory import build_plugin, load_detector
from dgap_bench.plugins.file_access import FileReads, get_file_reads, record_file_reads
from dgap_bench.plugins.fingerprint import Fingerprint, fingerprint_detector, fingerprint_plugin
from dgap_bench.plugins.registry import PluginKind
from dgap_bench.utils.errors import PluginError, format_error
from dgap_bench.utils.hashing import hash_file
from dgap_bench.utils.rng import seeded, side_stream

MAX_CACHED_SAMPLES = 80_000  # per file, which bounds the cache of decoded audio at 82 MB
PASSES_PER_GRADIENT = 3  # forward, forward again from the checkpoint, and backward

_warmed_up: set[object] = set()
"""The detectors and defenses that have had their first call in this process."""


class TaskResult(NamedTuple):
    """What a worker returns for a task: its `value` (audio is FLAC bytes), or a plugin's `error` and `traceback`."""

    value: Score | Distortion | bytes | None = None
    seconds: float = 0.0
    error: str | None = None
    traceback: str = ""
    reads: FileReads | None = None
    """The files that third-party plugins have read in the worker's process."""


def run_batch(batch: Batch) -> list[TaskResult]:
    """Return the result of every task of `batch`."""
    return [run_task(task, batch) for task in batch.tasks]


def run_task(task: Task, batch: Batch, *, is_trial: bool = False) -> TaskResult:
    """Run `task` of `batch`. A plugin's error is returned, and any other is raised.

    If `is_trial`, diffusion purifiers take one step, and only the extrapolated `seconds` is meaningful.
    """
    try:
        with record_file_reads(is_task=True) if task.is_third_party else nullcontext():
            result = _compute_result(task, batch, is_trial)
    except PluginError as error:
        return TaskResult(error=format_error(error), traceback="".join(traceback.format_exception(error)))
    return result._replace(reads=get_file_reads()) if task.is_third_party else result


def clear_caches() -> None:
    """Release the plugins and the audio that this process has loaded."""
    _warmed_up.clear()
    for function in (_load_detector, _load_plugin, _load_attack, _read_cached_file):
        function.cache_clear()


def _compute_result(task: Task, batch: Batch, is_trial: bool) -> TaskResult:
    """Loading and warm-up are not timed. Third-party code gets a separate timeout for both, and built-in code none."""
    config = batch.config
    if config.device.startswith("cuda"):  # `seeded` seeds the current device's generator
        torch.cuda.set_device(torch.device(config.device).index or 0)
        torch.backends.cudnn.deterministic = True
    x = _load_waveform(task.audio, task.get_channel(config)).to(config.device)

    with _enforce_deadline(task, batch, task.detector.fingerprint.is_third_party):
        detector = _load_detector(task.detector, config)
        _warm_up_detector(task, detector, x)
    with _enforce_deadline(task, batch, task.is_third_party):
        defense = _load_defense(task, detector, config)
        if isinstance(task, AttackTask):
            attack = _load_attack(task.attack, task.detector, config, task.surrogate_detectors, *task.examples)
            run: Callable[[], Score | Tensor] = partial(_run_attack, task, config.seed, detector, defense, attack, x)
        else:
            run = partial(_run_defense, task, config.seed, detector, defense, x)
    _warm_up_defense(task, batch, detector, defense, x)

    with _enforce_deadline(task, batch), _skip_purifier_steps(defense) if is_trial else nullcontext([0.0]) as skipped:
        start = time.perf_counter()
        output = run()
        seconds = time.perf_counter() - start + sum(skipped)
    if isinstance(output, Score):
        return TaskResult(output, seconds)
    if isinstance(task, tasks.DistortionTask):
        reference = _load_waveform(task.reference_audio, task.get_channel(config))
        return TaskResult(measure_distortion(reference[0], output[0]), seconds)
    return TaskResult(encode_flac(output[0]), seconds)


def _run_attack(task: AttackTask, seed: int, detector: Detector, defense: Defense, attack: Attack, x: Tensor) -> Tensor:
    with seeded(seed, task.audio.utterance, "attack", task.attack.name), plugin_boundary():
        budget = attack.budget
        attacked = attack(Defended(detector, defense) if task.defense else detector, x.clone())
    return validate_and_quantize(attacked, x, budget)  # an attack may have overridden __call__, and its check with it


@torch.no_grad()
def _run_defense(task: Task, seed: int, detector: Detector, defense: Defense, x: Tensor) -> Score | Tensor:
    with _seed_draw(task, seed), plugin_boundary():
        match task:
            case tasks.ScoreTask():
                return compute_score(detector, defense, x.clone())
            case tasks.MarginTask():
                return Score(float(detector(x.clone()).diff()))
            case _:
                return validate_defended_audio(defense.transform(x.clone()), x)


@contextmanager
def _seed_draw(task: Task, seed: int) -> Iterator[None]:
    """Seed the defender's noise. Draw 0 of a `Waveform` is seeded as a deployed screener seeds it."""
    draw = task.draw if isinstance(task, tasks.ScoreTask) else 0
    labels: list[object] = [] if isinstance(task.audio, Waveform) else ["score"]
    if draw < 0:
        labels.append(draw)
    with seeded(seed, task.audio.utterance, *labels), ExitStack() as streams:
        for _ in range(draw):
            streams.enter_context(side_stream())
        yield


def _enforce_deadline(task: Task, batch: Batch, applies: bool = True) -> AbstractContextManager[None]:
    if batch.deadline is None or not applies:
        return nullcontext()
    names = " + ".join(ref.name for ref in task.plugins if ref)
    return batch.deadline.enforce(task.failure_key, f"the task ({names})")


def _warm_up_detector(task: Task, detector: Detector, x: Tensor) -> None:
    """Compile the forward pass and, for an attack, the backward pass. The task itself reports any error."""
    is_attack = isinstance(task, AttackTask)
    if (task.detector, is_attack) in _warmed_up:
        return
    _warmed_up.add((task.detector, is_attack))
    with suppress(PluginError), seeded("warm-up"), torch.set_grad_enabled(is_attack), plugin_boundary():
        x = x.clone().requires_grad_(is_attack)
        logits = detector(x)
        if logits.requires_grad:
            torch.autograd.grad(logits.sum(), x)


def _warm_up_defense(task: Task, batch: Batch, detector: Detector, defense: Defense, x: Tensor) -> None:
    """Make the first call of a defense whose duration is reported."""
    if not (isinstance(task, tasks.ScoreTask) and task.defense):
        return
    fingerprint = task.defense.fingerprint
    # The settings of a built-in defense share all that is compiled or cached.
    defense_key = task.defense if fingerprint.is_third_party else (task.defense.name, *fingerprint.assets.values())
    if (task.detector, defense_key) in _warmed_up:
        return
    _warmed_up.add((task.detector, defense_key))
    with _skip_purifier_steps(defense):
        with _enforce_deadline(task, batch, task.is_third_party):
            _run_defense(task, batch.config.seed, detector, defense, x)
        if isinstance(defense, Gate):  # `x` may not have been flagged
            with _enforce_deadline(task, batch, task.is_third_party), suppress(PluginError):
                _run_defense(task, batch.config.seed, detector, defense.fallback, x)


@contextmanager
def _skip_purifier_steps(defense: Defense) -> Iterator[list[float]]:
    """Make the diffusion purifiers in `defense` take one step, and yield the seconds that their others would take."""
    skipped_seconds: list[float] = []

    def purify_once(purifier: DiffusionPurifier, x: Tensor, level: float) -> Tensor:
        one_step_purifier = copy.copy(purifier)
        one_step_purifier.steps = 1
        start = time.perf_counter()
        purified = DiffusionPurifier.purify(one_step_purifier, x, level)
        purified.sum().item()  # waits for a GPU
        pass_count = (PASSES_PER_GRADIENT if x.requires_grad else 1) * (min(purifier.steps, math.ceil(level)) - 1)
        skipped_seconds.append((time.perf_counter() - start) * pass_count)
        return purified

    purifiers = {part for part in _walk_parts(defense) if type(part) is DiffusionPurifier}
    with ExitStack() as restorations:
        for purifier in purifiers:
            vars(purifier)["purify"] = partial(purify_once, purifier)
            restorations.callback(delattr, purifier, "purify")
        yield skipped_seconds


def _walk_parts(plugin: Plugin) -> Iterator[Plugin]:
    for part in plugin.parts().values():
        yield part
        yield from _walk_parts(part)


def _load_waveform(audio: AudioRef | Waveform, channel: str | None) -> Tensor:
    """Return a new tensor of shape (1, samples), on the CPU."""
    if isinstance(audio, Waveform):
        return torch.tensor(audio.samples)[None]
    read = _read_cached_file if audio.sample_count <= MAX_CACHED_SAMPLES else _read_file
    return read(audio, channel)[None].clone()


def _read_file(audio: AudioRef, channel: str | None) -> Tensor:
    if hash_file(audio.path) != audio.sha256:
        raise OSError(f"{audio.path} changed during the run")
    x = read_audio(audio.path)
    return apply_codec(x, channel) if channel else x


_read_cached_file = lru_cache(maxsize=256)(_read_file)


@lru_cache(maxsize=4)
def _load_detector(ref: PluginRef, config: WorkerConfig) -> Detector:
    with plugin_boundary():
        detector = load_detector(ref.name, config.weights, device=config.device, **ref.parameters)
        _check_unchanged(ref, fingerprint_detector(detector))
    return detector


@lru_cache(maxsize=256)
def _load_plugin(kind: PluginKind, ref: PluginRef, config: WorkerConfig, *instance_key: object) -> Any:
    """Return one instance per `instance_key`: a defense is bound to a detector, and an attack keeps what it learns."""
    with plugin_boundary():
        plugin = build_plugin(kind, ref.name, ref.parameters)
        _check_unchanged(ref, fingerprint_plugin(plugin))
        return plugin.to(config.device)


def _load_defense(task: Task, detector: Detector, config: WorkerConfig) -> Defense:
    if task.defense is None:
        return Defense()
    defense: Defense = _load_plugin("defense", task.defense, config, task.detector)
    with plugin_boundary():
        return defense.bind(detector)


@lru_cache(maxsize=256)
def _load_attack(
    ref: PluginRef, target: PluginRef, config: WorkerConfig, surrogates: tuple[PluginRef, ...], *examples: AudioRef
) -> Attack:
    attack: Attack = _load_plugin("attack", ref, config, target, *(audio.sha256 for audio in examples))
    spoofs = [_load_waveform(audio, None).to(config.device) for audio in examples]
    with plugin_boundary():
        if surrogates:
            attack.prepare([_load_detector(surrogate, config) for surrogate in surrogates])
        if spoofs:
            with seeded(config.seed, "learning", ref.name), torch.enable_grad():
                attack.learn(_load_detector(target, config), spoofs)
    return attack


def _check_unchanged(ref: PluginRef, actual: Fingerprint) -> None:
    if (actual.source, actual.assets) != (ref.fingerprint.source, ref.fingerprint.assets):
        raise PluginError(f"the source or weights of {ref.name} changed during the run; run it again")
