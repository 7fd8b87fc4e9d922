"""Reading training audio, and splitting off the held-out files."""

import math
from collections.abc import Collection
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from dgap_bench.audio.reading import read_audio


def read_and_split(files: Collection[Path], max_held_out: int) -> tuple[list[Tensor], list[Tensor]]:
    """Return the held-out waveforms (the first tenth of `files`, at most `max_held_out`) and the training ones."""
    waveforms = [read_audio(path) for path in tqdm(files, "reading", unit="file", leave=False)]
    held_out_count = min(max_held_out, math.ceil(len(waveforms) / 10))
    return waveforms[:held_out_count], waveforms[held_out_count:]
