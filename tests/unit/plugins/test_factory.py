"""Errors of the `load_*` functions."""

import re

import pytest
import torch

import dgap_bench as db


@pytest.mark.parametrize(
    ("load", "spec", "identifier"),
    [
        *(
            (load, "unknown", "unknown")
            for load in (db.load_attack, db.load_defense, db.load_detector, db.load_purifier)
        ),
        (db.load_attack, "pgd-linf:stpes=3", "stpes"),
        (db.load_attack, "pgd-linf:steps=many", "steps"),
        (db.load_defense, "qt:bits", "qt:bits"),
        (db.load_defense, "qt:bits=4,bits=5", "bits=5"),
        (db.load_detector, "demo-res:window=0", "window"),
        (db.load_detector, "demo-res:windwo=1", "windwo"),
        (db.load_detector, "missing.pth", "missing.pth"),
        (db.load_purifier, "waveform:steps=0", "steps"),
    ],
)
def test_invalid_spec_is_named(load, spec, identifier):
    with pytest.raises(db.UserError, match=re.escape(identifier)):
        load(spec)


def test_detector_rejects_integer_tensor(detector):
    with pytest.raises(db.UserError, match="int16"):
        detector(torch.zeros(1, 16000, dtype=torch.int16))
