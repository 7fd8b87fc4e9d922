"""Making a suite from a corpus: calibration and test splits that share no speaker and no official partition."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dgap_bench.datasets.importers import Recording
from dgap_bench.datasets.partitions import assign_partitions
from dgap_bench.datasets.paths import find_common_directory
from dgap_bench.datasets.suite import EVALUATED_SPLITS, LABELS, Suite, load_suite
from dgap_bench.utils.errors import UserError, convert_validation_error
from dgap_bench.utils.hashing import hash_json

TEMPLATE_SUITE = "la19-mini"
TEMPLATE_FIELDS = {"format_version", "tune_on", "worst", "attacks", "defenses", "detectors"}
Splits = dict[str, list[Recording]]


def split_by_speaker(recordings: Sequence[Recording], sizes: Mapping[str, int], seed: int) -> Splits:
    """Return at most `sizes[split]` of `recordings` per class, round-robin over speakers in an order set by `seed`.

    Partitions stay disjoint. A speaker who is in several enters one split, with only the recordings allowed there.
    """
    anonymous = [recording for recording in recordings if not recording.speaker]
    if 0 < len(anonymous) < len(recordings):
        raise UserError(f"{anonymous[0].location}: has no speaker, though others do; name it, or pass --no-speakers")
    allowed_splits = assign_partitions({(recording.partition, recording.label) for recording in recordings})
    _check_partitions(allowed_splits, sizes)
    speakers: dict[str | Path, Splits] = defaultdict(lambda: defaultdict(list))
    for recording in sorted(recordings, key=lambda item: hash_json(seed, item.file.parent.name, item.file.name)):
        for split in allowed_splits[recording.partition, recording.label]:
            speakers[recording.speaker or recording.file][split].append(recording)
    label_counts = Counter(recording.label for recording in recordings)
    labels = sorted(label_counts)
    assigned = _assign_speakers(speakers.values(), sizes, rarer_label=min(labels, key=label_counts.__getitem__))
    splits: Splits = {split: [] for split in sizes}
    for split, label in itertools.product(sizes, labels):
        if not assigned[split, label]:
            if anonymous:
                raise UserError(f"there are too few {label} recordings for two splits")
            cause = f"only one speaker has {label} audio"
            if any(len(names) < 2 for names in allowed_splits.values()):
                cause = f"every speaker with {label} audio for the {split} split is in the other split"
            raise UserError(f"{cause}; to split by recording, pass --no-speakers")
        splits[split] += assigned[split, label][: sizes[split]]
    return splits


def _assign_speakers(
    speakers: Iterable[Splits], sizes: Mapping[str, int], rarer_label: str
) -> dict[tuple[str, str], list[Recording]]:
    """Put each speaker into the least full split, and return the recordings by (split, label) in round-robin order.

    An element of `speakers` holds one speaker's recordings, by the split that they may enter.
    """

    def get_priority(candidates: Splits) -> tuple[int, bool]:
        """Speakers with one possible split go first, then those with recordings of the rarer class."""
        return len(candidates), all(item.label != rarer_label for item in itertools.chain(*candidates.values()))

    assigned: dict[tuple[str, str], list[Recording]] = defaultdict(list)
    rounds: dict[Recording, int] = {}
    for candidates in sorted(speakers, key=get_priority):
        labels = {name: {item.label for item in candidates[name]} for name in sizes if name in candidates}
        fill_ratios = {name: sorted(len(assigned[name, key]) / sizes[name] for key in labels[name]) for name in labels}
        split = min(fill_ratios, key=fill_ratios.__getitem__)
        for label in LABELS:
            for index, recording in enumerate(item for item in candidates[split] if item.label == label):
                rounds[recording] = index
                assigned[split, label].append(recording)
    for group in assigned.values():
        group.sort(key=rounds.__getitem__)
    return assigned


def _check_partitions(allowed_splits: Mapping[tuple[str, str], Sequence[str]], split_names: Iterable[str]) -> None:
    """Raise if the partitions leave a split without one of the classes."""
    for split, label in itertools.product(split_names, LABELS):
        by_partition = {partition: names for (partition, other), names in allowed_splits.items() if other == label}
        if by_partition and not any(split in names for names in by_partition.values()):
            partitions = " and ".join(sorted(by_partition))
            cause = f"all of it is in the corpus's {partitions} partition, and partitions must stay disjoint"
            raise UserError(f"the {split} split would have no {label} audio: {cause}")


def _describe_splits(splits: Splits) -> str:
    """Return a suite's description: the speaker counts of `splits`, and their partitions if the corpus has any."""
    counts = [len({recording.speaker for recording in splits[name]} - {""}) for name in EVALUATED_SPLITS]
    description = "The corpus names no speakers, so the same ones may be in both splits."
    if all(counts):
        description = "No speaker is in both splits: {} for calibration, {} for test.".format(*counts)
    calibration, test = (
        " and ".join(sorted({recording.partition or "none" for recording in splits[name]})) for name in EVALUATED_SPLITS
    )
    if calibration != test:
        return f"{description} Official partitions: {calibration} for calibration, {test} for test."
    return description if test == "none" else f"{description} Both splits are from the corpus's {test} partition."


def _make_utterance_id(file: Path, root: Path) -> str:
    name = Path(os.path.abspath(file)).relative_to(root).as_posix()  # noqa: PTH100
    if re.search(r"[\x00-\x1f\ud800-\udfff]", name):
        raise UserError(f"the file name {name!r} has a control character or is not UTF-8; rename that file")
    return name if name[0].isalnum() else f"./{name}"


def build_suite(splits: Splits, base: Path, *, name: str, seed: int, channel: str | None = None) -> Suite:
    """Return a suite of `splits` with this `name`, `seed` and `channel`, and the settings of `TEMPLATE_SUITE`.

    Utterance ids are paths relative to the deepest directory that contains `base` and all recordings.
    """
    directories = {os.path.abspath(recording.file.parent) for recording in itertools.chain(*splits.values())}  # noqa: PTH100
    root = Path(find_common_directory(os.path.abspath(base), directories))  # noqa: PTH100
    ids: dict[str, dict[str, list[str]]] = {split: {label: [] for label in LABELS} for split in splits}
    systems = defaultdict(list)
    for split, recordings in splits.items():
        for recording in recordings:
            utterance_id = _make_utterance_id(recording.file, root)
            ids[split][recording.label].append(utterance_id)
            if recording.label == "spoof" and recording.system:
                systems[recording.system].append(utterance_id)
    fields = load_suite(TEMPLATE_SUITE).model_dump(include=TEMPLATE_FIELDS, exclude_unset=True)
    fields |= {"name": name, "version": 1, "description": _describe_splits(splits), "seed": seed, "channel": channel}
    fields |= {"data": str(root), "paths": {"": "{id}"}, "splits": ids} | ({"systems": systems} if systems else {})
    with convert_validation_error("cannot make a suite"):
        return Suite.model_validate(fields)
