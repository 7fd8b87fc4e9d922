"""The summary of `calibrate`: the results on the held-out files, and whether to deploy."""

from collections import Counter
from collections.abc import Callable, Iterator

from dgap_bench.deployment.advice import iter_caveats, make_advice
from dgap_bench.deployment.assessment import LONG_SECONDS, Assessment, Count, Trial
from dgap_bench.deployment.screener import Decision
from dgap_bench.metrics.bootstrap import compute_rate_interval
from dgap_bench.reporting.document import Block, Paragraph, Table
from dgap_bench.reporting.fields import format_setting


def build_assessment_blocks(assessment: Assessment) -> Iterator[Block]:
    """Yield the summary of `assessment`. The last block is the advice."""
    calibration, trials = assessment
    long = f"{LONG_SECONDS} s of joined genuine speech"
    formatters: dict[str, Callable[[Trial], str]] = {
        "false rejects: genuine files called spoof": lambda trial: _format_share(trial.bonafide, "spoof"),
        "genuine files: unsure": lambda trial: _format_share(trial.bonafide, "unsure"),
        "spoofs called bonafide": lambda trial: _format_share(trial.spoof, "bonafide"),
        "spoofs: unsure": lambda trial: _format_share(trial.spoof, "unsure"),
        f"{long}: spoof": lambda trial: _format_share(trial.long_bonafide, "spoof"),
        f"{long}: unsure": lambda trial: _format_share(trial.long_bonafide, "unsure"),
        "genuine files flagged": lambda trial: _format_rate(trial.flagged),
        "median time per file": lambda trial: f"{1000 * trial.seconds:.0f} ms",
    }
    rows = [[title, *map(formatter, trials.values())] for title, formatter in formatters.items()]
    for attack in trials[calibration.defense].false_accepts:
        rates = (_format_rate(trial.false_accepts[attack]) for trial in trials.values())
        rows.append([f"false accepts, {attack}", *rates])
    setting = f" with {format_setting(calibration.parameters)}" if calibration.parameters else ""
    yield Paragraph(
        f"Fitted {calibration.defense}{setting} to {calibration.detector}, on {calibration.fitted_on}. "
        f"The threshold is {calibration.thresholds.one_window:.4f}, for at most "
        f"{calibration.thresholds.false_reject:g}% false rejects."
    )
    yield Paragraph("On the held-out files, with 95% intervals:")
    yield Table("assessment", ["", *trials], [row for row in rows if any(row[1:])])
    yield from map(Paragraph, iter_caveats(trials[calibration.defense]))
    yield Paragraph(make_advice(assessment))


def _format_rate(count: Count | None) -> str:
    if count is None or not count.total:
        return ""
    low, high = compute_rate_interval(*count)
    return f"{100 * count.events / count.total:.1f}% ({low:.1f}–{high:.1f}) of {count.total}"


def _format_share(verdicts: Counter[Decision | None], decision: Decision) -> str:
    return _format_rate(Count(verdicts[decision], verdicts.total()))
