"""Estimates of the duration of tasks, and the progress bar that shows them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple, Never

from tqdm import tqdm

from dgap_bench.engine.batching import Batch
from dgap_bench.engine.deadline import compute_default_timeout
from dgap_bench.engine.failures import plugin_boundary
from dgap_bench.engine.tasks import AttackTask, Task, TaskGroup
from dgap_bench.engine.worker import TaskResult, run_task
from dgap_bench.plugins.factory import build_plugin
from dgap_bench.utils.errors import PluginError, format_error
from dgap_bench.utils.hashing import LARGE_FILE_BYTES

MAX_REPEATED_TRIAL_SECONDS = 1.2


class Step(NamedTuple):
    """The task counts of one group. `seconds` is the estimate for the `to_do` tasks on one worker."""

    group: TaskGroup
    stored: int
    to_do: int
    seconds: float


class Plan(NamedTuple):
    """The result of a dry run. If `is_partial`, a defense's tuning needs more tasks than can be counted yet."""

    steps: list[Step]
    jobs: int
    is_partial: bool = False


def has_large_weights(task: Task) -> bool:
    """Return whether the defense of `task` has a file of at least LARGE_FILE_BYTES."""
    files = task.defense.fingerprint.files if task.defense else ()
    return any(file.is_file() and file.stat().st_size >= LARGE_FILE_BYTES for file in files)


def time_batch(batch: Batch) -> list[TaskResult]:
    """In a worker, estimate the duration of the one task of `batch` from a shortened run."""
    try:
        result, scale = _run_trial(batch, steps=1)
        if result.seconds < MAX_REPEATED_TRIAL_SECONDS and not result.error:  # the first call also pays for setup
            result, scale = _run_trial(batch, steps=5)
    except PluginError as error:
        return [TaskResult(error=format_error(error))]
    return [TaskResult(seconds=result.seconds * scale, error=result.error)]


def _run_trial(batch: Batch, steps: int) -> tuple[TaskResult, float]:
    """Run the task with its attack cut to `steps`. Return the result, and the ratio of the full to the cut length."""
    (task,), scale = batch.tasks, 1.0
    if isinstance(task, AttackTask) and "steps" in task.attack.parameters:
        full = task.attack
        short = replace(full, parameters=full.parameters | {"steps": steps}, key=f"{full.key} {steps}")
        with plugin_boundary():
            full_attack, short_attack = (build_plugin("attack", ref.name, ref.parameters) for ref in (full, short))
            scale = full_attack.expected_steps / short_attack.expected_steps
        task = replace(task, attack=short)
    return run_task(task, batch, is_trial=True), scale


class DurationEstimator:
    """The mean seconds per task of every group. `timeout`, in seconds, replaces the default timeout of all tasks."""

    def __init__(self, timeout: float | None = None) -> None:
        self._timeout = timeout
        self._seconds: defaultdict[TaskGroup, float] = defaultdict(float)
        self._counts: Counter[TaskGroup] = Counter()
        self._slowest: dict[tuple[str | None, ...], tuple[float, int]] = {}
        """`Task.failure_key` → the seconds and the sample count of the slowest finished task."""

    def add_trial(self, group: TaskGroup, seconds: float) -> None:
        """Count an estimate of `seconds` as one task of `group`."""
        self._seconds[group] += seconds
        self._counts[group] += 1

    def add(self, task: Task, seconds: float) -> None:
        """Record that `task` finished in `seconds`."""
        self.add_trial(task.group, seconds)
        slowest = self._slowest.get(task.failure_key, (0.0, 0))
        self._slowest[task.failure_key] = max(slowest, (seconds, task.audio.sample_count))

    def estimate(self, group: TaskGroup) -> float | None:
        """Return the seconds per task of `group`, or None before its first measurement."""
        return self._seconds[group] / self._counts[group] if group in self._counts else None

    def estimate_total(self, counts: Counter[TaskGroup]) -> float:
        """Return the seconds for `counts` tasks on one worker. An unmeasured group takes the mean of its kind."""
        known = {group: self._seconds[group] / count for group, count in self._counts.items()}

        def estimate_by_kind(kind: str) -> float:
            return fmean([seconds for group, seconds in known.items() if group.kind == kind] or [0])

        return sum(count * (known.get(group) or estimate_by_kind(group.kind)) for group, count in counts.items())

    def get_timeout(self, task: Task) -> float | None:
        """Return the timeout of `task` in seconds. By default there is none if all its plugins are built in."""
        if self._timeout is not None or not task.is_third_party:
            return self._timeout
        seconds, sample_count = self._slowest.get(task.failure_key, (0.0, task.audio.sample_count))
        estimate = max(seconds * max(1, task.audio.sample_count / sample_count), self.estimate(task.group) or 0)
        # A gate may run a large model on few inputs, so that the finished tasks say little about the next.
        is_measured = task.failure_key in self._slowest and not has_large_weights(task)
        return compute_default_timeout(estimate, is_measured=is_measured, is_attack=isinstance(task, AttackTask))


class ProgressBar:
    """Shows the elapsed share of the time that `estimator` predicts for `jobs` workers, from the first cache miss."""

    def __init__(self, estimator: DurationEstimator, jobs: int, is_enabled: bool) -> None:
        self._estimator, self._jobs, self._is_enabled = estimator, jobs, is_enabled
        self._remaining: Counter[TaskGroup] = Counter()
        self._bar: tqdm[Never] | None = None

    def expect(self, tasks: Iterable[Task]) -> None:
        """Raise the remaining count of every group to at least its count in `tasks`."""
        self._remaining |= Counter(task.group for task in tasks)
        if self._remaining and self._is_enabled and self._bar is None:
            layout = "{percentage:3.0f}%|{bar}| {elapsed} spent, {desc}"
            interval = 0.2 if sys.stderr.isatty() else 30  # a log file gets few lines
            self._bar = tqdm(total=1, bar_format=layout, mininterval=interval, miniters=0)

    def advance(self, tasks: Iterable[Task]) -> None:
        """Count `tasks` as finished, and redraw."""
        self._remaining -= Counter(task.group for task in tasks)
        if self._bar is not None:
            seconds = self._estimator.estimate_total(self._remaining) / self._jobs
            elapsed = self._bar.format_dict["elapsed"]
            description = f"about {tqdm.format_interval(seconds)} left ({self._remaining.total():,} tasks)"
            self._bar.set_description_str(description, refresh=False)
            self._bar.update(min(1.0, elapsed / (elapsed + seconds + 1e-9)) - self._bar.n)

    def finish(self) -> None:
        """Show 100%, even if some expected tasks were not needed."""
        self._remaining.clear()
        self.advance([])

    def close(self) -> None:
        """Leave the bar on the screen."""
        if self._bar is not None:
            self._bar.close()
