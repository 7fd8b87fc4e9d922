"""The blocks of a report. They hold plain text and numbers, which each renderer escapes and lays out."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from dgap_bench.results.details import Sample

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Value(NamedTuple):
    """A table's `number`, its interval from `low` to `high`, and the `paper`'s value of the same metric."""

    number: float | None
    low: float | None = None
    high: float | None = None
    paper: float | None = None
    format_spec: str = ".1f"

    @property
    def text(self) -> str:
        """The formatted `number`, or an empty string."""
        return "" if self.number is None else format(self.number, self.format_spec)

    @property
    def interval_text(self) -> str:
        """The formatted interval, or an empty string."""
        return "" if self.low is None else f"({self.low:.1f}–{self.high:.1f})"

    @property
    def paper_text(self) -> str:
        """The formatted `paper` value, or an empty string."""
        return "" if self.paper is None else f"paper's: {self.paper:g}"

    def __str__(self) -> str:
        return "; ".join(filter(None, [f"{self.text} {self.interval_text}".strip(), self.paper_text]))


Field = str | Value


class Heading(NamedTuple):
    """A heading. `level` 1 is the title."""

    text: str
    level: int = 2


class Paragraph(NamedTuple):
    """A paragraph of `text`."""

    text: str


class BulletList(NamedTuple):
    """An unordered list of `lines`."""

    lines: Sequence[str]


class Commands(NamedTuple):
    """Shell commands, one per item of `lines`."""

    lines: Sequence[str]


class Table(NamedTuple):
    """A table. `name` determines the names of its exported files."""

    name: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Field]]


class Plot(NamedTuple):
    """A plot of `height` inches, which `draw` draws on demand. `name` determines the name of its exported file."""

    name: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 3.2


class Gallery(NamedTuple):
    """A grid of `plots`."""

    plots: Sequence[Plot]


class AudioSample(NamedTuple):
    """An audio player and a spectrogram per clip of `sample`. Only HTML shows it."""

    title: str
    sample: Sample


Block = Heading | Paragraph | BulletList | Commands | Table | Gallery | AudioSample


def make_file_stem(name: str) -> str:
    """Return a safe file stem for `name`, which may contain a path or any other characters."""
    return re.sub(r"[^A-Za-z0-9]+", "-", name).strip("-").lower()[:120]
