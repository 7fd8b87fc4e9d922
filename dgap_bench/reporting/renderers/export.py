"""Tables as Markdown, CSV, JSON and LaTeX files, and plots as PDF files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from tabulate import tabulate

from dgap_bench.reporting.document import Block, Gallery, Table, Value, make_file_stem
from dgap_bench.reporting.renderers.images import render_plot
from dgap_bench.reporting.renderers.markdown import render_markdown
from dgap_bench.results.directory import FIGURES_DIRECTORY, TABLES_DIRECTORY
from dgap_bench.utils.io import format_csv, write_bytes, write_text

_HEADER_SUFFIXES = {"low": " low", "high": " high", "paper": " (paper's)"}  # By attribute of `Value`.


def export_blocks(blocks: Iterable[Block], run_directory: Path) -> None:
    """Write the tables and plots among `blocks` to their subdirectories of `run_directory`."""
    for block in blocks:
        if isinstance(block, Table):
            for extension, content in _render_table_formats(block).items():
                write_text(run_directory / TABLES_DIRECTORY / f"{make_file_stem(block.name)}.{extension}", content)
        elif isinstance(block, Gallery):
            for plot in block.plots:
                path = run_directory / FIGURES_DIRECTORY / f"{make_file_stem(plot.name)}.pdf"
                write_bytes(path, render_plot(plot, "pdf"))


def _render_table_formats(table: Table) -> dict[str, str]:
    columns = dict(_iter_unrounded_columns(table))
    rows = list(zip(*columns.values(), strict=True))
    text_rows = [[str(field) for field in row] for row in table.rows]
    records = json.dumps([dict(zip(columns, row, strict=True)) for row in rows], indent=1) + "\n"
    latex = tabulate(text_rows, table.headers, "latex_booktabs", disable_numparse=True) + "\n"
    return {"md": render_markdown([table]), "csv": format_csv(list(columns), rows), "json": records, "tex": latex}


def _iter_unrounded_columns(table: Table) -> Iterator[tuple[str, list[object]]]:
    for header, fields in zip(table.headers, zip(*table.rows, strict=True), strict=False):
        yield header, [field.number if isinstance(field, Value) else field for field in fields]
        for attribute, suffix in _HEADER_SUFFIXES.items():
            values = [getattr(field, attribute) if isinstance(field, Value) else None for field in fields]
            if any(value is not None for value in values):
                yield header + suffix, values
