"""`dgap-bench suite`: making a suite file from a corpus."""

import re
from pathlib import Path

import click
lazy import tomli_w

from dgap_bench.cli import _options as options
from dgap_bench.utils.errors import UserError
lazy from dgap_bench.audio.discovery import list_audio_files
lazy from dgap_bench.datasets.importers import import_directory_tree, import_table
lazy from dgap_bench.datasets.paths import format_relative_path
lazy from dgap_bench.datasets.splitting import build_suite, split_by_speaker
lazy from dgap_bench.utils.io import check_path_is_new, write_text


@click.command()
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=options.PATH, required=True, help="The .toml file to write. Its stem names the suite.")
@click.option("--data", type=options.DIRECTORY, help="The table's audio directory.  [default: the table's own]")
@click.option("--bonafide-label", type=click.Choice([0, 1]), help="Which of the labels 0 and 1 is bonafide.")
@click.option("--phase", metavar="NAME", help="Keep one phase of an ASVspoof 2021 protocol, such as eval.")
@click.option("--no-speakers", is_flag=True, help="Split by recording, and ignore the corpus's speakers.")
@click.option("--speaker-level", type=options.COUNT, help="Which non-label directory on a path names the speaker.")
@click.option("--calibration", type=options.COUNT, default=100, show_default=True, help="Maximum size per class.")
@click.option("--test", type=options.COUNT, default=200, show_default=True, help="Maximum size per class.")
@click.option("--channel", help="The codec applied after the attack: g711-ulaw, g711-alaw, opus or mp3.")
@click.option("--seed", default=0, show_default=True, help="The seed of the split and of the suite.")
def command(
    source: Path,
    out: Path,
    data: Path | None,
    bonafide_label: int | None,
    phase: str | None,
    no_speakers: bool,
    speaker_level: int | None,
    calibration: int,
    test: int,
    channel: str | None,
    seed: int,
) -> None:
    """Make a suite file from a corpus.

    SOURCE is a protocol, a table of paths and labels, or a directory with subdirectories named by class.
    """
    check_path_is_new(out)
    if source.is_dir():
        root = source
        level = 0 if no_speakers else speaker_level
        recordings = import_directory_tree(root, list_audio_files(root), bonafide_label, level)
    else:
        # ASVspoof keeps its protocols in a directory beside the audio.
        root = data or (source.absolute().parents[1] if "protocols" in source.absolute().parent.name else source.parent)
        recordings = import_table(source, root, list_audio_files(root), bonafide_label, phase)
    for label in ("bonafide", "spoof"):
        if all(recording.label != label for recording in recordings):
            raise UserError(f"{source} has no {label} audio; a suite needs both classes")
    if no_speakers:
        recordings = [recording._replace(speaker="") for recording in recordings]
    splits = split_by_speaker(recordings, {"calibration": calibration, "test": test}, seed)
    suite_name = re.sub(r"[^A-Za-z0-9_.+-]+", "-", out.stem).strip("_.+-") or "suite"
    suite = build_suite(splits, root, name=suite_name, seed=seed, channel=channel)
    fields = suite.model_dump(exclude_unset=True, exclude_none=True)
    write_text(out, tomli_w.dumps(fields | {"data": format_relative_path(fields["data"], str(out.parent.resolve()))}))
    sizes = ", ".join(f"{len(split.bonafide)} + {len(split.spoof)} for {name}" for name, split in suite.splits.items())
    click.echo(f"Wrote {out}: of {len(recordings)} recordings, bonafide + spoof, {sizes}. {suite.description}")
