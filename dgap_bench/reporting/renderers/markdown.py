"""A report as Markdown, with all text escaped."""

import re
import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from dgap_bench.reporting import document

_HTML_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_MARKUP = re.compile(r"[<>&\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")  # An underscore inside a word is not emphasis.


def escape_markdown(value: object) -> str:
    """Return `value` as one line with no markup, links or terminal control codes."""
    line = " ".join("".join(character if character.isprintable() else " " for character in str(value)).split())
    return _MARKUP.sub(lambda match: _HTML_ENTITIES.get(match[0], "\\" + match[0]), line)


def render_markdown(blocks: Iterable[document.Block], link_images: bool = False) -> str:
    """Return `blocks` as Markdown. Plots are omitted, unless `link_images` makes each a link to NAME.svg."""
    return "\n\n".join(filter(None, (_render_block(block, link_images) for block in blocks))) + "\n"


def _render_block(block: document.Block, link_images: bool) -> str | None:
    match block:
        case document.Heading(text, level):
            return f"{'#' * level} {escape_markdown(text)}"
        case document.Paragraph(text):
            return escape_markdown(text)
        case document.BulletList(lines):
            return "\n".join(f"- {escape_markdown(line)}" for line in lines)
        case document.Commands(lines):
            return textwrap.indent("\n".join(lines), "    ")
        case document.Table():
            headers, *rows = ([escape_markdown(field) for field in row] for row in (block.headers, *block.rows))
            return tabulate(rows, headers, tablefmt="github", disable_numparse=True)
        case document.Gallery(plots) if link_images:
            links = (f"![{escape_markdown(plot.caption)}]({document.make_file_stem(plot.name)}.svg)" for plot in plots)
            return "\n\n".join(links)
    return None
