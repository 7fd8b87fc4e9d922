"""Building plugins from their names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast, get_args

import pydantic
import torch

from dgap_bench.core.attack import Attack
from dgap_bench.core.plugin import Plugin, check_parameters
from dgap_bench.core.probing import make_test_signal
from dgap_bench.core.purifier import DiffusionPurifier, Purifier, get_default_steps
from dgap_bench.datasets.paper import load_paper
from dgap_bench.detectors import trained
from dgap_bench.detectors.base import Detector, Precision
from dgap_bench.detectors.official import OFFICIAL_DETECTORS, load_official, make_checkpoint_hint
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS
from dgap_bench.plugins.detector import BUILT_IN_DETECTORS
from dgap_bench.plugins.detector_checks import InvalidDetectorError
from dgap_bench.plugins.registry import PluginKind, get_entries, get_entry
from dgap_bench.plugins.spec import HUGGING_FACE_PREFIX, PluginSpec
from dgap_bench.utils.checkpoints import CHECKPOINT_SUFFIXES
from dgap_bench.utils.devices import select_device
from dgap_bench.utils.errors import UserError, convert_validation_error, format_error, make_unknown_name_error
from dgap_bench.utils.paths import get_weights_directory
lazy from dgap_bench.detectors.huggingface import HuggingFaceNetwork

_WINDOW_FIELD = {"window": (pydantic.PositiveInt, ...)}


def load_detector(
    name: str | Path,
    weights: str | Path | None = None,
    *,
    backend: str | None = None,
    precision: Precision = "float32",
    device: str | torch.device = "cpu",
    **parameters: Any,
) -> Detector:
    """Return the detector `name` on `device`: NAME[:KEY=VALUE,...], hf:NAME, or a file from `train detector`.

    `weights` is the directory of the official checkpoints, or one checkpoint. `backend` is "optimized" (the default) or
    "reference" (plain, trainable PyTorch) for a built-in network, and one of the `parameters` of any other detector.
    Every detector takes the parameter `window`, its input length in samples. `precision` has no effect.
    """
    name, parameters = _parse_spec(str(name), parameters)
    is_registered, is_hugging_face = name in get_entries("detector"), name.startswith(HUGGING_FACE_PREFIX)
    if precision not in get_args(Precision):
        raise make_unknown_name_error("precision", precision, get_args(Precision))
    if backend is not None and (is_registered or is_hugging_face):
        parameters["backend"] = backend
    window = None
    if "window" in parameters:
        window = check_parameters(name, _WINDOW_FIELD, {"window": parameters.pop("window")})["window"]
    if name in OFFICIAL_DETECTORS:
        options = check_parameters(name, {"checkpoint": (pydantic.FilePath, ...), **_WINDOW_FIELD}, parameters)
        detector = load_official(name, options.get("checkpoint", weights), backend=backend)
    elif name in trained.BUNDLED_DETECTORS or (not is_registered and Path(name).is_file()):
        check_parameters(name, _WINDOW_FIELD, parameters)
        detector = trained.load_trained(trained.BUNDLED_DETECTORS.get(name, Path(name)), backend=backend)
    elif is_hugging_face:
        options = check_parameters(name, {"bonafide": (str, ...), "revision": (str, ...), **_WINDOW_FIELD}, parameters)
        model_name = name.removeprefix(HUGGING_FACE_PREFIX)
        network = HuggingFaceNetwork(model_name, options.get("bonafide"), options.get("revision"))
        detector = Detector(network, name=name, window=None)
    elif not is_registered and Path(name).suffix in CHECKPOINT_SUFFIXES:
        raise UserError(f"{name}: no such file. {make_checkpoint_hint(Path(name))}")
    else:
        detector = get_entry("detector", name, (*BUILT_IN_DETECTORS, "hf:NAME")).factory.build(parameters)
    detector.settings, detector.precision = parameters, precision
    if window:
        _set_window(detector, window)
    return detector.to(select_device(str(device)))


def load_attack(name: str, **parameters: Any) -> Attack:
    """Return the attack `name` (NAME or NAME:KEY=VALUE,...) with `parameters`."""
    return cast(Attack, build_plugin("attack", *_parse_spec(name, parameters)))


def load_purifier(name: str | Path, **parameters: Any) -> Purifier:
    """Return the purifier `name` (NAME[:KEY=VALUE,...], or the path of its weights) with `parameters`."""
    name, parameters = _parse_spec(resolve_purifier_path(str(name)), parameters)
    if name in BUNDLED_PURIFIERS or (name not in get_entries("purifier") and Path(name).is_file()):
        weights = BUNDLED_PURIFIERS.get(name, Path(name))
        defaults = {"weights": weights, "steps": get_default_steps(weights)}
        return _construct_plugin("purifier", DiffusionPurifier, defaults | parameters)
    cls: type[Purifier] = get_entry("purifier", name, (*BUNDLED_PURIFIERS, "the path of a purifier's file")).factory
    return _construct_plugin(name, cls, parameters)


def build_plugin(kind: PluginKind, name: str, parameters: Mapping[str, Any]) -> Any:
    """Return the registered plugin `name` of `kind`, built from exactly these `parameters`."""
    return _construct_plugin(name, get_entry(kind, name).factory, parameters)


def resolve_purifier_path(text: str, weights: str | Path | None = None) -> str:
    """Return the purifier spec `text`. If its file does not exist, substitute the one in the directory `weights`."""
    name = PluginSpec.parse(text).name
    if name in BUNDLED_PURIFIERS or name in get_entries("purifier") or os.path.isfile(name):  # noqa: PTH113
        return text
    # Only for a name with no directory, or the paper's: another file with a missing file's name may be unrelated.
    path = get_weights_directory(weights) / Path(name).name
    if path.name in (name, load_paper().purifier) and os.path.isfile(path):  # noqa: PTH113
        return text.replace(name, str(path), 1)
    if path.name == load_paper().purifier:
        raise UserError(f"{path}, the paper's purifier, is missing; get it with `dgap-bench fetch purifier`")
    return text


def _parse_spec(text: str, overrides: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    name, parameters = PluginSpec.parse(text)
    return name, {**parameters, **overrides}


def _set_window(detector: Detector, window: int) -> None:
    detector.window = window
    try:
        with torch.no_grad():
            detector(make_test_signal())
    except InvalidDetectorError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        cause = format_error(error)[:200]
        raise UserError(f"{detector.name} cannot read a window of {window} samples: {cause}") from error


def _construct_plugin[T: Plugin](name: str, cls: type[T], parameters: Mapping[str, Any]) -> T:
    with convert_validation_error(name):
        return cls(**cls.validate_parameters(name, parameters))
