"""Paths in suite files."""

import ntpath
from types import SimpleNamespace

import pytest

from dgap_bench.datasets import paths
from dgap_bench.utils.errors import UserError


def test_windows_paths_across_drives(monkeypatch):
    monkeypatch.setattr(paths, "os", SimpleNamespace(path=ntpath))
    assert paths.format_relative_path(r"D:\corpus\audio", r"C:\suites") == "D:/corpus/audio"
    assert paths.format_relative_path(r"C:\corpus\audio", r"c:\suites") == "../corpus/audio"
    directories = [r"D:\corpus\audio\real", r"D:\corpus\audio\fake"]
    assert paths.find_common_directory(r"C:\tables", directories) == r"D:\corpus\audio"
    assert paths.find_common_directory(r"D:\corpus", directories) == r"D:\corpus"
    with pytest.raises(UserError, match="drives c: and d:"):
        paths.find_common_directory(r"C:\real", [r"C:\real", r"D:\fake"])
