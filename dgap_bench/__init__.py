"""A benchmark of adversarial defenses for audio deepfake detectors. Imports are lazy, to defer loading torch."""

lazy from dgap_bench.api import audit, calibrate, evaluate
lazy from dgap_bench.audio import SAMPLE_RATE
lazy from dgap_bench.audio.reading import read_audio
lazy from dgap_bench.audio.stft import stft
lazy from dgap_bench.audio.writing import write_audio
lazy from dgap_bench.core.art_adapter import to_art
lazy from dgap_bench.core.attack import Attack, Budget
lazy from dgap_bench.core.defended import Defended, defend
lazy from dgap_bench.core.defense import CalibrationScores, Candidates, Defense, Grid, Model
lazy from dgap_bench.core.gate import Gate, Inspection
lazy from dgap_bench.core.plugin import Asset
lazy from dgap_bench.core.purifier import Purifier
lazy from dgap_bench.deployment.loading import load_defense
lazy from dgap_bench.deployment.screener import load_screener
lazy from dgap_bench.plugins.decorators import register_attack, register_defense, register_detector, register_purifier
lazy from dgap_bench.plugins.factory import load_attack, load_detector, load_purifier
lazy from dgap_bench.plugins.registry import load_plugins
lazy from dgap_bench.utils.errors import PluginError, UserError
lazy from dgap_bench.utils.rng import next_seed, seeded, side_stream

__all__ = [
    "SAMPLE_RATE",
    "Asset",
    "Attack",
    "Budget",
    "CalibrationScores",
    "Candidates",
    "Defended",
    "Defense",
    "Gate",
    "Grid",
    "Inspection",
    "Model",
    "PluginError",
    "Purifier",
    "UserError",
    "audit",
    "calibrate",
    "defend",
    "evaluate",
    "load_attack",
    "load_defense",
    "load_detector",
    "load_plugins",
    "load_purifier",
    "load_screener",
    "next_seed",
    "read_audio",
    "register_attack",
    "register_defense",
    "register_detector",
    "register_purifier",
    "seeded",
    "side_stream",
    "stft",
    "to_art",
    "write_audio",
]
