"""The `dgap-plus` defense."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgap_bench import CalibrationScores, Candidates, Defended, Gate, Grid, Inspection, Model, register_defense

from .dgap import compute_threshold
from .diffpure import DiffPure, Level
from .none import NoDefense


@register_defense("dgap-plus")
class DGAPPlus(Gate):
    """DGAP with no gain from evading the gate: the score is min(raw score, purified score + η).

    An attacker can set the raw score freely. DGAP scores an unflagged attack up to η above its purified score, but
    not flagged bonafide speech. Here all inputs have the same cap, so only the purified score separates an attack.
    `t` is the diffusion level of `purifier`. `eta`, in logits, is DGAP's `compute_threshold` at `gamma`.
    """

    t: Level = 160
    gamma: float = 0.0  # A higher value protects the clean EER, but lowers the decision threshold for attacks too.
    eta: float
    purifier: str = "waveform"
    fitted = ("eta",)
    follows_its_parts = True

    def load(self, device: torch.device) -> None:
        """Use one purifier as both probe and fallback. The base class moves it to `device`."""
        self.probe = self.fallback = DiffPure(t=self.t, purifier=self.purifier)
        self.threshold = self.eta

    def probed(self, detector: Model, x: Tensor) -> Tensor:
        """Return the mean logits of `detector` over two purifications of `x`, of shape (batch, samples).

        The first draws its noise from the side stream, and the second from the main stream.
        """
        logit_sum: Tensor = super().probed(detector, x) + Defended(detector, self.probe)(x)
        return logit_sum / 2

    def inspect(self, detector: Model, x: Tensor, copies: int = 1) -> Inspection:
        """Return the capped logits of `detector`, the gap and the flag, for `copies` draws of each row of `x`."""
        raw_logits, probe_logits = detector(x).repeat(copies, 1), self.probed(detector, x.repeat(copies, 1))
        gap, flagged = self.compute_gap_and_flag(raw_logits, probe_logits)
        capped_logits = probe_logits + probe_logits.new_tensor([-self.eta, self.eta])
        if flagged.any() and not flagged.all():
            return Inspection(capped_logits.where(flagged[:, None], raw_logits), gap, flagged)
        # Leaving the unused branch out of the graph saves its backward pass.
        return Inspection(capped_logits if flagged.all() else raw_logits, gap, flagged)

    @classmethod
    def candidates(cls, grid: Grid, fixed: Mapping[str, Any], calibration: CalibrationScores) -> Iterator[Candidates]:
        """Yield each setting of `grid`, with its η and its scores on `calibration`. `fixed` has the other values."""
        levels, gammas = (grid.get(name, [fixed.get(name, getattr(cls, name))]) for name in ("t", "gamma"))
        raw_scores = calibration.scores([NoDefense()])[0]
        for t, gamma in product(levels, gammas):
            probe = DiffPure(t=t, purifier=fixed.get("purifier", cls.purifier))
            probe_scores = np.mean([calibration.scores([probe], draw)[0] for draw in (0, 1)], axis=0)
            eta = fixed.get("eta", compute_threshold((raw_scores - probe_scores)[calibration.benign], gamma))
            yield Candidates([{"t": t, "gamma": gamma, "eta": eta}], np.minimum(raw_scores, probe_scores + eta)[None])
