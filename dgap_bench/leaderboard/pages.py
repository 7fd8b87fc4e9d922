"""The content of the leaderboard's pages: tables per suite and detector, recomputed from the entries' scores."""

from collections.abc import Iterator, Mapping, Sequence

from dgap_bench.datasets.suite import BUILT_IN_SUITES, Suite
from dgap_bench.leaderboard.entries import SUITES_DIRECTORY, Credits
from dgap_bench.leaderboard.findings import build_findings_blocks
from dgap_bench.leaderboard.published import Leaderboard, make_entry_row, merge_rows
from dgap_bench.leaderboard.validation import check_run, load_entry_suite
from dgap_bench.reporting import fields
from dgap_bench.reporting.document import Block, Commands, Field, Gallery, Heading, Paragraph, Table
from dgap_bench.reporting.fields import format_row_name, format_row_setting
from dgap_bench.reporting.sections.plots import build_tradeoff_plots
from dgap_bench.reporting.sections.ranking import RANKING_DESCRIPTION, RankingRow, build_ranking_blocks
from dgap_bench.results.ranking import sort_rows
from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN
from dgap_bench.utils.errors import UserError

THREAT_MODEL = (
    "The attacker holds a spoof and wants it accepted. They know the detector, the defense and every parameter, but "
    "not the defense's random draws, and they deliver 16-bit audio straight to it. Genuine speech is never attacked. "
    "Settings and thresholds are chosen on a calibration split. Metrics are in percent, from a separate test split."
)
MISSING_ENTRY_REASONS = {"res-tssdnet": "The maintainers could not get the official weights of res-tssdnet."}


def build_leaderboard_blocks(leaderboard: Leaderboard) -> Iterator[Block]:
    """Yield the whole page of `leaderboard`."""
    yield Heading("Leaderboard", 1)
    yield Paragraph('"dgap-bench leaderboard build" generates this page from the per-utterance scores of the entries.')
    yield Paragraph(THREAT_MODEL)
    yield Paragraph(RANKING_DESCRIPTION)
    yield Paragraph(
        "Latencies are from each entry's own machine, so compare costs: the latency of a score on clean audio, divided "
        "by the undefended detector's in the same run. A maintainer's re-run covers N utterances per class."
    )
    for suite in sorted(leaderboard.suites.values(), key=lambda suite: (suite.name == "demo", suite.name)):
        yield from _build_suite_blocks(leaderboard, suite)
    yield Heading("Entries")
    keys = Credits.model_fields
    rows = [[entry.name, *(getattr(entry, key) or "" for key in keys)] for entry, *_ in leaderboard.entries]
    headers = ["entry", *(key.replace("_", " ") for key in keys)]
    yield Table("entries", headers, rows) if rows else Paragraph("There are none yet.")


def build_comparison_blocks(results: Results, leaderboard: Leaderboard) -> Iterator[Block]:
    """Yield tables with the rows of `results` among those of `leaderboard` for the same suite and detector."""
    suite_name, validation_error = results.info.suite.name, None
    try:
        if suite := leaderboard.suites.get(suite_name):
            check_run(results, load_entry_suite(results, leaderboard.directory))
    except UserError as error:
        validation_error = str(error)
    for detector in results.info.detectors:
        yield Heading(f"{detector}: beside the leaderboard")
        if suite and (entry_rows := leaderboard.list_rows(suite_name, detector)):
            row_infos = (row for row in results.info.rows if row.detector == detector)
            run_rows = [make_entry_row(results, row, suite, "this run") for row in row_infos]
            errors = {id(row): validation_error for row in run_rows if validation_error}
            yield from _build_tables(suite, merge_rows(entry_rows, run_rows), errors)
        else:
            yield Paragraph(f"The leaderboard has no entry for {detector} on {suite_name}.")


def _build_suite_blocks(leaderboard: Leaderboard, suite: Suite) -> Iterator[Block]:
    rows_by_detector = {detector: leaderboard.list_rows(suite.name, detector) for detector in suite.detectors}
    for detector in sorted(rows_by_detector, key=lambda detector: not rows_by_detector[detector]):
        yield Heading(f"{suite.name}: {detector}")
        if rows := rows_by_detector[detector]:
            yield Paragraph(suite.description)
            yield from _build_tables(suite, rows, errors={})
            if suite.corpus_folder == "LA":
                full_rows = [row for row in rows if not row.results.info.limit]
                yield from build_findings_blocks(f"findings {suite.name} {detector}", full_rows)
        else:
            yield from _build_submission_instructions(suite, detector)


