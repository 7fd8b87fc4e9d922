"""The base class of defenses, and the types that a defense exchanges with the tuner."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, NamedTuple, Protocol, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dgap_bench.audio import waveforms
from dgap_bench.core.art_imports import PreprocessorPyTorch
from dgap_bench.core.plugin import Plugin
from dgap_bench.core.probing import has_gradient
from dgap_bench.utils.errors import UserError

Model = Callable[[Tensor], Tensor]
"""Maps audio (batch, samples) to logits (batch, 2). Column 1 is bonafide."""

Grid = Mapping[str, Sequence[Any]]
"""Maps a parameter's name to the values that the tuner tries."""

SAMPLES_PER_BATCH = 192_000


class Candidates(NamedTuple):
    """Parameter `settings` of a defense, and their `scores` on the calibration split, (settings, utterances)."""

    settings: Sequence[Mapping[str, Any]]
    scores: NDArray[np.float64]


class CalibrationScores(Protocol):
    """The utterances of the calibration split: clean, and under each attack that the suite tunes on."""

    @property
    def benign(self) -> NDArray[np.bool_]:
        """A mask of shape (utterances,) that is True where the utterance is not attacked."""

    def scores(self, defenses: Sequence[Defense], draw: int = 0) -> NDArray[np.float64]:
        """Return scores (defenses, utterances). `draw` 0 uses the noise of a real run, and 1 that of a gate's probe."""


def expand_grid(grid: Grid) -> list[dict[str, Any]]:
    """Return every combination of the values in `grid`. The last parameter varies fastest."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def compute_batch_size(sample_count: int) -> int:
    """Return how many rows of `sample_count` samples form a batch. Noise depends on it, so it ignores the hardware."""
    return max(1, min(16, SAMPLES_PER_BATCH // sample_count))


class Defense(Plugin, PreprocessorPyTorch):  # type: ignore[misc]
    """A transformation of the audio in front of a detector, and an ART preprocessor.

    Subclass it, declare parameters as annotated class attributes, and override `transform` or `score`.
    """

    grid: ClassVar[Grid] = {}
    """The values of each parameter that the harness chooses from, on the calibration split."""

    fitted: ClassVar[tuple[str, ...]] = ()
    """The parameters that `candidates` computes from one detector's scores, and that are valid for it alone."""

    draws = 1
    """The number of random draws whose logits are averaged."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # An inherited lookahead does not hold for code that overrides the base class's.
        if "lookahead" not in vars(cls) and vars(cls).keys() & {"transform", "score"}:
            cls.lookahead = None  # type: ignore[assignment, method-assign]

    def __post_init__(self) -> None:
        PreprocessorPyTorch.__init__(self, device_type="cpu", is_fitted=True, apply_fit=False)
        self.detector: Model | None = None
        super().__post_init__()

    def transform(self, x: Tensor) -> Tensor:
        """Return the defended version of `x`: float32 audio of shape (batch, samples), at 16 kHz and in [-1, 1].

        Keep the shape and the true gradient, process rows independently, and do not modify `x` in place.
        For noise, use the global generators, which the harness seeds.
        """
        return x

    def score(self, detector: Model, x: Tensor) -> Tensor:
        """Return the logits (batch, 2) of one draw for `x`, (batch, samples). Override it to act on scores."""
        return detector(self.transform(x))

    def score_copies(self, detector: Model, x: Tensor, copies: int) -> Tensor:
        """Return the logits (`copies`, 2) of independent draws for one utterance `x`, of shape (1, samples)."""
        return self.score(detector, x.repeat(copies, 1))

    @property
    def lookahead(self) -> int | None:
        """How many later input samples can affect an output sample, or None if that is unknown.

        If it is known, the harness skips the audio that cannot reach the detector's window.
        """
        return None

    def bind(self, detector: Model) -> Self:
        """Set `self.detector` for `transform` to use. Raise UserError if it is fitted to another checkpoint."""
        current, new = (getattr(model, "checkpoint", None) for model in (self.detector, detector))
        if self.fitted and current and new and current.sha256 != new.sha256:
            raise UserError(f"this {type(self).__name__} is fitted to {current.path}; load another for {new.path}")
        self.detector = detector
        return self

    @classmethod
    def candidates(cls, grid: Grid, fixed: Mapping[str, Any], calibration: CalibrationScores) -> Iterator[Candidates]:
        """Yield every setting of `grid`, in order, with its scores on `calibration`. `fixed` has the other parameters.

        Override it to compute the `fitted` parameters.
        """
        settings = expand_grid(grid)
        yield Candidates(settings, calibration.scores([cls(**fixed, **setting) for setting in settings]))

    @cached_property
    def is_differentiable(self) -> bool:
        """Whether the gradient of `transform` is finite, and nonzero for most samples."""
        return has_gradient(self.transform, self._device, share=0.5)

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        """ART's torch interface: return the transformed mono audio `x`, of any float dtype, and the labels `y`.

        The gradient is the identity (straight-through) unless the defense `is_differentiable`.
        """
        waveforms.check_float_scale(x)
        self.to(x.device)
        rows = waveforms.reshape_to_rows(x).float()
        straight_through = rows.requires_grad and not self.is_differentiable
        batches = (rows.detach() if straight_through else rows).split(compute_batch_size(rows.shape[1]))
        output = torch.cat([self.transform(batch.clone()) for batch in batches])
        if straight_through:
            output = output.detach() + (rows - rows.detach())
        return output.reshape(x.shape).to(x.dtype), y

    def __call__(self, x: NDArray[Any], y: Any = None) -> tuple[NDArray[Any], Any]:
        """ART's NumPy interface. `x` is as for `forward`, or an object array of waveforms of different lengths."""
        if waveforms.is_object_array(x):
            return waveforms.join_object_array([self(row)[0] for row in waveforms.split_object_array(x)]), y
        return cast(tuple[NDArray[Any], Any], super().__call__(x, y))

    def estimate_gradient(self, x: NDArray[Any], grad: NDArray[Any]) -> NDArray[Any]:
        """Backpropagate `grad`, a gradient with respect to the output for `x`, to `x`."""
        if waveforms.is_object_array(x):
            rows = zip(waveforms.split_object_array(x), waveforms.split_object_array(grad), strict=True)
            return waveforms.join_object_array([self.estimate_gradient(row, row_grad) for row, row_grad in rows])
        waveforms.check_float_dtype(x)
        return cast(NDArray[Any], super().estimate_gradient(x, grad))

    @property
    def params(self) -> list[str]:
        """The names of the parameters, for ART."""
        return self.get_parameter_names()

    def set_params(self, **changes: Any) -> None:
        """ART's setter: validate `changes`, apply them, and run `load` again."""
        self.__dict__.update(self.validate_parameters(type(self).__name__, changes))
        self.__dict__.pop("is_differentiable", None)
        self._load_on(self._device)
