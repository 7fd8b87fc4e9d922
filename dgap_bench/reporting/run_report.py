"""The order of the sections in a run's report."""

from collections.abc import Iterator, Sequence

from dgap_bench.reporting.document import AudioSample, Block, BulletList, Gallery, Heading, Paragraph
from dgap_bench.reporting.fields import format_row_name
from dgap_bench.reporting.sections import audio_quality, error_rates, gates, plots
from dgap_bench.reporting.sections.ranking import RANKING_DESCRIPTION, RankingRow, build_ranking_blocks
from dgap_bench.results.results import Results
from dgap_bench.results.schema import RowId, RowInfo


def build_run_blocks(results: Results, published: Sequence[Block] = (), detailed: bool = True) -> Iterator[Block]:
    """Yield the report of `results`, which includes the `published` comparison with the leaderboard.

    Only a `detailed` report has plots, audio, latencies, the ablation and the EERs per spoofing system.
    """
    info = results.info
    rows_by_detector = {name: [row for row in info.rows if row.detector == name] for name in info.detectors}
    yield from _build_introduction(results)
    for detector, rows in rows_by_detector.items():
        ranking_rows = [RankingRow(results, row) for row in rows]
        if info.detectors[detector].worst:
            yield Heading(f"{detector}: ranking")
            yield from build_ranking_blocks(f"ranking {detector}", ranking_rows)
        if detailed:
            tradeoff_plots = plots.build_tradeoff_plots(f"clean against robust {detector}", ranking_rows)
            yield Gallery([*tradeoff_plots, *plots.build_det_plots(results, detector, rows)])
    yield from published
    yield from error_rates.build_attack_success_blocks(results)
    for detector, rows in rows_by_detector.items():
        yield from _build_detector_blocks(results, detector, rows, detailed)
    if detailed and results.details and results.details.samples:
        yield Heading("Audio samples")
        yield Paragraph("Higher scores mean bonafide. All spectrograms cover 0 to 8 kHz, on the same 90 dB scale.")
        for sample in results.details.samples:
            title = f"{sample.utterance}: {sample.attack} on {sample.row.detector}, then {format_row_name(sample.row)}"
            yield AudioSample(title, sample)
    if results.failed:
        yield Heading("Failures")
        errors = {(RowId(cell.detector, cell.defense, cell.variant), cell.error): None for cell in results.failed}
        yield BulletList([f"{format_row_name(row)} on {row.detector}: {error}" for row, error in errors])


def _build_introduction(results: Results) -> Iterator[Block]:
    info = results.info
    limit = f" Limited to {info.limit} bonafide and {info.limit} spoofs per split." if info.limit else ""
    yield Heading(info.suite.name, 1)
    yield Paragraph(info.suite.description)
    yield Paragraph(f"Metrics are in percent on the test split, and EERs have 95% intervals. Seed {info.seed}.{limit}")
    if any(detector.worst for detector in info.detectors.values()):
        yield Paragraph(RANKING_DESCRIPTION)
    else:
        yield Paragraph(
            "This run has no worst case over adaptive attacks, so it does not rank the defenses. Its tables are sorted "
            "by y, the clean EER plus the mean EER under the table's attacks. Lower is better."
        )
    if info.suite.channel:
        yield Paragraph(f"All audio passed the {info.suite.channel} channel after the attack. No attack models it.")
    if info.left_out:
        yield Paragraph(f"Skipped because their weights are missing: {', '.join(info.left_out)}.")
    for name, detector in info.detectors.items():
        if counts := " and ".join(f"{len(spoofs)} {split}" for split, spoofs in detector.missed_spoofs.items()):
            yield Paragraph(f"{name} accepts {counts} spoofs with no attack. They are excluded.")


def _build_detector_blocks(results: Results, detector: str, rows: Sequence[RowInfo], detailed: bool) -> Iterator[Block]:
    yield from error_rates.build_non_adaptive_blocks(results, detector, rows)
    yield from gates.build_threshold_blocks(detector, rows)
    if detailed:
        yield from gates.build_ablation_blocks(results, detector, rows)
        yield Gallery(list(plots.build_tuning_plots(results, detector, rows)))
    yield from error_rates.build_adaptive_blocks(results, detector, rows)
    yield from gates.build_flag_rate_blocks(results, detector, rows)
    if detailed:
        yield Gallery(list(plots.build_gap_plots(results, detector, rows)))
        yield from gates.build_latency_blocks(results, detector, rows)
        yield from error_rates.build_system_blocks(results, detector, rows)
    yield from audio_quality.build_quality_blocks(results, detector, rows)
