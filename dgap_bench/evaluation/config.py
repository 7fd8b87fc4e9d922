"""The options of a run, and the engine that they configure."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from dgap_bench.core.defense import Defense
from dgap_bench.datasets.suite import Suite
from dgap_bench.engine.cache import ResultCache
from dgap_bench.engine.deadline import MAX_TIMEOUT_SECONDS
from dgap_bench.engine.dependencies import FileSnapshot
from dgap_bench.engine.engine import Engine
from dgap_bench.engine.executors.local import SerialExecutor, make_local_executor
from dgap_bench.engine.store import open_store
from dgap_bench.engine.tasks import WorkerConfig
from dgap_bench.plugins.registry import get_origins
from dgap_bench.plugins.spec import PluginSpec
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.paths import get_weights_directory


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The options of `dgap-bench run`. `db.evaluate` documents the fields."""

    suite: str | Path | Suite = "demo"
    detectors: Sequence[str | Path] = ()
    defenses: Sequence[str | PluginSpec | Defense] = ()
    all_defenses: bool = False
    attacks: Sequence[str] | None = None
    purifier: str | None = None
    plugins: Sequence[str | Path] = ()
    limit: int | None = None
    seed: int | None = None
    data: str | Path | None = None
    weights: str | Path | None = None
    store: str | Path | None = None
    device: str = "auto"
    jobs: int | None = None
    scheduler: str | None = None
    timeout: float | None = None
    force: bool = False
    retune: bool = False

    def __post_init__(self) -> None:
        for name in ("detectors", "defenses", "attacks", "plugins"):
            if isinstance(getattr(self, name), str):
                raise UserError(f"{name} takes a list, such as [{getattr(self, name)!r}]")
        if not all(isinstance(detector, str | Path) for detector in self.detectors):
            raise UserError("detectors takes names or paths; give a model of your own a name with register_detector")
        for name in ("limit", "jobs"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                raise UserError(f"{name} must be at least 1")
        if self.timeout is not None and not 0 < self.timeout <= MAX_TIMEOUT_SECONDS:
            raise UserError(f"timeout must be above 0 and at most {MAX_TIMEOUT_SECONDS:g} seconds, not {self.timeout}")
        if self.jobs is not None and self.scheduler is not None:
            raise UserError("--jobs has no effect with --scheduler, whose cluster sets the worker count; remove one")


class EngineArguments(TypedDict, total=False):
    """The fields of `RunConfig` that say where inputs are, and how tasks run."""

    plugins: Sequence[str | Path]
    data: str | Path | None
    weights: str | Path | None
    device: str
    jobs: int | None
    scheduler: str | None
    timeout: float | None


class CommonArguments(EngineArguments, total=False):
    """The fields of `RunConfig` other than the suite and the three axes."""

    purifier: str | None
    limit: int | None
    seed: int | None
    store: str | Path | None
    force: bool
    retune: bool


class RunArguments(CommonArguments, total=False):
    """The fields of `RunConfig` other than the suite."""

    detectors: Sequence[str | Path]
    defenses: Sequence[str | PluginSpec | Defense]
    all_defenses: bool
    attacks: Sequence[str] | None


@contextmanager
def open_engine(
    config: RunConfig, *, seed: int, channel: str | None = None, progress: bool = False
) -> Iterator[Engine]:
    """Open the store and the workers of `config`, whose plugins must be loaded. No suite or audio is read.

    `seed` seeds all tasks, `channel` names the codec for audio files, and `progress` enables the progress bar.
    """
    with _make_executor(config) as executor, open_store(config.store) as store:
        weights = get_weights_directory(config.weights).resolve()
        cache = ResultCache(store, FileSnapshot(is_remote=config.scheduler is not None))
        worker_config = WorkerConfig(seed, executor.machine.device, weights, get_origins(), channel)
        yield Engine(worker_config, cache, executor, config.timeout, progress)


def _make_executor(config: RunConfig) -> SerialExecutor:
    if config.scheduler is None:
        return make_local_executor(config.jobs, config.device)
    try:
        from dgap_bench.engine.executors.dask import DaskExecutor
    except ImportError as error:
        raise UserError("--scheduler needs Dask; install the extra with pip install '.[dask]'") from error
    return DaskExecutor(config.scheduler, config.device)
