"""Code that `score` and `purify` share, to apply one defense to each of the user's audio files."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click
lazy from torch import Tensor

from dgap_bench.audio.discovery import list_audio_files
from dgap_bench.cli._options import LoadOptions
from dgap_bench.utils.errors import UserError, format_error, log
lazy from dgap_bench import load_detector, load_plugins, read_audio
lazy from dgap_bench.deployment.calibration import Calibration


class DefenseOptions(LoadOptions):
    """The values of the options that select one detector and one defense."""

    detector: str | None
    defense: str | None
    calibration: Path | None


class Selection(NamedTuple):
    """The loaded detector or None, and the name and keyword arguments that load its defense."""

    detector: Any
    defense: str
    arguments: dict[str, Any]


def load_selection(values: DefenseOptions) -> Selection:
    """Load the plugins and the detector that `values` name. The defense defaults to the calibration's."""
    load_plugins(*values["plugins"])
    name, calibration = values["detector"], values["calibration"]
    defense = values["defense"] or (Calibration.read(calibration).defense if calibration else "none")
    detector = load_detector(name, values["weights"], device=values["device"]) if name else None
    purifier = {"purifier": values["purifier"]} if values["purifier"] else {}
    return Selection(detector, defense, {"calibration": calibration, **purifier})


def find_audio_files(path: Path) -> list[Path]:
    """Return `[path]`, or the audio files under it if it is a directory."""
    files = list_audio_files(path) if path.is_dir() else [path]
    if not files:
        raise UserError(f"{path} contains no audio files")
    return files


def process_files(files: Iterable[Path], process_file: Callable[[Path, Tensor], None]) -> None:
    """Call `process_file(path, waveform)` on all `files`. Report any that fail, and then exit with an error code."""
    exit_code = 0
    for path in files:
        try:
            process_file(path, read_audio(path))
        except OSError:  # the output is closed or full, which is not specific to this file
            raise
        except Exception as error:
            log.debug("%s failed:", path, exc_info=True)
            exit_code = max(exit_code, 2 if isinstance(error, UserError) else 1)
            error_with_path = error if str(path) in str(error) else UserError(f"{path}: {format_error(error)}")
            click.echo(f"Error: {format_error(error_with_path)}", err=True)
    if exit_code:
        raise SystemExit(exit_code)
