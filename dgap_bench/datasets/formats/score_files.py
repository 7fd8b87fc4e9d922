"""Reading the score files of a detector, with or without labels, and of a speaker verification (ASV) system."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dgap_bench.datasets.formats import protocols
from dgap_bench.datasets.formats.labels import BONAFIDE, DIGITS
from dgap_bench.datasets.formats.layouts import find_layout
from dgap_bench.datasets.formats.tables import NUMBER, TextTable, check_where_value, make_line_error
from dgap_bench.metrics.dcf import VerifierScores
from dgap_bench.utils.errors import UserError, make_unknown_name_error

VERIFIER_KEYS = VerifierScores._fields
NO_LABEL_ADVICE = "; if that column is not the ground truth, pass --label-column none"
THOUSANDS_GROUP = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class ScoreFile(NamedTuple):
    """The contents of the score file at `path`, with one element per row in each list."""

    path: str | Path
    lines: list[int]
    names: list[str]  # Empty if the file has no ids.
    labels: list[str]  # Empty if the file has no labels.
    scores: list[float]


def open_score_table(path: str | Path, *columns: str | None) -> TextTable:
    """Open `path`, and apply its named layout. `columns` are the values of --score-column and --label-column."""
    table = TextTable(path, [column for column in columns if column and column.lower() != "none"])
    if layout := find_layout(table):
        table.set_column_names(layout)
    return table


def read_scores(
    table: TextTable,
    bonafide_label: int | None = None,
    where: Mapping[str, str] | None = None,
    *,
    score_option: str | None = None,
    label_option: str | None = None,
) -> ScoreFile:
    """Read one system's scores from `table`. `where` maps a heading to the value that a row must have there.

    `score_option` and `label_option` select a column by heading or 1-based number. `label_option` may be "none".
    `bonafide_label` is as for `parse_label`.
    """
    score_column, label_column = _resolve_columns(table, score_option, label_option)
    # With --score-column, the other columns of decimals are other scores, never ids.
    decimal_columns = [index for index, cells in enumerate(table.sample) if score_option and _are_decimals(cells)]
    name_column = protocols.find_name_column(table, score_column, label_column, *decimal_columns)
    if label_column is None and name_column is None:
        raise table.make_missing_column_error("name")
    row_filter = _RowFilter(table, where or {})
    if label_column is None:
        rows: Iterator[protocols.LabelledRow] = (protocols.LabelledRow(*row, label="") for row in table)
    else:
        advice = "" if label_option else NO_LABEL_ADVICE
        rows = protocols.parse_labelled_rows(table, label_column, bonafide_label, advice)
    lines, names, labels, texts = [], [], [], []
    for row in protocols.merge_sasv_rows(table, filter(row_filter.match_row, rows), score_column, label_column):
        lines.append(row.line)
        texts.append(row.cells[score_column])
        if name_column is not None:
            names.append(row.cells[name_column])
        if row.label:
            labels.append(row.label)
    row_filter.check_selection()
    if names:
        protocols.check_names(table.path, names, lines)
    return ScoreFile(table.path, lines, names, labels, _parse_scores(table, texts, lines))


def _are_decimals(cells: Sequence[str]) -> bool:
    return all(map(NUMBER.fullmatch, cells)) and "." in "".join(cells)


def _resolve_columns(table: TextTable, score_option: str | None, label_option: str | None) -> tuple[int, int | None]:
    """Return the indices of the score column and of the label column, if there is one."""
    label = None
    if label_option and label_option.lower() != "none":
        label = table.resolve_column("--label-column", label_option)
    score = table.resolve_column("--score-column", score_option) if score_option else _find_score_column(table, label)
    if not label_option:
        label = protocols.find_label_column(table, score, ", or pass --label-column NUMBER")
    if label == score:
        raise UserError(f"{table.path}: column {score + 1} cannot be both --score-column and --label-column")
    return score, label


def read_verifier_scores(path: str | Path) -> VerifierScores:
    """Read the ASVspoof 2019 ASV score file at `path`, whose rows are `source key score`."""
    table = TextTable(path)
    if table.width < 2:
        raise UserError(f"{path}: each row must end with a key ({', '.join(VERIFIER_KEYS)}) and a score")
    lines, keys, texts = zip(*((line, cells[-2].lower(), cells[-1]) for line, cells in table), strict=True)
    for line, key in zip(lines, keys, strict=True):
        if key not in VERIFIER_KEYS:
            raise make_line_error(path, line, make_unknown_name_error("ASV key", key, VERIFIER_KEYS))
    if missing_keys := sorted(set(VERIFIER_KEYS) - set(keys)):
        raise UserError(f"{path}: has no {' or '.join(missing_keys)} trials, which the t-DCF needs")
    pairs = list(zip(keys, _parse_scores(table, texts, lines), strict=True))
    return VerifierScores(*([score for key, score in pairs if key == field] for field in VERIFIER_KEYS))


class _RowFilter:
    """Applies `where` to rows, and rejects a selection that pools several cells of a run's scores.csv."""

    def __init__(self, table: TextTable, where: Mapping[str, str]) -> None:
        self._path = table.path
        self._is_run = "defense" in table.headings  # Elsewhere `attack` is the spoofing system, which an EER pools.
        cell_keys = ("detector", "defense", "variant", "attack") if self._is_run else ("detector",)
        self._where = {table.headings[table.resolve_where_column(name)]: value for name, value in where.items()}
        self._columns = {name: index for index, name in enumerate(table.headings) if name in (*cell_keys, *self._where)}
        self._all_values: dict[str, set[str]] = {name: set() for name in self._columns}
        self._selected_values: dict[str, set[str]] = {name: set() for name in self._columns}

    def match_row(self, row: protocols.LabelledRow) -> bool:
        """Return whether `row` satisfies `where`, and record its values for `check_selection`."""
        if not self._columns:
            return True
        values = {name: row.cells[index] for name, index in self._columns.items()}
        if self._is_run and row.label == BONAFIDE and values.get("attack") == "clean":
            del values["attack"]  # Bonafide rows are stored once, and belong to every attack.
        is_match = all(self._where.get(name, value) == value for name, value in values.items())
        for name, value in values.items():
            self._all_values[name].add(value)
            if is_match:
                self._selected_values[name].add(value)
        return is_match

    def check_selection(self) -> None:
        """Raise if a value of `where` is absent or ambiguous, or if the matching rows span several cells."""
        for name, value in self._where.items():
            check_where_value(self._path, name, value, self._all_values[name])
        mixed = {name: sorted(values) for name, values in self._selected_values.items() if len(values) > 1}
        if options := " ".join(f"--where {name}={'|'.join(values)}" for name, values in mixed.items()):
            raise UserError(f"{self._path}: has several cells, which one EER must not pool; select one: {options}")


