"""The base class of purifiers, and the purifier that runs the weights from `train purifier`."""

import copy
import math
from functools import lru_cache
from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from dgap_bench.core.plugin import Plugin
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS, DiffusionModel
from dgap_bench.utils.hashing import hash_file

BUNDLED_PURIFIER_NAMES = tuple(BUNDLED_PURIFIERS)


class Purifier(Plugin):
    """The denoiser of the diffusion defenses. Subclass it, and override `purify`."""

    def purify(self, x: Tensor, level: float) -> Tensor:
        """Diffuse `x`, of shape (batch, samples), to timestep `level` (1 to 1000), and return the denoised waveform."""
        raise NotImplementedError(f"{type(self).__name__} does not define purify(self, x, level)")

    @property
    def lookahead(self) -> int | None:
        """How many later input samples can affect an output sample, or None if that is unknown."""
        return None


class DiffusionPurifier(Purifier):
    """A trained diffusion model, from the file `weights`."""

    weights: Path
    steps: PositiveInt
    """The maximum number of sampling steps. At most one is taken per timestep."""

    def load(self, device: torch.device) -> None:
        """Load `weights` on `device`. Purifiers with the same file share one model."""
        self._model = _load_shared_model(self.weights, hash_file(self.weights), device)

    def purify(self, x: Tensor, level: float) -> Tensor:
        """Diffuse `x`, (batch, samples), to timestep `level`, and denoise it in at most `steps` steps."""
        return self._model.purify(x, level, min(self.steps, math.ceil(level)))

    @property
    def lookahead(self) -> int | None:
        """The denoiser's lookahead in samples, times `steps`."""
        lookahead = self._model.denoiser.lookahead
        return None if lookahead is None else lookahead * self.steps


def get_default_steps(weights: Path) -> int:
    """Return the default `steps` for `weights`: 1 for the small networks, and one per timestep for the paper's."""
    return _load_shared_model(weights, hash_file(weights), torch.device("cpu")).denoiser.default_steps


@lru_cache(maxsize=4)
def _load_shared_model(path: Path, sha256: str, device: torch.device) -> DiffusionModel:
    """Return the one copy on `device`. The file is read once, and again only if `sha256` changes."""
    if device.type == "cpu":
        return DiffusionModel.load(path)
    model = copy.deepcopy(_load_shared_model(path, sha256, torch.device("cpu")))
    model.denoiser.to(device)
    return model
