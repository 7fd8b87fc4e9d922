"""The cache key of a task, and the cache of results in front of the store."""

from collections.abc import Iterable

from dgap_bench.engine import tasks
from dgap_bench.engine.dependencies import FileSnapshot, select_dependencies
from dgap_bench.engine.failures import TaskError
from dgap_bench.engine.store import Store, StoredResult
from dgap_bench.engine.tasks import AudioRef, Task, WorkerConfig
from dgap_bench.engine.worker import TaskResult
from dgap_bench.utils.errors import log
from dgap_bench.utils.hashing import hash_json

NUMERICS = 2
"""Increment this when a change to the harness moves any score. That invalidates every stored result."""


def compute_key(task: Task, config: WorkerConfig) -> str:
    """Return the SHA-256 of all that determines the result of `task`. Existing stores depend on the order of parts."""
    draw = task.draw if isinstance(task, tasks.ScoreTask) else 0
    noise = config.seed, task.audio.utterance, draw, config.device.partition(":")[0]
    parts = [NUMERICS, task.plugin_keys, task.audio.sha256, "float32", noise]
    if channel := task.get_channel(config):
        parts.append(channel)
    match task:
        case tasks.AttackTask():
            parts += [ref.key for ref in task.surrogate_detectors]
            parts += [audio.sha256 for audio in task.examples]
        case tasks.DistortionTask():
            parts += [task.reference_audio.sha256, task.kind]
        case tasks.MarginTask() | tasks.PurifyTask():
            parts.append(task.kind)
    # The results that changed since NUMERICS was last incremented. Only these are computed again.
    revisions = {
        "downmix": any(audio.is_redecoded for audio in task.list_inputs(AudioRef)),
        "cuda noise": config.device.startswith("cuda"),
        "gate windows": task.defense and isinstance(task, tasks.DistortionTask | tasks.PurifyTask),
    }
    return hash_json(*parts, *(f"revision {name}" for name, applies in revisions.items() if applies))


class ResultCache:
    """The results in `store` that are valid for the files in `snapshot`, and the failures of this run."""

    def __init__(self, store: Store, snapshot: FileSnapshot) -> None:
        self.store = store
        self._snapshot = snapshot
        self._results: dict[str, StoredResult] = {}
        self._failures: dict[tuple[str | None, ...], TaskError] = {}
        self._current_dependencies: dict[tuple[str, frozenset[str]], bool] = {}

    def get(self, key: str, task: Task) -> StoredResult | TaskError | None:
        """Return the failure of the plugins of `task`, else its result under `key`, else None."""
        if failure := self.get_failure(task):
            return failure
        if key not in self._results and (stored := self.store.get(key)) and self._is_reusable(task, stored):
            self._results[key] = stored
        return self._results.get(key)

    def get_failure(self, task: Task) -> TaskError | None:
        """Return the first failure with the `failure_key` of `task`."""
        return self._failures.get(task.failure_key)

    def put(self, finished: Iterable[tuple[str, Task, TaskResult]]) -> list[str]:
        """Store (key, task, result) triples in one transaction, and return the keys of those that succeeded."""
        rows: list[tuple[str, StoredResult, tuple[str | None, ...]]] = []
        results = {}
        for key, task, result in finished:
            dependencies = select_dependencies(result.reads or {}, [ref.fingerprint for ref in task.refs])
            if result.error is not None:
                self._add_failure(task, result.error, result.traceback)
            elif path := self._snapshot.find_conflict(dependencies):
                cause = f"the undeclared file {path} changed after it was read, or differs on a worker"
                self._add_failure(task, f"{cause}; declare it in `assets`, or run again in a new process")
            else:
                dependencies_key = hash_json("dependencies", dependencies) if dependencies else ""
                if dependencies:
                    rows.append((dependencies_key, StoredResult(dependencies, 0.0), (None, None, None)))
                value = self.store.put_audio(result.value) if isinstance(result.value, bytes) else result.value
                results[key] = StoredResult(value, result.seconds, dependencies_key)
                rows.append((key, results[key], (task.group.detector, task.group.defense, task.group.attack)))
        self.store.put(rows)
        self._results |= results
        return list(results)

    def _add_failure(self, task: Task, cause: str, traceback: str = "") -> None:
        if not self.get_failure(task):
            failure = TaskError(f"{task.innermost_name} failed on {task.audio.utterance}: {cause}")
            failure.add_note(traceback)
            log.debug("%s\n%s", failure, traceback)
            self._failures[task.failure_key] = failure

    def _is_reusable(self, task: Task, stored: StoredResult) -> bool:
        if isinstance(stored.value, str) and not self.store.has_audio(stored.value):
            return False
        if stored.dependencies is None:  # from format version 1, which did not record what third-party code read
            return not task.source_files
        if not stored.dependencies:
            return True
        if (key := (stored.dependencies, task.source_files)) not in self._current_dependencies:
            row = self.store.get(stored.dependencies)
            # A copy of the plugin in another directory has the same key, and reads the files beside the copy.
            self._current_dependencies[key] = (
                row is not None and row.value.keys() <= task.source_files and self._snapshot.is_current(row.value)
            )
        return self._current_dependencies[key]
