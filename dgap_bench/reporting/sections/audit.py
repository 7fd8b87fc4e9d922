"""The report of `audit`."""

from collections.abc import Iterator, Mapping
from typing import Any

lazy from matplotlib.axes import Axes

from dgap_bench.diagnostics.audit import Audit
from dgap_bench.diagnostics.audit_plan import STRONG_ATTACK
from dgap_bench.reporting.document import Block, Field, Gallery, Heading, Paragraph, Plot, Table, Value
from dgap_bench.reporting.fields import format_row_name, format_setting, make_eer_field
from dgap_bench.results.schema import CLEAN

_MASKING_DESCRIPTIONS = {
    "absent": "zero or missing, as after rounding",
    "reversed": "reversed: it opposes the finite difference",
    "rough": "noise, from a ripple far finer than the attack's budget",
}


def build_audit_blocks(audit: Audit) -> Iterator[Block]:
    """Yield the conclusion of `audit`, its checks, its plots and its EER per attack."""
    row, cell, checks = audit.row, audit.get_cell(STRONG_ATTACK), audit.checks
    yield Heading(f"Audit of {format_row_name(row.id)} on {row.detector}, in {audit.results.info.suite.name}", 1)
    eer = f"EER of {cell.eer:.1f}% ({cell.eer_low:.1f}–{cell.eer_high:.1f}) under {STRONG_ATTACK}"
    if failed := "; ".join(check.claim for check in checks if not check.holds):
        yield Paragraph(f"Do not believe the {eer}. It may be too low, because these checks fail: {failed}.")
    elif audit.is_broken:
        yield Paragraph(f"The defense is broken: its {eer} is reliable, and no better than chance.")
    else:
        yield Paragraph(f"The {eer} is reliable. No check can rule out an attack that is designed for this defense.")
    if audit.masking and audit.masks_gradients:
        cause = f"The defense hides its gradients: the gradient is {_MASKING_DESCRIPTIONS[audit.masking]}."
        yield Paragraph(f"{cause} An attack that uses it overestimates robustness. {STRONG_ATTACK} bypasses it.")
    setting = f" Setting: {format_setting(row.parameters)}." if row.parameters else ""
    yield Paragraph(f"{cell.n_bonafide} bonafide utterances and {cell.n_spoof} spoofs.{setting}")
    check_rows = [[check.claim, "yes" if check.holds else "NO", check.evidence] for check in checks]
    yield Table("audit checks", ["check", "holds", "evidence"], check_rows)
    eps_plot = _make_sweep_plot(audit, audit.plan.attacks_by_eps, "audit budget", "ℓ∞ budget ε")
    yield Gallery([eps_plot, _make_sweep_plot(audit, audit.plan.attacks_by_steps, "audit steps", "step count")])
    attack_rows: list[list[Field]] = [
        [attack, make_eer_field(audit.get_cell(attack)), Value(audit.compute_mean_score(attack), format_spec=".2f")]
        for attack in (CLEAN, *audit.plan.attacks)
    ]
    yield Table("audit attacks", ["attack", "EER", "mean spoof score"], attack_rows)


def _make_sweep_plot(audit: Audit, attacks: Mapping[Any, str], name: str, x_label: str) -> Plot:
    def draw(axes: Axes) -> None:
        x, cells = list(attacks), [audit.get_cell(attack) for attack in attacks.values()]
        eers, lows, highs = ([getattr(cell, key) for cell in cells] for key in ("eer", "eer_low", "eer_high"))
        axes.fill_between(x, lows, highs, alpha=0.15, linewidth=0)
        axes.plot(x, eers)
        axes.set(xscale="log", xlabel=x_label, ylabel="EER (%)", ylim=(-3, 103))
        axes.set_xticks(x, [f"{value:g}" for value in x])
        axes.minorticks_off()

    return Plot(name, f"EER against the attack's {x_label}, with 95% intervals.", draw)
