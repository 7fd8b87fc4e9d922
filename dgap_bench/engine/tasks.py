"""The tasks that the engine runs, one utterance per task, and their references to plugins and audio."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from dgap_bench.core.plugin import Plugin
from dgap_bench.detectors.base import Detector
from dgap_bench.plugins.fingerprint import Fingerprint, fingerprint_detector, fingerprint_plugin
from dgap_bench.plugins.registry import PluginKind, PluginOrigin, get_plugin_name
from dgap_bench.plugins.spec import PluginSpec, to_jsonable


@dataclass(frozen=True)
class PluginRef:
    """A detector, defense or attack, as a worker can rebuild it. `key` is its part of a cache key."""

    name: str
    parameters: dict[str, Any] = field(compare=False)
    fingerprint: Fingerprint = field(compare=False)
    key: str

    def to_record(self) -> dict[str, Any]:
        """Return the fields that `PluginInfo` stores besides the name."""
        return {"parameters": self.parameters, "source": self.fingerprint.source, "assets": self.fingerprint.assets}


def make_plugin_ref(kind: PluginKind, plugin: Plugin) -> PluginRef:
    """Return the reference to `plugin`, a defense or attack whose class is registered as `kind`."""
    name, fingerprint = get_plugin_name(kind, type(plugin)), fingerprint_plugin(plugin)
    # An attack's name seeds its noise, so the name is part of the key.
    return PluginRef(name, to_jsonable(plugin.parameters()), fingerprint, f"{name} {fingerprint.key}")


def make_detector_ref(spec: str, detector: Detector) -> PluginRef:
    """Return the reference to `detector`, which `load_detector` loaded from `spec` (NAME or NAME:KEY=VALUE)."""
    (name, parameters), fingerprint = PluginSpec.parse(spec), fingerprint_detector(detector)
    return PluginRef(name, dict(parameters), fingerprint, fingerprint.key)


@dataclass(frozen=True)
class AudioRef:
    """An audio file, and the SHA-256 of its bytes. `utterance` seeds the noise of its tasks."""

    utterance: str
    path: Path
    sha256: str
    sample_count: int
    is_redecoded: bool = False
    """Whether the store has results for other samples of this file, from a downmix that cancelled its channels."""


@dataclass(frozen=True)
class Waveform:
    """Audio that exists only in memory. The SHA-256 of its samples seeds its noise, and no channel applies to it."""

    samples: NDArray[np.float32] = field(compare=False, repr=False)
    sha256: str

    @classmethod
    def from_samples(cls, x: torch.Tensor | NDArray[np.float32]) -> Self:
        """Copy `x`, float32 of shape (samples,). Its values may exceed [-1, 1]."""
        samples = torch.as_tensor(x).detach().cpu().numpy().copy()
        if samples.dtype != np.float32 or samples.ndim != 1:
            raise ValueError(f"x must be float32 of shape (samples,), but is {samples.dtype} of shape {samples.shape}")
        return cls(samples, hashlib.sha256(samples.data).hexdigest())

    @property
    def utterance(self) -> str:
        return self.sha256

    @property
    def sample_count(self) -> int:
        return len(self.samples)


@dataclass(frozen=True)
class WorkerConfig:
    """What all tasks of a run share. `channel` is the codec that files pass through after any attack."""

    seed: int
    device: str
    weights: Path
    origins: tuple[PluginOrigin, ...] = ()
    channel: str | None = None


class TaskGroup(NamedTuple):
    """The plugin names and the kind of tasks that take about equally long."""

    detector: str
    defense: str | None
    attack: str | None
    kind: str


@dataclass(frozen=True)
class Task:
    """Work on one utterance. `defense` is None for the undefended detector."""

    kind: ClassVar[str]
    detector: PluginRef
    defense: PluginRef | None
    audio: AudioRef | Waveform

    @property
    def plugins(self) -> tuple[PluginRef, PluginRef | None, PluginRef | None]:
        """The detector, the defense and the attack."""
        return self.detector, self.defense, None

    @property
    def plugin_keys(self) -> list[str | None]:
        return [ref.key if ref else None for ref in self.plugins]

    @property
    def failure_key(self) -> tuple[str | None, ...]:
        """When a task fails, so do all tasks with the same plugins and kind."""
        return *self.plugin_keys, self.kind

    @property
    def group(self) -> TaskGroup:
        defense, attack = (ref.name if ref else None for ref in self.plugins[1:])
        return TaskGroup(self.detector.name, defense, attack, self.kind)

    @property
    def innermost_name(self) -> str:
        """The plugin that a failure is attributed to: the attack, else the defense, else the detector."""
        return self.group.attack or self.group.defense or self.detector.name

    @cached_property
    def refs(self) -> list[PluginRef]:
        """All plugins, surrogate detectors included."""
        return self.list_inputs(PluginRef)

    @property
    def source_files(self) -> frozenset[str]:
        """The source files of the third-party plugins."""
        return frozenset(file for ref in self.refs for file in ref.fingerprint.source_files)

    @property
    def is_third_party(self) -> bool:
        return any(ref.fingerprint.is_third_party for ref in self.refs)

    def get_channel(self, config: WorkerConfig) -> str | None:
        """Return the codec that `audio` passes through first, if any."""
        return config.channel if isinstance(self.audio, AudioRef) else None

    def list_inputs[T](self, cls: type[T]) -> list[T]:
        """Return the instances of `cls` in the fields, those inside tuples included."""
        values = [getattr(self, attribute.name) for attribute in fields(self)]
        items = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
        return [item for item in items if isinstance(item, cls)]

    def map_inputs[T](self, cls: type[T], function: Callable[[T], T]) -> Self:
        """Return a copy with `function` applied to every item of `list_inputs(cls)`."""

        def convert(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(convert, value))
            return function(value) if isinstance(value, cls) else value

        return replace(self, **{attribute.name: convert(getattr(self, attribute.name)) for attribute in fields(self)})


@dataclass(frozen=True)
class AttackTask(Task):
    """Attack `audio`. Only an adaptive attack has a `defense`."""

    kind = "attack"
    attack: PluginRef
    surrogate_detectors: tuple[PluginRef, ...] = ()
    """The argument of `Attack.prepare`."""
    examples: tuple[AudioRef, ...] = ()
    """The spoofs for `Attack.learn`."""

    @property
    def plugins(self) -> tuple[PluginRef, PluginRef | None, PluginRef | None]:
        return self.detector, self.defense, self.attack

    def get_channel(self, config: WorkerConfig) -> None:
        """Return None, since the channel comes after the attack."""


@dataclass(frozen=True)
class ScoreTask(Task):
    """Compute the defended score of `audio`."""

    kind = "score"
    draw: int = 0
    """0 is the noise of the reported score, and 1 that of a gate's probe. Negative draws are independent of both."""


@dataclass(frozen=True)
class MarginTask(Task):
    """Compute the undefended detector's bonafide logit minus its spoof logit."""

    kind = "margin"


@dataclass(frozen=True)
class PurifyTask(Task):
    """Apply the defense's `transform` to `audio`, with the noise of draw 0."""

    kind = "purify"


@dataclass(frozen=True)
class DistortionTask(Task):
    """Measure the distortion of the defended `audio`, relative to `reference_audio`."""

    kind = "quality"
    reference_audio: AudioRef
