"""The engine: look up tasks in the cache, run the misses, and return the results."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from dgap_bench.audio.quality import Distortion
from dgap_bench.core.scoring import Score
from dgap_bench.engine import tasks as task_types
from dgap_bench.engine.batching import Batch, choose_batch_size, group_tasks
from dgap_bench.engine.cache import ResultCache, compute_key
from dgap_bench.engine.executors.local import SerialExecutor
from dgap_bench.engine.failures import NotRunError, TaskError, require_results
from dgap_bench.engine.progress import DurationEstimator, ProgressBar, time_batch
from dgap_bench.engine.store import StoredResult
from dgap_bench.engine.tasks import AudioRef, Task, TaskGroup, WorkerConfig
from dgap_bench.engine.worker import run_batch
from dgap_bench.utils.errors import log


class Engine:
    """Runs tasks on `executor` behind `cache`. `timeout` is per task, in seconds, and `progress` enables the bar.

    Every method blocks, and returns one result per task, in order, or a `TaskError` where a plugin failed. An error
    of the harness is raised. Pass a whole stage in one call, so that all workers are busy.
    """

    def __init__(
        self, config: WorkerConfig, cache: ResultCache, executor: SerialExecutor, timeout: float | None, progress: bool
    ) -> None:
        self.config, self.cache, self.executor = config, cache, executor
        self.estimator = DurationEstimator(timeout)
        self.computed: set[str] = set()
        """The keys of the results that this engine has computed."""
        self.reused: dict[str, TaskGroup] = {}
        """The key and group of every result that it took from the store."""
        self._shows_progress = progress
        self._bar: ProgressBar | None = None

    def score(self, tasks: Sequence[task_types.ScoreTask | task_types.MarginTask]) -> list[Score | TaskError]:
        """Return the scores of `tasks`."""
        return self._get_values(tasks, lambda _, stored: Score(*stored.value))

    def attack(self, tasks: Sequence[task_types.AttackTask]) -> list[AudioRef | TaskError]:
        """Return the attacked audio of `tasks`, as files in the store."""
        return self._get_values(tasks, self._make_audio_ref)

    def purify(self, tasks: Sequence[task_types.PurifyTask]) -> list[AudioRef | TaskError]:
        """Return the defended audio of `tasks`, as files in the store."""
        return self._get_values(tasks, self._make_audio_ref)

    def measure_distortion(self, tasks: Sequence[task_types.DistortionTask]) -> list[Distortion | TaskError]:
        """Return the distortions of `tasks`."""
        return self._get_values(tasks, lambda _, stored: Distortion(*stored.value))

    def measure_seconds(self, tasks: Sequence[Task]) -> list[float]:
        """Return the durations of `tasks`, without loading and warm-up. A failure is raised."""
        return require_results(self._get_values(tasks, lambda _, stored: stored.seconds))

    @contextmanager
    def track_progress(self, expected: Iterable[Task] = ()) -> Iterator[ProgressBar]:
        """Show one progress bar for all calls in the block, which are known to run at least the `expected` tasks."""
        outer_bar = self._bar
        self._bar = bar = outer_bar or ProgressBar(self.estimator, self.executor.jobs, self._shows_progress)
        bar.expect(expected)
        try:
            yield bar
            if not outer_bar:
                bar.finish()
        finally:
            self._bar = outer_bar
            if not outer_bar:
                bar.close()

    def run_timing_trials(self, tasks: Iterable[Task]) -> None:
        """Estimate the duration of every group in `tasks`, from a shortened run of its task of median length."""
        groups: dict[TaskGroup, list[Task]] = {}
        for task in sorted(tasks, key=lambda task: task.audio.sample_count):
            groups.setdefault(task.group, []).append(task)
        batches = (self._make_batch([group[len(group) // 2]]) for group in groups.values())
        for batch, (result,) in self.executor.map(time_batch, batches):
            (task,) = batch.tasks
            self.estimator.add_trial(task.group, result.seconds)
            if result.error is not None:
                log.warning("The timing trial of %s failed: %s", task.innermost_name, result.error)

    def _get_values[T](self, tasks: Sequence[Task], decode: Callable[[Task, StoredResult], T]) -> list[T | TaskError]:
        keys = [compute_key(task, self.config) for task in tasks]
        misses = {}
        for key, task in zip(keys, tasks, strict=True):
            cached = self.cache.get(key, task)
            if cached is None:
                misses[key] = task
            elif isinstance(cached, StoredResult) and key not in self.computed:
                self.reused[key] = task.group
        if misses:
            self._execute(misses.values())
        results = ((task, self.cache.get(key, task) or NotRunError()) for key, task in zip(keys, tasks, strict=True))
        return [result if isinstance(result, TaskError) else decode(task, result) for task, result in results]

    def _execute(self, tasks: Collection[Task]) -> None:
        with self.track_progress(tasks) as bar:
            for batch, results in self.executor.map(run_batch, self._iterate_batches(tasks)):
                keys = [compute_key(task, self.config) for task in batch.tasks]
                self.computed.update(self.cache.put(zip(keys, batch.tasks, results, strict=True)))
                for task, result in zip(batch.tasks, results, strict=True):
                    if result.error is None:
                        self.estimator.add(task, result.seconds)
                bar.advance(batch.tasks)

    def _iterate_batches(self, tasks: Collection[Task]) -> Iterator[Batch]:
        """Yield lazily, so that every batch is sized by the latest estimate, and failed plugins get no more."""
        for group in group_tasks(tasks):
            start = 0
            while start < len(group) and not self.cache.get_failure(group[0]):
                size = choose_batch_size(self.estimator.estimate(group[0].group), len(tasks), self.executor.jobs)
                yield self._make_batch(group[start : start + size])
                start += size

    def _make_batch(self, tasks: list[Task]) -> Batch:
        return Batch(self.config, tasks, self.executor.make_deadline(self.estimator.get_timeout(tasks[0])))

    def _make_audio_ref(self, task: Task, stored: StoredResult) -> AudioRef:
        source, path = task.audio, self.cache.store.get_audio_path(stored.value)
        is_redecoded = isinstance(source, AudioRef) and source.is_redecoded
        return AudioRef(source.utterance, path, stored.value, source.sample_count, is_redecoded)


class DryRunEngine(Engine):
    """Collects the cache misses of `engine` in `missing`, and returns `NotRunError` for them instead of running."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.config, engine.cache, engine.executor, timeout=None, progress=False)
        self.missing: dict[str, Task] = {}

    def attack(self, tasks: Sequence[task_types.AttackTask]) -> list[AudioRef | TaskError]:
        """For a missing attack, return the clean file under a unique name, so that its scores count as missing."""
        results = super().attack(tasks)
        for index, (task, result) in enumerate(zip(tasks, results, strict=True)):
            if isinstance(result, NotRunError) and isinstance(task.audio, AudioRef):
                results[index] = replace(task.audio, utterance=compute_key(task, self.config))
        return results

    def count_missing(self) -> Counter[TaskGroup]:
        """Return the number of missing tasks per group."""
        return Counter(task.group for task in self.missing.values())

    def _execute(self, tasks: Collection[Task]) -> None:
        self.missing |= {compute_key(task, self.config): task for task in tasks}
