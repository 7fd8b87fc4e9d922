"""Subclasses of `Gate`."""

import dgap_bench as db


def test_defend_uses_overridden_gate_score(detector, speech):
    class OffsetGate(type(db.load_defense("dgap", eta=0))):
        def score(self, detector, x):
            return super().score(detector, x) - 100

    assert db.defend(detector, OffsetGate(eta=99))(speech[:1])[0, 1] == detector(speech[:1])[0, 1] - 100
