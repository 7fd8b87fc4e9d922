"""The tuning objective, Eq. 17 of the DGAP paper: y = clean EER + mean attacked EER, in percent."""

from collections.abc import Sequence

import numpy as np

from dgap_bench.metrics.eer import Floats, compute_eers


def combine_eers[Eer: (float, Floats)](clean_eer: Eer, attacked_eers: Sequence[Eer]) -> Eer:
    """Return y from `clean_eer` and the non-empty `attacked_eers`, one per attack. Arrays combine elementwise."""
    return clean_eer + sum(attacked_eers) / len(attacked_eers)


def compute_objective_by_attack(scores: Floats, bonafide_count: int, spoof_count: int) -> Floats:
    """Return y under each single attack, with shape (settings, attacks).

    A row of `scores` holds `bonafide_count` bonafide scores, then `spoof_count` clean spoof scores, then as many
    per attack.
    """
    # Adjacent settings often have equal scores, and their EERs are computed once.
    is_distinct = np.concatenate([[True], (scores[1:] != scores[:-1]).any(axis=1)])
    bonafide, spoofs = np.hsplit(scores[is_distinct], [bonafide_count])
    starts = range(0, spoofs.shape[1], spoof_count)
    clean_eers, *attacked_eers = (compute_eers(bonafide, spoofs[:, start : start + spoof_count]) for start in starts)
    y: Floats = np.array([combine_eers(clean_eers, [eers]) for eers in attacked_eers]).T[is_distinct.cumsum() - 1]
    return y


def compute_objective(scores: Floats, bonafide_count: int, spoof_count: int) -> Floats:
    """Return y over all attacks, with shape (settings,). The arguments are those of `compute_objective_by_attack`."""
    y: Floats = compute_objective_by_attack(scores, bonafide_count, spoof_count).mean(axis=1)
    return y
