"""The per-utterance worst case over several attacks and the clean audio."""

from collections import defaultdict
from collections.abc import Iterable

from dgap_bench.results.schema import WORST, ScoreRow

SELECTION_DRAW = -1
"""The index of the defense's noise draw that selects the worst attack."""


def select_worst_case(scores: Iterable[ScoreRow], selection_scores: Iterable[ScoreRow]) -> list[ScoreRow]:
    """Return per row and utterance the score in `scores` of the attack that is highest in `selection_scores`.

    The two use independent noise draws, because the maximum over a single draw is biased upward.
    """
    reported = {score.key: score for score in scores}
    candidates = defaultdict(list)
    for score in selection_scores:
        candidates[score.row_id, score.utterance].append(score)
    selected = (max(group, key=lambda candidate: candidate.score) for group in candidates.values())
    return [reported[score.key]._replace(attack=WORST) for score in selected]
