"""A paired bootstrap test of the difference between two defenses."""

import numpy as np
from numpy.typing import ArrayLike

from dgap_bench.metrics.bootstrap import RESAMPLE_COUNT, TAIL_PROBABILITY
from dgap_bench.metrics.eer import Floats, compute_eers
from dgap_bench.metrics.objective import combine_eers

MIN_SPOOF_COUNT = 6  # With fewer, even a sign test cannot reach the 5% level.


def bootstrap_eer_sums(clean: tuple[ArrayLike, ArrayLike], attacked: tuple[ArrayLike, ArrayLike]) -> Floats:
    """Return the clean EER plus the attacked EER per resample. `clean` and `attacked` are (bonafide, spoof) scores.

    The attacked utterances are a prefix of the clean ones. The resampled indices depend only on the counts, so the
    resamples of two defenses are paired by utterance.
    """
    rng = np.random.RandomState(0)
    clean_resamples, attacked_resamples = [], []
    for clean_scores, attacked_scores in zip(map(np.asarray, clean), map(np.asarray, attacked), strict=True):
        prefix_length, suffix_length = len(attacked_scores), len(clean_scores) - len(attacked_scores)
        prefix_indices = rng.randint(prefix_length, size=(RESAMPLE_COUNT, prefix_length))
        suffix_indices = prefix_length + rng.randint(max(1, suffix_length), size=(RESAMPLE_COUNT, suffix_length))
        clean_resamples.append(clean_scores[np.hstack([prefix_indices, suffix_indices])])
        attacked_resamples.append(attacked_scores[prefix_indices])
    return combine_eers(compute_eers(*clean_resamples), [compute_eers(*attacked_resamples)])


def is_within_noise(first: Floats, second: Floats, spoof_count: int) -> bool:
    """Return whether the 95% interval of `first - second` contains 0, or `spoof_count` is too small for the test.

    `first` and `second` are results of `bootstrap_eer_sums`.
    """
    low, high = np.quantile((first - second).round(9), [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    return spoof_count < MIN_SPOOF_COUNT or bool(low <= 0 <= high)
