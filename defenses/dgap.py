"""The `dgap` defense: the paper's Algorithm 1, and its threshold (Eq. 15)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dgap_bench import CalibrationScores, Candidates, Gate, Grid, register_defense

from .diffpure import LEVEL_GRID, DiffPure, Level
from .none import NoDefense


def compute_threshold(benign_gaps: NDArray[np.float64], gamma: float) -> float:
    """Eq. 15: return η = μ + `gamma` · σ, where μ and σ are the mean and standard deviation of `benign_gaps`.

    `benign_gaps` has one score gap (Eq. 11) per unattacked calibration utterance, bonafide or spoof.
    """
    return float(benign_gaps.mean() + gamma * benign_gaps.std())


@register_defense("dgap")
class DGAP(Gate):
    """Detection-guided adaptive purification: purify an input only if a probe purification lowers its score.

    Algorithm 1, for the waveform v, the detector's score s, and the purifier P. `Gate.inspect` runs it.

        gap = s(v) − s(P(v, t_g))    # lines 2–3, Eq. 11
        if gap > eta:                # line 4, Eq. 16
            return s(P(v, t_p))      # lines 5–6
        return s(v)                  # line 8

    `t_g` and `t_p` are diffusion levels of `purifier`. `eta`, in logits, is `compute_threshold` at `gamma`.
    """

    t_g: Level = 80
    t_p: Level = 80
    gamma: float = 2.0
    eta: float
    purifier: str = "waveform"
    grid = {"t_g": LEVEL_GRID, "t_p": LEVEL_GRID, "gamma": tuple(hundredths / 100 for hundredths in range(50, 301))}
    fitted = ("eta",)

    def load(self, device: torch.device) -> None:
        """Set the three parts of Algorithm 1. The base class moves them to `device`."""
        self.probe = DiffPure(t=self.t_g, purifier=self.purifier)  # Lines 2–3.
        self.threshold = self.eta  # Line 4.
        self.fallback = DiffPure(t=self.t_p, purifier=self.purifier)  # Lines 5–6.

    @classmethod
    def candidates(cls, grid: Grid, fixed: Mapping[str, Any], calibration: CalibrationScores) -> Iterator[Candidates]:
        """Yield each setting of `grid`, with its η and its scores on `calibration`. `fixed` has the other parameters.

        Each level is scored once as a probe and once as a fallback. Every setting's scores follow from those.
        """
        values = {name: grid.get(name, [fixed.get(name, getattr(cls, name))]) for name in ("t_g", "t_p", "gamma")}
        purifier = fixed.get("purifier", cls.purifier)
        raw_scores = calibration.scores([NoDefense()])[0]
        probe_scores = calibration.scores([DiffPure(t=t_g, purifier=purifier) for t_g in values["t_g"]], draw=1)
        fallback_scores = calibration.scores([DiffPure(t=t_p, purifier=purifier) for t_p in values["t_p"]])
        for t_g, gaps in zip(values["t_g"], raw_scores - probe_scores, strict=True):  # Eq. 11
            etas = [fixed.get("eta", compute_threshold(gaps[calibration.benign], gamma)) for gamma in values["gamma"]]
            flagged = gaps > np.array(etas)[:, None]
            for t_p, purified_scores in zip(values["t_p"], fallback_scores, strict=True):
                settings = [
                    {"t_g": t_g, "t_p": t_p, "gamma": gamma, "eta": eta}
                    for gamma, eta in zip(values["gamma"], etas, strict=True)
                ]
                yield Candidates(settings, np.where(flagged, purified_scores, raw_scores))  # Eq. 16
