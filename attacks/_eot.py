"""Expectation over transformation (EOT): maximizing the score behind a defense that is random or masks gradients."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from dgap_bench import Defended, PluginError, next_seed, seeded

from ._optimizers import GradientFunction, LinfBall, ScoreAndGradient, run_gradient_ascent

TRIAL_STEP_FRACTION = 0.06  # Per kind of gradient.
ROUNDING_FUNCTIONS = {getattr(api, name) for api in (torch, Tensor) for name in ("round", "floor", "ceil", "trunc")}


def maximize_score(target: Defended, ball: LinfBall, steps: int, draws: int, gradient_kinds: Sequence[str]) -> Tensor:
    """Return audio within `ball` that maximizes the mean bonafide logit of `target` over `draws` draws.

    Each of `gradient_kinds` ("true", "straight-through") gets a short trial, and the best then gets `steps` steps.
    """
    is_deterministic = not target.is_random(ball.center)
    gradient_draws, selection_draws = (1, 1) if is_deterministic else (draws, 2 * draws)
    start = ball.project(ball.center + ball.eps / 4 * (2 * torch.rand_like(ball.center) - 1))
    functions = list(_find_gradients(target, gradient_kinds, gradient_draws, start))
    if not functions and "straight-through" in gradient_kinds:
        raise PluginError("the target's gradient is zero or NaN, even straight through, so the attack cannot run")
    if not functions:
        return start
    candidates, best_index = [ball.center], 0
    if len(functions) > 1:
        trial_steps = max(2, round(TRIAL_STEP_FRACTION * steps))
        trials = [run_gradient_ascent(function, ball, start, trial_steps, is_deterministic) for function in functions]
        best_index = select_best_candidate(target, trials, selection_draws)
        start = trials[best_index]
        candidates.append(start)
    candidates.append(run_gradient_ascent(functions[best_index], ball, start, steps, is_deterministic))
    return candidates[select_best_candidate(target, candidates, selection_draws)]


@torch.no_grad()
def sample_scores(target: Defended, x: Tensor, draws: int) -> Tensor:
    """Return the bonafide logits of `draws` new draws of `target` on `x`, of shape (1, samples)."""
    return torch.cat([logits[:, 1] for logits in target.draws(x, draws)])


def select_best_candidate(target: Defended, candidates: Sequence[Tensor], draws: int) -> int:
    """Return the index in `candidates` of the highest mean score of `target` over `draws` draws.

    All candidates get the same new noise, so that the noise does not decide the result.
    """
    seed, mean_scores = next_seed(), []
    for x in candidates:
        with seeded(seed):
            mean_scores.append(float(sample_scores(target, x, draws).mean()))
    return mean_scores.index(max(mean_scores))


class StraightThroughRounding(TorchFunctionMode):
    """Gives only the rounding functions an identity gradient.

    A quantizer followed by a filter defeats both the true gradient and the fully straight-through one.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        return output.detach() + (args[0] - args[0].detach()) if func in ROUNDING_FUNCTIONS and args else output


def _find_gradients(target: Defended, kinds: Sequence[str], draws: int, x: Tensor) -> Iterator[GradientFunction]:
    """Yield one function per kind of gradient that is nonzero at `x`."""
    for kind in kinds:
        model = Defended(target.detector, target.defense, straight_through=kind != "true")
        for mode in (nullcontext(), StraightThroughRounding()) if kind == "true" else (nullcontext(),):
            function = partial(_compute_gradient, model, draws, mode)
            if _has_gradient(function, x):
                yield function
                break


def _compute_gradient(target: Defended, draws: int, mode: AbstractContextManager[Any], x: Tensor) -> ScoreAndGradient:
    """Return the mean bonafide logit, and the sum of its gradients. A missing or non-finite gradient counts as 0."""
    x, mean_score, gradient = x.detach().requires_grad_(), 0.0, torch.zeros_like(x)
    with mode:
        for logits in target.draws(x, draws):
            score_sum = logits[:, 1].sum()
            mean_score += score_sum.item() / draws
            if score_sum.requires_grad:
                gradient += torch.autograd.grad(score_sum, x, materialize_grads=True)[0].nan_to_num(0, 0, 0)
    return ScoreAndGradient(mean_score, gradient)


def _has_gradient(compute_gradient: GradientFunction, x: Tensor) -> bool:
    try:
        return bool(compute_gradient(x).gradient.any())
    except RuntimeError as error:
        # Catch only autograd errors, as from .numpy(). Others, such as out-of-memory, must not weaken the attack.
        if not re.search("grad|derivative|differentia", str(error)) or "memory" in str(error):
            raise
        return False
