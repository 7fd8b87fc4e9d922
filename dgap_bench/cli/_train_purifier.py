"""`dgap-bench train purifier`."""

from pathlib import Path
from typing import Unpack

import click

from dgap_bench.cli import _options as options
from dgap_bench.utils.errors import UserError
lazy from dgap_bench.audio.discovery import list_audio_files
lazy from dgap_bench.datasets.locating import locate_audio
lazy from dgap_bench.datasets.sampling import sample_utterances
lazy from dgap_bench.datasets.suite import load_suite
lazy from dgap_bench.detectors.official import load_official
lazy from dgap_bench.training.purifier import train_purifier
lazy from dgap_bench.utils.devices import select_device


@click.command("purifier", context_settings={"show_default": True})
@click.option("--suite", help="Train on this suite's train split.")
@options.data
@click.option("--audio", "directories", type=options.DIRECTORY, multiple=True, help="Train on this too. Repeatable.")
@click.option("--space", type=click.Choice(["waveform", "spectrogram"]), help="[default: that of --from, or waveform]")
@click.option("--from", "start", type=options.EXISTING_FILE, help="Fine-tune this purifier or ADM.")
@click.option("--match", type=click.Choice(["aasist", "aasist-l", "rawgat-st"]), help="A detector for a feature loss.")
@options.weights
@click.option("--steps", type=options.COUNT, default=20_000)
@click.option("--batch", "batch_size", type=options.COUNT, default=6)
@click.option("--seed", default=0)
@options.device
@click.option("--out", type=options.PATH, required=True, help="The .safetensors file to write.")
def run_training(
    suite: str | None,
    data: Path | None,
    directories: tuple[Path, ...],
    space: str | None,
    start: Path | None,
    match: str | None,
    weights: Path | None,
    device: str,
    out: Path,
    **values: Unpack[options.TrainingOptions],
) -> None:
    """Train a diffusion purifier. If it is interrupted, the same command resumes it."""
    if not (suite or directories):
        raise UserError("name the speech to train on, with --suite or --audio")
    if data and not suite:
        raise UserError("--data applies to --suite only; give a directory of speech with --audio")
    if weights and not match:
        raise UserError("--weights applies to --match only; name a purifier to fine-tune with --from")
    files = [path for directory in directories for path in list_audio_files(directory)]
    if suite:
        sampled_suite = sample_utterances(load_suite(suite), data, split_names=["train"])
        if "train" not in sampled_suite.splits:
            raise UserError(f"suite {sampled_suite.name} has no train split; give a directory with --audio")
        files += locate_audio(sampled_suite, sampled_suite.list_utterances("train"), data)
    target = select_device(device)
    detector = load_official(match, weights).to(target) if match else None
    loss = train_purifier(files, out, space=space, device=target, start_from=start, feature_detector=detector, **values)
    click.echo(f"Wrote {out}. Held-out loss: {loss:.4f}.")
