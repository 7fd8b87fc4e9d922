"""The timeout of one task: its default, and its enforcement in a worker."""

import faulthandler
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dgap_bench.utils.errors import PluginError
from dgap_bench.utils.hashing import hash_json
from dgap_bench.utils.timeouts import describe_timeout, enforce_timeout

MEASURED_BASE_SECONDS = 15 * 60
UNMEASURED_BASE_SECONDS = 4 * 3600  # one score with a large diffusion purifier takes an hour on a CPU
UNMEASURED_ATTACK_BASE_SECONDS = 24 * 3600
ESTIMATE_FACTOR = 100  # covers a loaded machine, and run time that depends on the input
EXIT_GRACE_SECONDS = 3
MAX_TIMEOUT_SECONDS = 10**9  # `faulthandler` rejects much more


def compute_default_timeout(estimate: float, *, is_measured: bool, is_attack: bool) -> float:
    """Return the timeout in seconds of a task that is expected to take `estimate` seconds.

    `is_measured` means that the estimate is reliable: it comes from finished tasks with the same plugins.
    """
    unmeasured = UNMEASURED_ATTACK_BASE_SECONDS if is_attack else UNMEASURED_BASE_SECONDS
    return round((MEASURED_BASE_SECONDS if is_measured else unmeasured) + ESTIMATE_FACTOR * estimate)


@dataclass(frozen=True)
class Deadline:
    """A task's timeout. A task that exceeds it leaves a marker file, which fails its retries on that host at once."""

    seconds: float
    run_id: str
    may_exit: bool = False
    """Whether the process is a worker that is restarted, and so may exit to stop code that ignores interrupts."""

    @contextmanager
    def enforce(self, failure_key: object, description: str) -> Iterator[None]:
        """Raise `PluginError` if the block, or an earlier one of this run with the same `failure_key`, times out."""
        directory = _get_marker_directory(self.run_id)
        directory.mkdir(mode=0o700, exist_ok=True)
        with (directory / hash_json(failure_key)).open("ab", buffering=0) as marker:
            if marker.tell():
                raise PluginError(f"{description} {describe_timeout(self.seconds)}")
            if self.may_exit:  # this timer needs no GIL. Its traceback is what makes the marker non-empty.
                faulthandler.dump_traceback_later(self.seconds + EXIT_GRACE_SECONDS, exit=True, file=marker)
            try:
                with enforce_timeout(self.seconds, description, on_timeout=lambda: marker.write(b"timeout\n")):
                    yield
            finally:
                if self.may_exit:
                    faulthandler.cancel_dump_traceback_later()


def remove_markers(run_id: str) -> None:
    """Delete the marker files of the run `run_id` on this host."""
    shutil.rmtree(_get_marker_directory(run_id), ignore_errors=True)


def _get_marker_directory(run_id: str) -> Path:
    return Path(tempfile.gettempdir(), f"dgap-bench-timeouts-{run_id}")
