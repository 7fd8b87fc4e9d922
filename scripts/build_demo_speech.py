# /// script
# requires-python = ">=3.15"
# dependencies = ["av", "click", "numpy", "pyworld==0.3.5", "scipy", "setuptools<81", "torch", "torchaudio"]
# ///
# pyworld imports pkg_resources, which later versions of setuptools drop.
"""Rebuild the demo speech from Debian's Asterisk prompts. dgap_bench/data/demo/README.md gives the commands."""

import csv
import hashlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import click
import numpy as np
import pyworld
import torch
import torchaudio
from numpy.typing import NDArray
from scipy import signal

Waveform = NDArray[np.float64]

SAMPLE_RATE = 16_000
CLIP_SAMPLES = SAMPLE_RATE
FRAME_SAMPLES = 320
# Context on each side of a clip, removed last, so that no clip contains a vocoder's or the codec's transient.
MARGIN_SAMPLES = 5 * FRAME_SAMPLES
MIN_RMS, MAX_RMS = 0.05, 0.12
LABELS = ("bonafide", "spoof")
CLIPS_PER_LABEL = {"calibration": 24, "test": 40, "train": 1000}
VOICES = ("en_US_f_Allison", "fr_CA_f_June", "it_IT_m_Carlo", "ru_RU_f_IvrvoiceRU", "es_MX_f_Allison")
NOT_SPEECH = ("silence/*", "beep*", "*-2tone.*", "confbridge-join.*", "confbridge-leave.*", "tt-monkeys.*")
REPEATED_TAKES = ("vm-minutes.*",)  # in Spanish, the same recording as "minutes"
# A prompt's name selects one of 16 buckets, the same in all languages. Only training uses a prompt for both labels.
BUCKET_COUNT = 16
BUNDLED_BUCKETS = {key: index for index, key in enumerate(itertools.product(("calibration", "test"), LABELS))}


class Excerpt(NamedTuple):
    """One second of `prompt` from sample `start`, with `MARGIN_SAMPLES` of context on each side."""

    prompt: str
    start: int
    with_margins: Waveform


class ClipSource(NamedTuple):
    """One row of sources.csv."""

    utterance: str
    split: str
    label: str
    system: str
    voice: str
    prompt: str
    start: int


def hash_text(text: str) -> int:
    """Return a 32-bit hash of `text` that is the same in every process."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4])


def decode_g722(data: bytes) -> Waveform:
    """Decode the raw G.722 stream `data` to samples in [-1, 1)."""
    decoder = av.AudioCodecContext.create("g722", "r")
    assert isinstance(decoder, av.AudioCodecContext)
    decoder.layout = "mono"
    frames = decoder.decode(av.Packet(data))
    x: Waveform = np.concatenate([frame.to_ndarray()[0] for frame in frames]) / 32768.0
    return x


def make_pcm_frame(x: Waveform) -> av.AudioFrame:
    """Return the waveform `x` as one 16-bit mono frame."""
    frame = av.AudioFrame.from_ndarray(np.round(x * 32768).astype(np.int16)[None], format="s16", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    return frame


def apply_g722(x: Waveform) -> Waveform:
    """Encode and decode `x` with G.722, keeping its length."""
    encoder = av.AudioCodecContext.create("g722", "w")
    assert isinstance(encoder, av.AudioCodecContext)
    encoder.sample_rate, encoder.layout, encoder.format = SAMPLE_RATE, "mono", "s16"
    packets = [*encoder.encode(make_pcm_frame(x)), *encoder.encode(None)]
    return decode_g722(b"".join(map(bytes, packets)))[: len(x)]


def write_flac(path: Path, x: Waveform) -> None:
    """Write `x` to `path` as 16-bit FLAC, with reproducible bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # "bitexact" leaves out the encoder's version, and nothing needs the default padding.
    with av.open(str(path), "w", options={"fflags": "bitexact", "metadata_header_padding": "0"}) as container:
        stream = container.add_stream("flac", rate=SAMPLE_RATE, layout="mono", format="s16")
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(make_pcm_frame(x)), *stream.encode(None)])


def vocode_world(x: Waveform) -> Waveform:
    """Resynthesize `x` with the WORLD vocoder."""
    y: Waveform = pyworld.synthesize(*pyworld.wav2world(x, SAMPLE_RATE), SAMPLE_RATE)
    return y[: len(x)]


MEL_FILTERS = torchaudio.functional.melscale_fbanks(
    513, 0, SAMPLE_RATE / 2, 80, SAMPLE_RATE, mel_scale="slaney"
).T.double()
MEL_PROJECTION = torch.linalg.pinv(MEL_FILTERS) @ MEL_FILTERS


def vocode_griffin_lim(x: Waveform) -> Waveform:
    """Resynthesize `x` from an 80-band mel spectrogram, as a text-to-speech system with no neural vocoder does."""
    window = torch.hann_window(1024, dtype=torch.float64)
    magnitude = torch.stft(torch.from_numpy(x), 1024, 256, window=window, return_complex=True).abs()
    torch.manual_seed(0)
    magnitude = (MEL_PROJECTION @ magnitude).clamp(min=0)
    settings = {"n_fft": 1024, "hop_length": 256, "win_length": 1024, "power": 1, "n_iter": 32, "momentum": 0.99}
    y: Waveform = torchaudio.functional.griffinlim(magnitude, window, length=len(x), rand_init=True, **settings).numpy()
    return y


