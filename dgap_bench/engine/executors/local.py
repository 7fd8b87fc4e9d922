"""Running batches in this process or in worker processes. Always on one thread, so that results are the same."""

import os
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Self

import torch
lazy import loky  # unlike multiprocessing, it does not run the user's script again in every worker

from dgap_bench.engine.batching import Batch
from dgap_bench.engine.deadline import Deadline, remove_markers
from dgap_bench.engine.executors.machine import Machine, describe_machine
from dgap_bench.engine.executors.orphans import exit_with_process
from dgap_bench.engine.worker import TaskResult, clear_caches
from dgap_bench.plugins.registry import PluginOrigin, get_origins, load_origin
from dgap_bench.utils.devices import select_device

BatchFunction = Callable[[Batch], list[TaskResult]]
WORKERS_PER_GPU = 4  # one worker launches kernels too slowly to keep a GPU busy
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take a newly loaded model for a leak, and restart its worker
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",  # every audio length adds kernels, and they are seldom used again
}


class SerialExecutor:
    """Runs every batch in this process, as it is submitted. Subclasses submit it elsewhere."""

    worker_death_error: type[Exception] = BrokenExecutor
    """What a future raises when its worker has died."""
    restarts_workers = False

    def __init__(self, device: str = "auto") -> None:
        self._device = device
        self.run_id = uuid.uuid4().hex

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.close()
        remove_markers(self.run_id)

    @property
    def jobs(self) -> int:
        """The number of workers."""
        return 1

    @cached_property
    def machine(self) -> Machine:
        """The machine of the workers, with the requested device resolved on it."""
        return describe_machine(self._device)

    def make_deadline(self, seconds: float | None) -> Deadline | None:
        """Return the deadline for a timeout of `seconds`, if there is one."""
        return None if seconds is None else Deadline(seconds, self.run_id, self.restarts_workers)

    def submit(self, function: BatchFunction, batch: Batch) -> Future[list[TaskResult]]:
        """Start `function(batch)`."""
        future: Future[list[TaskResult]] = Future()
        future.set_result(run_on_one_thread(function, batch))
        return future

    def recover(self) -> None:
        """Prepare for more batches after a worker has died."""

    def close(self) -> None:
        """Release the workers and what they have loaded."""
        clear_caches()

    def map(self, function: BatchFunction, batches: Iterator[Batch]) -> Iterator[tuple[Batch, list[TaskResult]]]:
        """Yield every batch with `function(batch)` as it finishes. At most two batches per worker are submitted."""
        running: dict[Future[list[TaskResult]], Batch] = {}
        lost_batches: list[Batch] = []
        while True:
            for batch in islice(batches, 0 if lost_batches else max(0, 2 * self.jobs - len(running))):
                running[future := self.submit(function, batch)] = batch
                if future.done():
                    break
            if not running and not lost_batches:
                return
            if not running:
                yield from self._retry_individually(function, lost_batches)
                lost_batches = []
            for future in wait(running, timeout=10, return_when=FIRST_COMPLETED).done:
                if isinstance(future.exception(), self.worker_death_error):
                    lost_batches.append(running.pop(future))
                else:
                    yield running.pop(future), future.result()

    def _retry_individually(
        self, function: BatchFunction, lost_batches: Sequence[Batch]
    ) -> Iterator[tuple[Batch, list[TaskResult]]]:
        """After a worker's death, fail only a task that kills a worker again when it runs alone."""
        self.recover()
        failure_keys = set()
        for batch in [replace(lost, tasks=[task]) for lost in lost_batches for task in lost.tasks]:
            try:
                if batch.tasks[0].failure_key not in failure_keys:
                    yield batch, self.submit(function, batch).result()
            except self.worker_death_error:
                self.recover()
                failure_keys.add(batch.tasks[0].failure_key)
                yield batch, [TaskResult(error="its worker died twice (a crash, too little memory, or a timeout)")]


class ProcessExecutor(SerialExecutor):
    """`jobs` worker processes on this machine, started on first use."""

    restarts_workers = True

    def __init__(self, jobs: int, device: str) -> None:
        super().__init__(device)
        self._jobs = jobs
        self._executor: Any = None

    @property
    def jobs(self) -> int:
        return self._jobs

    def submit(self, function: BatchFunction, batch: Batch) -> Future[list[TaskResult]]:
        if self._executor is None:
            self._executor = loky.ProcessPoolExecutor(
                self.jobs, initializer=_start_worker, initargs=(get_origins(), os.getpid()), env=_WORKER_ENVIRONMENT
            )
        future: Future[list[TaskResult]] = Future()
        try:
            future = self._executor.submit(function, batch)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future

    def recover(self) -> None:
        self.close()

    def close(self) -> None:
        if self._executor is not None:
            self._executor.shutdown(kill_workers=True)
            self._executor = None


def make_local_executor(jobs: int | None, device: str) -> SerialExecutor:
    """Return an executor with `jobs` workers: by default one per core, and at most WORKERS_PER_GPU on a GPU."""
    if jobs is None:
        jobs = int(loky.cpu_count(only_physical_cores=True))
        jobs = jobs if select_device(device).type == "cpu" else min(jobs, WORKERS_PER_GPU)
    uses_processes = jobs > 1 and all(origin.portable for origin in get_origins())
    return ProcessExecutor(jobs, device) if uses_processes else SerialExecutor(device)


def run_on_one_thread(function: BatchFunction, batch: Batch) -> list[TaskResult]:
    """Return `function(batch)`, with torch limited to one thread."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return function(batch)
    finally:
        torch.set_num_threads(thread_count)


def _start_worker(origins: Sequence[PluginOrigin], coordinator_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_process, args=(coordinator_pid,), daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # standard output is for results
    for origin in origins:
        load_origin(origin)
