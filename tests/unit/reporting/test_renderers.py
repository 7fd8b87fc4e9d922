"""Escaping and layout in each output format."""

import json

import pytest

from dgap_bench.reporting.document import BulletList, Gallery, Heading, Paragraph, Plot, Table, Value
from dgap_bench.reporting.renderers.export import export_blocks
from dgap_bench.reporting.renderers.html import render_html
from dgap_bench.reporting.renderers.markdown import render_markdown

MARKUP = "=<script>$\\bad{x}$ & 5%|"
BLOCKS = [
    Heading(MARKUP, 1),
    Paragraph(MARKUP),
    BulletList([MARKUP]),
    Table(f"../{MARKUP}", [MARKUP, "eer"], [[MARKUP, Value(1.25, 0, 2, 3)]]),
    Gallery([Plot(MARKUP, MARKUP, lambda axes: axes.set_title(MARKUP))]),
]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("exports")
    export_blocks(BLOCKS, output_directory)
    return {path.suffix: path.read_text() for path in (output_directory / "report-tables").iterdir()}


def test_html_escapes_text():
    assert render_html(BLOCKS).count("<script>") == 1  # The page's own.


def test_markdown_escapes_text_in_every_block():
    assert render_markdown(BLOCKS, link_images=True).count(r"=&lt;script&gt;\$\\bad{x}\$ &amp; 5%\|") == 6


def test_csv_escapes_formulas_and_splits_values(exports):
    assert exports[".csv"].splitlines() == [f"'{MARKUP},eer,eer low,eer high,eer (paper's)", f"'{MARKUP},1.25,0,2,3"]


def test_json_is_unrounded(exports):
    assert json.loads(exports[".json"]) == [
        {MARKUP: MARKUP, "eer": 1.25, "eer low": 0, "eer high": 2, "eer (paper's)": 3}
    ]


def test_latex_escapes_text(exports):
    assert r"\$\textbackslash{}bad\{x\}\$ \& 5\%" in exports[".tex"]