VOCODERS: dict[str, Callable[[Waveform], Waveform]] = {"world": vocode_world, "griffinlim": vocode_griffin_lim}
# The vocoders treat frequencies below the pitch differently from a microphone.
RUMBLE_FILTER = signal.butter(4, 70, "highpass", fs=SAMPLE_RATE, output="sos")


def postprocess_clip(with_margins: Waveform, rms: float) -> Waveform:
    """Filter rumble, scale to `rms`, apply the codec, trim the margins and remove the offset, for both labels."""
    x = signal.sosfiltfilt(RUMBLE_FILTER, with_margins)
    x = x * rms / x[MARGIN_SAMPLES:-MARGIN_SAMPLES].std()
    if np.abs(x).max() >= 1:
        raise click.ClickException(f"a clip would saturate at an RMS of {rms:.3f}")
    clip = apply_g722(x)[MARGIN_SAMPLES:-MARGIN_SAMPLES]
    return clip - float(clip.mean())


def iter_excerpts(path: Path, prompt: str) -> Iterator[Excerpt]:
    """Yield the disjoint seconds of `prompt`, read from `path`, that are at least 85% speech."""
    x = decode_g722(path.read_bytes())
    power = np.square(x[: len(x) // FRAME_SAMPLES * FRAME_SAMPLES]).reshape(-1, FRAME_SAMPLES).mean(axis=1)
    is_speech = power > power.max() / 1000
    padded = np.pad(x, MARGIN_SAMPLES)
    start = 0
    while start + CLIP_SAMPLES <= len(x):
        if is_speech[start // FRAME_SAMPLES : (start + CLIP_SAMPLES) // FRAME_SAMPLES].mean() >= 0.85:
            yield Excerpt(prompt, start, padded[start : start + CLIP_SAMPLES + 2 * MARGIN_SAMPLES])
            start += CLIP_SAMPLES
        else:
            start += FRAME_SAMPLES


def list_excerpts_by_prompt(voice_directory: Path, buckets: set[int]) -> list[list[Excerpt]]:
    """Return the excerpts of each prompt of `voice_directory` in `buckets`, in a fixed, shuffled order of prompts."""
    speech = (path for path in voice_directory.rglob("*.g722") if not any(map(path.match, NOT_SPEECH + REPEATED_TAKES)))
    paths = {path.relative_to(voice_directory).with_suffix("").as_posix(): path for path in speech}
    prompts = [name for name in paths if hash_text(name) % BUCKET_COUNT in buckets and paths[name].stat().st_size]
    prompts.sort(key=lambda name: hash_text(f"{voice_directory.name}/{name}"))
    return [excerpts for name in prompts if (excerpts := list(iter_excerpts(paths[name], name)))]


def select_excerpts(voice_directory: Path, split: str, label: str) -> list[Excerpt]:
    """Return the excerpts of `voice_directory` for `split` and `label`, in the order of use."""
    if split != "train":
        return [excerpts[0] for excerpts in list_excerpts_by_prompt(voice_directory, {BUNDLED_BUCKETS[split, label]})]
    prompts = list_excerpts_by_prompt(voice_directory, set(range(BUCKET_COUNT)) - set(BUNDLED_BUCKETS.values()))
    return [excerpt for group in itertools.zip_longest(*prompts) for excerpt in group if excerpt]


def write_clips(sounds: Path, split: str, label: str, out: Path) -> Iterator[ClipSource]:
    """Write the clips of `split` and `label` under `out`, from the prompts in `sounds`, and yield their sources."""
    count = CLIPS_PER_LABEL[split]
    excerpts = {voice: iter(select_excerpts(sounds / voice, split, label)) for voice in VOICES}
    # Both labels draw the same levels in the same order.
    levels = np.geomspace(MIN_RMS, MAX_RMS, count)[np.random.default_rng(0).permutation(count)]
    for index, rms, voice, vocoder in zip(range(count), levels, itertools.cycle(VOICES), itertools.cycle(VOCODERS)):
        excerpt = next(excerpts[voice])
        x, system = excerpt.with_margins, label
        if label == "spoof":
            x, system = VOCODERS[vocoder](x), vocoder
        utterance = f"{split}-{index:03}-{voice[:2]}-{system}"
        write_flac(out / label / f"{utterance}.flac", postprocess_clip(x, rms))
        yield ClipSource(utterance, split, label, system, voice, excerpt.prompt, excerpt.start)


def write_sources(directory: Path, rows: list[ClipSource]) -> None:
    """Write `rows` to sources.csv in `directory`."""
    with (directory / "sources.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([ClipSource._fields, *rows])


@click.command()
@click.argument("sounds", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--demo", type=click.Path(path_type=Path), help="Where to write the calibration and test splits.")
@click.option("--train", type=click.Path(path_type=Path), help="Where to write the training part.")
def main(sounds: Path, demo: Path | None, train: Path | None) -> None:
    """Build the demo speech from SOUNDS, the usr/share/asterisk/sounds directory of the unpacked packages."""
    if not (demo or train):
        raise click.UsageError("give --demo, --train or both")
    if missing := [voice for voice in VOICES if not (sounds / voice).is_dir()]:
        raise click.UsageError(f"{sounds} lacks {', '.join(missing)}")
    torch.set_num_threads(1)
    if demo:
        rows = [row for split, label in BUNDLED_BUCKETS for row in write_clips(sounds, split, label, demo / split)]
        write_sources(demo, rows)
    if train:
        write_sources(train, [row for label in LABELS for row in write_clips(sounds, "train", label, train)])


if __name__ == "__main__":
    main()
