"""The `diffpure` defense."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from dgap_bench import Defense, load_purifier, register_defense

Level = Annotated[int, Field(ge=1, le=1000)]
LEVEL_GRID = tuple(range(20, 301, 20))


@register_defense("diffpure")
class DiffPure(Defense):
    """DiffPure: diffusion purification of every input, at one level."""

    t: Level = 80
    purifier: str = "waveform"
    grid = {"t": LEVEL_GRID}

    def load(self, device: torch.device) -> None:
        """Load `purifier`. The base class moves it to `device`."""
        self._purifier = load_purifier(self.purifier)

    def transform(self, x: Tensor) -> Tensor:
        """Diffuse `x`, of shape (batch, samples), to level `t`, and denoise it."""
        return self._purifier.purify(x, self.t)

    @property
    def lookahead(self) -> int | None:
        """The purifier's lookahead, in samples."""
        return self._purifier.lookahead
