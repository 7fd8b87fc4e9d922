"""Training a purifier to denoise bonafide and spoofed speech at any diffusion level."""

import random
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from dgap_bench.detectors.base import Detector
from dgap_bench.detectors.optimized.sinc import FastSincNetwork
from dgap_bench.diffusion.model import DiffusionModel
from dgap_bench.diffusion.networks.adm import Adm
from dgap_bench.diffusion.representations import ENCODERS, HOP_LENGTH, WINDOW_FRAMES
from dgap_bench.diffusion.schedule import compute_scales, diffuse
from dgap_bench.training.augmentation import augment_for_purifier, crop_randomly
from dgap_bench.training.data import read_and_split
from dgap_bench.training.loop import Trainable, train_model
from dgap_bench.utils.devices import has_native_bfloat16
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_file, hash_json
from dgap_bench.utils.io import check_path_is_new
from dgap_bench.utils.rng import seeded

CROP_LENGTHS = {"waveform": 95 * HOP_LENGTH, "spectrogram": (WINDOW_FRAMES - 1) * HOP_LENGTH}  # In samples.
MIN_TRAINING_LEVEL, MAX_TRAINING_LEVEL = 10, 400
MAX_HELD_OUT_FILES = 48
LEARNING_RATE, FINE_TUNING_LEARNING_RATE, ADM_LEARNING_RATE = 2e-3, 7e-4, 1e-4


def train_purifier(
    files: Sequence[Path],
    output_path: Path,
    *,
    space: str | None,
    steps: int,
    batch_size: int,
    seed: int,
    device: torch.device,
    start_from: Path | None = None,
    feature_detector: Detector | None = None,
) -> float:
    """Train a purifier on `files`, write it to `output_path`, and return its loss on the held-out files.

    The initial model is the file `start_from`, or a new network for `space` (default "waveform"). Each of the `steps`
    steps takes `batch_size` crops, on `device`. `seed` determines the initial weights, the crops and the noise.
    `feature_detector` adds its feature error to the loss; see `compute_loss`.
    """
    check_path_is_new(output_path)
    if len(files) < 2:
        raise UserError(f"training needs at least 2 audio files, and found {len(files)}")
    with seeded(seed, "initial weights"):
        model = DiffusionModel.load(start_from) if start_from else DiffusionModel.create(space or "waveform")
    if space not in (None, model.space):
        raise UserError(f"--from {start_from} is a purifier of the {model.space} space, and --space is {space}")
    model.denoiser.to(device).requires_grad_(True)
    # Sorting by hash shuffles the files, whatever their names.
    hashes, paths = zip(*sorted((hash_file(path), path) for path in files), strict=True)
    held_out, training = read_and_split(paths, MAX_HELD_OUT_FILES)
    crop_length = CROP_LENGTHS[model.space]
    cumulative_weights = list(accumulate(max(len(x) - crop_length, crop_length // 10) for x in training))
    start = hash_file(start_from) if start_from else None
    match = feature_detector.checkpoint.sha256 if feature_detector and feature_detector.checkpoint else None
    recipe = {"audio": hash_json(hashes), "space": model.space, "batch": batch_size, "start": start, "match": match}

    def compute_batch_loss() -> Tensor:
        waveforms = random.choices(training, cum_weights=cumulative_weights, k=batch_size)
        crops = torch.stack([augment_for_purifier(x, crop_length) for x in waveforms]).to(device)
        return compute_loss(model, crops, feature_detector, bfloat16=has_native_bfloat16(device))

    def compute_held_out_loss() -> Tensor:
        batches = torch.stack([crop_randomly(x, crop_length) for x in held_out]).to(device).split(batch_size)
        losses = [compute_loss(model, batch, feature_detector) * len(batch) for batch in batches]
        return torch.stack(losses).sum() / len(held_out)

    def save_model(loss: float) -> None:
        model.save(output_path, {**recipe, "files": len(files), "steps": steps, "seed": seed, "held_out_loss": loss})

    learning_rate = FINE_TUNING_LEARNING_RATE if start_from else LEARNING_RATE
    if isinstance(model.denoiser, Adm):
        learning_rate = ADM_LEARNING_RATE
    trainable = Trainable(model.denoiser, compute_batch_loss, compute_held_out_loss, save_model, recipe)
    return train_model(trainable, output_path, steps=steps, learning_rate=learning_rate, seed=seed)


def compute_loss(model: DiffusionModel, x: Tensor, detector: Detector | None = None, bfloat16: bool = False) -> Tensor:
    """Return the squared error of `model` on `x`, of shape (batch, samples), over the noise variance.

    The identity has a loss of 1. Levels are log-uniform. This term alone removes low-energy detail, which lowers
    bonafide scores, so `detector` adds the error in its encoder features. `bfloat16` enables autocast.
    """
    clean, decode = ENCODERS[model.space](x)
    quantiles = (torch.arange(len(clean)) + torch.rand(len(clean))) / len(clean)  # Stratified, to reduce variance.
    level = (MIN_TRAINING_LEVEL * (MAX_TRAINING_LEVEL / MIN_TRAINING_LEVEL) ** quantiles).to(clean.device)
    signal_scale, noise_scale = compute_scales(level, clean)
    with torch.autocast(x.device.type, torch.bfloat16, enabled=bfloat16):
        estimate: Tensor = model.denoiser(diffuse(clean, level, torch.randn_like(clean)), level)
    loss = ((estimate - clean) * signal_scale / noise_scale).square().mean()
    if detector is None:
        return loss
    network = detector.network
    assert isinstance(network, FastSincNetwork)
    expected, actual = (torch.cat(network.compute_feature_maps(audio), 1) for audio in (x, decode(estimate)))
    return loss + (actual - expected).square().mean() / expected.var()
