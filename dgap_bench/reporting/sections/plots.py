"""The plots of a run's report. `renderers.images` turns them into files."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri
lazy from matplotlib.axes import Axes

from dgap_bench.metrics.eer import sweep_thresholds
from dgap_bench.reporting.document import Plot
from dgap_bench.reporting.fields import format_row_name
from dgap_bench.reporting.sections.gates import find_fallback_row, list_gates
from dgap_bench.results.details import Curve
from dgap_bench.results.ranking import RowMetrics, list_attack_labels, sort_rows
from dgap_bench.results.results import Results, get_scores
from dgap_bench.results.schema import CLEAN, WORST, DetectorInfo, RowInfo

DET_TICKS = (1, 5, 20, 50, 80, 95)  # Percent.
SYMBOLS = {"gamma": "γ"}
# Many points coincide, so the markers are hollow and differ in size.
_POINT_STYLE: dict[str, Any] = {"linestyle": "", "fillstyle": "none", "zorder": 3, "clip_on": False}


def build_tradeoff_plots(name: str, rows: Sequence[RowMetrics]) -> Iterator[Plot]:
    """Yield the plot `name` of the robust EER against the clean EER, unless none of `rows` has both."""
    attack = _get_robust_attack(rows[0].detector)
    cells = ((format_row_name(row.row.id), row.get_cell(CLEAN), row.get_cell(attack)) for row in sort_rows(rows))
    points = [(label, clean, robust) for label, clean, robust in cells if clean and robust and robust.eer is not None]

    def draw(axes: Axes) -> None:
        for index, (label, clean, robust) in enumerate(points):
            x, left, right = np.array([clean.eer, clean.eer_low, clean.eer_high])
            y, bottom, top = np.array([robust.eer, robust.eer_low, robust.eer_high])
            (point,) = axes.plot(x, y, label=label, markersize=11 - 1.5 * (index % 5), **_POINT_STYLE)
            axes.hlines(y, left, right, colors=point.get_color(), alpha=0.3, linewidth=1)
            axes.vlines(x, bottom, top, colors=point.get_color(), alpha=0.3, linewidth=1)
        for set_scale, set_ticks in ((axes.set_xscale, axes.set_xticks), (axes.set_yscale, axes.set_yticks)):
            set_scale("function", functions=(lambda x: np.sign(x) * np.abs(x) ** 0.5, lambda x: x * np.abs(x)))
            set_ticks([0, 1, 5, 10, 25, 50, 100])
        x_max = max(5, *(clean.eer_high or 0 for _, clean, _ in points))
        axes.set(xlim=(-0.02, x_max * 1.05), ylim=(-0.02, 105), xlabel="clean EER (%)", ylabel=f"EER, {attack} (%)")
        _add_legend_below(axes)

    if points:
        caption = "Clean against robust EER, with 95% intervals, on square-root scales. The lower left is best."
        yield Plot(name, caption, draw, _compute_height(len(points)))


def build_det_plots(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Plot]:
    """Yield the detection error tradeoff (DET) curves of `rows` on `detector`, clean and under attack."""
    rows = [metrics.row for metrics in sort_rows(RowMetrics(results, row) for row in rows if not row.errors)]

    def draw(attack: str, axes: Axes) -> None:
        for row in (row for row in rows if (row.id, attack) in results.cells):
            bonafide, spoofs = map(get_scores, results.get_classes(row.id, attack))
            sweep = sweep_thresholds(bonafide, spoofs)
            rates = sweep.false_accepts / len(spoofs), sweep.false_rejects / len(bonafide)
            x, y = (ndtri(np.clip(rate[sweep.is_valid], 0.004, 0.996)) for rate in rates)
            axes.plot(x, y, label=format_row_name(row.id), markevery=0.25, markersize=4, linewidth=1.2)
        for set_ticks in (axes.set_xticks, axes.set_yticks):
            set_ticks(ndtri(np.array(DET_TICKS) / 100), [str(tick) for tick in DET_TICKS])
        axes.set(xlabel="false accepts (%)", ylabel="false rejects (%)")
        _add_legend_below(axes)

    for attack in (CLEAN, _get_robust_attack(results.info.detectors[detector])):
        if attack and rows:
            caption = f"DET curves, {attack}. A rate of zero is drawn at the edge."
            yield Plot(f"det {detector} {attack}", caption, partial(draw, attack), _compute_height(len(rows)))


def build_tuning_plots(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Plot]:
    """Yield the paper's Fig. 4: y against each tuned parameter, for each gate in `rows` on `detector`."""
    for row, gate in list_gates(results, rows):
        assert results.details
        name, fallback_row = format_row_name(row.id), find_fallback_row(row, gate, rows)
        uniform = next(iter(results.details.get_row(fallback_row.id).curves.values()), None) if fallback_row else None
        for key, curve in results.details.get_row(row.id).curves.items():
            symbol = SYMBOLS.get(key, key)
            caption = (
                f"{name}: y on the calibration split against {symbol}, with the other parameters at their tuned "
                "values (Fig. 4). Markers show each attack's minimum, and the vertical line the tuned value."
            )
            draw = partial(_draw_tuning_curve, symbol, curve, row.parameters[key], uniform if key == "t_p" else None)
            yield Plot(f"figure 4 {detector} {name} {key}", caption, draw, 2.8)


