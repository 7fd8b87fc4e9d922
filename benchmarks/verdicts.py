"""The verdicts of a bundled calibration on genuine and spoofed speech, as it is and after edits.

python -P benchmarks/verdicts.py PROTOCOL AUDIO_DIRECTORY --ids IDS -m aasist -d dgap
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from pathlib import Path

import click
import numpy as np
import torch
from scipy import signal
from scipy.io import wavfile
from torch import Tensor
from torch.nn import functional as F

from dgap_bench import SAMPLE_RATE, load_detector, load_screener, read_audio
from dgap_bench.audio import PCM_SCALE
from dgap_bench.audio.edits import apply_gain, trim_silence
from dgap_bench.utils.paths import PACKAGE_DATA

PADDING = round(0.9 * SAMPLE_RATE)


def downmix_inverted_stereo(x: Tensor) -> Tensor:
    """Return what `read_audio` makes of a 16-bit WAV file with the channels `x` and -0.99 `x`."""
    file = BytesIO()
    wavfile.write(file, SAMPLE_RATE, (PCM_SCALE * torch.stack([x, -0.99 * x], 1)).round().short().numpy())
    return read_audio(file)


EDITS: dict[str, Callable[[Tensor], Tensor]] = {
    "as it is": lambda x: x,
    "-20 dB": lambda x: apply_gain(x, -20),
    "-30 dB": lambda x: apply_gain(x, -30),
    "trimmed": trim_silence,
    "padded with zeros": lambda x: F.pad(x, (PADDING, PADDING)),
    "trimmed, then padded": lambda x: F.pad(trim_silence(x), (PADDING, PADDING)),
    "inverted stereo": downmix_inverted_stereo,
    "looped 3 times": lambda x: x.repeat(3),
    "60 s of zeros appended": lambda x: F.pad(x, (0, 60 * SAMPLE_RATE)),
}


def iter_non_speech() -> Iterator[Tensor]:
    """Yield 4 s of silence, and of several noises and tones, steady and pulsed, at two levels."""
    time = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE
    white = np.random.default_rng(0).standard_normal(len(time))
    phase = 2 * np.pi * time
    tones = [np.sin(100 * phase), np.sin(440 * phase), np.sin(697 * phase) + np.sin(1209 * phase)]
    tones += [signal.sawtooth(120 * phase), signal.chirp(time, 100, 4, 4000)]
    yield torch.zeros(len(time))
    for sound in (white, signal.lfilter([1], [1, -0.99], white), *tones):
        for envelope in (1, time % 0.5 < 0.25):
            x = torch.tensor(envelope * sound / np.abs(sound).max(), dtype=torch.float32)
            yield from (apply_gain(x, -6), apply_gain(x, -40))


@click.command()
@click.argument("protocol", type=click.Path(exists=True, path_type=Path))
@click.argument("audio_directory", type=click.Path(exists=True, path_type=Path))
@click.option("--ids", type=click.Path(exists=True, path_type=Path), help="Utterance ids.  [default: the protocol's]")
@click.option("--count", default=100, help="The first this many of each class.")
@click.option("--detector", "-m", default="aasist")
@click.option("--defense", "-d", default="none")
@click.option("--edit", "edits", type=click.Choice(list(EDITS)), multiple=True, help="Repeats.  [default: all]")
def main(
    protocol: Path, audio_directory: Path, ids: Path | None, count: int, detector: str, defense: str, edits: list[str]
) -> None:
    """Print the percentages of bonafide / unsure / spoof verdicts. PROTOCOL has the layout of ASVspoof 2019."""
    screener = load_screener(load_detector(detector), defense)

    def format_verdicts(waveforms: Iterable[Tensor]) -> str:
        counts = Counter(screener(x, seed=0).verdict for x in waveforms)
        return " / ".join(f"{100 * counts[name] / counts.total():.0f}" for name in ("bonafide", "unsure", "spoof"))

    labels = {fields[1]: fields[4] for fields in map(str.split, protocol.read_text().splitlines())}
    utterances = ids.read_text().split() if ids else list(labels)
    classes = [[name for name in utterances if labels[name] == label][:count] for label in ("bonafide", "spoof")]
    waveforms = [[read_audio(audio_directory / f"{name}.flac") for name in names] for names in classes]
    click.echo(f"| {detector}, {defense} | genuine | spoofs |\n|---|---|---|")
    for name in edits or EDITS:
        click.echo(f"| {name} | {' | '.join(format_verdicts(map(EDITS[name], group)) for group in waveforms)} |")
    demo_files = sorted((PACKAGE_DATA / "demo/test/bonafide").iterdir())
    click.echo(f"| the demo's genuine clips | {format_verdicts(map(read_audio, demo_files))} | |")
    click.echo(f"| silence, noise and tones | | {format_verdicts(iter_non_speech())} |")


if __name__ == "__main__":
    main()