def _find_score_column(table: TextTable, label_column: int | None) -> int:
    """Return the index of the score column. Without a header, it is the only numeric column after the first."""
    if table.headings:
        if (column := table.find_column_of_kind("score")) is None:
            raise table.make_missing_column_error("score", ", where higher means bonafide, or pass --score-column")
        return column
    counts = [sum(bool(NUMBER.fullmatch(cell)) for cell in cells) for cells in table.sample]
    candidates = [index for index in range(1, table.width) if index != label_column]
    numeric = [index for index in candidates if 2 * counts[index] >= len(table.sample[index])]
    numeric = [index for index in numeric if not DIGITS.keys() >= set(table.sample[index])] or numeric
    if not numeric:
        raise table.make_missing_column_error("score", ", or pass --score-column NUMBER")
    if len(numeric) > 1:
        columns = " and ".join(str(index + 1) for index in numeric)
        raise UserError(f"{table.path}: columns {columns} hold numbers; select one with --score-column NUMBER")
    return numeric[0]


def _parse_scores(table: TextTable, texts: Sequence[str], lines: Sequence[int]) -> list[float]:
    """Parse `texts`, which are on `lines` of `table`. A comma is a decimal separator, unless that is ambiguous."""
    if with_comma := [text for text in texts if "," in text]:
        may_be_thousands = table.separator != ";" and all(map(THOUSANDS_GROUP.fullmatch, with_comma))
        if may_be_thousands or any("." in text for text in texts):
            cause = f"the comma in {with_comma[0]!r} may separate decimals or thousands; write scores as 1234.5"
            raise make_line_error(table.path, lines[texts.index(with_comma[0])], cause)
    scores = []
    for text, line in zip(texts, lines, strict=True):
        try:
            score = float(text.replace(",", ".").replace("−", "-"))
        except ValueError:
            score = math.nan
        if not math.isfinite(score):
            raise make_line_error(table.path, line, f"the score {text!r} is not a finite number")
        scores.append(score)
    return scores
