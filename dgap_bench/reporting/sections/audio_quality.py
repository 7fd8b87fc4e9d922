"""The audio quality of defended bonafide speech and of attacked spoofs."""

from collections.abc import Iterator, Sequence

from dgap_bench.reporting.document import Block, Field, Heading, Paragraph, Table, Value
from dgap_bench.reporting.fields import format_row_name, iter_table_with_notes
from dgap_bench.results.details import Quality
from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN, UNDEFENDED, RowInfo


def build_quality_blocks(results: Results, detector: str, rows: Sequence[RowInfo]) -> Iterator[Block]:
    """Yield the SNR and STOI per defense in `rows` and per attack on `detector`, if `results` measured them."""
    qualities = {row.id: results.details.get_row(row.id).quality for row in rows} if results.details else {}
    utterance_counts = [quality.utterances for by_attack in qualities.values() for quality in by_attack.values()]
    if not utterance_counts:
        return
    yield Heading(f"{detector}: audio quality")
    yield Paragraph(
        f"SNR (dB) and STOI (1 is fully intelligible) against the original, over the first {max(utterance_counts)} "
        "utterances: of bonafide speech after each defense, and of spoofs after each attack. A filter that shifts the "
        "phase has a low SNR although the change is hard to hear."
    )
    defended = {row: by_attack.get(CLEAN) for row, by_attack in qualities.items() if row.defense != UNDEFENDED}
    if defense_rows := [[format_row_name(row), *_make_fields(quality)] for row, quality in defended.items()]:
        yield from iter_table_with_notes(Table(f"harm {detector}", ["defense", "SNR", "STOI"], defense_rows), rows)
    by_target = {}
    for label, attack in results.info.detectors[detector].attacks.items():
        for row in (row for row in qualities if label in qualities[row]):
            by_target[label, format_row_name(row) if attack.adaptive else "any"] = qualities[row][label]
    if attack_rows := [[label, target, *_make_fields(quality)] for (label, target), quality in by_target.items()]:
        yield Table(f"audibility {detector}", ["attack", "against", "SNR", "STOI"], attack_rows)


def _make_fields(quality: Quality | None) -> list[Field]:
    if quality is None:
        return ["", ""]
    return ["unchanged" if quality.snr is None else Value(quality.snr), Value(quality.stoi, format_spec=".3f")]
