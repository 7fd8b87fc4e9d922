"""Separating a plugin's errors, which fail only its tasks, from the harness's, which end the run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dgap_bench.utils.errors import PluginError, format_error, log


class TaskError(PluginError):
    """The failure of a task, which the engine returns in place of its result. A note holds the plugin's traceback."""


class NotRunError(TaskError):
    """What a dry run returns for a task whose result is not stored."""


class _HarnessError(BaseException):
    """Carries an error of the harness through plugin code. A plugin's `except Exception` does not catch it."""


@contextmanager
def plugin_boundary() -> Iterator[None]:
    """Wrap a call into plugin code, and raise whatever that code raises as `PluginError`."""
    try:
        yield
    except _HarnessError as carrier:
        raise carrier.args[0] from carrier.args[0].__cause__
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        raise PluginError(format_error(error)) from error


@contextmanager
def harness_boundary() -> Iterator[None]:
    """Wrap a call from plugin code back into the harness, so that `plugin_boundary` raises its errors unchanged."""
    try:
        yield
    except Exception as error:
        raise _HarnessError(error) from None


def report_failure(error: BaseException) -> str:
    """Return `error` as one line, and log its traceback at DEBUG level. The engine has logged that of a task."""
    if not isinstance(error, TaskError):
        log.debug("A plugin failed.", exc_info=error)
    return format_error(error)


def require_results[T](results: Iterable[T | TaskError]) -> list[T]:
    """Return `results`, or raise the first failure among them."""
    values = []
    for result in results:
        if isinstance(result, TaskError):
            raise result.with_traceback(None)
        values.append(result)
    return values
