"""Loading a defense with the parameters that are calibrated for a detector."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dgap_bench.core.defense import Defense, Model
from dgap_bench.datasets.paper import load_paper
from dgap_bench.deployment.calibration import Calibration, find_bundled_calibration
from dgap_bench.detectors.base import Detector
from dgap_bench.detectors.official import OFFICIAL_DETECTORS
from dgap_bench.plugins.factory import build_plugin
from dgap_bench.plugins.fingerprint import hash_calibrated_defense, hash_calibrated_detector
from dgap_bench.plugins.registry import get_entry
from dgap_bench.plugins.spec import PluginSpec, format_parameters, to_jsonable
from dgap_bench.utils.devices import get_device
from dgap_bench.utils.errors import UserError


def load_defense(
    name: str, *, detector: Model | None = None, calibration: str | Path | None = None, **parameters: Any
) -> Defense:
    """Return the defense `name` (NAME or NAME:KEY=VALUE,...) with `parameters`, bound to `detector` if one is given.

    Parameters that are fitted to a detector come from the file `calibration`, or else from the bundled calibration
    for that detector's checkpoint.
    """
    name, inline_parameters = PluginSpec.parse(name)
    parameters = {**inline_parameters, **parameters}
    cls: type[Defense] = get_entry("defense", name).factory
    overrides = to_jsonable(cls.validate_parameters(name, parameters))
    if calibration is not None:
        defense = _build_calibrated(name, overrides, detector, Calibration.read(Path(calibration)), str(calibration))
    elif published := _get_published_parameters(name, overrides, detector):
        defense = build_plugin("defense", name, published | overrides)
    elif set(cls.fitted) - set(overrides):
        bundled = _get_bundled_calibration(name, overrides, detector)
        defense = _build_calibrated(name, overrides, detector, bundled, "the bundled calibration")
    else:
        defense = build_plugin("defense", name, parameters)
    return defense if detector is None else defense.bind(detector).to(get_device(detector))


def _get_detector_key(detector: Model | None) -> str | None:
    return hash_calibrated_detector(detector) if isinstance(detector, Detector) else None


def _get_published_parameters(name: str, overrides: Mapping[str, Any], detector: Model | None) -> dict[str, Any]:
    """Return the paper's parameters for its purifier and an official checkpoint, unless `overrides` differ."""
    if not (isinstance(detector, Detector) and detector.checkpoint and detector.name in OFFICIAL_DETECTORS):
        return {}
    published = load_paper().get_setting(detector.name, name, overrides.get("purifier"))
    is_official = detector.checkpoint.git_blob == OFFICIAL_DETECTORS[detector.name].git_blob
    agrees = all(overrides.get(key, value) == value for key, value in published.items())
    return published if is_official and agrees else {}


def _get_bundled_calibration(name: str, overrides: Mapping[str, Any], detector: Model | None) -> Calibration:
    if detector is None:
        raise UserError(f"{name} is fitted to one detector; name it with -m, or with detector=... in Python")
    if calibration := find_bundled_calibration(name, _get_detector_key(detector), overrides):
        return calibration
    label = getattr(detector, "name", "DETECTOR")
    spec = f"{name}:{format_parameters(overrides)}" if overrides else name
    command = f"dgap-bench calibrate -m {label} -d {spec} --bonafide DIRECTORY --out FILE"
    advice = f"make one with `{command}`, and pass it as --calibration FILE or calibration=FILE"
    raise UserError(f"no calibration of {spec} is bundled for this checkpoint of {label}; {advice}")


def _build_calibrated(
    name: str, overrides: Mapping[str, Any], detector: Model | None, calibration: Calibration, source: str
) -> Defense:
    if calibration.defense != name:
        raise UserError(f"{source} is for the defense {calibration.defense}, not {name}")
    if detector is not None and calibration.detector_key != _get_detector_key(detector):
        cause = f"{source} was made for another checkpoint or window, of {calibration.detector}"
        raise UserError(f"{cause}; calibrate again")
    if key := calibration.find_mismatch(overrides):
        raise UserError(f"{source} has {key}={calibration.parameters.get(key)}, not {overrides[key]}; calibrate again")
    defense: Defense = build_plugin("defense", name, calibration.parameters)
    if hash_calibrated_defense(defense) != calibration.defense_assets:
        raise UserError(f"{source} was made with other weights or code of the purifier or defense; calibrate again")
    return defense
