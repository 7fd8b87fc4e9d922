"""`dgap-bench train detector`."""

import re
from pathlib import Path
from typing import Literal, Unpack

import click

from dgap_bench.cli import _options as options
lazy from dgap_bench.audio.discovery import list_audio_files
lazy from dgap_bench.detectors.trained import TssdnetConfig
lazy from dgap_bench.training.detector import train_detector
lazy from dgap_bench.utils.devices import select_device


def _parse_widths(context: click.Context, option: click.Parameter, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]*(,[1-9][0-9]*)+", text):
        raise click.BadParameter(f"{text!r} is not two or more positive numbers, such as 8,16")
    return tuple(map(int, text.split(",")))


@click.command("detector", context_settings={"show_default": True})
@click.option("--bonafide", type=options.DIRECTORY, required=True, help="A directory of bonafide speech.")
@click.option("--spoof", type=options.DIRECTORY, required=True, help="A directory of spoofed speech.")
@click.option("--block", type=click.Choice(["res", "inc"]), required=True, help="Res-TSSDNet's or Inc-TSSDNet's.")
@click.option("--out", type=options.FILE, required=True, help="The .safetensors file. Its stem names the detector.")
@click.option(
    "--widths",
    default="8,16,16,32,32",
    callback=_parse_widths,
    help="Channels of the first layer and of each block. The official networks have 16,32,64,128,128.",
)
@click.option("--window", type=options.COUNT, default=16_000, help="Samples that the detector scores.")
@click.option("--crop", type=options.COUNT, default=8_000, help="Samples per training example.")
@click.option("--steps", type=options.COUNT, default=1_000, help="Optimizer steps.")
@click.option("--batch", "batch_size", type=click.IntRange(min=2), default=16, help="Half of each label.")
@click.option("--seed", default=0, help="Seeds the weights and the examples.")
@options.device
def run_training(
    bonafide: Path,
    spoof: Path,
    block: Literal["res", "inc"],
    out: Path,
    widths: tuple[int, ...],
    window: int,
    crop: int,
    device: str,
    **values: Unpack[options.TrainingOptions],
) -> None:
    """Train a small TSSDNet detector. Repeat an interrupted command to resume it."""
    if out.suffix != ".safetensors":
        raise click.BadParameter(f"{out} must end in .safetensors", param_hint="--out")
    files = list_audio_files(bonafide), list_audio_files(spoof)
    config = TssdnetConfig(block=block, widths=widths, window=window)
    held_out = train_detector(*files, out, config, crop_length=crop, device=select_device(device), **values)
    click.echo(f"{out}: EER {held_out.eer:.1f}% and loss {held_out.loss:.4f} on {held_out.file_count} held-out files")
