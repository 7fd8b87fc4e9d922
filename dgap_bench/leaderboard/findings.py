"""Tests of the paper's findings against the rows of the leaderboard."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from dgap_bench.datasets.paper import load_paper
from dgap_bench.reporting.document import Block, Paragraph, Table
from dgap_bench.reporting.sections.ranking import RankingRow
from dgap_bench.results.ranking import TIE_DECIMALS
from dgap_bench.results.schema import CLEAN, UNDEFENDED


def build_findings_blocks(name: str, rows: Sequence[RankingRow]) -> Iterator[Block]:
    """Yield the table `name`, from the first default row of each of the paper's defenses, if `rows` have them all."""
    paper = load_paper()
    table = paper.tables["oblivious"]
    attacks, defenses = table.columns[1:-1], next(iter(table.rows.values()))
    defaults = {row.row.name: row for row in reversed(rows) if not row.row.variant and row.row.name in defenses}

    def compute_objectives(attacks: Sequence[str]) -> dict[str, float]:
        return {key: y for key, row in defaults.items() if (y := row.results.y(row.row.id, attacks)) is not None}

    def get_metric(defense: str, attack: str, metric: str) -> float:
        return float(getattr(defaults[defense].get_cell(attack), metric) or 0)

    findings: list[list[str]] = []

    def add_finding(claim: str, holds: bool, evidence: str) -> None:
        findings.append([claim, "yes" if holds else "no", evidence])

    def add_comparison(claim: str, y: dict[str, float], other: str) -> None:
        evidence = f"y of {y[paper.method]:.1f}, against {y[other]:.1f} for {other}"
        add_finding(claim, y[paper.method] < y[other] - 10**-TIE_DECIMALS, evidence)

    y, adaptive_y = compute_objectives(attacks), compute_objectives(paper.tables["adaptive"].columns[1:-1])
    if len(y) < len(defenses):
        return
    success_rates = [get_metric(UNDEFENDED, attack, "attack_success") for attack in attacks]
    evidence = f"{min(success_rates):.0f}–{max(success_rates):.0f}%"
    add_finding("Each attack fools the undefended detector on over 70% of spoofs", min(success_rates) > 70, evidence)
    add_comparison("DGAP has the lowest y", y, min((key for key in y if key != paper.method), key=y.__getitem__))
    add_comparison("The gate beats uniform purification", y, paper.uniform)
    eer, undefended_eer = get_metric(paper.method, CLEAN, "eer"), get_metric(UNDEFENDED, CLEAN, "eer")
    evidence = f"{eer:.1f}, against {undefended_eer:.1f}"
    add_finding("DGAP's clean EER is within a point of the undefended EER", eer - undefended_eer < 1, evidence)
    flag_rate = fmean(get_metric(paper.method, attack, "flagged_spoof") for attack in attacks)
    add_finding("The gate flags over 90% of attacked spoofs", flag_rate > 90, f"{flag_rate:.1f}%")
    if paper.method in adaptive_y and paper.uniform in adaptive_y:
        add_comparison("Under BPDA+EOT it still beats uniform purification", adaptive_y, paper.uniform)
    yield Paragraph(
        "The paper's findings, tested with our purifier and our split. This does not test the paper's own purifier, "
        "and a difference of a few points is within the noise."
    )
    yield Table(name, ["the paper's finding", "holds", "measured"], findings)
