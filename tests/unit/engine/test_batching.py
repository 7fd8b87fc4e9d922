"""The grouping of cache misses into batches."""

import pytest

from dgap_bench.engine.batching import choose_batch_size, group_tasks
from dgap_bench.engine.tasks import AttackTask, ScoreTask
from helpers.tasks import make_audio, make_ref


def test_groups_share_plugins_and_start_with_slowest_tasks():
    detector, first, second, attack = map(make_ref, ("detector", "first", "second", "attack"))
    short, long = make_audio("short", 10), make_audio("long", 20)
    scores = [ScoreTask(detector, defense, audio) for audio in (short, long) for defense in (first, second)]
    attack_task = AttackTask(detector, None, short, attack)
    assert group_tasks([*scores, attack_task]) == [[attack_task], [scores[2], scores[0]], [scores[3], scores[1]]]


@pytest.mark.parametrize(
    ("task_seconds", "task_count", "jobs", "expected"),
    [(None, 1000, 2, 1), (60, 1000, 2, 1), (0.1, 1000, 2, 10), (0.001, 96, 4, 12), (0.001, 3, 4, 1)],
)
def test_batch_lasts_one_second_and_leaves_work_for_all_workers(task_seconds, task_count, jobs, expected):
    assert choose_batch_size(task_seconds, task_count, jobs) == expected
