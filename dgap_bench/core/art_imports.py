"""ART's classes, imported without the side effect on logging, and with no need for a writable directory."""

import logging.config
import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from unittest import mock


def _import_art_config() -> None:
    """Import `art.config` before ART does. Its last statement creates a data directory, and raises if it cannot."""
    package = find_spec("art")
    spec = package and PathFinder.find_spec("art.config", package.submodule_search_locations)
    if spec and spec.loader and spec.name not in sys.modules:
        module = sys.modules[spec.name] = module_from_spec(spec)
        vars(module)["ART_DATA_PATH"] = os.path.expanduser("~/.art/data")  # noqa: PTH111 (pathlib raises with no home)
        with suppress(OSError):
            spec.loader.exec_module(module)


logging.getLogger("art").addHandler(logging.NullHandler())
_import_art_config()

# On import, ART calls dictConfig, which closes every handler that the user has set up.
with mock.patch.object(logging.config, "dictConfig"):
    from art.defences.preprocessor.preprocessor import Preprocessor, PreprocessorPyTorch
    from art.estimators.classification import PyTorchClassifier

vars(sys.modules["art"])["config"] = sys.modules["art.config"]  # The import system binds only what it loads.

__all__ = ["Preprocessor", "PreprocessorPyTorch", "PyTorchClassifier"]
