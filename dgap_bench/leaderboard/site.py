"""The generated files of the leaderboard: its pages and their plots."""

from collections.abc import Callable
from pathlib import Path

from dgap_bench.leaderboard.pages import build_leaderboard_blocks
from dgap_bench.leaderboard.published import Leaderboard
from dgap_bench.reporting.document import Gallery, Plot, make_file_stem
from dgap_bench.reporting.renderers.html import render_html, strip_images
from dgap_bench.reporting.renderers.images import render_plot
from dgap_bench.reporting.renderers.markdown import render_markdown
from dgap_bench.utils.io import write_bytes, write_text


class Site:
    """The Markdown page, the HTML page and the SVG plots of the directory `leaderboard`."""

    def __init__(self, leaderboard: Path) -> None:
        self._blocks = list(build_leaderboard_blocks(Leaderboard.read(leaderboard)))
        self.pages = leaderboard / "README.md", leaderboard / "index.html"
        plots = (plot for block in self._blocks if isinstance(block, Gallery) for plot in block.plots)
        self._plot_paths = {plot: leaderboard / f"{make_file_stem(plot.name)}.svg" for plot in plots}

    def write(self) -> None:
        """Write the pages and the plots."""
        images = {plot: render_plot(plot, "svg") for plot in self._plot_paths}
        for path, content in self._render_pages(images.__getitem__).items():
            write_text(path, content)
        for plot, path in self._plot_paths.items():
            write_bytes(path, images[plot])

    def list_stale_files(self) -> list[Path]:
        """Return the missing files, or else the pages whose text is out of date. Images are not compared."""
        if missing := [path for path in (*self.pages, *self._plot_paths.values()) if not path.is_file()]:
            return missing
        pages = self._render_pages(lambda _: b"")
        return [path for path in pages if strip_images(path.read_text("utf-8")) != strip_images(pages[path])]

    def _render_pages(self, get_image: Callable[[Plot], bytes]) -> dict[Path, str]:
        contents = render_markdown(self._blocks, link_images=True), render_html(self._blocks, get_image)
        return dict(zip(self.pages, contents, strict=True))
