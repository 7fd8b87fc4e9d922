"""Ending a worker process when its coordinator is killed."""

import contextlib
import os
import time

import psutil

from dgap_bench.utils.timeouts import kill_child_processes

POLL_SECONDS = 0.5


def exit_with_process(pid: int) -> None:
    """Wait for process `pid` to end, then kill this process's descendants and exit.

    `os.getppid` cannot detect that on Windows, where it keeps returning the dead parent's id.
    """
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    try:
        kill_child_processes()
    finally:
        os._exit(1)
