"""A report as one self-contained HTML page."""

import base64
import io
import re
from collections.abc import Callable, Sequence

import jinja2

from dgap_bench.reporting.document import Block, Plot
from dgap_bench.reporting.renderers.images import render_plot, render_spectrogram
from dgap_bench.utils.paths import PACKAGE_DATA
lazy from dgap_bench.audio.reading import read_audio  # The leaderboard's page has no audio, so it needs no torch.


def render_html(blocks: Sequence[Block], get_svg: Callable[[Plot], bytes] | None = None) -> str:
    """Return the page of `blocks`, of which the first is the title. `get_svg` supplies plots that are already drawn."""
    loader = jinja2.FileSystemLoader(PACKAGE_DATA / "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {
        "type_name": lambda block: type(block).__name__,
        "svg": get_svg or (lambda plot: render_plot(plot, "svg")),
        "spectrogram": lambda flac: render_spectrogram(read_audio(io.BytesIO(flac)).numpy()),
        "data_url": lambda content, media_type: f"data:{media_type};base64,{base64.b64encode(content).decode()}",
    }
    return environment.get_template("page.html").render(blocks=blocks)


def strip_images(page: str) -> str:
    """Return `page` without its embedded images, whose bytes depend on matplotlib's version."""
    return re.sub(r'"data:image/[^"]*"', "", page)
