"""Run `dgap-bench` in a subprocess, and measure its time and memory."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    """The wall time and memory of one command."""

    seconds: float
    megabytes: float
    """The peak over all its processes, with shared pages counted once."""


def measure_command(*arguments: object, memory: bool = False) -> Usage:
    """Run `dgap-bench` with `arguments`. Its peak memory is sampled only if `memory` is set."""
    program = [str(Path(sys.executable).with_name("dgap-bench")), *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(member.memory_full_info().pss for member in (process, *process.children(True))))
            time.sleep(0.5)
        if process.wait():
            raise SystemExit(f"failed: {' '.join(program)}")
    return Usage(time.perf_counter() - start, peak / 2**20)
