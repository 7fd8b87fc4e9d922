"""Reading text tables from scripts and spreadsheets, with detection of the separator and the header."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from dgap_bench.datasets.formats.labels import has_kaldi_labels, parse_label_word
from dgap_bench.utils.errors import UserError, make_unknown_name_error

# Headings by kind of column, in order of precedence. A detector's own `verdict` or `prediction` is never a label.
HEADINGS = {
    "name": (
        *("file", "path", "filename", "filepath", "audiopath", "audiofile", "audio", "wav", "wavpath", "flacfilename"),
        *("utterance", "utteranceid", "utt", "uttid", "fileid", "trial", "trialid", "id", "name"),
    ),
    "label": ("groundtruth", "truelabel", "truth", "label", "labels", "cmlabel", "key", "class", "target"),
    "score": ("score", "scores", "cmscore", "bonafidescore", "llr"),
    "speaker": ("speaker", "speakerid", "spk", "spkid"),
    "system": ("system", "systemid", "attack", "attackid", "attacklabel"),
}
KNOWN_HEADINGS = frozenset(itertools.chain(*HEADINGS.values()))
# Interchangeable names of a column. The organisers' tools for ASVspoof 2021 use the last of each short group.
SYNONYMS = (HEADINGS["speaker"], HEADINGS["system"], ("phase", "subset"), ("codec", "compr"), ("transmission", "trans"))
NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+−]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
SPACED_DECIMAL_COMMA = re.compile(r"[^,]*\s[-+−]?\d+,\d+(e[-+]?\d+)?\s*", re.IGNORECASE)
SAMPLE_ROW_COUNT = 500


class TableRow(NamedTuple):
    """The cells of one row, and the 1-based number of its first line."""

    line: int
    cells: list[str]


class TextTable:
    """A table whose layout is detected from its first rows. Iteration yields each data row, checked for its width.

    `headings` are the normalized `column_names`, and `sample` holds the first cells of each column.
    """

    def __init__(self, path: str | Path, extra_headings: Collection[str] = ()) -> None:
        """Read `path`. A row that contains one of `extra_headings`, such as a --score-column, is a header."""
        self.path = path
        self._lines = _read_lines(path)
        self.separator = _detect_separator(list(itertools.islice(filter(str.strip, self._lines), SAMPLE_ROW_COUNT)))
        rows = list(itertools.islice(self._parse_rows(), SAMPLE_ROW_COUNT))
        self._header, rows = _split_header(rows, KNOWN_HEADINGS.union(map(normalize_heading, extra_headings)))
        if not rows:
            raise UserError(f"{path}: has no rows of data")
        self.set_column_names(self._header)
        self._first_line = rows[0].line
        self.width = len(self._header) or mode(len(row.cells) for row in rows)
        # Some writers drop trailing empty cells. With whitespace as the separator, an empty cell cannot be located.
        filled_width = min(self.width, max(_get_filled_width(row.cells) for row in rows))
        self._min_width = filled_width if self.separator else self.width
        self.sample = list(zip(*(row.cells for row in itertools.islice(self, SAMPLE_ROW_COUNT)), strict=True))

    def __iter__(self) -> Iterator[TableRow]:
        for row in self._parse_rows():
            line, cells = row
            if line < self._first_line or cells == self._header:  # Concatenated files repeat the header.
                continue
            if len(cells) != self.width:
                if len(cells) < self._min_width or any(cells[self.width :]):
                    raise make_line_error(self.path, line, f"has {len(cells)} columns, but the table has {self.width}")
                row = TableRow(line, (cells + [""] * self.width)[: self.width])
            yield row

    def set_column_names(self, names: list[str]) -> None:
        """Set `column_names`, which error messages show, and `headings` from `names`."""
        self.column_names, self.headings = names, [normalize_heading(name) for name in names]

    def find_column(self, name: str) -> int | None:
        """Return the index of the column headed `name` or a synonym of it, or None."""
        heading = normalize_heading(name)
        return self._find_heading([heading, *next((group for group in SYNONYMS if heading in group), ())])

    def find_column_of_kind(self, kind: str) -> int | None:
        """Return the index of the column with one of `HEADINGS[kind]`, which defaults to `kind` itself, or None."""
        return self._find_heading(HEADINGS.get(kind, [kind]))

    def resolve_column(self, option: str, value: str) -> int:
        """Return the index of the column that the `value` of a CLI `option` gives by heading or by 1-based number."""
        numbers = [str(number) for number in range(1, self.width + 1)]
        index = numbers.index(value) if value in numbers else self.find_column(value)
        if index is None:
            choices = [*filter(None, self.column_names), f"1 to {self.width}"]
            raise UserError(f"{self.path}: {option} has {make_unknown_name_error('column', value, choices)}")
        return index

    def resolve_where_column(self, name: str) -> int:
        """Return the index of the column in `--where name=VALUE`."""
        if (index := self.find_column(name)) is None:
            raise UserError(f"{self.path}: --where has {make_unknown_name_error('column', name, self.column_names)}")
        return index

    def make_missing_column_error(self, kind: str, advice: str = "") -> UserError:
        """Return the error for a table with no column of `kind`. `advice` is appended to its message."""
        actual = f"its headings are {', '.join(self._header)}" if self._header else "it has no header"
        expected = "'file' or 'path'" if kind == "name" else repr(kind)
        return UserError(f"{self.path}: found no {kind} column ({actual}); add the heading {expected}{advice}")

    def _find_heading(self, candidates: Sequence[str]) -> int | None:
        for heading in candidates:
            if self.headings.count(heading) > 1:
                raise UserError(f"{self.path}: has more than one column headed {heading!r}")
            if heading in self.headings:
                return self.headings.index(heading)
        return None

    def _parse_rows(self) -> Iterator[TableRow]:
        lines = enumerate(self._lines, 1)
        next_lines = (text for _, text in lines)
        for line, text in lines:
            try:
                cells = _parse_cells(text, self.separator, next_lines)
            except csv.Error as error:
                raise make_line_error(self.path, line, f"has a quote that is not closed ({error})") from error
            if any(cells) and not (text[0] == "#" and self._is_comment(line, cells)):
                yield TableRow(line, cells)

    def _is_comment(self, line: int, cells: Sequence[str]) -> bool:
        if _is_header(cells):
            return cells[0] == "#" and not self.separator
        if cells[0].lstrip("#")[:1].strip() and _has_values(cells):
            cause = f"{cells[0]!r} may start a comment or a name; delete the row, or quote the name"
            raise make_line_error(self.path, line, cause)
        return True


def make_line_error(path: str | Path, line: int, cause: object) -> UserError:
    """Return an error that reports `cause` at the 1-based `line` of `path`."""
    return UserError(f"{path}, line {line}: {cause}")


def normalize_heading(cell: str) -> str:
    """Return `cell` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", cell.lower())


