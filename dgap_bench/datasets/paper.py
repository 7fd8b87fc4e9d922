"""Published values of the DGAP paper: its tables, and the settings of its authors' code for their purifier."""

import tomllib
from functools import cache
from pathlib import PurePath
from typing import Any

from dgap_bench.utils.paths import PACKAGE_DATA
from dgap_bench.utils.schemas import Record


class PaperTable(Record):
    """One table of the paper."""

    source: str
    """The table's number, and the split that it was measured on."""
    columns: list[str]
    rows: dict[str, dict[str, list[float]]]
    """Detector → row → one value per column."""

    def get_metric(self, detector: str, row: str, column: str) -> float | None:
        """Return the published value for `detector` at `row` and `column`, or None."""
        values = self.rows.get(detector, {}).get(row, [])
        return dict(zip(self.columns, values, strict=False)).get(column)


class Paper(Record):
    """The contents of the bundled `paper.toml`."""

    purifier: str
    method: str
    uniform: str
    settings: dict[str, dict[str, dict[str, Any]]]
    tables: dict[str, PaperTable]

    def get_setting(self, detector: str, defense: str, purifier: object) -> dict[str, Any]:
        """Return the authors' parameters for `defense` on `detector`, or {} unless `purifier` is their checkpoint.

        The checkpoint is identified by its file name, because its hash is unknown.
        """
        is_official = isinstance(purifier, str) and PurePath(purifier).name.partition(":")[0] == self.purifier
        return dict(self.settings.get(detector, {}).get(defense, {})) if is_official else {}


@cache
def load_paper() -> Paper:
    """Return the bundled published values."""
    return Paper.model_validate(tomllib.loads((PACKAGE_DATA / "paper.toml").read_text("utf-8")))
