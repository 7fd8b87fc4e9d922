"""The built-in defenses, with parameters that need no calibration."""

import dgap_bench as db

DEFENSE_NAMES = ["bpf", "dgap", "dgap-plus", "diffpure", "ds", "itna", "lpc", "lpf", "none", "qt", "rs", "wavepurifier"]
TEST_PARAMETERS = {"dgap": {"eta": -99}, "dgap-plus": {"eta": -99}, "rs": {"draws": 3}}


def build_defense(name, detector):
    """Load the defense `name` for `detector`. The gates flag every input."""
    return db.load_defense(name, detector=detector, **TEST_PARAMETERS.get(name, {}))
