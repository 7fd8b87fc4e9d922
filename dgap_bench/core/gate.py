"""The base class of defenses that act only on the inputs that they flag."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor

from dgap_bench.core.defended import Defended
from dgap_bench.core.defense import Defense, Model
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.rng import next_seed, side_stream


class Inspection(NamedTuple):
    """A gate's final `logits` (batch, 2), `gap` = raw score - probed score (batch,), and `flagged` mask (batch,)."""

    logits: Tensor
    gap: Tensor
    flagged: Tensor


class Gate(Defense):
    """Applies the defense `fallback` to inputs whose score drops by more than `threshold` under the defense `probe`.

    Other inputs pass unchanged. A subclass sets those three attributes in `load`. DGAP's threshold, the paper's Eq. 15,
    is `compute_threshold` in defenses/dgap.py.
    """

    follows_its_parts: ClassVar[bool] = True
    """Whether the raw, probed and fallback scores alone determine the result. If not, attacks also optimize the gate
    end to end. Overriding a scoring method resets it to False, unless the same class sets it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        scoring_methods = ("inspect", "probed", "compute_gap_and_flag", "score", "score_copies", "_flag_rows")
        declaring_class = next(base for base in cls.__mro__ if "follows_its_parts" in vars(base))
        if any(getattr(cls, name) is not getattr(declaring_class, name, None) for name in scoring_methods):
            cls.follows_its_parts = False

    def load(self, device: torch.device) -> None:
        """Set `self.probe`, `self.fallback` and `self.threshold`. The harness moves the first two to `device`."""
        self.probe: Defense
        self.fallback: Defense
        self.threshold: float
        raise NotImplementedError("a Gate must set self.probe, self.fallback and self.threshold in load()")

    def inspect(self, detector: Model, x: Tensor, copies: int = 1) -> Inspection:
        """Run the gate on `copies` repetitions of `x`, (batch, samples), which share one pass over the raw audio."""
        raw = detector(x).repeat(copies, 1)
        x = x.repeat(copies, 1)
        gap, flagged = self._flag_rows(detector, x, raw)
        raw = raw.detach() if flagged.all() else raw  # Frees the unused graph.
        return Inspection(_apply_fallback(flagged, Defended(detector, self.fallback), x, raw), gap, flagged)

    def score(self, detector: Model, x: Tensor) -> Tensor:
        """Return the logits of `inspect` for `x`."""
        return self.inspect(detector, x).logits

    def score_copies(self, detector: Model, x: Tensor, copies: int) -> Tensor:
        """Return the logits of `inspect` for `copies` draws, or those of `score` if a subclass overrides it."""
        if type(self).score is not Gate.score:
            return super().score_copies(detector, x, copies)
        return self.inspect(detector, x, copies).logits

    def transform(self, x: Tensor) -> Tensor:
        """Return `x`, of shape (batch, samples), with `fallback` applied to each flagged window of the detector."""
        if self.detector is None:
            raise UserError(f"{type(self).__name__} needs a detector; load it with detector=...")
        mask = self._mask_flagged_windows(self.detector, x)
        return _apply_fallback(mask.any(1), self.fallback.transform, x, x).where(mask, x)

    @property
    def lookahead(self) -> int | None:
        """The larger lookahead of `probe` and `fallback`, or None if either is unknown."""
        probe, fallback = self.probe.lookahead, self.fallback.lookahead
        return None if probe is None or fallback is None else max(probe, fallback)

    def probed(self, detector: Model, x: Tensor) -> Tensor:
        """Return the logits (batch, 2) of `x` behind `probe`, whose random stream is separate from the fallback's."""
        with side_stream():
            return cast(Tensor, Defended(detector, self.probe)(x))

    def compute_gap_and_flag(self, raw: Tensor, probed: Tensor) -> tuple[Tensor, Tensor]:
        """Return `raw` minus `probed` for the bonafide logit, (batch,), and whether that gap exceeds `threshold`."""
        gap = (raw[:, 1].double() - probed[:, 1].double()).detach()
        return gap, ~(gap <= self.threshold)  # A NaN gap is flagged.

    @torch.no_grad()
    def _mask_flagged_windows(self, detector: Model, x: Tensor) -> Tensor:
        """Return a boolean tensor of the shape of `x`. The last window ends with `x`, so it may overlap another."""
        window = getattr(detector, "window", None) or x.shape[1]
        mask = torch.zeros_like(x, dtype=torch.bool)
        mask[:, :window] = self._flag_rows(detector, x, detector(x))[1][:, None]
        with side_stream():  # The main stream stays as `inspect` leaves it, so the first window equals the scored one.
            for start in range(window, x.shape[1], window):
                next_seed()
                span = slice(min(start, x.shape[1] - window), start + window)
                mask[:, span] |= self._flag_rows(detector, x[:, span], detector(x[:, span]))[1][:, None]
        return mask

    @torch.no_grad()
    def _flag_rows(self, detector: Model, x: Tensor, raw: Tensor) -> tuple[Tensor, Tensor]:
        return self.compute_gap_and_flag(raw, self.probed(detector, x))


def _apply_fallback(flagged: Tensor, fallback: Callable[[Tensor], Tensor], x: Tensor, output: Tensor) -> Tensor:
    """Return `output`, with the `flagged` rows replaced by `fallback` of those rows of `x`."""
    if flagged.all():
        output = fallback(x)  # Drops the other branch from the graph, which saves its backward pass.
    elif flagged.any():
        output = output.index_put((flagged,), fallback(x[flagged]))
    next_seed()  # The next probe needs new noise, even if the fallback drew none.
    return output