def build_gap_plots(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Plot]:
    """Yield the paper's Figs. 5 and 6: histograms of the score gaps of each gate in `rows` on `detector`."""
    for row, gate in list_gates(results, rows):
        name = format_row_name(row.id)
        scores = [score for score in results.scores if score.row_id == row.id]
        for number, kind, adaptive in ((5, "non-adaptive", False), (6, "adaptive", True)):
            attacks = list_attack_labels(results.info.detectors[detector], adaptive=adaptive)
            labels = {CLEAN: "benign"} | {attack: attack if adaptive else "attacked" for attack in attacks}
            gaps = defaultdict(list)
            for score in scores:
                if score.gap is not None and score.attack in labels:
                    gaps[labels[score.attack]].append(score.gap)
            if len(gaps) > 1:
                caption = f"{name}: score gaps under {kind} attacks (Fig. {number}). Gaps above η are flagged."
                draw = partial(_draw_gaps, gaps, gate.threshold)
                yield Plot(f"figure {number} {detector} {name}", caption, draw, 2.8)


def _draw_tuning_curve(symbol: str, curve: Curve, tuned_value: float, uniform: Curve | None, axes: Axes) -> None:
    for attack, y in curve.y.items():
        axes.plot(curve.values, y, label=attack, markevery=[int(np.argmin(y))], linewidth=1.2)
    axes.plot(curve.values, np.mean([*curve.y.values()], 0), "--", color="0.35", marker="", label="mean")
    if uniform:
        axes.plot(uniform.values, np.mean([*uniform.y.values()], 0), ":", color="black", marker="", label="no gate")
    axes.plot([tuned_value] * 2, [0, 1], color="0.8", marker="", zorder=0, transform=axes.get_xaxis_transform())
    axes.set(xlabel=symbol, ylabel="y (%)")
    axes.legend()


def _draw_gaps(gaps_by_label: Mapping[str, list[float]], threshold: float, axes: Axes) -> None:
    edges = np.histogram_bin_edges(np.concatenate([[threshold], *gaps_by_label.values()]), 32).tolist()
    for label, gaps in gaps_by_label.items():
        axes.hist(gaps, edges, weights=np.full(len(gaps), 100 / len(gaps)), alpha=0.55, label=label)
    axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label=f"η = {threshold:.2f}")
    axes.set(xlabel="score gap", ylabel="utterances (%)")
    axes.legend()


def _get_robust_attack(detector: DetectorInfo) -> str:
    """Return `worst` or, in a run that has no worst case, the last attack. It is empty if there is no attack."""
    return WORST if detector.worst else next(reversed(detector.attacks), "")


def _add_legend_below(axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    axes.figure.legend(handles, [label[-34:] for label in labels], loc="outside lower center", ncols=2)


def _compute_height(legend_entry_count: int) -> float:
    return 3.3 + 0.095 * legend_entry_count
