"""The attack on a gate: either stay just below its threshold, or be flagged and defeat the fallback."""

from collections.abc import Callable

import torch
from torch import Tensor

from dgap_bench import Defended, Defense, Gate, Model

from ._eot import sample_scores, select_best_candidate
from ._optimizers import LinfBall

GATE_DRAWS = 8
MAX_NEWTON_STEPS = 25
MAX_SCORE_STEP, SCORE_TOLERANCE = 3.0, 0.1  # In logits.


def attack_gate(target: Defended, gate: Gate, ball: LinfBall, attack_branch: Callable[[Defense], Tensor]) -> Tensor:
    """Return the better of an unflagged and a flagged candidate within `ball`, against `target`, which uses `gate`.

    `attack_branch` first maximizes the score behind the probe or the fallback. The raw score is set afterwards:
    it is so sensitive to the input that the purified score barely changes.
    """
    probe, fallback = Defended(target.detector, gate.probe), Defended(target.detector, gate.fallback)
    is_shared = type(gate.probe) is type(gate.fallback) and gate.probe.parameters() == gate.fallback.parameters()
    probe_audio = attack_branch(gate.probe)
    fallback_audio = probe_audio if is_shared else attack_branch(gate.fallback)

    probe_scores = sample_scores(probe, probe_audio, GATE_DRAWS)
    fallback_scores = probe_scores if is_shared else sample_scores(fallback, probe_audio, GATE_DRAWS // 2)
    unflagged_score = _compute_best_raw_score(probe_scores, gate.threshold, float(fallback_scores.mean()))
    unflagged = _set_raw_score(target.detector, ball, probe_audio, unflagged_score, unflagged_score)

    probe_scores = probe_scores if is_shared else sample_scores(probe, fallback_audio, GATE_DRAWS // 2)
    min_flagged_score = float(probe_scores.mean() + 3 * probe_scores.std()) + gate.threshold + 3 * SCORE_TOLERANCE
    candidates = [unflagged, _set_raw_score(target.detector, ball, fallback_audio, min_flagged_score, torch.inf)]
    return candidates[select_best_candidate(target, candidates, GATE_DRAWS)]


def _compute_best_raw_score(probe_scores: Tensor, threshold: float, fallback_score: float) -> float:
    """Return the raw score with the highest expected gain over `fallback_score`, for normal `probe_scores`."""
    z_scores = torch.linspace(0, 3, 31, device=probe_scores.device)
    raw_scores = probe_scores.mean() + threshold - z_scores * probe_scores.std() - 2 * SCORE_TOLERANCE
    return float(raw_scores[(torch.special.ndtr(z_scores) * (raw_scores - fallback_score)).argmax()])


def _set_raw_score(detector: Model, ball: LinfBall, x: Tensor, min_score: float, max_score: float) -> Tensor:
    """Move `x` by minimum-norm Newton steps within `ball`, until its score is in [`min_score`, `max_score`]."""
    best_iterate, best_error = x, torch.inf
    for _ in range(MAX_NEWTON_STEPS):
        x = x.detach().requires_grad_()
        score = detector(x)[0, 1]
        error = min(max(score.item(), min_score), max_score) - score.item()
        if abs(error) < best_error:
            best_iterate, best_error = x.detach(), abs(error)
        if best_error < SCORE_TOLERANCE:
            break
        (gradient,) = torch.autograd.grad(score, x)
        x = x.detach()
        # Mask the samples that the boundary of the ball blocks.
        gradient = gradient * ((ball.project(x + ball.eps * (error * gradient).sign()) - x).abs() > ball.eps / 20)
        score_step = max(-MAX_SCORE_STEP, min(MAX_SCORE_STEP, error))
        x = ball.project(x + score_step * gradient / gradient.square().sum().clamp_min(1e-30))
    return best_iterate
