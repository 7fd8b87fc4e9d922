"""Hashing a plugin's source code, together with the modules that it imports."""

import ast
import importlib.metadata
import importlib.util
import json
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from dgap_bench.utils.hashing import hash_file, hash_json
from dgap_bench.utils.paths import PACKAGE_DATA

BUILT_IN_PACKAGES = ("dgap_bench.defenses", "dgap_bench.attacks")
SITE_DIRECTORIES = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib")]
# Upgrading the harness or its dependencies keeps stored results. The store's key has a numerics version instead.
_UNTRACKED = {*sys.stdlib_module_names, "dgap_bench", "art", "numpy", "pydantic", "scipy", "torch", "torchaudio"}
# Never regenerate this file. Calibration files contain these hashes in place of the code of the built-in plugins.
_FROZEN_HASHES = json.loads((PACKAGE_DATA / "built_in_hashes.json").read_bytes())


class SourceScan(NamedTuple):
    """The result of `scan_sources`."""

    digest: str
    loads: frozenset[tuple[str, str]] = frozenset()
    """The (kind, name) of each plugin that the code loads by name."""
    files: frozenset[Path] = frozenset()
    """The scanned Python files, except those of other installed libraries."""


def is_built_in(module: str) -> bool:
    """Return whether `module` belongs to the built-in defenses or attacks."""
    return module.startswith(BUILT_IN_PACKAGES)


def is_user_module(module: str, plugin_module: str) -> bool:
    """Return whether `module` is user code: in the package of `plugin_module`, or not an installed library."""
    if _get_package(module) in _UNTRACKED:
        return False
    return _get_package(module) == _get_package(plugin_module) or not _is_installed(find_source_file(module))


def scan_sources(modules: Sequence[str], *, for_calibration: bool = False) -> SourceScan:
    """Hash `modules` and their transitive imports, without running them. Other libraries count by their version.

    A Python file counts by its syntax tree or, `for_calibration`, by its bytes, as the calibration format requires.
    """
    own_packages, root_files = set(map(_get_package, modules)), set(map(find_source_file, modules))
    pending, visited, hashes, files, loads = list(modules), set(), set(), set[Path](), set[tuple[str, str]]()
    while pending:
        module = pending.pop()
        if module in visited or (_get_package(module) in _UNTRACKED and not is_built_in(module)):
            continue
        visited.add(module)
        if for_calibration and is_built_in(module):
            hashes.update(_FROZEN_HASHES.get(module, ()))
            continue
        if (path := find_source_file(module)) is None:
            continue
        if _get_package(module) not in own_packages and _is_installed(path):
            hashes.update([hash_file(path), *_get_versions(_get_package(module))])
        elif path.suffix != ".py":
            hashes.add(hash_file(path))
        else:
            files.add(path)
            tree = ast.parse(path.read_bytes())
            name = "" if path in root_files else path.name  # Swapping the code of two imported files is an edit.
            hashes.add(hash_file(path) if for_calibration else name + hash_syntax_tree(tree))
            pending += _iter_imports(tree, module if path.stem == "__init__" else module.rpartition(".")[0])
            for function, argument in _iter_string_calls(tree):
                if function in ("import_module", "__import__"):
                    pending.append(argument)
                elif function in ("load_defense", "load_attack", "load_purifier", "load_detector"):
                    loads.add((function.removeprefix("load_"), argument.partition(":")[0]))
        if "." in module and not is_built_in(module):
            pending.append(module.rpartition(".")[0])
    return SourceScan(hash_json(sorted(hashes)), frozenset(loads), frozenset(files))


def hash_syntax_tree(tree: ast.AST) -> str:
    """Return a SHA-256 of `tree` that ignores comments, docstrings and formatting.

    Empty fields are omitted, so a field that a later Python version adds changes nothing until code uses it.
    """
    values: list[object] = [tree]
    tokens: list[object] = []
    for value in values:  # Breadth first, because generated code can exceed the recursion limit.
        match value:
            case ast.Constant() | ast.MatchSingleton():
                tokens.append([type(value).__name__, repr(value.value)])
            case ast.AST():
                fields = {name: field for name, field in ast.iter_fields(value) if field}
                tokens.append([type(value).__name__, *fields])
                values += fields.values()
            case list():
                items = [item for item in value if not _is_docstring(item)]
                tokens.append(len(items))
                values += items
            case _:
                tokens.append(repr(value))
    return hash_json(tokens)


def find_source_file(module: str) -> Path | None:
    """Return the file of `module` without importing it, or None if it has no file."""
    file = getattr(sys.modules.get(module), "__file__", None) or getattr(_find_spec(module), "origin", None)
    return Path(file) if file and Path(file).is_file() else None


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _is_installed(path: Path | None) -> bool:
    return path is not None and any(map(path.is_relative_to, SITE_DIRECTORIES))


def _get_package(module: str) -> str:
    return module.partition(".")[0]


def _find_spec(module: str) -> ModuleSpec | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__spec__", None)
    parent, _, name = module.rpartition(".")
    if not parent:
        return importlib.util.find_spec(name) if name else None
    directories = getattr(_find_spec(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(name, list(directories)) if directories else None


def _iter_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _iter_string_calls(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield the function name and first argument of each call whose first argument is a string literal."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[ast.Constant(value=str(text)), *_]):
                yield name, text


@cache
def _get_versions(package: str) -> list[str]:
    names = importlib.metadata.packages_distributions().get(package, [])
    return [f"{name} {importlib.metadata.version(name)}" for name in names]
