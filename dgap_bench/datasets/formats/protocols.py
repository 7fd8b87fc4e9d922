"""Protocols: tables that give each utterance its label."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dgap_bench.datasets.formats import labels
from dgap_bench.datasets.formats.layouts import ASVSPOOF_LAYOUTS, Layout, find_layout, is_sasv_table
from dgap_bench.datasets.formats.tables import TextTable, make_line_error
from dgap_bench.utils.errors import UserError, make_unknown_name_error


class LabelledRow(NamedTuple):
    """A table row with its parsed `label`, which is empty if the table has no label column."""

    line: int
    cells: list[str]
    label: str


class ProtocolRow(NamedTuple):
    """One trial of a protocol. A field is empty if the protocol has no such column."""

    line: int
    name: str  # An id or a path, as written.
    label: str
    speaker: str
    system: str
    phase: str  # ASVspoof 2021's progress, eval or hidden.


class ProtocolTable:
    """An ASVspoof, Kaldi or In-the-Wild protocol, or any table with an id or a path and a label."""

    def __init__(self, path: str | Path, bonafide_label: int | None = None) -> None:
        """Parse `path` into `trials`. `bonafide_label` is as for `parse_label`."""
        self.path = path
        self.table = table = TextTable(path)
        if layout := find_layout(table) or _find_asvspoof_layout(table):
            table.set_column_names(layout)
        if (label_column := find_label_column(table)) is None:
            raise table.make_missing_column_error("label")
        if (name_column := find_name_column(table, label_column)) is None:
            raise table.make_missing_column_error("name")
        optional_columns = [table.find_column_of_kind(kind) for kind in ("speaker", "system", "phase")]
        rows = parse_labelled_rows(table, label_column, bonafide_label)
        self.trials = []
        for line, cells, label in merge_sasv_rows(table, rows, label_column):
            speaker, system, phase = ["" if index is None else cells[index] for index in optional_columns]
            self.trials.append(ProtocolRow(line, cells[name_column], label, speaker, system, phase))
        check_names(path, [trial.name for trial in self.trials], [trial.line for trial in self.trials])

    def read_column(self, index: int) -> dict[int, str]:
        """Return the cells of the column at `index`, by line number."""
        return {line: cells[index] for line, cells in self.table}

    def filter_phase(self, trials: Sequence[ProtocolRow], phase: str | None) -> list[ProtocolRow]:
        """Return those of `trials` that are in `phase`, or all if it is None. Raise if none has that phase."""
        if phase is not None and phase not in (phases := list_phases(trials)):
            raise UserError(f"{self.path}: {make_unknown_name_error('phase', phase, phases)}")
        return [trial for trial in trials if phase in (None, trial.phase)]


def list_phases(trials: Sequence[ProtocolRow]) -> list[str]:
    """Return the distinct phases of `trials`, sorted."""
    return sorted({trial.phase for trial in trials} - {""})


def read_protocol(path: str | Path, bonafide_label: int | None = None) -> list[ProtocolRow]:
    """Return the trials of the protocol at `path`. `bonafide_label` is as for `parse_label`."""
    return ProtocolTable(path, bonafide_label).trials


def parse_labelled_rows(
    table: TextTable, column: int, bonafide_label: int | None, advice: str = ""
) -> Iterator[LabelledRow]:
    """Yield each row of `table` with the label in `column`. `advice` is appended to the error for an invalid label."""
    is_kaldi = labels.has_kaldi_labels(table.sample[column])
    for line, cells in table:
        text = cells[column]
        try:
            label = labels.parse_kaldi_label(text) if is_kaldi else labels.parse_label(text, bonafide_label)
        except UserError as error:
            raise make_line_error(table.path, line, f"{error}{advice}") from None
        yield LabelledRow(line, cells, label)


def merge_sasv_rows(table: TextTable, rows: Iterator[LabelledRow], *columns: int | None) -> Iterator[LabelledRow]:
    """Yield `rows`, but only the first per file if `table` is a SASV table. The others must agree in `columns`."""
    if not is_sasv_table(table):
        yield from rows
        return
    name_column = table.headings.index("filename")
    first_rows: dict[str, LabelledRow] = {}
    for row in rows:
        name = row.cells[name_column]
        if (first := first_rows.setdefault(name, row)) is row:
            yield row
        for index in columns:
            if index is not None and row.cells[index] != first.cells[index]:
                values = f"{table.column_names[index]} {row.cells[index]}, but {first.cells[index]}"
                cause = f"{name!r} has {values} on line {first.line}; a detector's EER needs one per file"
                raise make_line_error(table.path, row.line, cause)


def check_names(path: str | Path, names: list[str], lines: list[int]) -> None:
    """Raise if one of `names` is empty or repeated. `lines` are their line numbers in `path`."""
    first_lines: dict[str, int] = {}
    for name, line in zip(names, lines, strict=True):
        if not name:
            raise make_line_error(path, line, "has no id or path")
        if first_lines.setdefault(name, line) != line:
            raise make_line_error(path, line, f"{name!r} is already on line {first_lines[name]}")


def find_label_column(table: TextTable, score_column: int | None = None, advice: str = "") -> int | None:
    """Return the index of the label column of `table`, or None. `advice` is appended to the error if it is ambiguous.

    Without a header, it is the column with label words, or else with only 0 and 1, and never `score_column`.
    """
    if table.headings:
        return table.find_column_of_kind("label")
    columns = {index: cells for index, cells in enumerate(table.sample) if index != score_column}
    words = {index: tuple(map(labels.parse_label_word, cells)) for index, cells in columns.items()}
    candidates = [index for index in columns if any(words[index])]
    # ASVspoof's system column also contains "bonafide", and precedes the label column.
    candidates.sort(key=lambda index: -words[index].count(None))
    labellings = {words[index] for index in candidates if all(words[index])}
    if not candidates:
        candidates = [index for index, cells in columns.items() if labels.DIGITS.keys() >= set(cells)]
        labellings = {columns[index] for index in candidates}
    if len(labellings) > 1:
        raise UserError(f"{table.path}: more than one column could hold the labels; add the heading 'label'{advice}")
    return candidates[-1] if candidates else None


def find_name_column(table: TextTable, *excluded_columns: int | None) -> int | None:
    """Return the index of the column of ids or paths in `table`, or None.

    Without a header, it is the first column with the most distinct values, apart from `excluded_columns`.
    """
    if table.headings:
        return table.find_column_of_kind("name")
    candidates = (index for index in range(table.width) if index not in excluded_columns)
    return max(candidates, key=lambda index: len(set(table.sample[index])), default=None)


def _find_asvspoof_layout(table: TextTable) -> Layout | None:
    """Return the ASVspoof layout of a headerless `table`, by its width and the positions of its label and id."""
    layout = next((layout for layout in map(str.split, ASVSPOOF_LAYOUTS.values()) if len(layout) == table.width), None)
    if table.headings or layout is None:
        return None
    label_column = find_label_column(table)
    if label_column != layout.index("label") or find_name_column(table, label_column, 0) != 1:
        return None
    speakers, utterances = map(set, table.sample[:2])
    return layout if len(utterances) >= len(speakers) else None
