"""Windows paths, and file systems with no writable directory."""

import os
import subprocess
import sys

import pytest
from numba.core.caching import CacheImpl

from dgap_bench.detectors.optimized.cpu.vectors import entry_point
from dgap_bench.plugins.spec import PluginSpec


@pytest.mark.parametrize(
    "path", [r"C:\models\a.pt", "d:/models/lr=1/a.pt", "C:a.pt", r"\\?\C:\a.pt", r"\\server\share\a.pt"]
)
def test_spec_keeps_windows_path_intact(path):
    assert PluginSpec.parse(path) == (path, {})
    assert PluginSpec.parse(f"{path}:window=8000") == (path, {"window": "8000"})
    assert PluginSpec.parse(f"hf:{path},window=8000") == (f"hf:{path}", {"window": "8000"})
    assert PluginSpec.parse(f"aasist:checkpoint={path},window=8000") == (
        "aasist",
        {"checkpoint": path, "window": "8000"},
    )
    assert PluginSpec.parse(f"q:purifier={path}:steps=2") == ("q", {"purifier": f"{path}:steps=2"})


def test_kernel_compiles_without_cache_directory(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    assert entry_point(lambda value: value + 1)(1) == 2


def test_art_imports_when_its_data_directory_cannot_be_created(tmp_path):
    (tmp_path / ".art").touch()  # unlike a permission, a file also blocks root
    script = "import dgap_bench.core.art_imports, art; print(art.config.ART_DATA_PATH)"
    environment = os.environ | {"HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-P", "-c", script], env=environment, capture_output=True, text=True)
    assert (result.stdout.strip(), result.stderr) == (str(tmp_path / ".art" / "data"), "")
