"""The composition of a defense and a detector, which has the interface of a detector."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from dgap_bench.audio.waveforms import check_float_dtype, reshape_to_rows
from dgap_bench.core.defense import Defense, Model, compute_batch_size
from dgap_bench.utils.errors import PluginError, describe_shape
from dgap_bench.utils.rng import get_random_state, next_seed, seeded


class Defended(nn.Module):
    """Maps audio (batch, samples) to the logits (batch, 2) of `detector` behind `defense`, averaged over its `draws`.

    With `straight_through`, the backward pass treats the defense as the identity. Otherwise gradients are exact.
    """

    def __init__(self, detector: Model, defense: Defense, *, straight_through: bool = False) -> None:
        super().__init__()
        self.detector = detector
        self.defense = defense
        self.straight_through = straight_through

    @property
    def window(self) -> int | None:
        """The number of leading input samples that can affect the logits, or None if that is unknown."""
        window, lookahead = getattr(self.detector, "window", None), self.defense.lookahead
        return None if window is None or lookahead is None else window + lookahead

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits (batch, 2) of `x`, (batch, samples). Each row is scored separately."""
        check_float_dtype(x)
        rows = (x if x.ndim == 2 else reshape_to_rows(x)).split(1)
        return torch.cat([self._score(row, 1) if self.defense.draws == 1 else self._average_draws(row) for row in rows])

    def draws(self, x: Tensor, count: int) -> Iterator[Tensor]:
        """Yield the logits of `count` single draws for `x`, (1, samples), in batches of shape (copies, 2)."""
        return (self._score(x, copies) for copies in self._split_draws(x, count))

    def is_random(self, x: Tensor) -> bool:
        """Return whether scoring `x`, (1, samples), advances a global generator or gives different logits twice."""
        with torch.no_grad(), seeded("is it random"):
            initial_state, logits = get_random_state(), self._score(x, 1)
            return get_random_state() != initial_state or not torch.equal(logits, self._score(x, 1))

    def crop_to_window(self, x: Tensor) -> Tensor:
        """Return the first `window` samples of `x`, (batch, samples)."""
        return x[:, : self.window]

    def _average_draws(self, x: Tensor) -> Tensor:
        def sum_draws(seed: int, copies: int, x: Tensor) -> Tensor:
            with seeded(seed):
                return self._score(x, copies).sum(0, keepdim=True)

        terms = [partial(sum_draws, next_seed(), copies) for copies in self._split_draws(x, self.defense.draws)]
        total: Tensor = terms[0](x) if len(terms) == 1 else _CheckpointedSum.apply(x, terms)
        return total / self.defense.draws

    def _split_draws(self, x: Tensor, count: int) -> list[int]:
        size = compute_batch_size(max(self.crop_to_window(x).shape[1], getattr(self.detector, "window", None) or 1))
        return [min(size, count - start) for start in range(0, count, size)]

    def _score(self, x: Tensor, copies: int) -> Tensor:
        x = self.crop_to_window(x)
        self.defense.to(x.device)

        def detector(audio: Tensor) -> Tensor:
            validate_defended_audio(audio, x)
            return self.detector(audio.detach() + (x - x.detach()) if self.straight_through else audio)

        logits = self.defense.score_copies(detector, x.detach() if self.straight_through else x, copies)
        if not isinstance(logits, Tensor) or logits.shape != (copies, 2):
            raise PluginError(f"score() must return logits of shape ({copies}, 2); got {describe_shape(logits)}")
        return logits


class _CheckpointedSum(torch.autograd.Function):
    """The sum of functions of one input. The backward pass recomputes each, so it holds one graph at a time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, terms: Sequence[Model]) -> Tensor:
        ctx.save_for_backward(x)
        ctx.terms = terms
        # Collect Python floats, because small tensors that outlive large ones fragment the heap.
        return torch.tensor([term(x).tolist() for term in terms], dtype=x.dtype, device=x.device).sum(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None]:
        x = ctx.saved_tensors[0].detach().requires_grad_()
        total = torch.zeros_like(x)
        with torch.enable_grad():
            for term in ctx.terms:
                total += torch.autograd.grad(term(x), x, output_gradient)[0]
        return total, None


def validate_defended_audio(output: object, x: Tensor) -> Tensor:
    """Return a defense's `output` for `x`, or raise PluginError unless it is finite audio of the same length."""
    if not isinstance(output, Tensor) or output.shape[1:] != x.shape[1:]:
        raise PluginError(f"the defense turned audio of {describe_shape(x)} into {describe_shape(output)}")
    if not output.isfinite().all():
        raise PluginError("the defense returned NaN or infinite samples")
    return output


def defend(detector: Model, defense: Defense) -> Defended:
    """Bind `defense` to `detector`, and return the defended detector, with exact gradients through the defense."""
    return Defended(detector, defense.bind(detector))
