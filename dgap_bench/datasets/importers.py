"""Importing a user's corpus as recordings, from a protocol or table, or from directories named by class."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dgap_bench.datasets.formats.labels import DIGITS, parse_label, parse_label_word
from dgap_bench.datasets.formats.protocols import ProtocolRow, ProtocolTable
from dgap_bench.datasets.formats.tables import make_line_error
from dgap_bench.datasets.partitions import PARTITION_HEADINGS, TEST, infer_partitions, parse_partition
from dgap_bench.utils.errors import UserError, make_unknown_name_error
from dgap_bench.utils.schemas import AUDIO_SUFFIX, MEDIA_SUFFIX

# Directories that name an audio format, not a speaker.
_FORMAT_DIRECTORIES = {"wav", "flac"}


class Recording(NamedTuple):
    """One audio file of a corpus. `speaker`, `system` and `partition` (train, dev or test) are empty if unknown."""

    file: Path
    label: str
    speaker: str
    location: str  # For error messages: the table and line number, or the file.
    system: str = ""
    partition: str = ""


def import_directory_tree(
    root: Path, files: Sequence[Path], bonafide_label: int | None, speaker_level: int | None
) -> list[Recording]:
    """Import `files`, taking each one's label and speaker from its directories below `root`.

    `bonafide_label` is as for `parse_label`. `speaker_level` is the 1-based index of the speaker among the other
    directories, 0 for no speaker, or None to require at most one such directory.
    """
    recordings = []
    for file in files:
        directories = file.relative_to(root).parts[:-1]
        label_names = list(filter(parse_label_word, directories)) or list(DIGITS.keys() & directories[:1])
        try:
            labels = {parse_label(name, bonafide_label) for name in label_names}
        except UserError as error:
            raise UserError(f"{file}: {error}") from None
        if len(labels) != 1:
            raise UserError(f"{file}: its path needs one directory named bonafide, real or genuine, or spoof or fake")
        speakers = dict(enumerate((name for name in directories if name not in label_names and _is_speaker(name)), 1))
        if len(speakers) > 1 and speaker_level is None:
            levels = " or ".join(f"{level} for {name!r}" for level, name in speakers.items())
            raise UserError(f"{file}: more than one directory could name its speaker; pass --speaker-level {levels}")
        speaker = speakers.get(1 if speaker_level is None else speaker_level, "")
        recordings.append(Recording(file, labels.pop(), _normalize(speaker), str(file)))
    return _add_partitions(recordings, root)


def import_class_directory(directory: Path, files: Sequence[Path], label: str) -> list[Recording]:
    """Import `files` as class `label`. The speaker is the first subdirectory of `directory` that could name one."""
    recordings = []
    for file in files:
        speaker = next(filter(_is_speaker, file.relative_to(directory).parts[:-1]), "")
        recordings.append(Recording(file, label, _normalize(speaker), str(file)))
    return _add_partitions(recordings, directory)


def _add_partitions(recordings: Sequence[Recording], root: Path, declared: Sequence[str] = ()) -> list[Recording]:
    """Set each recording's partition from `declared`, from its directories below `root`, or from its ASVspoof id."""
    root_parts = root.absolute().parts
    paths = [recording.file.absolute().parts for recording in recordings]
    relative_paths = [parts[_count_common_prefix(parts, root_parts) :] for parts in paths]
    partitions = infer_partitions(relative_paths, declared)
    return [recording._replace(partition=name) for recording, name in zip(recordings, partitions, strict=True)]


def _count_common_prefix(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _is_speaker(directory_name: str) -> bool:
    return directory_name.lower() not in _FORMAT_DIRECTORIES and not parse_partition(directory_name)


def import_table(
    table: Path, root: Path, files: Sequence[Path], bonafide_label: int | None, phase: str | None
) -> list[Recording]:
    """Import the rows of `table`, or only those of `phase`. `bonafide_label` is as for `parse_label`.

    `files` are the audio files under `root`. A row identifies one by path, or by name with or without a suffix.
    """
    protocol = ProtocolTable(table, bonafide_label)
    trials = protocol.filter_phase(protocol.trials, phase or None)
    files_by_stem = defaultdict(list)
    for file in files:
        files_by_stem[_normalize(file.stem)].append(file)
    recordings, missing = [], []
    lines_by_file: dict[Path, int] = {}
    for trial in trials:
        if (path := _find_trial_file(trial, table, root, files_by_stem)) is None:
            missing.append(trial)
        elif (first_line := lines_by_file.setdefault(path, trial.line)) != trial.line:
            raise make_line_error(table, trial.line, f"{trial.name!r} is the same file as line {first_line}")
        else:
            speaker = _normalize(trial.speaker).strip("-")
            recordings.append(Recording(path, trial.label, speaker, f"{table}, line {trial.line}", trial.system))
    if missing:
        cause = f"no audio for {missing[0].name!r} under {root} ({len(missing)} of {len(trials)} rows have none)"
        raise make_line_error(table, missing[0].line, f"{cause}; point --data to the audio")
    return _add_partitions(recordings, root, _read_partition_column(protocol, trials))


def _read_partition_column(protocol: ProtocolTable, trials: Sequence[ProtocolRow]) -> list[str]:
    """Return the partition of each of `trials`, or an empty list if no column of `protocol` names partitions."""
    for index in map(protocol.table.find_column_of_kind, PARTITION_HEADINGS):
        cells = {} if index is None else protocol.read_column(index)
        # The phases of ASVspoof 2021 are subsets of its evaluation partition.
        partitions = {cell: parse_partition(cell) for cell in set(cells.values())} | {"progress": TEST, "hidden": TEST}
        if not any(partitions[cell] for cell in cells.values()):
            continue
        for trial in trials:
            if not partitions[cells[trial.line]]:
                cause = make_unknown_name_error("partition", cells[trial.line], ["train", "dev", "test"])
                raise make_line_error(protocol.path, trial.line, cause)
        return [partitions[cells[trial.line]] for trial in trials]
    return []


def _find_trial_file(trial: ProtocolRow, table: Path, root: Path, by_stem: dict[str, list[Path]]) -> Path | None:
    """Return the file that `trial` names, or None. `by_stem` holds the files under `root`, by normalized stem."""
    name = trial.name.replace("\\", "/")
    # A plain id has no directory or suffix, and skips this check: a protocol can have a million rows.
    if ("." in name or "/" in name) and (root / name).is_file():
        return root / name
    *directories, stem = PurePosixPath(_normalize(AUDIO_SUFFIX.sub("", name))).parts or [""]
    candidates = by_stem.get(stem) or by_stem.get(MEDIA_SUFFIX.sub("", stem), [])
    if directories:  # The table's paths may have another root, but the innermost directory must match.
        parent_names = (directories[-1], _normalize(root.name))
        candidates = [file for file in candidates if _normalize(file.parent.name) in parent_names]
    if len(candidates) > 1:  # An absolute path from another machine: the longest common suffix decides.
        depths = [_count_common_prefix(map(_normalize, file.parts[-2::-1]), directories[::-1]) for file in candidates]
        candidates = [file for file, depth in zip(candidates, depths, strict=True) if depth == max(depths)]
    candidates = [file for file in candidates if AUDIO_SUFFIX.search(file.name)] or candidates  # a.wav before a.mp4.
    if len(candidates) > 1:
        raise make_line_error(table, trial.line, f"{trial.name!r} could be {candidates[0]} or {candidates[1]}")
    if candidates:
        return candidates[0]
    return root / name if (root / name).is_file() else None


def _normalize(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
