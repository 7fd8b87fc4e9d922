"""Fingerprints: which edits change a plugin's key in the store, and which hashes a calibration keeps."""

import ast
import itertools
import json

import pytest

import dgap_bench as db
from dgap_bench.deployment.calibration import BUNDLED_DIRECTORY
from dgap_bench.plugins.fingerprint import fingerprint_detector, fingerprint_plugin, hash_calibrated_detector
from dgap_bench.plugins.source_hashing import hash_syntax_tree

EDITABLE = '''
"""Module."""
import functools
from gains import GAIN

@functools.cache
def get_gain():
    """Function."""
    return GAIN

@register_defense("mine")
class Mine(Defense):
    """Class."""
    offset: float = 0.0
    """Attribute."""

    def transform(self, x):
        """Method."""
        return x * get_gain() + self.offset

@register_detector("mine", window=8000)
def mine(x):
    return load_detector('demo-res')(x) * get_gain()
'''


def edit_documentation(source):
    return source.replace('."""', ', reworded."""  # comment').replace("x * get_gain()", "(x\n*get_gain( ))")


def compute_keys(plugin, source, helper="GAIN = 0.5"):
    plugin(helper, "gains.py")
    db.load_plugins(plugin(source))
    return fingerprint_plugin(db.load_defense("mine")).key, fingerprint_detector(db.load_detector("mine")).key


def test_comments_docstrings_and_formatting_keep_keys(plugin):
    keys = compute_keys(plugin, EDITABLE)
    assert compute_keys(plugin, edit_documentation(EDITABLE), '"""Added."""\nGAIN = .50  # comment') == keys
    assert compute_keys(plugin, EDITABLE.replace('"""Function."""', "").replace("'", '"')) == keys
    assert set(keys).isdisjoint(compute_keys(plugin, EDITABLE.replace("return GAIN", "return -GAIN")))
    assert set(keys).isdisjoint(compute_keys(plugin, EDITABLE, "GAIN = 0.25"))


def test_run_reuses_results_only_after_documentation_edit(run, plugin):
    plugin("GAIN = 0.5", "gains.py")
    sources = (EDITABLE, edit_documentation(EDITABLE), EDITABLE.replace("x * get_gain()", "x / get_gain()"))
    original, reworded, edited = (run("--plugin", plugin(source), "-d", "mine", "-a", "noise") for source in sources)
    assert original.status == reworded.status == edited.status == 0
    assert original.info["units_reused"] < edited.info["units_reused"] < reworded.info["units_reused"]
    assert reworded.info["units_computed"] == 0
    assert original.scores("mine") == reworded.scores("mine") != edited.scores("mine")


def test_swapping_imported_files_changes_source_hash(plugin):
    hashes = set()
    for first, second in itertools.permutations(["from math import sin as f", "from math import cos as f"]):
        plugin(first, "first.py"), plugin(second, "second.py")
        hashes.add(compute_keys(plugin, "import first, second\n" + EDITABLE))
    assert len(hashes) == 2


def test_different_programs_have_different_hashes():
    expressions = ["0", "0.0", "False", "None", "''", "b''", "'0'", "()", "[]", "...", "x[1:]", "x[:1]", "{**x}"]
    expressions += ["{None: x}", "f(x)(y)", "f(x, y)", "f(x=y)", "f'{x=}'", "f'{x = }'", "x - (y - z)", "x - y - z"]
    programs = [f"a = {expression}" for expression in expressions]
    programs += [f"match x:\n case {pattern}: pass" for pattern in ("None", "False", "0", "_")]
    programs += ["if x:\n a\n b", "if x:\n a\nb", "if x:\n a\nelse:\n b", "f'{f()}'", "import a", "lazy import a"]
    programs += ["from . import a", "from .. import a", "def f(*, a=1, b): pass", "def f(*, a, b=1): pass", ""]
    assert len({hash_syntax_tree(ast.parse(program)) for program in programs}) == len(programs)


def test_syntax_tree_hash_is_pinned():
    """If a Python upgrade changes this hash, users' stored results are computed again."""
    assert hash_syntax_tree(ast.parse(EDITABLE)) == "5f4517ff8bdb06433f1c38e1e00020ab521de69c7b9ad94f8969a2e5523e8814"


