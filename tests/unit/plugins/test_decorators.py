"""The registration decorators."""

import re

import pytest

import dgap_bench as db


@pytest.mark.parametrize("name", ["../up", "a|b", "=1", "", "a:b"])
def test_invalid_name_is_rejected(name):
    with pytest.raises(db.UserError, match=re.escape(repr(name))):
        db.register_defense(name)(type(db.load_defense("qt")))


def test_detector_class_receives_parameters_and_assets(plugin, tmp_path, speech):
    (tmp_path / "offset.txt").write_text("3")
    db.load_plugins(
        plugin("""
        @register_detector("mine", bonafide=0, assets={"file": Asset("offset.txt")})
        class Mine(torch.nn.Module):
            def __init__(self, file, scale: float = 1.0):
                super().__init__()
                self.logits = torch.tensor([float(file.read_text()) * scale, 0])
            def forward(self, x):
                return self.logits.expand(len(x), 2)
    """)
    )
    assert db.load_detector("mine:scale=2")(speech[:1]).tolist() == [[0, 6]]
    with pytest.raises(db.UserError, match="scale"):
        db.load_detector("mine", scale="big")


@pytest.mark.parametrize(("register", "name"), [(db.register_detector, "aasist"), (db.register_purifier, "waveform")])
def test_built_in_name_is_rejected(register, name):
    with pytest.raises(db.UserError, match=name):
        register(name)
