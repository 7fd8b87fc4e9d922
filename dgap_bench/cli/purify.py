"""`dgap-bench purify`."""

from pathlib import Path
from typing import Unpack

import click
lazy import torch

from dgap_bench.cli import _options as options
from dgap_bench.cli._files import DefenseOptions, find_audio_files, load_selection, process_files
from dgap_bench.utils.errors import UserError
lazy from dgap_bench import Defense, load_defense
lazy from dgap_bench.audio.writing import write_audio
lazy from dgap_bench.core.defended import validate_defended_audio
lazy from dgap_bench.deployment.noise import seeded_by_audio
lazy from dgap_bench.utils.devices import select_device


@click.command()
@click.argument("source", metavar="IN", type=options.PATH)
@click.argument("destination", metavar="OUT", type=options.PATH)
@click.option("--defense", "-d", required=True, help="NAME, or NAME:KEY=VALUE,...")
@click.option("--detector", "-m", help="The detector, for a defense that queries one.")
@options.single_defense
@click.option("--overwrite", is_flag=True, help="Replace files in OUT.")
def purify_files(
    source: Path, destination: Path, seed: int | None, overwrite: bool, **values: Unpack[DefenseOptions]
) -> None:
    """Apply a defense to a file, or to all the audio in a directory. The result is 16 kHz mono."""
    output_paths = {file: _get_output_path(file, source, destination) for file in find_audio_files(source)}
    for path in output_paths.values():
        if path.exists() and not overwrite:
            raise UserError(f"{path} already exists; choose another OUT, or pass --overwrite")
    if len(set(output_paths.values())) < len(output_paths):
        raise UserError(f"two files of {source} would get the same name in {destination}; rename one")
    detector, name, arguments = load_selection(values)
    defense = load_defense(name, detector=detector, **arguments).to(select_device(values["device"]))
    if type(defense).transform is Defense.transform:
        raise UserError(f"{type(defense).__name__} acts on scores, and outputs no audio; use `dgap-bench score`")

    def purify_file(path: Path, x: torch.Tensor) -> None:
        with torch.no_grad(), seeded_by_audio(x, seed):
            purified = validate_defended_audio(defense.transform(x[None].to(defense.device)), x[None])
        write_audio(output_paths[path], purified[0])
        click.echo(output_paths[path])

    process_files(output_paths, purify_file)


def _get_output_path(file: Path, source: Path, destination: Path) -> Path:
    if not (source.is_dir() or destination.is_dir()):
        return destination
    path = destination / (file.relative_to(source) if source.is_dir() else file.name)
    # A lossy codec would act as a second defense.
    return path if path.suffix.lower() in (".wav", ".flac") else path.with_name(f"{path.name}.flac")
