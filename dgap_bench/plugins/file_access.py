"""Recording the files that third-party plugin code reads without declaring them.

An audit hook sees every file that Python opens. Native readers and existence checks raise no audit event, so the calls
in a plugin's own code are monitored too, and their first argument is treated as a possible path.

A read is attributed to the source file whose code caused it, and stays recorded until that file is imported again.
It therefore counts for every later task, even if the plugin caches the content.
"""

import atexit
import builtins
import os
import stat
import sys
import sysconfig
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any, Literal

from dgap_bench.plugins.source_hashing import SITE_DIRECTORIES
from dgap_bench.utils.hashing import hash_file, hash_json
from dgap_bench.utils.paths import PACKAGE_DATA

Access = Literal["content", "existence", "listing", "cwd"]
FileReads = dict[str, dict[str, dict[Access, str]]]
"""Source file (see `get_source_key`) → absolute path → kind of access → the state that it observed."""

MISSING = "missing"
_CLOCK_TOLERANCE_NS = 20_000_000  # file timestamps come from a coarse clock
_MONITORING_TOOL_IDS = (3, 4)  # those that CPython reserves for no debugger, profiler or coverage tool
_SITE_PREFIXES = tuple(f"{directory}{os.sep}" for directory in SITE_DIRECTORIES)
_LIBRARY_PREFIXES = (*_SITE_PREFIXES, sysconfig.get_path("stdlib") + os.sep, f"{PACKAGE_DATA.parent}{os.sep}")
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/")
_IGNORED_READERS = (
    # Imports, tracebacks and compiler caches.
    *("importlib", "_frozen_importlib", "zipimport", "linecache", "inspect", "ctypes", "tempfile", "logging"),
    *("numba", "llvmlite", "triton", "torch._dynamo", "torch._inductor", "torch.utils.cpp_extension", "matplotlib"),
    # The harness, where a script that defines a plugin calls it.
    *(f"dgap_bench.{name}" for name in ("api", "evaluation", "engine", "plugins.fingerprint", "plugins.registry")),
)
_IGNORED_PREFIXES = tuple(f"{module}." for module in _IGNORED_READERS)
_NATIVE_READERS = {"safe_open", "from_file", "InferenceSession"}
"""A library function that names one of these is monitored like plugin code: the plugin may not pass the path first."""
_EXISTENCE_CHECKS = {"exists", "lexists", "isfile", "is_file", "isdir", "is_dir", "access"}
_EXISTENCE_CHECKS |= {f"_path_{name}" for name in _EXISTENCE_CHECKS}  # the same functions on Windows

_reads: FileReads = {}
_unconfirmed: dict[tuple[str, str, Access], bool] = {}
"""Maps the current block's additions to `_reads`, which may be temporary files, to whether the read is certain."""
_outputs: set[str] = set()
"""The files and temporary directories that plugin code wrote or created."""
_installed_sources: set[str] = set()
_block_starts: list[int | None] = []
_hook_state = threading.local()


def get_source_key(file: str | Path) -> str:
    """Return the path of a source file, relative to site-packages if it is installed, as it is on every worker."""
    path = os.path.realpath(file)
    return next((path.removeprefix(root) for root in _SITE_PREFIXES if path.startswith(root)), path)


def watch_sources(files: Iterable[Path]) -> None:
    """Treat `files` as plugin code, even where they are installed among the libraries."""
    _installed_sources.update(map(str, files))
    _get_plugin_source.cache_clear()


def get_file_reads() -> FileReads:
    """Return a copy of the reads that this process has recorded."""
    return {source: {path: dict(states) for path, states in paths.items()} for source, paths in _reads.items() if paths}


