"""Sampling a suite's utterances from a corpus's protocols, as a function of the suite's seed."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from dgap_bench.datasets.formats.protocols import read_protocol
from dgap_bench.datasets.locating import find_corpus_root
from dgap_bench.datasets.paths import join_path
from dgap_bench.datasets.suite import EVALUATED_SPLITS, LABELS, SplitName, Suite
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_json


def compute_sampling_key(seed: int, utterance: str) -> str:
    """Return a sort key for `utterance` under `seed`. Unlike a shuffle, it depends on no library or row order."""
    return hash_json(seed, utterance)


def sample_utterances(
    suite: Suite, data: str | Path | None, limit: int | None = None, split_names: Sequence[SplitName] = EVALUATED_SPLITS
) -> Suite:
    """Return `suite` with `split_names` sampled from the protocols under `data`, at most `limit` utterances per class.

    A split that already lists its utterances is unchanged.
    """
    splits, systems = {}, defaultdict(list, deepcopy(suite.systems))
    shortages: dict[str, int] = {}  # Message → the number of utterances available per class.
    for name in split_names:
        if name not in suite.draw or name in suite.splits:
            continue
        draw = suite.draw[name]
        path = join_path(find_corpus_root(suite, data), draw.protocol)
        if not path.is_file():
            raise UserError(f"{path} is missing, and suite {suite.name} draws from it; point --data to the corpus")
        trials = [trial for trial in read_protocol(path) if trial.speaker not in draw.without_speakers]
        trials.sort(key=lambda trial: compute_sampling_key(suite.seed, trial.name))
        size = draw.get_size(limit)
        selected = {label: [trial for trial in trials if trial.label == label][:size] for label in LABELS}
        if (available := min(map(len, selected.values()))) < (size or 1):
            counts = " and ".join(f"{len(group)} {label}" for label, group in selected.items())
            shortages[f"needs {size or 1} {name} utterances of each class, and found {counts} in {path}"] = available
        splits[name] = {label: [trial.name for trial in group] for label, group in selected.items()}
        for trial in selected["spoof"]:
            systems[trial.system].append(trial.name)
    if shortages:
        advice = f"; --limit {max_limit} would run" if (max_limit := min(shortages.values())) else ""
        raise UserError(f"suite {suite.name} {'; it '.join(shortages)}{advice}")
    listed_splits = suite.model_dump(include={"splits"}, exclude_unset=True).get("splits", {})
    return suite.with_changes(splits=listed_splits | splits, systems=systems) if splits else suite
