"""Plots and spectrograms as image files in memory."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.typing import NDArray

from dgap_bench.reporting.document import Plot

WIDTH_INCHES = 4.6
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_MARKERS = "os^DvP<X>p*h"  # One per built-in defense. With 7 colors, no pair repeats in 84 rows.
_RC_PARAMS: Any = {
    "axes.prop_cycle": cycler(color=_COLORS * len(_MARKERS), marker=[*_MARKERS] * len(_COLORS)),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "dgap-bench",
    "text.parse_math": False,  # A $ in a user's text is literal.
    "text.usetex": False,
}
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def render_plot(plot: Plot, file_format: str) -> bytes:
    """Return `plot` in `file_format`: svg, pdf or png. The bytes are deterministic."""
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure, buffer = Figure((WIDTH_INCHES, plot.height), layout="constrained"), io.BytesIO()
        plot.draw(figure.subplots())
        figure.savefig(buffer, format=file_format, dpi=150, metadata=_METADATA.get(file_format))
    return buffer.getvalue()


def render_spectrogram(samples: NDArray[np.float32]) -> bytes:
    """Return a PNG of `samples`, of shape (samples,), from 0 to 8 kHz. The fixed scale makes images comparable."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, 256), 512)[:: max(64, len(samples) // 400)]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(512))) + 1e-6)
    buffer = io.BytesIO()
    imsave(buffer, decibels.T, vmin=-60, vmax=30, cmap="magma", origin="lower", format="png")
    return buffer.getvalue()
