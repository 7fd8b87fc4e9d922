"""Parsing the spellings of the two class labels."""

import functools
import re
from collections.abc import Iterable

from dgap_bench.utils.errors import UserError, make_unknown_name_error

BONAFIDE, SPOOF = "bonafide", "spoof"
LABEL_WORDS = {"bonafide": BONAFIDE, "real": BONAFIDE, "genuine": BONAFIDE, "spoof": SPOOF, "fake": SPOOF}
DIGITS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1}
# Separate from LABEL_WORDS: in a file that also has the label spoof, a nontarget trial is bonafide speech.
KALDI_LABELS = {"target": BONAFIDE, "nontarget": SPOOF}


def has_kaldi_labels(cells: Iterable[str]) -> bool:
    """Return whether each of `cells` is `target` or `nontarget`."""
    return all(cell.lower() in KALDI_LABELS for cell in cells)


def parse_kaldi_label(text: str) -> str:
    """Return `bonafide` if `text` is `target`, and `spoof` if it is `nontarget`."""
    if text.lower() not in KALDI_LABELS:
        raise make_unknown_name_error("Kaldi label", text, KALDI_LABELS)
    return KALDI_LABELS[text.lower()]


def parse_label_word(text: str) -> str | None:
    """Return the class that `text` names, or None. Letter case and a separator in "bona fide" are ignored."""
    return LABEL_WORDS.get(re.sub(r"(?<=bona)[\W_]", "", text.strip().lower()))


@functools.lru_cache(maxsize=64)
def parse_label(text: str, bonafide_label: int | None = None) -> str:
    """Return `bonafide` or `spoof` for `text`. `bonafide_label` is the bonafide digit, 0 or 1, as corpora use both."""
    if label := parse_label_word(text):
        return label
    if text not in DIGITS:
        raise make_unknown_name_error("label", text, ["bona-fide", *LABEL_WORDS, "0", "1"])
    if bonafide_label is None:
        raise UserError(f"label {text!r} is ambiguous; say which of 0 and 1 is bonafide with --bonafide-label")
    return BONAFIDE if DIGITS[text] == bonafide_label else SPOOF
