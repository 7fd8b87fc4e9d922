"""`dgap-bench score`."""

import csv
import json
import sys
from pathlib import Path
from typing import Unpack

import click
lazy from torch import Tensor

from dgap_bench.cli import _options as options
from dgap_bench.cli._files import DefenseOptions, find_audio_files, load_selection, process_files
from dgap_bench.utils.io import escape_csv_formula
lazy from dgap_bench import Gate, load_screener
lazy from dgap_bench.deployment.screener import Screener


@click.command()
@click.argument("paths", metavar="FILE_OR_DIRECTORY...", type=options.PATH, nargs=-1, required=True)
@click.option("--detector", "-m", required=True)
@click.option("--defense", "-d", help="NAME, or NAME:KEY=VALUE,...  [default: the calibration's, or none]")
@options.single_defense
@click.option("--score-only", is_flag=True, help="Print only the published score, without a verdict.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object per line.")
def score_files(
    paths: tuple[Path, ...], seed: int | None, score_only: bool, as_json: bool, **values: Unpack[DefenseOptions]
) -> None:
    """Print a score and a verdict for each audio file. Higher scores mean more likely genuine."""
    files = [file for path in paths for file in find_audio_files(path)]
    detector, defense, arguments = load_selection(values)
    screener = load_screener(detector, defense, **arguments)
    columns = ["score", *([] if score_only else ["verdict", "worst_score", "worst_time", "threshold"])]
    columns += ["gap", "flagged"] if isinstance(screener.defense, Gate) else []
    columns += [] if score_only else ["reason"]
    click.echo(_describe_scale(screener, score_only), err=True)
    if not as_json:
        _print_row(["file", *columns])

    def score_file(path: Path, x: Tensor) -> None:
        result = screener.compute_score(x, seed) if score_only else screener(x, seed)
        record = {column: getattr(result, column) for column in columns}
        if as_json:
            click.echo(json.dumps({"file": str(path), **record}))
        else:
            _print_row([_format_path(path), *record.values()])

    process_files(files, score_file)


def _format_path(path: Path) -> str:
    # A spreadsheet would run some names as formulas. The prefix prevents that, and names the same file.
    return click.format_filename(path if escape_csv_formula(str(path)) == str(path) else f"./{path}")


def _print_row(values: list[object]) -> None:
    fields = (f"{value:.6f}" if isinstance(value, float) else value for value in values)
    csv.writer(sys.stdout, delimiter="\t", lineterminator="\n").writerow(fields)
    sys.stdout.flush()


def _describe_scale(screener: Screener, score_only: bool) -> str:
    scale = "Higher scores mean more likely genuine. They are logits, not probabilities."
    if score_only:
        return scale
    if (calibration := screener.calibration) is None:
        advice = "run `dgap-bench calibrate`"
        return f"{scale} There is no threshold for this detector and defense, so no verdict: {advice}."
    upgrade = " It is a version 1 calibration; calibrate again." if calibration.format_version == 1 else ""
    return (
        f"{scale} Verdicts are made at a normalized level and silence, with thresholds that were fitted on "
        f"{calibration.fitted_on}, for at most {calibration.thresholds.false_reject:g}% false rejects.{upgrade}"
    )
