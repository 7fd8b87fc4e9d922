"""A corpus's official partitions (train, dev, test): how they are named, and which split each may supply."""

import re
from collections.abc import Collection, Sequence

TRAIN, DEV, TEST = "train", "dev", "test"
PARTITION_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation", "calibration"), DEV),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), TEST),
}
PARTITION_HEADINGS = ("partition", "split", "subset", "set", "phase")

# Matches train, test_set, ASVspoof2019_LA_dev and train-clean-100, but no speaker such as "Dev Patel".
_PARTITION_NAME = re.compile(
    rf"(?:asvspoof\w*_)?({'|'.join(PARTITION_NAMES)})(?:[-_ ]?(?:set|data|split)|-(?:clean|other)(?:-\d+)?)?"
)
# Matches LA_T_1138215 (2019 and 2021), D1_1000001 (2015), T_1000001 (2017) and E_0000000001 (ASVspoof 5).
_ASVSPOOF_ID = re.compile(r"(?:(?:LA|PA|DF)_)?([TDE])\d{0,2}_\d{7,}")


def parse_partition(name: str) -> str:
    """Return the partition that a directory or cell `name` denotes, or "" if it denotes none."""
    match = _PARTITION_NAME.fullmatch(name.lower())
    return PARTITION_NAMES[match[1]] if match else ""


def infer_partitions(paths: Sequence[Sequence[str]], declared: Sequence[str] = ()) -> list[str]:
    """Return each file's partition, or "" where it has none.

    `paths` holds each file's path components below the corpus root, and `declared` its partition according to a table.
    The precedence is `declared`, the innermost partition directory, then the ASVspoof id. A source that distinguishes
    no two partitions comes last, so that a directory `test` around the whole corpus does not mask the ids.
    """
    by_directory = [next(filter(None, map(parse_partition, reversed(parts[:-1]))), "") for parts in paths]
    matches = (_ASVSPOOF_ID.match(parts[-1]) for parts in paths)
    by_id = [{"T": TRAIN, "D": DEV, "E": TEST}[match[1]] if match else "" for match in matches]
    sources = sorted(filter(None, (declared, by_directory, by_id)), key=lambda source: len(set(source) - {""}) < 2)
    return [next(filter(None, candidates), "") for candidates in zip(*sources, strict=True)]


def assign_partitions(groups: Collection[tuple[str, str]]) -> dict[tuple[str, str], tuple[str, ...]]:
    """Map each (partition, label) in `groups` to the splits that its recordings may enter.

    The last partition in the order train, dev, test supplies the test split, and the one before it the calibration
    split. Recordings with no partition may enter either, as may all those of a corpus with a single partition.
    """
    partitions = [name for name in (TRAIN, DEV, TEST) if any(partition == name for partition, _ in groups)]
    is_undivided = len(partitions) < 2 and len(groups) == len({label for _, label in groups})

    def get_splits(partition: str, label: str) -> tuple[str, ...]:
        if is_undivided or not partition:
            return ("calibration", "test")
        if partition == TRAIN:  # A detector's scores on its own training data give a biased threshold.
            return () if TEST in partitions and (DEV, label) in groups else ("calibration",)
        return ("test",) if partition == partitions[-1] else ("calibration",)

    return {group: get_splits(*group) for group in groups}
