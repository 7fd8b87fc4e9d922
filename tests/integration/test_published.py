"""The README's table and the bundled calibrations agree with the leaderboard's entries."""

import re

import pytest

from dgap_bench.deployment.calibration import BUNDLED_DIRECTORY, Calibration
from dgap_bench.leaderboard.published import Leaderboard
from dgap_bench.reporting.document import Value
from dgap_bench.reporting.fields import make_eer_field
from dgap_bench.reporting.renderers.images import render_plot
from dgap_bench.reporting.sections.plots import build_tradeoff_plots
from helpers.paths import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def published():
    return Leaderboard.read(REPOSITORY_ROOT / "leaderboard")


def get_default_rows(published, detector):
    rows = published.list_rows("la19-mini", detector)
    return {row.row.name: row for row in rows if not (row.row.variant or row.results.info.limit)}


def test_readme_table_matches_leaderboard(published):
    table = re.search(r"(?m)^\| defense .*\n(?:\|.*\n)+", (REPOSITORY_ROOT / "README.md").read_text())[0]
    (_, *attacks, _), _, *table_rows = (
        [field.strip(" `") for field in text.split("|")[1:-1]] for text in table.splitlines()
    )
    rows = get_default_rows(published, "aasist")
    assert len(table_rows) > 2
    for defense, *actual in table_rows:
        row = rows[defense]
        expected = [
            *(make_eer_field(row.get_cell(attack)) for attack in attacks),
            Value(row.get_cell("worst").false_accept),
        ]
        assert actual == [str(field) for field in expected]


def test_tradeoff_plot_has_unique_marker_per_defense(published):
    (plot,) = build_tradeoff_plots("plot", [*get_default_rows(published, "inc-tssdnet").values()])
    markers = []

    def draw(axes):
        plot.draw(axes)
        markers.extend(point.get_marker() for point in axes.get_legend_handles_labels()[0])

    render_plot(plot._replace(draw=draw), "svg")
    assert len(markers) == len(set(markers)) == 12


def test_maintainer_entries_have_current_rerun(published):
    entries = [verified for verified in published.entries if verified.entry.authors == "The dgap-bench contributors"]
    assert entries and all(map(published.reruns.find_matching_rerun, entries))


@pytest.mark.parametrize("detector", ["aasist", "rawgat-st", "inc-tssdnet"])
@pytest.mark.parametrize("defense", ["dgap", "dgap-plus"])
def test_bundled_calibration_matches_leaderboard_parameters(published, detector, defense):
    bundled = Calibration.read(BUNDLED_DIRECTORY / f"{detector}-{defense}.json")
    assert bundled.parameters == get_default_rows(published, detector)[defense].row.parameters
