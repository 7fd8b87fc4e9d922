"""A gate's flag rates, its ablation (the paper's Table III) and its latency (Table V)."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from dgap_bench.datasets.paper import load_paper
from dgap_bench.reporting import fields
from dgap_bench.reporting.document import Block, Field, Heading, Paragraph, Table, Value
from dgap_bench.results.details import GateDetails
from dgap_bench.results.ranking import list_attack_labels
from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN, RowInfo, ScoreRow


def list_gates(results: Results, rows: Sequence[RowInfo]) -> list[tuple[RowInfo, GateDetails]]:
    """Return the gates among `rows`, with their details from `results`."""
    return [(row, gate) for row in rows if results.details and (gate := results.details.get_row(row.id).gate)]


def find_fallback_row(row: RowInfo, gate: GateDetails, rows: Sequence[RowInfo]) -> RowInfo | None:
    """Return the one of `rows` that runs the fallback of `gate` alone, with the same overrides as `row`."""
    return next((other for other in rows if other.id == row.id.with_defense(gate.fallback) and not other.errors), None)


def build_flag_rate_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield the percentage of utterances that each gate in `rows` flags, per attack on `detector`."""
    attacks, body = list(results.info.detectors[detector].attacks), []
    rows = [row for row in rows if results.cells[row.id, CLEAN].flagged_bonafide is not None]
    for row in rows:
        cells = [results.cells.get((row.id, attack)) for attack in (CLEAN, *attacks)]
        rates = ["FAILED" if cell and cell.error else Value(cell.flagged_spoof if cell else None) for cell in cells]
        body.append([fields.format_row_name(row.id), Value(results.cells[row.id, CLEAN].flagged_bonafide), *rates])
    if body:
        yield Heading(f"{detector}: flagged by the gate (%)")
        table = Table(f"flags {detector}", ["defense", "bonafide", "clean spoofs", *attacks], body)
        yield from fields.iter_table_with_notes(table, rows)


def build_threshold_blocks(detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield the fitted η beside the paper's for `detector`, for those of `rows` that use the paper's purifier."""
    for row in rows:
        paper_setting = load_paper().get_setting(detector, row.name, row.parameters.get("purifier"))
        if "eta" in paper_setting and "eta" in row.parameters:
            paper_eta = paper_setting.pop("eta")
            setting = fields.format_setting({key: row.parameters[key] for key in paper_setting})
            yield Paragraph(
                f"η of {fields.format_row_name(row.id)} on {detector}: {row.parameters['eta']:.4f} in this run, at "
                f"{setting}. The authors' is {paper_eta}, at {fields.format_setting(paper_setting)}."
            )


def build_ablation_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield Table III: the calibration EERs of each tuned gate in `rows` on `detector`, and of its fallback alone."""
    attacks = [CLEAN, *results.info.detectors[detector].tuned_on]
    gates = [(row, gate) for row, gate in list_gates(results, rows) if row.tuning]

    def iter_eer_fields(row: RowInfo, paper_row: str, replacements: Sequence[float] | None = None) -> Iterator[Field]:
        scores = [score for score in results.calibration_scores if score.row_id == row.id]
        if replacements is not None:
            scores = [score._replace(score=value) for score, value in zip(scores, replacements, strict=True)]
        bonafide = [score for score in scores if score.label == "bonafide"]
        is_in_paper = row.name == load_paper().method
        for attack in attacks:
            spoofs = [score for score in scores if score.attack == attack and score.label == "spoof"]
            paper = fields.get_paper_value("ablation", row, attack, paper_row) if is_in_paper else None
            yield fields.compute_eer_field(bonafide, spoofs, paper) if spoofs else ""

    body: list[list[Field]] = []
    for row, gate in gates:
        name = fields.format_row_name(row.id)
        if gate.uniform_scores and (fallback_row := find_fallback_row(row, gate, rows)):
            eers = iter_eer_fields(row, "uniform", gate.uniform_scores)
            body.append([name, "uniform, at its own level", *eers, fields.format_setting(fallback_row.parameters)])
        body.append([name, "uniform, at the gate's level", *iter_eer_fields(row, "fallback", gate.fallback_scores), ""])
        body.append([name, "gated", *iter_eer_fields(row, "gated"), fields.format_setting(row.parameters)])
    if body:
        yield Heading(f"{detector}: gate ablation (Table III)")
        yield Paragraph("EERs on the calibration split, on which the settings were tuned.")
        table = Table(f"table 3 {detector}", ["defense", "purification", *attacks, "setting"], body)
        yield from fields.iter_table_with_notes(table, (row for row, _ in gates), "ablation")


def build_latency_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield Table V: the seconds per utterance of each gate in `rows` on `detector`, by stage and in total."""
    non_adaptive = list_attack_labels(results.info.detectors[detector], adaptive=False)
    columns, gates = load_paper().tables["time"].columns, list_gates(results, rows)

    def iter_fields(row: RowInfo, gate: GateDetails) -> Iterator[Field]:
        attacks = [label for label in non_adaptive if label in gate.seconds]
        bonafide, spoofs = results.get_classes(row.id, CLEAN)
        attacked = [spoof for label in attacks for spoof in results.get_classes(row.id, label)[1]]
        metrics = gate.seconds | {
            "benign flagged": _compute_flag_rate(bonafide + spoofs),
            "attacked flagged": _compute_flag_rate(attacked),
            "benign total": gate.seconds[CLEAN],
            "attacked total": fmean(gate.seconds[label] for label in attacks) if attacks else None,
        }
        yield fields.format_row_name(row.id)
        for column in columns:
            paper = fields.get_paper_value("time", row, column)
            yield Value(metrics[column], paper=paper, format_spec=".1f" if "flagged" in column else ".3f")

    if gates:
        hardware = results.info.hardware.get("gpu", "one CPU core")
        yield Heading(f"{detector}: latency per utterance (Table V)")
        yield Paragraph(f"Seconds on {hardware}, and percentages flagged. The attacks are the non-adaptive ones.")
        table = Table(f"table 5 {detector}", ["defense", *columns], [list(iter_fields(*pair)) for pair in gates])
        yield from fields.iter_table_with_notes(table, (row for row, _ in gates), "time")


def _compute_flag_rate(scores: Sequence[ScoreRow]) -> float | None:
    return 100 * fmean(bool(score.flagged) for score in scores) if scores else None
