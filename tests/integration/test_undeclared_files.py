"""A change to a file that a plugin reads without declaring it invalidates the stored results."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import dgap_bench as db
from dgap_bench.plugins.registry import unregister_plugin_files

PLUGIN = """
import functools, os, subprocess, tempfile
from pathlib import Path
import numpy as np
import safetensors.torch
DIRECTORY = Path(__file__).parent / "data"

{decorator}
def read_factor():
    {body}

@register_defense("{name}")
class Gain(Defense):
    def transform(self, x):
        return x * float(read_factor())
"""
READ_TEXT = "return (DIRECTORY / 'factor.txt').read_text()"
READERS = {
    "text": READ_TEXT,
    "numpy": "return np.load(DIRECTORY / 'factor.npy')",
    "torch": "return torch.load(DIRECTORY / 'factor.pt')",
    "native": "return safetensors.safe_open(DIRECTORY / 'factor.safetensors', 'pt').get_tensor('weight')",
    "indirect": "layer = torch.nn.Linear(1, 1, False)"
    "; safetensors.torch.load_model(layer, DIRECTORY / 'factor.safetensors'); return layer.weight",
    "subprocess": "return subprocess.check_output(['cat', DIRECTORY / 'factor.txt'])",
    "exists": "return 0.2 if (DIRECTORY / 'new').exists() else 0.5",
    "isfile": "return 0.2 if os.path.isfile(f'{DIRECTORY}/new') else 0.5",
    "missing": "try: return open(DIRECTORY / 'new').close() or 0.2\n    except OSError: return 0.5",
    "glob": "return 1 / len(list(DIRECTORY.glob('*')))",
}
WRITERS = {
    "temporary": "with tempfile.TemporaryDirectory() as d: np.save(f'{d}/a.npy', 0.5); return np.load(f'{d}/a.npy')",
    "fixed-name": "(path := DIRECTORY / 'scratch-1').write_text(os.urandom(8).hex()); return bool(path.read_text())",
    "native": "torch.save(os.urandom(8).hex(), path := f'{DIRECTORY}/scratch-2'); return bool(torch.load(path))",
    "subprocess": "subprocess.run(['tee', path := DIRECTORY / 'scratch-3'], input=b'1'); return path.read_text()",
    "log": "print('called', file=(log := open(DIRECTORY / 'scratch-4', 'a'))); return log.close() or 0.5",
}


def make_source(body, decorator="", name="gain"):
    return PLUGIN.format(body=body, decorator=decorator, name=name)


def write_factor(directory, factor):
    directory.mkdir(exist_ok=True)
    (directory / "factor.txt").write_text(str(factor))
    np.save(directory / "factor.npy", factor)
    torch.save(torch.tensor(factor), directory / "factor.pt")
    save_file({"weight": torch.tensor([[factor]])}, directory / "factor.safetensors")


@pytest.fixture
def evaluate(tiny, tmp_path):
    def evaluate(*plugins, defenses=("gain",), detector="demo-res"):
        options = {"attacks": [], "limit": 1, "store": tmp_path / "store", "jobs": 1, "progress": False}
        return db.evaluate(tiny, detectors=[detector], defenses=defenses, plugins=plugins, **options)

    write_factor(tmp_path / "data", 0.5)
    return evaluate


def assert_all_scores_differ(first, second):
    assert not first.failed and not second.failed
    assert first.scores and not set(first.scores) & set(second.scores)


@pytest.mark.parametrize(("decorator", "names"), [("", list(READERS)), ("@functools.cache", ["text", "native"])])
def test_changed_file_invalidates_results(evaluate, plugin, tmp_path, decorator, names):
    files = [plugin(make_source(READERS[name], decorator, name), f"read_{name}.py") for name in names]
    first = evaluate(*files, defenses=names)
    assert evaluate(*files, defenses=names).info.units_computed == 0
    write_factor(tmp_path / "data", 0.2)
    (tmp_path / "data" / "new").touch()
    assert_all_scores_differ(first, evaluate(*files, defenses=names))


def test_file_cached_by_detector_during_planning_invalidates_results(evaluate, plugin, tmp_path):
    detector = "register_detector('mine')(lambda x: x.std(1) * float(read_factor()))"
    file = plugin(make_source(READ_TEXT, "@functools.cache") + detector)
    first = evaluate(file, defenses=["none"], detector="mine")
    write_factor(tmp_path / "data", 0.2)
    assert_all_scores_differ(first, evaluate(file, defenses=["none"], detector="mine"))


def test_copied_plugin_does_not_reuse_results_of_original(evaluate, plugin, tmp_path):
    file = plugin(make_source(READ_TEXT))
    first = evaluate(file)
    unregister_plugin_files()
    (tmp_path / "copy").mkdir()
    write_factor(tmp_path / "copy" / "data", 0.2)
    assert_all_scores_differ(first, evaluate(shutil.copy(file, tmp_path / "copy")))


def test_stale_cache_in_same_process_fails_with_file_name(evaluate, plugin, tmp_path):
    assert not evaluate(plugin(make_source(READ_TEXT, "@functools.cache"))).failed
    write_factor(tmp_path / "data", 0.2)
    assert str(tmp_path / "data" / "factor.txt") in evaluate().failed[0].error


def test_plugin_output_files_are_not_dependencies(evaluate, plugin, tmp_path):
    files = [plugin(make_source(body, name=name), f"write_{name}.py") for name, body in WRITERS.items()]
    assert not evaluate(*files, defenses=list(WRITERS)).failed
    for path in (tmp_path / "data").glob("scratch-*"):
        path.unlink()
    assert evaluate(*files, defenses=list(WRITERS)).info.units_computed == 0
