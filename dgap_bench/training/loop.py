"""The training loop. Each step has its own seed, so a resumed run gives the same weights as an uninterrupted one."""

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm import tqdm

from dgap_bench.utils.errors import UserError
from dgap_bench.utils.io import replace_atomically
from dgap_bench.utils.rng import seeded

FORMAT_VERSION = 1  # Of the resume file.
SAVE_INTERVAL_SECONDS = 60


class Trainable(NamedTuple):
    """A `model`, with the callbacks that `train_model` needs.

    `compute_batch_loss` draws its batch from the global generators. `save_model` receives the final held-out loss.
    `recipe` identifies the data and the network: a run resumes only from a file with the same recipe.
    """

    model: nn.Module
    compute_batch_loss: Callable[[], Tensor]
    compute_held_out_loss: Callable[[], Tensor]
    save_model: Callable[[float], None]
    recipe: Mapping[str, object]


def train_model(trainable: Trainable, output_path: Path, *, steps: int, learning_rate: float, seed: int) -> float:
    """Train `trainable` with AdamW for `steps` steps, save it, and return its held-out loss.

    `learning_rate` is the peak of a cosine schedule with warm-up. `seed` and the step index determine each batch.
    Progress is saved to `output_path` + ".resume".
    """
    model = trainable.model
    recipe = {**trainable.recipe, "steps": steps, "rate": learning_rate, "seed": seed, "format_version": FORMAT_VERSION}
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, betas=(0.9, 0.98), fused=True)
    resume_path = output_path.with_name(output_path.name + ".resume")
    first_step = _load_state(resume_path, recipe, model, optimizer) if resume_path.exists() else 0

    def evaluate_model() -> float:
        model.eval()
        with torch.no_grad(), seeded("held out"):
            return float(trainable.compute_held_out_loss())

    last_save_time = time.monotonic()
    with tqdm(range(first_step, steps), "training", initial=first_step, total=steps, unit="step", mininterval=1) as bar:
        for step in bar:
            warm_up = min(1.0, (step + 1) / (0.03 * steps))
            optimizer.param_groups[0]["lr"] = learning_rate * (warm_up * (1 + math.cos(math.pi * step / steps)) / 2)
            model.train()
            with seeded(seed, "training", step):
                loss = trainable.compute_batch_loss()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
            optimizer.step()
            if time.monotonic() - last_save_time > SAVE_INTERVAL_SECONDS:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                with replace_atomically(resume_path) as temporary_path:
                    torch.save({**state, "recipe": recipe, "step": step + 1}, temporary_path)
                bar.set_postfix(held_out_loss=f"{evaluate_model():.4f}")
                last_save_time = time.monotonic()
    held_out_loss = evaluate_model()
    trainable.save_model(held_out_loss)
    resume_path.unlink(missing_ok=True)
    return held_out_loss


def _load_state(path: Path, recipe: Mapping[str, object], model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Restore `model` and `optimizer` from the resume file at `path`, and return the index of the next step."""
    state = torch.load(path, weights_only=True, map_location="cpu")
    if changed := [name for name in recipe if state["recipe"].get(name) != recipe[name]]:
        raise UserError(f"{path} is from a run that differs in {', '.join(changed)}; repeat that run, or delete it")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return int(state["step"])
