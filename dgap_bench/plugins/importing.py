"""Making the modules in a plugin file's directory importable."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_preloaded_modules: dict[Path, set[str]] = {}
"""Maps each plugin directory to the modules that were loaded before its first use."""
_appended_paths: list[str] = []


@contextmanager
def make_siblings_importable(directory: Path) -> Iterator[None]:
    """Put `directory` first on `sys.path` within the block, and last afterwards.

    Its modules are reloaded each time, because they may have been edited or share a name with another plugin's.
    """
    _unload_siblings()
    _preloaded_modules.setdefault(directory, set(sys.modules))
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(directory))
        # Imports inside functions still need it. At the end, it shadows only the directories of earlier plugins.
        sys.path[:] = [path for path in sys.path if path not in _appended_paths]
        if str(directory) not in sys.path:
            _appended_paths[:] = dict.fromkeys([str(directory), *_appended_paths])
        sys.path += _appended_paths


def _unload_siblings() -> None:
    prefixes = tuple(map(str, _preloaded_modules))
    for name, module in list(sys.modules.items()):
        package, spec = name.partition(".")[0], getattr(module, "__spec__", None)
        if not (spec and isinstance(spec.origin, str) and spec.origin.startswith(prefixes)):
            continue
        path = Path(spec.origin)
        for directory, preloaded in _preloaded_modules.items():
            is_sibling = path == directory / f"{package}.py" or path.is_relative_to(directory / package)
            if is_sibling and package not in preloaded and name not in preloaded:
                del sys.modules[name]
                if spec.cached:  # Cached bytecode misses an edit that is made within the same second.
                    Path(spec.cached).unlink(missing_ok=True)
                break
