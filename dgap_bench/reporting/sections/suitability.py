"""The report of `check-detector`."""

from collections.abc import Iterator
from statistics import fmean

from dgap_bench.diagnostics.suitability import MAX_EER_INCREASE, assess_suitability
from dgap_bench.reporting.document import Block, Field, Heading, Paragraph, Table, Value
from dgap_bench.reporting.fields import format_row_name, make_eer_field
from dgap_bench.results.results import Results, get_scores
from dgap_bench.results.schema import CLEAN, RowId

_HEADERS = ("defense", "EER (%)", "mean bonafide score", "mean spoof score")


def build_suitability_blocks(results: Results) -> Iterator[Block]:
    """Yield a table and a conclusion per detector of `results`, whose first row must be the undefended one."""

    def make_fields(row: RowId) -> list[Field]:
        means = (Value(fmean(get_scores(scores)), format_spec=".2f") for scores in results.get_classes(row, CLEAN))
        return [format_row_name(row), make_eer_field(results.cells[row, CLEAN]), *means]

    for name, detector in results.info.detectors.items():
        rows = [row.id for row in results.info.rows if row.detector == name and not row.errors]
        yield Heading(f"{name} on the clean calibration split")
        yield Table(f"suitability {name}", _HEADERS, [make_fields(row) for row in rows])
        if not rows:
            continue
        problem, usable_rows = assess_suitability(results, rows)
        if problem:
            yield Paragraph(f"Its scores are {problem}, so the detector does not suit this audio.")
            continue
        limit, usable = f"{MAX_EER_INCREASE} points of EER", ", ".join(map(format_row_name, usable_rows))
        failure = f"does not: every level adds over {limit}. Train one on similar audio"
        conclusion = f"adds at most {limit} at {usable}" if usable else failure
        yield Paragraph(f"The detector suits this audio. The purifier {conclusion}.")
        if not detector.has_gradients:
            yield Paragraph("The detector has no gradients, so only gradient-free attacks can run.")
