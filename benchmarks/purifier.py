"""Measure a purifier on clean, narrowband, noisy and quiet speech of the la19-mini test split."""

from collections.abc import Callable
from pathlib import Path

import click
import torch
from tabulate import tabulate
from torch import Tensor

import dgap_bench as db
from dgap_bench.audio.codecs import apply_codec
from dgap_bench.datasets.locating import locate_audio
from dgap_bench.datasets.suite import load_suite
from dgap_bench.metrics.eer import compute_eer

CONDITIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "clean": lambda x: x,
    "narrowband (G.711)": lambda x: apply_codec(x, "g711-ulaw"),
    "noisy (white, 20 dB)": lambda x: (x + 0.1 * x.std() * torch.randn_like(x)).clamp(-1, 1),
    "quiet (−20 dB)": lambda x: x / 10,
}
LEVELS = (20, 80, 160)


@click.command(help=__doc__)
@click.option("--data", type=Path)
@click.option("--weights", type=Path)
@click.option("--detector", "-m", "name", default="inc-tssdnet", show_default=True)
@click.option("--purifier", default="waveform", show_default=True)
@click.option("--limit", default=48, show_default=True)
@torch.no_grad()
def main(data: Path | None, weights: Path | None, name: str, purifier: str, limit: int) -> None:
    suite, detector, model = load_suite("la19-mini"), db.load_detector(name, weights), db.load_purifier(purifier)
    originals = [db.read_audio(path) for path in locate_audio(suite, suite.list_utterances("test", limit), data)]

    def format_eer(audio: list[Tensor]) -> str:
        scores = [float(detector(x)[0, 1]) for x in audio]
        return f"{compute_eer(scores[:limit], scores[limit:]).eer:.1f}"

    rows = []
    for condition, transform in CONDITIONS.items():
        with db.seeded(0):
            inputs = [transform(x)[None] for x in originals]
            rows.append([condition, format_eer(inputs)])
            for level in LEVELS:
                purified = [model.purify(x, level) for x in inputs]
                ratios = torch.stack([x.norm() / (x - y).norm() for x, y in zip(inputs, purified, strict=True)])
                rows[-1].append(f"{format_eer(purified)} / {20 * ratios.log10().mean():.0f} dB")
    click.echo(tabulate(rows, ["EER (%) / SNR", "not purified", *(f"t = {t}" for t in LEVELS)], tablefmt="github"))


if __name__ == "__main__":
    main()
