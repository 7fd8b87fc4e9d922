"""References to plugins and audio that do not exist, for tests that run no task."""

from pathlib import Path

from dgap_bench.engine.tasks import AudioRef, PluginRef
from dgap_bench.plugins.fingerprint import Fingerprint


def make_ref(name, is_third_party=False):
    fingerprint = Fingerprint("", {}, "", (), plugin_sources=("source",) if is_third_party else ())
    return PluginRef(name, {}, fingerprint, f"{name} key")


def make_audio(name, sample_count=16_000):
    return AudioRef(name, Path(name), f"{name} sha256", sample_count)
