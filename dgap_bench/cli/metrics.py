"""`dgap-bench metrics`: the EER and detection costs of a score file."""

import json
from pathlib import Path

import click

from dgap_bench.cli._options import FILE
from dgap_bench.utils.errors import UserError
lazy from dgap_bench.datasets.formats.matching import split_by_inline_labels, split_by_protocol
lazy from dgap_bench.datasets.formats.score_files import open_score_table, read_scores, read_verifier_scores
lazy from dgap_bench.metrics import dcf
lazy from dgap_bench.metrics.bootstrap import compute_eer_interval
lazy from dgap_bench.metrics.eer import compute_eer

COST_TITLES = {"min_dcf": "minDCF", "act_dcf": "actDCF", "cllr": "Cllr", "min_tdcf": "min t-DCF"}


@click.command()
@click.argument("scores", type=FILE)
@click.option("--protocol", type=FILE, help="Labels: an ASVspoof protocol, or any table with an id and a label.")
@click.option("--asv-scores", type=FILE, help="ASVspoof 2019's speaker verification scores, for the min t-DCF.")
@click.option("--score-column", metavar="COLUMN", help="The column of scores, by heading or 1-based number.")
@click.option("--label-column", metavar="COLUMN", help="The label column of SCORES, by heading or number, or 'none'.")
@click.option("--bonafide-label", type=click.Choice([0, 1]), help="Which of the labels 0 and 1 is bonafide.")
@click.option("--where", multiple=True, metavar="COLUMN=VALUE", help="Filter SCORES or the protocol. Repeatable.")
@click.option("--phase", metavar="NAME", help="Keep one phase of an ASVspoof 2021 protocol, such as eval.")
@click.option("--partial", is_flag=True, help="Skip scores and protocol rows that have no match.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    scores: Path,
    protocol: Path | None,
    asv_scores: Path | None,
    score_column: str | None,
    label_column: str | None,
    bonafide_label: int | None,
    where: tuple[str, ...],
    phase: str | None,
    partial: bool,
    as_json: bool,
) -> None:
    """Compute the EER and detection costs of a score file.

    Higher scores mean bonafide.
    """
    conditions = dict(condition.split("=", 1) for condition in where if "=" in condition)
    if len(conditions) != len(where):
        raise UserError("--where takes COLUMN=VALUE, once per column")
    if not protocol and (phase or partial):
        raise UserError("--phase and --partial need --protocol")
    table = open_score_table(scores, score_column, label_column)
    protocol_conditions = {
        name: conditions.pop(name) for name in list(conditions) if protocol and table.find_column(name) is None
    }
    file = read_scores(table, bonafide_label, conditions, score_option=score_column, label_option=label_column)
    if protocol:
        bonafide, spoof, notes = split_by_protocol(
            file, protocol, bonafide_label=bonafide_label, phase=phase, where=protocol_conditions, partial=partial
        )
    else:
        bonafide, spoof, notes = split_by_inline_labels(file)
    eer, threshold = compute_eer(bonafide, spoof)
    low, high = compute_eer_interval(bonafide, spoof)
    metrics: dict[str, float] = {"n_bonafide": len(bonafide), "n_spoof": len(spoof)}
    metrics |= {"eer": eer, "eer_low": low, "eer_high": high, "threshold": threshold}
    cost_functions = {"min_dcf": dcf.compute_min_dcf, "act_dcf": dcf.compute_act_dcf, "cllr": dcf.compute_cllr}
    metrics |= {name: compute_cost(bonafide, spoof) for name, compute_cost in cost_functions.items()}
    if asv_scores:
        metrics["min_tdcf"] = dcf.compute_min_tdcf(bonafide, spoof, read_verifier_scores(asv_scores))
    if low > 50:
        notes.append("the EER is above 50%; unless the spoofs were attacked, check that higher scores mean bonafide")
    for note in notes:
        click.echo(f"Note: {note}", err=True)
    click.echo(json.dumps(metrics) if as_json else _format_metrics(metrics))


def _format_metrics(metrics: dict[str, float]) -> str:
    rows = {
        "scores": "{n_bonafide} bonafide, {n_spoof} spoof".format_map(metrics),
        "EER": "{eer:.3f}% (95% interval {eer_low:.3f} to {eer_high:.3f})".format_map(metrics),
        "threshold": f"{metrics['threshold']:.6g}",
    } | {title: f"{metrics[name]:.5f}" for name, title in COST_TITLES.items() if name in metrics}
    return "\n".join(f"{title:<11}{text}" for title, text in rows.items())