def test_syntax_tree_hash_handles_deep_expression():
    first, second = (hash_syntax_tree(ast.parse(name + " + x" * 1500)) for name in "ab")
    assert first != second


# Do not edit these sources: the hashes below are what format version 1 recorded for their bytes.
CALIBRATED_PLUGINS = '''
import functools

@functools.cache
def get_gain():
    """Return the gain."""
    return 0.5

@register_defense("gain")
class Gain(Defense):
    def transform(self, x):
        return x * get_gain()

@register_detector("linear", window=8000)
class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.arange(16000.0).view(8000, 2) % 7)
        self.defense = load_defense("qt")

    def forward(self, x):
        return self.defense.transform(x) @ self.weight

@register_detector("energy")
def energy(x):
    return x.square().mean(1).log()
'''
CALIBRATED_COMPOSITES = """
from dgap_bench.defenses.lpf import *

@register_defense("composite")
class Composite(Defense):
    def load(self, device):
        self.stages = [load_defense(name) for name in ("bpf", "ds", "itna", "lpc", "qt", "rs", "wavepurifier")]
        self.gates = [load_defense("dgap", eta=1), load_defense("dgap-plus", eta=1)]

    def transform(self, x):
        return self.stages[0].transform(x)
"""
CALIBRATED_WRAPPER = """
@register_detector("wrapper", window=16000)
class Wrapper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = load_detector("demo-res"), load_detector("demo-inc")

    def forward(self, x):
        return self.first(x) + self.second(x)
"""
PURIFIER_SHA256 = "73a3cf309a0025dcd95b5a9614afefc1f64a982f49f5ba946387c4a1fee9e961"
DETECTOR_KEYS = {
    "linear": "f2bc0805855861786c7aabbd83d9e473ae966b3b850328855871f9661c4c60a7",
    "energy": "9c1697cea18b450bbe716b7123f1438b96ee6fc1794c46e5499b5b0e1d69e7b9",
}
DEFENSE_HASHES = {
    "gain": {"plugin source": "bf50c0d0d877e01c9c8b57bec53069a7539300bc49cc81f9a505926773a43b9b"},
    "composite": {
        "stages.6._purifier.weights": PURIFIER_SHA256,
        "gates.0.probe._purifier.weights": PURIFIER_SHA256,
        "gates.0.fallback._purifier.weights": PURIFIER_SHA256,
        "gates.1.probe._purifier.weights": PURIFIER_SHA256,
        "gates.1.fallback._purifier.weights": PURIFIER_SHA256,
        "plugin source": "976120f6608d8a6efbe25562b2e91fb0b0397cd036cd733cdce23342b3bed61b",
    },
}


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize(("detector_name", "defense_name"), [("linear", "gain"), ("energy", "composite")])
def test_stored_calibration_of_unchanged_plugins_loads(plugin, tmp_path, format_version, detector_name, defense_name):
    fields = json.loads((BUNDLED_DIRECTORY / "demo-res-none.json").read_text())
    if format_version == 1:
        del fields["normalization"], fields["conditions"]
    fields |= {"format_version": format_version, "detector": detector_name, "defense": defense_name, "parameters": {}}
    fields |= {"detector_key": DETECTOR_KEYS[detector_name], "defense_assets": DEFENSE_HASHES[defense_name]}
    (path := tmp_path / "calibration.json").write_text(json.dumps(fields))
    db.load_plugins(plugin(CALIBRATED_PLUGINS), plugin(CALIBRATED_COMPOSITES, "composites.py"))
    detector = db.load_detector(detector_name)
    assert db.load_screener(detector, defense_name, calibration=path).calibration.defense == defense_name

    db.load_plugins(plugin(CALIBRATED_PLUGINS + "A = 1"), plugin(CALIBRATED_COMPOSITES + "A = 1", "composites.py"))
    for options in ({}, {"detector": db.load_detector(detector_name)}):
        with pytest.raises(db.UserError, match=path.name):
            db.load_defense(defense_name, calibration=path, **options)


def test_calibration_hash_of_wrapped_built_in_detectors_is_pinned(plugin):
    """This hash covers the attribute names of `Detector` and of its network."""
    db.load_plugins(plugin(CALIBRATED_WRAPPER))
    expected = "854b3e00fd88aba10323be58f0fe2d4fe8952e45b14eca6665db34234fac51ce"
    assert hash_calibrated_detector(db.load_detector("wrapper")) == expected
