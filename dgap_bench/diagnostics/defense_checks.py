"""The checks of `check-defense`: the contract that a defense must keep for its scores to be valid."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dgap_bench.audio import SAMPLE_RATE
from dgap_bench.core.defended import Defended
from dgap_bench.core.defense import Defense, Model
from dgap_bench.core.gate import Gate
from dgap_bench.core.probing import has_gradient, make_test_signal
from dgap_bench.core.scoring import compute_score
from dgap_bench.utils.errors import PluginError, describe_shape, format_error
from dgap_bench.utils.rng import seeded


class CheckResult(NamedTuple):
    """The name of a `check`, and the `problem` that it found, if any."""

    check: str
    problem: str | None


class DefenseProperties(NamedTuple):
    """A defense's measured properties. `seconds_per_second` is the time that `transform` takes per second of audio."""

    random: bool
    differentiable: bool
    seconds_per_second: float


@dataclass(frozen=True)
class DefenseChecker:
    """Checks `defense` on test signals. `detector` is the model that its `score` calls."""

    defense: Defense
    detector: Model

    def run_checks(self) -> Iterator[CheckResult]:
        """Yield the result of each check. If `shape` fails, skip the others, which depend on it."""
        checks: dict[str, Callable[[], str | None]] = {
            "shape": self._check_shape,
            "type": self._check_dtype,
            "range": self._check_range,
            "silence": lambda: self._check_finite(torch.zeros(2, SAMPLE_RATE), "silence"),
            "short input": lambda: self._check_finite(make_test_signal(2, SAMPLE_RATE // 100), "a clip of 10 ms"),
            "input mutation": self._check_input_mutation,
            "seed reproducibility": self._check_reproducibility,
            "batch independence": self._check_batch_independence,
            "lookahead": self._check_lookahead,
            "score": self._check_score,
        }
        for name, check in checks.items():
            try:
                problem = check()
            except (Exception, SystemExit) as error:
                problem = format_error(error) if isinstance(error, PluginError) else f"it raised {format_error(error)}"
            yield CheckResult(name, problem)
            if problem and name == "shape":
                return

    def measure_properties(self) -> DefenseProperties:
        """Return the defense's properties. The time is the minimum of three calls on 4 s of audio."""
        x, seconds = make_test_signal(1, 4 * SAMPLE_RATE), []
        for _ in range(3):
            start = time.perf_counter()
            self._transform(x)
            seconds.append(time.perf_counter() - start)
        is_random = Defended(self.detector, self.defense).is_random(x)
        return DefenseProperties(is_random, self.defense.is_differentiable, min(seconds) / 4)

    def _transform(self, x: Tensor) -> Tensor:
        with torch.no_grad(), seeded("check"):
            output = self.defense.transform(x.clone())
        if not isinstance(output, Tensor):
            raise PluginError(f"transform returned the type {type(output).__name__}; return a torch tensor")
        if output.shape != x.shape:
            raise PluginError(f"transform turned {describe_shape(x)} into {describe_shape(output)}; keep the shape")
        return output

    def _check_shape(self) -> None:
        for batch_size, sample_count in ((1, SAMPLE_RATE), (3, 12_345)):
            self._transform(make_test_signal(batch_size, sample_count))

    def _check_dtype(self) -> str | None:
        dtype = self._transform(make_test_signal()).dtype
        return None if dtype == torch.float32 else f"transform returned {dtype}; return float32"

    def _check_range(self) -> str | None:
        clipped = (20 * make_test_signal(2)).clamp(-1, 1)
        if problem := self._check_finite(make_test_signal(), "speech") or self._check_finite(clipped, "clipped speech"):
            return problem
        peak = float(self._transform(clipped).abs().max())
        return f"clipped input gives a peak of {peak:.3g}; clamp it to [-1, 1]" if peak > 1 + 1e-6 else None

    def _check_finite(self, x: Tensor, description: str) -> str | None:
        return None if self._transform(x).isfinite().all() else f"the output for {description} has NaN or infinity"

    def _check_input_mutation(self) -> str | None:
        x = make_test_signal(2)
        with torch.no_grad(), seeded("check"):
            self.defense.transform(x)
        return None if torch.equal(x, make_test_signal(2)) else "transform changed its input in place; work on a copy"

    def _check_reproducibility(self) -> str | None:
        if _is_close(self._transform(make_test_signal(2)), self._transform(make_test_signal(2)), tolerance=0):
            return None
        return "one seed gave two results; draw noise from torch's global generator, and keep no state between calls"

    def _check_batch_independence(self) -> str | None:
        if self._check_reproducibility():
            return None  # That problem is already reported, and makes this check meaningless.
        x = make_test_signal(3)
        output = self._transform(x)
        # In a gate, a row's noise depends on how many earlier rows were flagged, so only row 0 is comparable.
        for row in [0] if isinstance(self.defense, Gate) else [0, 2]:
            perturbed = (4 * x.flip(1) + 0.1).clamp(-1, 1).index_copy(0, torch.tensor([row]), x[row : row + 1])
            if not _is_close(output[row], self._transform(perturbed)[row]):
                return "one utterance's result depends on the others in its batch; reduce over the last axis only"
        return None

    def _check_lookahead(self) -> str | None:
        if (lookahead := self.defense.lookahead) is None or self._check_reproducibility():
            return None
        x = make_test_signal(1, 2 * SAMPLE_RATE + lookahead)
        perturbed = torch.cat([x[:, :-SAMPLE_RATE], 5 * x[:, -SAMPLE_RATE:].flip(1)], 1).clamp(-1, 1)
        if _is_close(self._transform(x)[:, :SAMPLE_RATE], self._transform(perturbed)[:, :SAMPLE_RATE]):
            return None
        return f"audio more than {lookahead} samples ahead changes the result; raise `lookahead`, or remove it"

    def _check_score(self) -> str | None:
        compute_score(self.detector, self.defense, make_test_signal())
        if has_gradient(Defended(self.detector, self.defense, straight_through=True), torch.device("cpu"), share=0):
            return None
        return "score() has no gradient with respect to the detector's logits, so no adaptive attack can test it"


def _is_close(actual: Tensor, expected: Tensor, tolerance: float = 1e-5) -> bool:
    return torch.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
