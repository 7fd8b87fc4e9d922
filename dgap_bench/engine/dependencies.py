"""Checking the undeclared files that a result depends on against their state in this run."""

from collections.abc import Iterator, Sequence
from functools import cache

from dgap_bench.plugins.file_access import MISSING, Access, FileReads, get_file_state
from dgap_bench.plugins.fingerprint import Fingerprint


def select_dependencies(reads: FileReads, fingerprints: Sequence[Fingerprint]) -> FileReads:
    """Return the `reads` of the plugins with these `fingerprints`, without the assets that their keys already cover."""
    declared = {str(file.absolute()) for fingerprint in fingerprints for file in fingerprint.files}
    selected = {
        source: {path: states for path, states in reads.get(source, {}).items() if path not in declared}
        for fingerprint in fingerprints
        for source in fingerprint.source_files
    }
    return {source: paths for source, paths in selected.items() if paths}


class FileSnapshot:
    """The state of each file when the run first looks at it. All results of the run must agree with it."""

    def __init__(self, is_remote: bool = False) -> None:
        """`is_remote` means that the workers have their own disks and working directories."""
        self._is_remote = is_remote
        self._get_state = cache(get_file_state)

    def is_current(self, dependencies: FileReads) -> bool:
        """Return whether a stored result with these `dependencies` may be reused."""
        return all(self._get_state(path, access) == state for path, access, state in _iter_states(dependencies))

    def find_conflict(self, dependencies: FileReads) -> str | None:
        """Return a file that a new result saw in another state, if any. A file that only a worker has is none."""
        for path, access, state in _iter_states(dependencies):
            if access in ("content", "existence"):
                expected = self._get_state(path, access)
                if state != expected and not (self._is_remote and expected == MISSING):
                    return path
        return None


def _iter_states(reads: FileReads) -> Iterator[tuple[str, Access, str]]:
    for paths in reads.values():
        yield from ((path, access, state) for path, states in paths.items() for access, state in states.items())
