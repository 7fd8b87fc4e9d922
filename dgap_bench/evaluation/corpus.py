"""The audio files of a suite's splits, hashed and known to decode."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from dgap_bench.audio.reading import MAX_BYTES, read_audio
from dgap_bench.datasets.locating import locate_audio
from dgap_bench.datasets.suite import EVALUATED_SPLITS, Suite
from dgap_bench.engine.cache import NUMERICS
from dgap_bench.engine.store import Store, StoredResult
from dgap_bench.engine.tasks import AudioRef
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_file, hash_json

MAX_LISTED_ERRORS = 20


@dataclass(frozen=True)
class SplitAudio:
    """The files of one split, by label."""

    bonafide: list[AudioRef]
    spoof: list[AudioRef]
    sample_hashes: dict[str, str]
    """Utterance → the SHA-256 of its samples, which does not depend on the file's container."""

    @property
    def sha256(self) -> str:
        return hash_json(self.sample_hashes)


def load_splits(suite: Suite, limit: int | None, data: str | Path | None, store: Store) -> dict[str, SplitAudio]:
    """Return the calibration and test splits of `suite` under `data`, with at most `limit` utterances per label.

    A file that `store` has not seen is decoded now, so that a bad one stops the run before it starts.
    """
    errors: list[str] = []
    splits: dict[str, SplitAudio] = {}
    for name in EVALUATED_SPLITS:
        splits[name] = split = SplitAudio([], [], {})
        utterances, new_rows = suite.list_utterances(name, limit), dict[str, StoredResult]()
        for utterance, path in zip(utterances, locate_audio(suite, utterances, data), strict=True):
            try:
                audio, split.sample_hashes[utterance.id] = _inspect_file(utterance.id, path, store, new_rows)
                (split.spoof if utterance.label == "spoof" else split.bonafide).append(audio)
            except UserError as error:
                errors.append(str(error))
        store.put((key, row, (None, None, None)) for key, row in new_rows.items())
    if errors:
        raise UserError(f"{len(errors)} of the suite's files cannot be used: {'; '.join(errors[:MAX_LISTED_ERRORS])}")
    calibration_utterances = {sha256: utterance for utterance, sha256 in splits["calibration"].sample_hashes.items()}
    for test_id, sha256 in splits["test"].sample_hashes.items():
        if (duplicate := calibration_utterances.get(sha256, test_id)) != test_id:
            raise UserError(f"{test_id} of the test split is the same audio as {duplicate} of the calibration split")
    return splits


def _inspect_file(utterance: str, path: Path, store: Store, new_rows: dict[str, StoredResult]) -> tuple[AudioRef, str]:
    """Return the file's reference and the SHA-256 of its samples. If it had to be decoded, add to `new_rows`."""
    sha256 = hash_file(path) if path.stat().st_size <= MAX_BYTES else ""  # `read_audio` rejects a larger file
    key = hash_json(NUMERICS, "decoded with aligned polarities", sha256)
    if (stored := store.get(key)) is None:
        x = read_audio(path).numpy()
        value = [len(x), hashlib.sha256(x.data).hexdigest()]
        unaligned = store.get(hash_json(NUMERICS, "decoded", sha256))
        new_rows[key] = stored = StoredResult((*value, bool(unaligned and unaligned.value != value)), 0.0)
    sample_count, samples_sha256, is_redecoded = stored.value
    return AudioRef(utterance, path, sha256, sample_count, is_redecoded), samples_sha256