def get_file_state(path: str, access: Access) -> str:
    """Return a value that changes whenever the result of this kind of access to `path` changes."""
    if access == "cwd":
        return str(Path.cwd())
    try:
        status = Path(path).stat()
        if access == "listing":  # subdirectories are left out: a run creates some
            return hash_json(sorted(entry.name for entry in Path(path).iterdir() if entry.is_file()))
        if access == "existence" or not stat.S_ISREG(status.st_mode):
            return "present"
        return _hash_file(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError, ValueError:
        return MISSING


@lru_cache(maxsize=65_536)
def _hash_file(path: str, *status: int) -> str:
    return hash_file(Path(path))


@contextmanager
def record_file_reads(*, is_task: bool = False) -> Iterator[None]:
    """Record what plugin code reads in the block. If `is_task`, a file written during the block is its own output."""
    _install_hooks()
    _discard_temporary_files()
    _block_starts.append(time.time_ns() if is_task else None)
    try:
        yield
    finally:
        _discard_temporary_files()
        _block_starts.pop()


def _discard_temporary_files() -> None:
    """Drop the new entries whose files were deleted, or written by a subprocess or native code, during the block."""
    while _unconfirmed:
        (source, path, access), was_read = _unconfirmed.popitem()
        recorded = _reads.get(source, {}).get(path, {}).get(access)
        if recorded is None:
            continue
        current = get_file_state(path, access)
        if was_read and MISSING not in (recorded, current):
            continue
        if recorded != current or (access == "content" and _was_written_by_task(Path(path))):
            del _reads[source][path]


@cache
def _install_hooks() -> None:
    sys.addaudithook(_handle_audit_event)
    monitoring = sys.monitoring
    tool_id = next(tool_id for tool_id in _MONITORING_TOOL_IDS if monitoring.get_tool(tool_id) is None)

    def monitor_plugin_code(code: CodeType, offset: int) -> object:
        if _get_plugin_source(code.co_filename) or not _NATIVE_READERS.isdisjoint(code.co_names):
            monitoring.set_local_events(tool_id, code, monitoring.events.CALL)
        return monitoring.DISABLE

    monitoring.use_tool_id(tool_id, "dgap-bench")
    monitoring.register_callback(tool_id, monitoring.events.CALL, _handle_call)
    monitoring.register_callback(tool_id, monitoring.events.PY_START, monitor_plugin_code)
    monitoring.set_events(tool_id, monitoring.events.PY_START)
    atexit.register(monitoring.free_tool_id, tool_id)  # the callbacks cannot run once this module is torn down


@cache
def _get_plugin_source(filename: str) -> str | None:
    is_library = filename.startswith(("<", *_LIBRARY_PREFIXES)) and filename not in _installed_sources
    return None if is_library else get_source_key(filename)


def _handle_call(code: CodeType, offset: int, function: Any, argument: object) -> None:
    if not (_block_starts and issubclass(type(argument), str | PurePath)):
        return
    owner = getattr(function, "__objclass__", function)
    package = str(getattr(owner, "__module__", "")).partition(".")[0]
    # A native class that declares no module, such as `safetensors.safe_open`, reports "builtins".
    is_extension = package == "builtins" and getattr(owner, "__name__", "") not in vars(builtins)
    if is_extension or package not in sys.stdlib_module_names:
        _record(sys._getframe(1), argument, "content", is_certain=False)
    elif getattr(function, "__name__", "") in _EXISTENCE_CHECKS:
        _record(sys._getframe(1), argument, "existence")


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _block_starts:
        return
    match event:
        case "open":
            path, _, flags = arguments
            is_output = flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_CREAT)
            _record(sys._getframe(1), path, None if is_output else "content", is_certain=not flags & os.O_RDWR)
        case "os.rename":
            _record(sys._getframe(1), arguments[1], None)
        case "tempfile.mkstemp" | "tempfile.mkdtemp":
            _outputs.add(os.fsdecode(arguments[0]))
        case "os.listdir" | "os.scandir":
            _record(sys._getframe(1), arguments[0], "listing")
        case "sqlite3.connect":
            _record(sys._getframe(1), arguments[0], "content", is_certain=False)
        case "subprocess.Popen" if isinstance(arguments[1], list | tuple):
            for argument in arguments[1][1:]:
                _record(sys._getframe(1), argument, "content", is_certain=False)
        case "exec" if getattr(arguments[0], "co_name", "") == "<module>":  # a new import has new, empty caches
            _reads.pop(_get_plugin_source(arguments[0].co_filename) or "", None)


def _record(frame: FrameType, argument: Any, access: Access | None, is_certain: bool = True) -> None:
    """Record an access to the path `argument`; None is a write. Unless `is_certain`, it may not be a path at all."""
    if getattr(_hook_state, "is_recording", False) or not isinstance(argument, str | bytes | PurePath):
        return
    _hook_state.is_recording = True  # hashing a file raises audit events too
    try:
        with suppress(OSError, ValueError):
            if source := _find_plugin_source(frame):
                _record_path(source, Path(os.fsdecode(argument)), access, is_certain)
    finally:
        _hook_state.is_recording = False


def _find_plugin_source(frame: FrameType | None) -> str | None:
    """Return the innermost plugin source on the stack, unless the access is internal to a library or the harness."""
    while frame:
        if f"{frame.f_globals.get('__name__')}.".startswith(_IGNORED_PREFIXES):
            return None
        if source := _get_plugin_source(frame.f_code.co_filename):
            return source
        frame = frame.f_back
    return None


def _record_path(source: str, argument: Path, access: Access | None, is_certain: bool) -> None:
    file = argument.absolute()
    path = str(file)
    if access is None:
        _outputs.add(path)
        for paths in _reads.values():
            paths.pop(path, None)
        return
    if path.startswith(_SYSTEM_DIRECTORIES) or not _outputs.isdisjoint(map(str, (file, *file.parents))):
        return
    is_package_data = not Path(source).is_absolute() and Path(get_source_key(path)).parts[0] == Path(source).parts[0]
    if path.startswith(_LIBRARY_PREFIXES) and not is_package_data:
        return
    # A reader that fails on a missing file may be caught by the plugin, so text with a directory counts as a path.
    if not (is_certain or file.is_file() or (len(argument.parts) > 1 and file.parent.is_dir() and not file.exists())):
        return
    paths = _reads.setdefault(source, {})
    if access not in paths.get(path, ()):
        if _was_written_by_task(file) and access != "listing":
            return
        _unconfirmed[source, path, access] = is_certain
    states = paths.setdefault(path, {})
    if (source, path, access) not in _unconfirmed or access not in states:
        states[access] = get_file_state(path, access)
    if not argument.is_absolute() or file.is_relative_to(Path.cwd()):
        states["cwd"] = get_file_state(path, "cwd")


def _was_written_by_task(file: Path) -> bool:
    start = _block_starts[-1] if _block_starts else None
    if start is None or not file.exists():
        return False
    return start - _CLOCK_TOLERANCE_NS <= file.stat().st_mtime_ns <= time.time_ns() + _CLOCK_TOLERANCE_NS
