"""The interface that all detectors share."""

import hashlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from torch import Tensor, nn

from dgap_bench.detectors.recurrent import RecurrentBackwardMode
from dgap_bench.utils.devices import disable_tf32
from dgap_bench.utils.errors import UserError

Precision = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class Checkpoint:
    """A weights file, identified by its content. `git_blob` is the output of `git hash-object`."""

    path: Path
    sha256: str
    git_blob: str

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Hash the file at `path`."""
        return cls.from_bytes(Path(path), Path(path).read_bytes())

    @classmethod
    def from_bytes(cls, path: Path, content: bytes) -> Self:
        """Hash `content`, and record `path` as its origin."""
        blob = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
        return cls(path, hashlib.sha256(content).hexdigest(), blob.hexdigest())


class Detector(nn.Module):
    """Map 16 kHz audio (batch, samples) of any length to float32 logits (batch, 2), where column 1 is bonafide.

    `network` receives `window` samples (see `fit_to_window`), or the whole input if `window` is None. `checkpoint` is
    the weights file of a built-in network. `settings` holds the parameters that `load_detector` received.
    """

    def __init__(
        self, network: Callable[..., Tensor], *, name: str, window: int | None, checkpoint: Checkpoint | None = None
    ) -> None:
        super().__init__()
        if window is not None and window < 1:
            raise UserError(f"detector {name!r}: window must be a positive number of samples or None, got {window}")
        self.network = network
        self.name = name
        self.window = window
        self.checkpoint = checkpoint
        self.precision: Precision = "float32"  # No effect, but part of the fingerprint of a plugin that wraps this.
        self.settings: dict[str, object] = {}
        self.requires_grad_(False).eval()

    @property
    def is_built_in(self) -> bool:
        """Whether `network` is one of `models`, none of which has recurrent layers."""
        return self.checkpoint is not None

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode: ART calls `train()`, which would enable dropout and update batch statistics."""
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits (batch, 2) of `x` (batch, samples)."""
        if not isinstance(x, Tensor) or x.ndim != 2 or not x.is_floating_point():
            actual = f"{x.dtype} of shape {tuple(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
            raise UserError(f"detector {self.name!r} takes a float tensor of shape (batch, samples); got {actual}")
        if x.numel() == 0:
            raise UserError(f"detector {self.name!r} got empty audio, of shape {tuple(x.shape)}")
        if self.window is not None:
            x = fit_to_window(x, self.window)
        needs_cudnn_backward = x.is_cuda and x.requires_grad and not self.is_built_in
        with disable_tf32(x.device), RecurrentBackwardMode() if needs_cudnn_backward else nullcontext():
            return self.network(x.float()).float()


def fit_to_window(x: Tensor, window: int) -> Tensor:
    """Tile or truncate `x` (batch, samples) to (batch, `window`)."""
    if x.shape[1] < window:
        x = x.repeat(1, -(-window // x.shape[1]))
    return x[:, :window]
