"""Writing a run's directory."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from dgap_bench.reporting.document import Block
from dgap_bench.reporting.renderers.markdown import render_markdown
from dgap_bench.reporting.run_report import build_run_blocks
from dgap_bench.results import directory as files
from dgap_bench.results.details import Details
from dgap_bench.results.results import Cell, Results
from dgap_bench.results.schema import ScoreRow
from dgap_bench.utils.errors import log
from dgap_bench.utils.io import format_csv, write_text
lazy from dgap_bench.reporting.renderers.html import render_html  # matplotlib is slow to import


def write_run(results: Results, run_directory: Path, published: Sequence[Block] = ()) -> None:
    """Write the files of `results` to `run_directory`. `published` is the comparison with the leaderboard."""
    _archive_different_results(results, run_directory)
    summary = render_markdown(build_run_blocks(results, published, detailed=False))
    details = results.details or Details()
    # Rendering the page takes seconds, which would be most of a cached run.
    texts = {files.LEADERBOARD_FILE: summary, files.DETAILS_FILE: details.json_text}
    is_unchanged = all(_has_content(run_directory / name, text) for name, text in texts.items())
    is_page_current = is_unchanged and (run_directory / files.REPORT_FILE).exists()
    # Delete first: an interrupted write then leaves files missing, but never mixes those of two runs.
    for name in set(files.RUN_FILES) - ({files.REPORT_FILE} if is_page_current else set()):
        (run_directory / name).unlink(missing_ok=True)
    results.info.write(run_directory / files.RUN_FILE)
    files.write_scores(results, run_directory)
    cell_rows = (dict(cell).values() for cell in results.cells.values())
    write_text(run_directory / files.RESULTS_FILE, format_csv(list(Cell.model_fields), cell_rows))
    details.write(run_directory / files.DETAILS_FILE)
    write_text(run_directory / files.LEADERBOARD_FILE, summary)
    if not is_page_current:
        write_page(list(build_run_blocks(results, published)), run_directory / files.REPORT_FILE)


def write_page(blocks: Sequence[Block], path: Path) -> None:
    """Write `blocks` to `path` as an HTML page."""
    write_text(path, render_html(blocks))


def _has_content(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _archive_different_results(results: Results, run_directory: Path) -> None:
    """Move the existing files to `earlier/` if their scores differ, as after a change to a plugin or its weights."""
    scores_path = run_directory / files.SCORES_FILE
    if not scores_path.exists() or _has_content(scores_path, format_csv(ScoreRow._fields, results.scores)):
        return
    archive = run_directory / "earlier" / f"{datetime.fromtimestamp(scores_path.stat().st_mtime):%Y-%m-%d-%H%M%S-%f}"
    archive.mkdir(parents=True, exist_ok=True)
    for name in (*files.RUN_FILES, files.AUDIT_FILE, files.TABLES_DIRECTORY, files.FIGURES_DIRECTORY):
        if (run_directory / name).exists():
            (run_directory / name).replace(archive / name)
    log.info("Moved the earlier results, which differ, to %s.", archive)
