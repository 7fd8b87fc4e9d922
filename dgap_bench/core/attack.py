"""The base class of attacks, and the enforcement of their budgets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from dgap_bench.audio import PCM_SCALE
from dgap_bench.audio.waveforms import check_float_dtype, reshape_to_rows
from dgap_bench.core.defense import Model
from dgap_bench.core.plugin import Plugin
from dgap_bench.utils.errors import PluginError, describe_shape, make_unknown_name_error

_BUDGET_TOLERANCE = 1e-4  # Relative to `eps`. It allows for float32 rounding in the attack.


@dataclass(frozen=True)
class Budget:
    """The limit `eps` on the `norm` of one utterance's perturbation, for audio in [-1, 1]."""

    norm: Literal["linf", "l2"]
    eps: float

    def __post_init__(self) -> None:
        if self.norm not in ("linf", "l2"):
            raise make_unknown_name_error("norm", self.norm, ("linf", "l2"))

    def size(self, delta: Tensor) -> float:
        """Return the norm of the perturbation `delta`, over all its elements."""
        return float(torch.linalg.vector_norm(delta.double(), math.inf if self.norm == "linf" else 2))


class Attack(Plugin):
    """A perturbation that makes a spoof score as bonafide.

    Subclass it, declare parameters as annotated class attributes, and override `perturb`.
    """

    adaptive: ClassVar[bool] = False
    """Whether the target is the defended detector. If not, it is undefended, and all defenses share the result."""

    needs_gradients: ClassVar[bool] = True
    """Whether it uses the target's gradient. Attacks that do not replace the others on a detector that has none."""

    submissions = 1
    """How many times the attacked audio is scored. The highest score counts."""

    def learn(self, detector: Model, spoofs: Sequence[Tensor]) -> None:
        """Fit to the undefended `detector` and to calibration `spoofs`, each (1, samples), of the attacked system."""

    def prepare(self, others: Sequence[Model]) -> None:
        """Receive the surrogate detectors `others`, once. They are loaded only if a subclass overrides this."""

    @property
    def budget(self) -> Budget | None:
        """The limit that the harness enforces: by default the paper's ℓ∞ budget. None means unbounded."""
        return Budget("linf", 0.005)

    @property
    def expected_steps(self) -> int:
        """The typical number of steps, for time estimates: by default the parameter `steps`, or 1."""
        return int(getattr(self, "steps", 1))

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Return the attacked version of one utterance `x`, of shape (1, samples), that raises `target(x)[0, 1]`."""
        raise NotImplementedError(f"{type(self).__name__} does not define perturb(self, target, x)")

    def __call__(self, target: Model, x: Tensor) -> Tensor:
        """Attack each row of `x`, (batch, samples). Return float32 audio on the 16-bit grid, within the budget."""
        check_float_dtype(x)
        rows = (x if x.ndim == 2 else reshape_to_rows(x)).detach().split(1)
        self.to(x.device)
        with torch.enable_grad():
            attacked = [validate_and_quantize(self.perturb(target, row.clone()), row, self.budget) for row in rows]
        return torch.cat(attacked).reshape(x.shape)


def validate_and_quantize(attacked: object, original: Tensor, budget: Budget | None) -> Tensor:
    """Return the utterance `attacked`, rounded to 16 bits within `budget` of `original`, or raise PluginError."""
    if not isinstance(attacked, Tensor) or attacked.shape != original.shape:
        raise PluginError(f"the attack turned audio of {describe_shape(original)} into {describe_shape(attacked)}")
    if not attacked.isfinite().all():
        raise PluginError("the attack returned NaN or infinite samples")
    pcm = attacked.detach().double().clamp(-1, 1) * PCM_SCALE
    pcm = _round_within_budget(pcm, original.double() * PCM_SCALE, budget) if budget else pcm.round()
    return (pcm.clamp(-PCM_SCALE, PCM_SCALE - 1) / PCM_SCALE).float()


def _round_within_budget(attacked: Tensor, original: Tensor, budget: Budget) -> Tensor:
    """Round `attacked` to integers within `budget` of `original`. Both are in units of 1 / PCM_SCALE."""
    size, limit = budget.size(attacked - original) / PCM_SCALE, budget.eps * PCM_SCALE
    if size > budget.eps * (1 + _BUDGET_TOLERANCE) + 2e-7:
        raise PluginError(f"the attack exceeded its budget: {budget.norm} norm {size:.6g}, above eps={budget.eps:g}")
    if budget.norm == "linf":
        pcm = attacked.round().clamp((original - limit).ceil(), (original + limit).floor())
    else:
        # Rounding adds a little energy, so shrink the perturbation until the rounded one fits.
        for shrinkage in (0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5, 1):
            pcm = torch.lerp(attacked, original, shrinkage).round()
            if budget.size(pcm - original) <= limit:
                break
    if budget.size(pcm - original) > limit:
        raise PluginError(f"no 16-bit audio lies within a {budget.norm} budget of {budget.eps:g} of this utterance")
    return pcm
