"""Training a TSSDNet to classify speech as bonafide or spoof."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dgap_bench.detectors.base import fit_to_window
from dgap_bench.detectors.models.tssdnet import POOL, TSSDNet
from dgap_bench.detectors.trained import TssdnetConfig, save_trained
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.training.augmentation import augment_for_detector
from dgap_bench.training.data import read_and_split
from dgap_bench.training.loop import Trainable, train_model
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_file, hash_json
from dgap_bench.utils.io import check_path_is_new
from dgap_bench.utils.rng import seeded

LABELS = ("bonafide", "spoof")  # In the order of TSSDNet's logits.
MAX_HELD_OUT_FILES = 200  # Per label.
LEARNING_RATE = 3e-3
LABEL_SMOOTHING = 0.01  # Keeps clean margins near ±5. Without it, bonafide margins far exceed C&W's target of 10.


class HeldOutMetrics(NamedTuple):
    """The cross-entropy `loss` and the `eer`, in percent, on `file_count` held-out files."""

    loss: float
    eer: float
    file_count: int


def train_detector(
    bonafide: Sequence[Path],
    spoof: Sequence[Path],
    output_path: Path,
    config: TssdnetConfig,
    *,
    crop_length: int,
    steps: int,
    batch_size: int,
    seed: int,
    device: torch.device,
) -> HeldOutMetrics:
    """Train the network of `config` on the `bonafide` and `spoof` files, and write it to `output_path`.

    Each of the `steps` steps takes `batch_size` crops of `crop_length` samples, on `device`. `seed` determines the
    initial weights and the crops. A tenth of each label's files is held out, and gives the returned metrics.
    """
    check_path_is_new(output_path)
    min_length = POOL ** (len(config.widths) - 1)
    if min(crop_length, config.window) < min_length:
        raise UserError(f"with {len(config.widths)} widths, --window and --crop must be at least {min_length}")
    with seeded(seed, "initial weights"), torch.no_grad():
        network = TSSDNet(config.block, config.widths).to(device)
        # Start from high-pass filters: random ones respond to little but the first harmonics.
        network.conv1.weight.copy_(F.pad(network.conv1.weight[..., :-2], (2, 2)).diff(2))
    indexes = _index_by_hash(bonafide, spoof)
    held_out, training = zip(*(read_and_split(index.values(), MAX_HELD_OUT_FILES) for index in indexes), strict=True)
    recipe = {"audio": hash_json(*map(list, indexes)), "crop": crop_length, "batch": batch_size}

    def compute_batch_loss() -> Tensor:
        labels = [index % 2 for index in range(batch_size)]
        crops = torch.stack([augment_for_detector(random.choice(training[label]), crop_length) for label in labels])
        targets = torch.tensor(labels, device=device)
        return F.cross_entropy(network(crops.to(device)), targets, label_smoothing=LABEL_SMOOTHING)

    @torch.no_grad()
    def compute_logits(waveforms: Sequence[Tensor]) -> Tensor:
        windows = torch.cat([fit_to_window(x[None], config.window) for x in waveforms])
        return torch.cat([network(batch.to(device)) for batch in windows.split(batch_size)]).cpu()

    def compute_held_out_loss() -> Tensor:
        losses = [-compute_logits(audio).log_softmax(1)[:, label].mean() for label, audio in enumerate(held_out)]
        return torch.stack(losses).mean()

    def save_model(loss: float) -> None:
        record = {**recipe, "files": sum(map(len, indexes)), "steps": steps, "seed": seed, "held_out_loss": loss}
        save_trained(output_path, network, config, record)

    trainable = Trainable(network, compute_batch_loss, compute_held_out_loss, save_model, recipe | config.model_dump())
    loss = train_model(trainable, output_path, steps=steps, learning_rate=LEARNING_RATE, seed=seed)
    eer = compute_eer(*(compute_logits(audio)[:, LABELS.index("bonafide")].numpy() for audio in held_out)).eer
    return HeldOutMetrics(loss, eer, sum(map(len, held_out)))


def _index_by_hash(bonafide: Sequence[Path], spoof: Sequence[Path]) -> list[dict[str, Path]]:
    """Return one mapping from SHA-256 to path per label. Sorting by hash shuffles the files, whatever their names."""
    indexes = [dict(sorted((hash_file(path), path) for path in paths)) for paths in (bonafide, spoof)]
    for label, index in zip(LABELS, indexes, strict=True):
        if len(index) < 2:
            raise UserError(f"--{label} needs at least 2 different audio files, and has {len(index)}")
    if shared_hashes := indexes[0].keys() & indexes[1].keys():
        raise UserError(f"{indexes[0][min(shared_hashes)]} is in --bonafide, and the same file is in --spoof")
    return indexes
