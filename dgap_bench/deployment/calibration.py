"""The calibration file: a defense's parameters, and the thresholds and range of its verdicts, for one detector."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from dgap_bench.deployment.conditions import ConditionRange
from dgap_bench.deployment.thresholds import Thresholds
from dgap_bench.deployment.windows import Normalization
from dgap_bench.utils.paths import PACKAGE_DATA
from dgap_bench.utils.schemas import Name, Record, make_version_validator

FORMAT_VERSION = 2
BUNDLED_DIRECTORY = PACKAGE_DATA / "calibrations"


class Calibration(Record):
    """The content of a calibration file. docs/formats.md describes the fields."""

    format_version: Annotated[int, make_version_validator(FORMAT_VERSION)] = FORMAT_VERSION
    detector: str
    detector_key: str
    """A hash of the detector's weights and window and, for a plugin, of its code."""
    defense: Name
    defense_assets: dict[str, str]
    parameters: dict[str, Any]
    thresholds: Thresholds
    normalization: Normalization | None = None
    """None in version 1, as is `conditions`."""
    conditions: ConditionRange | None = None
    fitted_on: str

    def find_mismatch(self, parameters: Mapping[str, Any]) -> str | None:
        """Return the first key of `parameters` whose value differs from the calibrated one, or None."""
        return next((key for key, value in parameters.items() if self.parameters.get(key) != value), None)


def iter_bundled_calibrations() -> Iterator[Calibration]:
    """Yield the calibrations that are installed with the package."""
    return map(Calibration.read, sorted(BUNDLED_DIRECTORY.glob("*.json")))


def find_bundled_calibration(
    defense: str, detector_key: str | None, parameters: Mapping[str, Any]
) -> Calibration | None:
    """Return the bundled calibration of `defense` with these `parameters` for the detector `detector_key`, or None."""
    for calibration in iter_bundled_calibrations():
        is_same_pair = (calibration.defense, calibration.detector_key) == (defense, detector_key)
        if is_same_pair and not calibration.find_mismatch(parameters):
            return calibration
    return None