def _build_submission_instructions(suite: Suite, detector: str) -> Iterator[Block]:
    yield Paragraph(f"{MISSING_ENTRY_REASONS.get(detector, 'It has no entry yet.')} This adds one:")
    fetch = [f"dgap-bench fetch {detector} la19"] if suite.corpus_folder == "LA" else []
    argument = suite.name if suite.name in BUILT_IN_SUITES else f"leaderboard/{SUITES_DIRECTORY}/{suite.name}.toml"
    run = f"dgap-bench run --all --suite {argument} -m {detector} --out results/{detector}"
    yield Commands([*fetch, run, f"dgap-bench submit results/{detector} --name {detector}"])


def _find_unranked_reason(row: RankingRow, reference: RankingRow, suite: Suite) -> str | None:
    if limit := row.results.info.limit:
        return f"run with --limit {limit}"
    if row.results.info.audio_sha256 != reference.results.info.audio_sha256:
        return f"other audio than the entry {reference.extra_columns['entry']}"
    if not any(attack.adaptive for attack in row.detector.attacks.values()):
        return "no adaptive results"
    if missing := [name for name in suite.ranking_attacks if row.get_cell(name) is None]:
        return f"no {missing[0]} results"
    return "no worst case" if row.total is None else None


def _build_tables(suite: Suite, rows: Sequence[RankingRow], errors: Mapping[int, str]) -> Iterator[Block]:
    """Yield the ranking and the EER tables of `rows`. `errors` maps `id(row)` to the reason that a row is invalid."""
    name = f"{suite.name} {rows[0].row.detector}"
    full_rows = [row for row in rows if not row.results.info.limit]
    reference = (full_rows or rows)[0]
    reasons = {id(row): errors.get(id(row)) or _find_unranked_reason(row, reference, suite) for row in rows}
    paper_tables = {CLEAN: "oblivious"}
    paper_tables |= {label: "adaptive" if attack.adaptive else "oblivious" for label, attack in suite.attacks.items()}
    attacks = list(paper_tables)

    def make_fields(row: RankingRow) -> list[Field]:
        paper = {attack: fields.get_paper_value(table, row.row, attack) for attack, table in paper_tables.items()}
        return [row.y_field, *(fields.make_eer_field(row.get_cell(attack), paper[attack]) for attack in attacks)]

    def add_notes(table: Table, table_rows: Sequence[RankingRow]) -> Iterator[Block]:
        cited = {paper_tables[attack]: None for attack in attacks if any(row.get_cell(attack) for row in table_rows)}
        return fields.iter_table_with_notes(table, (row.row for row in table_rows), *cited)

    if ranked := [row for row in rows if not reasons[id(row)]]:
        yield from build_ranking_blocks(f"leaderboard {name}", ranked)
        yield Gallery([*build_tradeoff_plots(name, ranked)])
    cells = {attack: cell for attack in attacks for row in reversed(full_rows) if (cell := row.get_cell(attack))}
    if cells:
        counts = ", ".join(f"{attack} {cell.n_bonafide} + {cell.n_spoof}" for attack, cell in cells.items())
        yield Paragraph(f"EERs by attack. Bonafide utterances + spoofs: {counts}.")
    if ranked:
        best_first = sort_rows(ranked)
        body = [[format_row_name(row.row.id), *make_fields(row), row.extra_columns["entry"]] for row in best_first]
        yield from add_notes(Table(f"attacks {name}", ["defense", "y", *attacks, "entry"], body), ranked)
    if unranked := [row for row in sort_rows(rows) if reasons[id(row)]]:
        yield Paragraph("Unranked:")
        unranked.sort(key=lambda row: bool(row.results.info.limit))
        body = []
        for row in unranked:
            leading_fields = [format_row_name(row.row.id), str(reasons[id(row)]), *make_fields(row)]
            body.append([*leading_fields, format_row_setting(row.row), *row.extra_columns.values()])
        headers = ["defense", "reason", "y", *attacks, "setting", *rows[0].extra_columns]
        yield from add_notes(Table(f"unranked {name}", headers, body), unranked)
