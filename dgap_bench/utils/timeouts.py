"""Interrupting plugin code that does not return."""

import ctypes
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

lazy import psutil

from dgap_bench.utils.errors import PluginError, log

POLL_SECONDS = 0.25
WARNING_SECONDS = 300
"""A block that runs this long is logged, so that a long timeout is not a silent wait."""

load_timeout: ContextVar[float | None] = ContextVar("load_timeout", default=None)
"""The timeout, in seconds, of importing or loading one third-party plugin."""
_is_enforcing = ContextVar("is_enforcing", default=False)


class _Interrupt(BaseException):
    """Not an `Exception`, so that a plugin's retry loop does not catch it."""


def describe_timeout(seconds: float) -> str:
    """Return the end of the error message for a timeout of `seconds`."""
    return f"timed out after {seconds:g} s; if it needs longer, raise --timeout"


def kill_child_processes(keep: Collection[psutil.Process] = ()) -> None:
    """Kill the descendants of this process, except those in `keep`."""
    for process in psutil.Process().children(recursive=True):
        if process not in keep:
            with suppress(psutil.Error):
                process.kill()


def enforce_load_timeout(name: str) -> AbstractContextManager[None]:
    """Apply `load_timeout` to a block that imports or loads the plugin `name`."""
    return enforce_timeout(load_timeout.get(), f"loading {name}")


@contextmanager
def enforce_timeout(
    seconds: float | None, description: str, on_timeout: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """After `seconds`, kill the processes that the block started, interrupt it, and raise `PluginError`.

    A block in the main thread of a POSIX process is interrupted by a signal, which also ends a blocking system call.
    Any other block is interrupted at its next bytecode. Native code is never interrupted. Inside another enforced
    block, only the outer timeout applies. `on_timeout` runs in a watchdog thread, before the interrupt.
    """
    if seconds is None or _is_enforcing.get():
        yield
        return
    watchdog = _Watchdog(seconds, description, on_timeout)
    token = _is_enforcing.set(True)
    try:
        try:
            watchdog.start()
            yield
        finally:
            watchdog.stop()
    except _Interrupt, Exception, SystemExit:  # a killed subprocess may raise before the interrupt arrives
        watchdog.stop()  # the interrupt may have arrived inside the first call
        if not watchdog.has_expired:
            raise
    finally:
        _is_enforcing.reset(token)
    if watchdog.has_expired:
        raise PluginError(f"{description} {describe_timeout(seconds)}")


class _Watchdog:
    """Interrupts the thread that constructs it, from `seconds` after `start` until `stop`."""

    def __init__(self, seconds: float, description: str, on_timeout: Callable[[], object]) -> None:
        self.has_expired = False
        self._seconds, self._description, self._on_timeout = seconds, description, on_timeout
        self._thread_id = threading.get_ident()
        self._uses_signal = hasattr(signal, "pthread_kill") and threading.current_thread() is threading.main_thread()
        self._existing_children = set(psutil.Process().children(recursive=True))
        self._is_armed = True
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def start(self) -> None:
        if self._uses_signal:
            self._previous_handler = signal.signal(signal.SIGALRM, self._handle_signal)
        self._thread.start()

    def stop(self) -> None:
        self._is_armed = False
        self._stopped.set()
        self._thread.join()
        if self._uses_signal:
            signal.signal(signal.SIGALRM, self._previous_handler)

    def _handle_signal(self, *_: object) -> None:
        if self._is_armed and self.has_expired:
            raise _Interrupt

    def _watch(self) -> None:
        elapsed = 0.0  # a sum of short waits, so that the time for which the process is suspended does not count
        while elapsed < self._seconds:
            if self._stopped.wait(min(POLL_SECONDS, self._seconds - elapsed)):
                return
            elapsed += POLL_SECONDS
            if elapsed == WARNING_SECONDS:
                message = "%s has run for %d s. Its timeout is %.0f s; --timeout sets another."
                log.warning(message, self._description, elapsed, self._seconds)
        self.has_expired = True
        self._on_timeout()
        while True:  # the block may catch an interrupt, or start another process
            kill_child_processes(keep=self._existing_children)
            if self._uses_signal:
                signal.pthread_kill(self._thread_id, signal.SIGALRM)
            elif self._is_armed:
                thread_id = ctypes.c_ulong(self._thread_id)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(_Interrupt))
            if self._stopped.wait(4 * POLL_SECONDS):
                return