def check_where_value(path: str | Path, name: str, value: str, column_values: Collection[str]) -> None:
    """Raise unless `--where name=value` matches one of `column_values`, and misses no other spelling of `value`."""

    def normalize(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold().rstrip(".")

    if value not in column_values:
        choices = map(repr, sorted(column_values)[:50])
        raise UserError(f"{path}: --where has {make_unknown_name_error(name, value, choices)}")
    if len(spellings := sorted(cell for cell in column_values if normalize(cell) == normalize(value))) > 1:
        listed = " and ".join(map(repr, spellings))
        raise UserError(f"{path}: --where {name}={value} is ambiguous: the column has {listed}; use one spelling")


def _read_lines(path: str | Path) -> list[str]:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error
    if b"\0" in content:
        raise UserError(f"{path}: is UTF-16, a workbook or another binary file; save it as CSV in UTF-8")
    try:
        return re.split(r"\r\n?|\n", content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        cause = f"is not UTF-8 (byte {error.object[error.start]:#04x}); save the file as UTF-8"
        raise make_line_error(path, line, cause) from error


def _parse_cells(text: str, separator: str | None, next_lines: Iterator[str]) -> list[str]:
    if '"' not in text:
        return [cell.strip() for cell in text.split(separator)] if separator else text.split()
    # A quoted cell of a CSV may hold line breaks. Elsewhere a lone quote is just text.
    has_open_quote = separator in (",", ";") and text.count('"') % 2 == 1
    lines = itertools.chain([text], next_lines) if has_open_quote else [text if separator else text.strip()]
    reader = csv.reader(lines, delimiter=separator or " ", skipinitialspace=True, strict=has_open_quote)
    return [cell.strip() for cell in next(reader)]


def _detect_separator(lines: Sequence[str]) -> str | None:
    """Return the separator in most of `lines`, or None for whitespace. A comma comes last, as it occurs in cells."""
    lines = [line.strip(" ") for line in lines[len(lines) // 2 :]]  # Skips any title.
    for separator in "\t;|,":
        matching = [line for line in lines if separator in re.sub(r'"[^"]*"', "", line)]
        if separator == "\t":
            matching = [line for line in matching if separator in line.strip() or line.endswith("\t\t")]
        is_decimal_comma = separator == "," and all(map(SPACED_DECIMAL_COMMA.fullmatch, matching))
        if 2 * len(matching) > len(lines) and not is_decimal_comma:
            return separator
    return None


def _get_filled_width(cells: Sequence[str]) -> int:
    return max(index for index, cell in enumerate(cells, 1) if cell)


def _has_values(cells: Sequence[str]) -> bool:
    return any(parse_label_word(cell) or NUMBER.fullmatch(cell) for cell in cells)


def _is_header(cells: Sequence[str], headings: Collection[str] = KNOWN_HEADINGS) -> bool:
    known_count = sum(normalize_heading(cell) in headings for cell in cells)
    return not any(map(NUMBER.fullmatch, cells)) and known_count > any(map(parse_label_word, cells))


def _split_header(rows: list[TableRow], headings: Collection[str]) -> tuple[list[str], list[TableRow]]:
    """Return the header and the data rows. Drop titles, but keep a possibly malformed row, so that it is reported."""
    if not rows:
        return [], []
    if any(cell.lower() == "nontarget" for row in rows for cell in row.cells) or has_kaldi_labels(rows[-1].cells[-1:]):
        headings = set(headings) - {"target"}  # Here it is a Kaldi label.
    width = mode(_get_filled_width(row.cells) for row in reversed(rows))

    def is_data(cells: list[str]) -> bool:
        return _get_filled_width(cells) == width and _has_values(cells) and not _is_header(cells, headings)

    def is_title(cells: list[str]) -> bool:
        ends_in_value = _has_values([cells[_get_filled_width(cells) - 1]])
        return _get_filled_width(cells) != width and not ends_in_value and not any(map(parse_label_word, cells))

    preamble = [row.cells for row in itertools.takewhile(lambda row: not is_data(row.cells), rows)]
    if headers := [cells for cells in preamble if _is_header(cells, headings) and len(cells) > 1]:
        return headers[-1], [row for row in rows[preamble.index(headers[-1]) :] if row.cells != headers[-1]]
    return [], list(itertools.dropwhile(lambda row: is_title(row.cells), rows))
