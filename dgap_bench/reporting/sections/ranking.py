"""The ranking table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from dgap_bench.reporting import fields
from dgap_bench.reporting.document import Block, Field, Paragraph, Table, Value
from dgap_bench.results import ranking
from dgap_bench.results.results import Cell
from dgap_bench.results.schema import CLEAN, UNDEFENDED, WORST

RANKING_DESCRIPTION = (
    "Defenses are ranked by clean EER plus worst-case EER. Lower is better. The worst case takes, per spoof, the "
    "strongest attack within the budget, or no attack. False accepts (of worst-case spoofs) and false rejects are at "
    "the threshold from the clean calibration split. y is the paper's metric: the clean EER plus the mean EER under "
    'the non-adaptive attacks. "Within noise of" lists the ranks that a paired bootstrap cannot distinguish from this '
    "one. A stronger attack may raise any worst case."
)
_HEADERS = ("#", "defense", "clean + worst", CLEAN, WORST, "within noise of", "false accepts", "false rejects", "y")


@dataclass(frozen=True)
class RankingRow(ranking.RowMetrics):
    """A row's metrics, and the `extra_columns` (header → field) that its table shows after them."""

    extra_columns: Mapping[str, Field] = field(default_factory=dict)

    @property
    def y_field(self) -> Value:
        """`y`, with the paper's value if there is one."""
        return Value(self.y, paper=fields.get_paper_y("oblivious", self.row, self.objective_attacks))


def build_ranking_blocks(name: str, rows: Sequence[RankingRow]) -> Iterator[Block]:
    """Yield the ranking table `name` and its notes. All `rows` share one detector and one set of utterances."""
    rows = ranking.sort_rows(rows)
    worst = next((cell for row in rows if (cell := row.get_cell(WORST)) and cell.n_spoof), None)
    if worst is None:
        return
    yield from _describe_worst_case(rows, worst)
    non_adaptive = ((row, label) for row in rows for label in ranking.list_attack_labels(row.detector, adaptive=False))
    attacks_outside_worst = {label: None for row, label in non_adaptive if label not in row.detector.worst}

    def make_fields(row: RankingRow, rank: int | None) -> list[Field]:
        cell = row.get_cell(WORST)
        return [
            str(rank or ""),
            fields.format_row_name(row.row.id),
            Value(row.total),
            fields.make_eer_field(row.get_cell(CLEAN)),
            fields.make_eer_field(cell),
            _format_ranges(ranking.find_ranks_within_noise(row, rows, worst.n_spoof)) if rank else "",
            Value(cell.false_accept if cell else None),
            Value(cell.false_reject if cell else None),
            row.y_field,
            *(fields.make_eer_field(row.get_cell(label)) for label in attacks_outside_worst),
            fields.format_row_setting(row.row),
            *row.extra_columns.values(),
        ]

    headers = [*_HEADERS, *attacks_outside_worst, "setting", *rows[0].extra_columns]
    body = list(map(make_fields, rows, ranking.compute_ranks([row.total for row in rows]), strict=True))
    yield from fields.iter_table_with_notes(Table(name, headers, body), (row.row for row in rows), "oblivious")


def _describe_worst_case(rows: Sequence[RankingRow], worst: Cell) -> Iterator[Paragraph]:
    detector = rows[0].detector
    attacks = [detector.attacks[label] for label in detector.worst]
    budget = f"{'ℓ∞' if attacks[0].norm == 'linf' else 'ℓ2'} ≤ {max(attack.eps or 0 for attack in attacks):g}"
    caveat = f" This ranking is provisional: it has fewer than {ranking.MIN_SPOOF_COUNT} spoofs."
    yield Paragraph(
        f"The worst case is over {', '.join(detector.worst)}, within {budget}, on {worst.n_bonafide} "
        f"bonafide utterances and {worst.n_spoof} spoofs.{caveat if worst.n_spoof < ranking.MIN_SPOOF_COUNT else ''}"
    )
    undefended = next((row.get_cell(WORST) for row in rows if row.row.name == UNDEFENDED), None)
    if undefended and undefended.eer is not None and not ranking.is_broken(undefended.eer):
        yield Paragraph(
            f"These attacks do not break the undefended detector: its worst-case EER is {undefended.eer:.1f}%. This "
            "ranking therefore says little about robustness to attacks that do."
        )


def _format_ranges(ranks: Sequence[int]) -> str:
    """Return `ranks` with consecutive values joined: [1, 2, 3, 5] → "1–3, 5"."""
    groups = groupby(enumerate(sorted(set(ranks))), key=lambda pair: pair[1] - pair[0])
    ranges = ([rank for _, rank in group] for _, group in groups)
    return ", ".join(f"{span[0]}–{span[-1]}" if len(span) > 1 else str(span[0]) for span in ranges)
