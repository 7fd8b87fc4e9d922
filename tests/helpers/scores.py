"""Hypothesis strategies for scores, and a brute-force oracle for error rates."""

import math
from fractions import Fraction

from hypothesis import strategies as st

TIED_SCORES = st.lists(st.integers(-3, 3).map(float), min_size=1, max_size=12)
SCORES = TIED_SCORES | st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=12)


def compute_exact_rates(bonafide, spoof):
    """Return the exact (false-reject rate, false-accept rate) at every threshold."""
    return [
        (Fraction(sum(b < t for b in bonafide), len(bonafide)), Fraction(sum(s >= t for s in spoof), len(spoof)))
        for t in [*sorted({*bonafide, *spoof}), math.inf]
    ]
