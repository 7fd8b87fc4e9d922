"""The schema of details.json: the data that a report needs in addition to the scores."""

from typing import Annotated, Any

from pydantic import Base64Bytes

from dgap_bench.results.schema import RowId
from dgap_bench.utils.schemas import Record, make_version_validator


class Quality(Record):
    """The distortion of processed audio relative to its original, over `utterances` utterances."""

    utterances: int
    snr: float | None
    """In decibels, pooled over the utterances. None if they are unchanged or silent."""
    stoi: float | None


class Curve(Record):
    """The tuning objective over the grid `values` of one parameter."""

    values: list[Any]
    y: dict[str, list[float]]
    """Attack → the objective at each of `values`."""


class GateDetails(Record):
    """A gate's threshold, its `fallback` defense, and its latency in `seconds` per stage."""

    threshold: float
    fallback: str
    fallback_scores: list[float]
    """The scores of the fallback alone, in the order of the row's calibration scores."""
    uniform_scores: list[float] = []
    """As `fallback_scores`, with the parameters of the fallback's own row, if the run has one."""
    seconds: dict[str, float]


class RowDetails(Record):
    """The details of one table row. `curves` is keyed by parameter name."""

    id: RowId
    quality: dict[str, Quality] = {}
    """`clean` → the defense's distortion of bonafide speech; an attack → its distortion of the spoofs."""
    curves: dict[str, Curve] = {}
    gate: GateDetails | None = None


class Clip(Record):
    """An utterance's audio and score at one processing `stage`."""

    stage: str
    score: float
    flac: Base64Bytes


class Sample(Record):
    """The clips of one attacked utterance, which the report embeds."""

    row: RowId
    attack: str
    utterance: str
    clips: list[Clip]


class Details(Record):
    """The content of details.json. `system_of` maps a spoof utterance to the system that generated it."""

    format_version: Annotated[int, make_version_validator(1)] = 1
    system_of: dict[str, str] = {}
    rows: list[RowDetails] = []
    samples: list[Sample] = []

    def get_row(self, row_id: RowId) -> RowDetails:
        """Return the details of `row_id`, which are empty if none were recorded."""
        return next((row for row in self.rows if row.id == row_id), RowDetails(id=row_id))
