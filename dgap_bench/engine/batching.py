"""Grouping cache misses into the batches that go to workers."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dgap_bench.engine.deadline import Deadline
from dgap_bench.engine.tasks import AttackTask, Task, WorkerConfig

BATCH_SECONDS = 1.0  # long enough to hide the transfer to a worker, and little to lose to a kill


@dataclass(frozen=True)
class Batch:
    """Tasks with the same plugins and kind. A worker runs them one at a time, and `deadline` applies per task."""

    config: WorkerConfig
    tasks: list[Task]
    deadline: Deadline | None = None


def group_tasks(tasks: Iterable[Task]) -> list[list[Task]]:
    """Group `tasks` by plugins and kind. The slowest come first: attacks, and within a group the longest audio."""
    groups = defaultdict(list)
    for task in sorted(tasks, key=lambda task: (not isinstance(task, AttackTask), -task.audio.sample_count)):
        groups[task.failure_key].append(task)
    return list(groups.values())


def choose_batch_size(task_seconds: float | None, task_count: int, jobs: int) -> int:
    """Return how many tasks of `task_seconds` fill a batch, such that `task_count` tasks occupy `jobs` workers."""
    if not task_seconds:
        return 1
    return max(1, min(round(BATCH_SECONDS / task_seconds), task_count // (2 * jobs)))
