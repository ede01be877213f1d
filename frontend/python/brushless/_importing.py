"""Importing a file that a command line names."""

from __future__ import annotations

import ast
import importlib.machinery
import importlib.util
import pathlib
import sys
from types import ModuleType


def _relative_depth(file: pathlib.Path) -> int:
    """The dots of its deepest relative import."""
    nodes = ast.walk(ast.parse(file.read_bytes(), str(file)))
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)


def _load(name: str, path: pathlib.Path) -> ModuleType:
    """A file, or a folder as a package."""
    file = path / "__init__.py" if path.is_dir() else path
    if known := sys.modules.get(name):
        places = [getattr(known, "__file__", None), *getattr(known, "__path__", ())]
        if not any(place and pathlib.Path(place).resolve() == path.resolve() for place in places):
            raise ImportError(f"its name is taken by {known!r}")
        return known
    spec = importlib.util.spec_from_file_location(name, file) if file.exists() else None
    if spec is None:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(path)]
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        if spec.loader is not None:
            spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def import_file(file: pathlib.Path) -> ModuleType:
    """As part of the packages that it lies in, or that its relative imports need. It can import its neighbours."""
    file = file.absolute()
    depth = _relative_depth(file)
    packages: list[pathlib.Path] = []
    for folder in file.parent.resolve(), *file.parent.resolve().parents[:-1]:
        if len(packages) >= depth and not (folder / "__init__.py").exists():
            break
        packages.insert(0, folder)
    for folder in file.parent, *(package.parent for package in packages[:1]):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    prefix = ""
    for package in packages:
        prefix = _load(prefix + package.name.replace(".", "_"), package).__name__ + "."
    return _load(prefix + file.stem.replace(".", "_"), file)
