"""The output of `run --dry-run` and `store show`."""

from collections.abc import Iterator
from datetime import timedelta

from dgap_bench.reporting.document import Block, Paragraph, Table
lazy from dgap_bench.engine.progress import Plan
lazy from dgap_bench.engine.store import Store


def build_plan_blocks(plan: Plan) -> Iterator[Block]:
    """Yield the stored and pending task counts of `plan` and their estimated times, per group and in total."""
    body = []
    for step in sorted(plan.steps, key=lambda step: (step.group.detector, step.group.attack is None, -step.seconds)):
        names = _describe_tasks(step.group.detector, step.group.defense, step.group.attack)
        body.append([*names, f"{step.stored:,}", f"{step.to_do:,}", _format_duration(step.seconds / plan.jobs)])
    yield Table("plan", ["detector", "task", "defense", "stored", "to do", "time"], body)
    stored, to_do = sum(step.stored for step in plan.steps), sum(step.to_do for step in plan.steps)
    estimate = f"about {_format_duration(sum(step.seconds for step in plan.steps) / plan.jobs)} with --jobs {plan.jobs}"
    note = " This is partial: some tuning tasks depend on scores that are not stored yet." if plan.is_partial else ""
    yield Paragraph(f"{stored:,} tasks are stored, and {to_do:,} are to do: {estimate}.{note}")


def build_store_blocks(store: Store) -> Iterator[Block]:
    """Yield the result count and compute time per kind of task in `store`, and its size."""
    body = []
    for detector, defense, attack, count, seconds in store.summarize():
        body.append([*_describe_tasks(detector, defense, attack), f"{count:,}", _format_duration(seconds)])
    yield Table("store", ["detector", "task", "defense", "results", "time on one worker"], body)
    yield Paragraph(f"{store.directory} takes {store.get_byte_count() / 1e6:.1f} MB.")
    if damaged_count := store.count_damaged_rows():
        yield Paragraph(f"Rows that fail their checksum, and that a run computes again: {damaged_count:,}.")


def _describe_tasks(detector: str, defense: str | None, attack: str | None) -> list[str]:
    return [detector, f"attack with {attack}" if attack else "score", defense or ""]


def _format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
