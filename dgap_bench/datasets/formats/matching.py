"""Matching scores with their labels, from the score file or from a protocol."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dgap_bench.datasets.formats.labels import BONAFIDE, SPOOF
from dgap_bench.datasets.formats.protocols import ProtocolRow, ProtocolTable, list_phases
from dgap_bench.datasets.formats.score_files import NO_LABEL_ADVICE, ScoreFile
from dgap_bench.datasets.formats.tables import check_where_value, make_line_error
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.schemas import AUDIO_SUFFIX, MEDIA_SUFFIX

# The values of bonafide rows in a protocol column that describes spoofs only.
NOT_APPLICABLE = {"", "-", "bonafide"}


class LabelledScores(NamedTuple):
    """Scores by class, and `notes` about their selection, which must be shown with the metrics."""

    bonafide: list[float]
    spoof: list[float]
    notes: list[str]


def split_by_inline_labels(file: ScoreFile) -> LabelledScores:
    """Group the scores of `file` by its own label column."""
    if file.lines and not file.labels:
        raise UserError(f"{file.path}: has no label column; give the labels with --protocol or --label-column")
    return _group_by_label(file.path, list(zip(file.labels, file.scores, strict=True)), notes=[])


def split_by_protocol(
    file: ScoreFile,
    protocol_path: str | Path,
    *,
    bonafide_label: int | None = None,
    phase: str | None = None,
    where: Mapping[str, str] | None = None,
    partial: bool = False,
) -> LabelledScores:
    """Group the scores of `file` by the labels at `protocol_path`. With `partial`, unmatched rows are no error.

    `phase`, and `where`, which maps a column to a value, select trials. `bonafide_label` is as for `parse_label`.
    """
    if file.lines and not file.names:
        raise UserError(f"{file.path}: has no ids or paths to look up in {protocol_path}; add the heading 'file'")
    protocol = ProtocolTable(protocol_path, bonafide_label)
    trials, notes = _select_trials(protocol, where or {}, phase)
    rows_by_line, unlisted_rows = _match_rows(file, protocol)
    errors = []
    if unlisted_rows:
        row, count = unlisted_rows[0], f"{len(unlisted_rows)} of {len(file.names)} scores"
        errors.append(f"{file.path}, line {file.lines[row]}: {file.names[row]!r} is not in {protocol_path} ({count})")
    if unscored := [trial for trial in trials if trial.line not in rows_by_line]:
        first, count = unscored[0], f"{len(unscored)} of {len(trials)} rows"
        errors.append(f"{protocol_path}, line {first.line}: {first.name!r} has no score in {file.path} ({count})")
    if errors and not partial:
        raise UserError(f"{errors[0]}; --partial skips such rows")
    pairs = [(trial.label, file.scores[rows_by_line[trial.line]]) for trial in trials if trial.line in rows_by_line]
    return _group_by_label(file.path, pairs, notes + [f"{error}; those are skipped" for error in errors])


def _match_rows(file: ScoreFile, protocol: ProtocolTable) -> tuple[dict[int, int], list[int]]:
    """Return the row indices of `file` by their line in `protocol`, and the row indices that `protocol` lacks."""
    make_key, trials_by_key = _index_trials(protocol)
    rows_by_line: dict[int, int] = {}
    unlisted_rows = []
    for row, name in enumerate(file.names):
        if (trial := trials_by_key.get(make_key(name))) is None:
            unlisted_rows.append(row)
        elif (first_row := rows_by_line.setdefault(trial.line, row)) != row:
            cause = f"{name!r} is a second score for {trial.name!r}, after line {file.lines[first_row]}"
            raise make_line_error(file.path, file.lines[row], cause)
        elif file.labels and file.labels[row] != trial.label:
            cause = f"{name!r} is {file.labels[row]}, but {trial.label} on line {trial.line} of {protocol.path}"
            raise make_line_error(file.path, file.lines[row], cause + NO_LABEL_ADVICE)
    return rows_by_line, unlisted_rows


def _select_trials(
    protocol: ProtocolTable, where: Mapping[str, str], phase: str | None
) -> tuple[list[ProtocolRow], list[str]]:
    """Return the trials that satisfy `where` and `phase`, and notes. A spoof-only column filters only spoofs."""
    path, trials, notes = protocol.path, protocol.trials, []
    for name, value in where.items():
        cells = protocol.read_column(protocol.table.resolve_where_column(name))
        check_where_value(path, name, value, set(cells.values()))
        bonafide_values = {cells[trial.line].lower() for trial in protocol.trials if trial.label == BONAFIDE}
        exempt_label = None
        if value not in NOT_APPLICABLE and bonafide_values <= NOT_APPLICABLE:
            exempt_label = BONAFIDE
            notes.append(f"{path}: bonafide rows have no {name}, so --where {name}={value} filters only spoofs")
        trials = [trial for trial in trials if cells[trial.line] == value or trial.label == exempt_label]
    if phase is None and len(phases := list_phases(trials)) > 1:
        notes.append(f"{path}: the phases {', '.join(phases)} are pooled; ASVspoof 2021's results use --phase eval")
    return protocol.filter_phase(trials, phase), notes


def _make_key(depth: int, suffix: re.Pattern[str], ignore_case: bool, name: str) -> str:
    """Return the last `depth` path components of `name`, without `suffix`."""
    path = unicodedata.normalize("NFC", suffix.sub("", name))  # macOS stores file names decomposed.
    key = "/".join(path.replace("\\", "/").split("/")[-depth:])
    return key.lower() if ignore_case else key


def _index_trials(protocol: ProtocolTable) -> tuple[Callable[[str], str], dict[str, ProtocolRow]]:
    """Return the least specific key function that distinguishes the trials of `protocol`, and the trials by key.

    The key is usually the stem. A corpus with real/0.wav and fake/0.wav also needs the directory.
    """
    trials = protocol.trials
    depths = range(1, max(trial.name.count("/") + trial.name.count("\\") for trial in trials) + 2)
    for depth, suffix, ignore_case in itertools.product(depths, (MEDIA_SUFFIX, AUDIO_SUFFIX), (True, False)):
        make_key = functools.partial(_make_key, depth, suffix, ignore_case)
        trials_by_key = {make_key(trial.name): trial for trial in trials}
        if len(trials_by_key) == len(trials):
            return make_key, trials_by_key
    first = next(trial for trial in trials if trials_by_key[make_key(trial.name)] is not trial)
    repeat = trials_by_key[make_key(first.name)]
    cause = f"{repeat.name!r} is already on line {first.line}, as {first.name!r}"
    raise make_line_error(protocol.path, repeat.line, cause)


def _group_by_label(path: str | Path, pairs: Sequence[tuple[str, float]], notes: list[str]) -> LabelledScores:
    bonafide, spoof = ([score for label, score in pairs if label == expected] for expected in (BONAFIDE, SPOOF))
    if not bonafide or not spoof:
        raise UserError(f"{path}: has {len(bonafide)} bonafide and {len(spoof)} spoof scores; an EER needs both")
    return LabelledScores(bonafide, spoof, notes)
