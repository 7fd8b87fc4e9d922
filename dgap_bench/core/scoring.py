"""The reported score of one utterance behind a defense."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from dgap_bench.core.defended import Defended
from dgap_bench.core.defense import Defense, Model
from dgap_bench.core.gate import Gate
from dgap_bench.utils.errors import PluginError


class Score(NamedTuple):
    """The bonafide logit of one utterance. Behind a gate, `gap` and `flagged` are those of its `Inspection`."""

    score: float
    gap: float | None = None
    flagged: bool | None = None


@torch.no_grad()
def compute_score(detector: Model, defense: Defense, x: Tensor) -> Score:
    """Score `x`, of shape (1, samples), with `detector` behind `defense`. Raise PluginError unless it is finite."""
    defended = Defended(detector, defense)
    if isinstance(defense, Gate) and defense.draws == 1 and type(defense).score is Gate.score:
        logits, gap, flagged = defense.inspect(detector, defended.crop_to_window(x))
        score = Score(float(logits[0, 1]), float(gap), bool(flagged))
    else:
        score = Score(float(defended(x)[0, 1]))
    if not math.isfinite(score.score + (score.gap or 0)):
        raise PluginError("the score is NaN or infinite")
    return score
