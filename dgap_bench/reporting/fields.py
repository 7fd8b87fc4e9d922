"""The fields and notes that the tables share."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath

from dgap_bench.datasets.paper import load_paper
from dgap_bench.metrics.bootstrap import compute_eer_interval
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.reporting.document import Field, Paragraph, Table, Value
from dgap_bench.results.results import Cell, get_scores
from dgap_bench.results.schema import RowId, RowInfo, ScoreRow


def make_eer_field(cell: Cell | None, paper: float | None = None) -> Field:
    """Return the EER of `cell` with its interval and the `paper`'s value. It is empty if `cell` is None."""
    if cell is None:
        return ""
    return "FAILED" if cell.eer is None else Value(cell.eer, cell.eer_low, cell.eer_high, paper)


def compute_eer_field(bonafide: Iterable[ScoreRow], spoofs: Iterable[ScoreRow], paper: float | None) -> Value:
    """Return the EER of `bonafide` and `spoofs`, with its interval and the `paper`'s value."""
    scores = get_scores(bonafide), get_scores(spoofs)
    return Value(compute_eer(*scores).eer, *compute_eer_interval(*scores), paper)


def format_row_name(row: RowId) -> str:
    """Return `row` as the option `--defense` spells it."""
    return f"{row.defense}:{row.variant}" if row.variant else row.defense


def format_setting(parameters: Mapping[str, object]) -> str:
    """Return `parameters` as key=value pairs, with floats rounded and the purifier's directory omitted."""
    values = {key: f"{value:.4g}" if isinstance(value, float) else value for key, value in parameters.items()}
    if "purifier" in values:
        values["purifier"] = PurePath(str(values["purifier"])).name
    return ", ".join(f"{key}={value}" for key, value in values.items())


def format_row_setting(row: RowInfo) -> str:
    """Return the parameters of `row`, with a note if they were not tuned or are at an end of the grid."""
    text = format_setting(row.parameters)
    if row.tuning and row.tuning.at_grid_end:
        return f"{text} (end of the grid: {', '.join(row.tuning.at_grid_end)})"
    return text if row.tuning or not row.parameters else f"{text} (not tuned)"


def get_paper_value(table: str, row: RowInfo, column: str, name: str | None = None) -> float | None:
    """Return the value in `column` of the paper's `table`, for `row` or else the paper's row `name`.

    A row that overrides more than its purifier, or was tuned on an adaptive attack, has no counterpart in the paper.
    """
    is_default = set(row.set_by_hand) <= {"purifier"} and not (row.tuning and row.tuning.attack)
    return load_paper().tables[table].get_metric(row.detector, name or row.name, column) if is_default else None


def get_paper_y(table: str, row: RowInfo, attacks: Iterable[str]) -> float | None:
    """Return the y of `row` in the paper's `table`, or None unless that table has exactly these `attacks`."""
    return get_paper_value(table, row, "y") if set(attacks) == set(load_paper().tables[table].columns[1:-1]) else None


def iter_table_with_notes(table: Table, rows: Iterable[RowInfo], *paper_tables: str) -> Iterator[Table | Paragraph]:
    """Yield `table`, and then a note that names the purifiers of `rows` and the `paper_tables` that it quotes."""
    yield table
    purifiers = sorted({PurePath(str(row.parameters["purifier"])).name for row in rows if "purifier" in row.parameters})
    notes = [f"Purifier: {', '.join(purifiers)}."] if purifiers else []
    values = (field for fields in table.rows for field in fields if isinstance(field, Value))
    if paper_tables and any(value.paper is not None for value in values):
        sources = ", and its ".join(load_paper().tables[name].source for name in paper_tables)
        notes.append(f"The paper's values are from its {sources}{', with its own purifier' if purifiers else ''}.")
    if notes:
        yield Paragraph(" ".join(notes))
