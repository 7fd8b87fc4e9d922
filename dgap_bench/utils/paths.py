"""The default locations of bundled data, corpora, weights and the cache."""

import os
from pathlib import Path

import platformdirs

PACKAGE_DATA = Path(__file__).parents[1] / "data"


def get_cache_directory() -> Path:
    """Return dgap-bench's directory in the platform's user cache."""
    return platformdirs.user_cache_path("dgap-bench")


def get_data_directory(override: str | Path | None) -> Path:
    """Return the directory of corpora: `override`, else $DGAP_BENCH_DATA, else `data` in the cache."""
    return Path(override or os.environ.get("DGAP_BENCH_DATA") or get_cache_directory() / "data").expanduser()


def get_weights_directory(override: str | Path | None) -> Path:
    """Return the directory of checkpoints: `override`, else $DGAP_BENCH_WEIGHTS, else `weights` in the cache."""
    return Path(override or os.environ.get("DGAP_BENCH_WEIGHTS") or get_cache_directory() / "weights").expanduser()
