"""A run's error rates, laid out as the paper's Tables I, II and IV."""

from collections.abc import Iterator, Sequence

from dgap_bench.metrics.eer import compute_eer
from dgap_bench.metrics.objective import combine_eers
from dgap_bench.reporting import fields
from dgap_bench.reporting.document import Block, Field, Heading, Paragraph, Table, Value
from dgap_bench.results.ranking import compute_ranks, list_attack_labels, make_sort_key
from dgap_bench.results.results import Results, get_scores
from dgap_bench.results.schema import CLEAN, UNDEFENDED, WORST, RowInfo


def build_attack_success_blocks(results: Results) -> Iterator[Block]:
    """Yield Table I: the success rate of each non-adaptive attack on each undefended detector of `results`."""
    rows, detectors = [row for row in results.info.rows if row.name == UNDEFENDED], results.info.detectors
    labels = {label: None for row in rows for label in list_attack_labels(detectors[row.detector], adaptive=False)}

    def make_field(row: RowInfo, label: str) -> Field:
        if (cell := results.cells.get((row.id, label))) is None:
            return ""
        if cell.attack_success is None:
            return "FAILED" if cell.error else "n/a"
        return Value(cell.attack_success, paper=fields.get_paper_value("success", row, label))

    def format_steps(row: RowInfo) -> str:
        attacks = map(detectors[row.detector].attacks.get, labels)
        return ", ".join(str(attack.parameters.get("steps", "-")) if attack else "-" for attack in attacks)

    if labels:
        yield Heading("Attack success on undefended detectors (Table I)")
        yield Paragraph("The percentage of detected spoofs that reach the calibrated threshold once attacked.")
        body = [[row.detector, *(make_field(row, label) for label in labels), format_steps(row)] for row in rows]
        table = Table("table 1 attack success", ["detector", *labels, "steps"], body)
        yield from fields.iter_table_with_notes(table, [], "success")


def build_non_adaptive_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield Table II: the EERs of `rows` on `detector`, clean and under the non-adaptive attacks."""
    detector_info = results.info.detectors[detector]
    labels = list_attack_labels(detector_info, adaptive=False)
    if detector_info.attacks and not labels:
        return
    yield Heading(f"{detector}: non-adaptive attacks (Table II)")
    if not detector_info.has_gradients:
        yield Paragraph(
            "This detector has no gradients, so it was attacked, and its defenses were tuned, with gradient-free "
            "attacks only. They are far weaker: do not compare its metrics with another detector's."
        )
    for label, attack in detector_info.attacks.items():
        if attack.other_detectors:
            yield Paragraph(f"{label} was made on {', '.join(attack.other_detectors)}.")
    yield from _build_objective_blocks(results, rows, labels, f"table 2 {detector}", "oblivious")


def build_adaptive_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield Table IV: the EERs of `rows` on `detector`, clean and under the adaptive attacks."""
    if labels := list_attack_labels(results.info.detectors[detector], adaptive=True):
        yield Heading(f"{detector}: adaptive attacks (Table IV)")
        rows = [row for row in rows if any((row.id, label) in results.cells for label in labels)]
        yield from _build_objective_blocks(results, rows, labels, f"table 4 {detector}", "adaptive")


def _build_objective_blocks(
    results: Results, rows: Sequence[RowInfo], attacks: Sequence[str], name: str, paper_table: str
) -> Iterator[Block]:
    """Yield the table `name` of `rows`, sorted by y over `attacks`."""
    if not rows:
        return
    attack_infos = results.info.detectors[rows[0].detector].attacks
    # If an attack runs on a subset of both classes, the clean EER is computed on that subset too.
    subset_attack = next((label for label in attacks if attack_infos[label].bonafide), None)

    def make_field(row: RowInfo, attack: str) -> Field:
        paper = fields.get_paper_value(paper_table, row, attack)
        if attack == CLEAN and subset_attack and not row.errors and (row.id, subset_attack) in results.cells:
            bonafide, attacked = results.get_classes(row.id, subset_attack)
            _, spoofs = results.get_classes(row.id, CLEAN)
            return fields.compute_eer_field(bonafide, spoofs[: len(attacked)], paper)
        return fields.make_eer_field(results.cells.get((row.id, attack)), paper)

    def make_row(row: RowInfo) -> tuple[float | None, list[Field]]:
        eer_fields = [make_field(row, attack) for attack in (CLEAN, *attacks)]
        eers = [field.number for field in eer_fields if isinstance(field, Value) and field.number is not None]
        y = combine_eers(eers[0], eers[1:]) if attacks and len(eers) == len(eer_fields) else None
        y_field = Value(y, paper=fields.get_paper_y(paper_table, row, attacks))
        return y, [fields.format_row_name(row.id), *eer_fields, y_field, fields.format_row_setting(row)]

    counted = attacks if subset_attack else (CLEAN, *attacks)
    cells = [cell for row in rows for attack in counted if (cell := results.cells.get((row.id, attack)))]
    if spoof_counts := {cell.attack: cell.n_spoof for cell in cells if not cell.error}:
        counts = ", ".join(f"{count} {attack}" for attack, count in spoof_counts.items())
        yield Paragraph(f"{max(cell.n_bonafide for cell in cells)} bonafide utterances. Spoofs: {counts}.")
    ys, body = zip(*sorted(map(make_row, rows), key=lambda pair: make_sort_key(pair[0])), strict=True)
    ranked = [[str(rank or ""), *row_fields] for rank, row_fields in zip(compute_ranks(ys), body, strict=True)]
    table = Table(name, ["#", "defense", CLEAN, *attacks, "y", "setting"], ranked)
    yield from fields.iter_table_with_notes(table, rows, paper_table)


def build_system_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield the EERs of `rows` on `detector` per spoofing system, if the suite names the systems."""
    system_by_utterance = results.details.system_of if results.details else {}
    rows, systems = [row for row in rows if not row.errors], sorted(set(system_by_utterance.values()))
    if not (systems and rows):
        return
    detector_info = results.info.detectors[detector]
    attacks_by_caption = {
        "With no attack.": [CLEAN],
        "Under the non-adaptive attacks, pooled.": list_attack_labels(detector_info, adaptive=False),
        "In the worst case, with only a few spoofs per system.": [WORST] if detector_info.worst else [],
    }

    def iter_fields(row: RowInfo, attacks: Sequence[str]) -> Iterator[Field]:
        yield fields.format_row_name(row.id)
        bonafide, _ = results.get_classes(row.id, attacks[0])
        spoofs = [spoof for attack in attacks for spoof in results.get_classes(row.id, attack)[1]]
        for system in systems:
            scores = [spoof.score for spoof in spoofs if system_by_utterance.get(spoof.utterance) == system]
            yield Value(compute_eer(get_scores(bonafide), scores).eer if scores else None)

    yield Heading(f"{detector}: EER by spoofing system")
    for caption, attacks in attacks_by_caption.items():
        if attacks:
            yield Paragraph(caption)
            body = [list(iter_fields(row, attacks)) for row in rows]
            table = Table(f"systems {detector} {attacks[0]}", ["defense", *systems], body)
            yield from fields.iter_table_with_notes(table, rows)
