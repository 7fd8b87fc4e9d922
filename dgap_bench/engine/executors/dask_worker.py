"""A Dask worker's side of a run: its copies of the coordinator's files, and its GPU."""

import contextlib
import getpass
import itertools
import os
import shutil
import tempfile
import threading
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from distributed import WorkerPlugin, get_worker
from filelock import FileLock, Timeout

from dgap_bench.engine.batching import Batch
from dgap_bench.engine.deadline import remove_markers
from dgap_bench.engine.executors.local import BatchFunction, run_on_one_thread
from dgap_bench.engine.tasks import AudioRef, PluginRef, WorkerConfig
from dgap_bench.engine.worker import TaskResult, clear_caches
from dgap_bench.plugins.registry import load_origin, unregister_plugin_files
from dgap_bench.plugins.spec import HUGGING_FACE_PREFIX
from dgap_bench.utils.io import write_bytes

_batch_lock = threading.Lock()  # tasks seed the process's global generators
_loaded_configs: list[WorkerConfig] = []


class FileUpload(WorkerPlugin):  # type: ignore[misc]
    """Keeps `files` (the coordinator's path → content) on every worker until the run `run_id` ends."""

    def __init__(self, run_id: str, files: dict[Path, bytes]) -> None:
        self.run_id, self.files = run_id, files

    def setup(self, worker: Any) -> None:
        _write_files(self.run_id, self.files)

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(_get_mirror_path(self.run_id, Path("/")), ignore_errors=True)
        remove_markers(self.run_id)


def run_remotely(
    run_id: str, function: BatchFunction, batch: Batch, audio_files: dict[Path, bytes], uploaded_paths: dict[str, Path]
) -> list[TaskResult]:
    """Return `function(batch)` on this worker's copies of the files.

    `audio_files` are the contents of the batch's audio. `uploaded_paths` maps the plugin names and parameters that
    denote uploaded files to their absolute paths on the coordinator.
    """

    def localize_value(value: Any) -> Any:
        if not (isinstance(value, str) and value in uploaded_paths):
            return value
        prefix = HUGGING_FACE_PREFIX if value.startswith(HUGGING_FACE_PREFIX) else ""
        return f"{prefix}{_get_mirror_path(run_id, uploaded_paths[value])}"

    def localize_ref(ref: PluginRef) -> PluginRef:
        parameters = {name: localize_value(value) for name, value in ref.parameters.items()}
        return replace(ref, name=localize_value(ref.name), parameters=parameters)

    def localize_audio(audio: AudioRef) -> AudioRef:
        return replace(audio, path=_get_mirror_path(run_id, audio.path))

    tasks = [task.map_inputs(PluginRef, localize_ref).map_inputs(AudioRef, localize_audio) for task in batch.tasks]
    # Without a nanny nothing would restart this worker, which may even be the user's own process.
    deadline = batch.deadline and replace(batch.deadline, may_exit=bool(get_worker().nanny))
    with _batch_lock:
        local_batch = Batch(_load_config(run_id, batch.config), tasks, deadline)
        _write_files(run_id, audio_files)
        try:
            return [_restore_paths(run_id, result) for result in run_on_one_thread(function, local_batch)]
        finally:
            for path in audio_files:
                _get_mirror_path(run_id, path).unlink()


@cache
def claim_gpu(gpu_count: int) -> tuple[int, FileLock]:
    """Return the index of the GPU with the fewest of this host's workers, and a lock that the process keeps."""
    for slot in itertools.count():
        path = Path(tempfile.gettempdir(), f"dgap-bench-{getpass.getuser()}-gpu-{slot}.lock")
        lock = FileLock(path, thread_local=False)
        with contextlib.suppress(Timeout):
            lock.acquire(blocking=False)
            return slot % gpu_count, lock
    raise AssertionError


def _load_config(run_id: str, config: WorkerConfig) -> WorkerConfig:
    """Return `config` with this worker's paths and GPU, and load its plugins unless they are loaded."""
    origins = tuple(
        replace(origin, file=origin.file and _get_mirror_path(run_id, origin.file)) for origin in config.origins
    )
    device = f"cuda:{claim_gpu(torch.cuda.device_count())[0]}" if config.device == "cuda" else config.device
    config = replace(config, weights=_get_mirror_path(run_id, config.weights), origins=origins, device=device)
    if _loaded_configs != [config]:
        clear_caches()
        unregister_plugin_files()
        for origin in origins:
            load_origin(origin)
        _loaded_configs[:] = [config]
    return config


@cache
def _get_scratch_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dgap-bench-")


def _get_mirror_path(run_id: str, path: Path) -> Path:
    """The copies keep the coordinator's directory structure, so that a plugin finds its modules and assets."""
    return Path(_get_scratch_directory().name, run_id, *Path(os.path.normpath(path)).parts[1:])


def _write_files(run_id: str, files: dict[Path, bytes]) -> None:
    for path, content in files.items():
        write_bytes(_get_mirror_path(run_id, path), content)


def _restore_paths(run_id: str, result: TaskResult) -> TaskResult:
    """Name the mirrored files in `result.reads` by their paths on the coordinator."""
    root = _get_mirror_path(run_id, Path("/"))

    def restore_path(path: str) -> str:
        return path.removeprefix(str(root)).removeprefix(str(root.resolve()))

    reads = {}
    for source, paths in (result.reads or {}).items():
        reads[restore_path(source)] = {restore_path(path): states for path, states in paths.items()}
    return result._replace(reads=reads)
