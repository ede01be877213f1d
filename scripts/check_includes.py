"""Fails on an include that points the wrong way.

- Between the top folders, includes point down LAYERS, and inside frontend/python down PYTHON_LAYERS.
- Inside any folder, the subfolders have an order: no chain of includes leads from one back to itself. The folder's own
  files are above its subfolders or below them, never both.
- The headers of CONFINED are included only where it says.
- Only the places in VERSION_TESTS ask which CPython this is. All other code tests a named feature.
"""

import argparse
import graphlib
import itertools
import os
import re
import sys
from collections import defaultdict
from pathlib import Path, PurePosixPath

LAYERS = ["frontend", "codegen", "runtime", "ir", "support", "include"]
# A pattern for the names of headers, and the one folder that may include them.
CONFINED = {
    r"llvm-c/.*": "codegen",
    r"Python\.h|internal/pycore_.*": "frontend/python",
    r"(sys|linux)/.*|sched\.h|elf\.h|dirent\.h": "support/os",
}
# The folders of frontend/python.
PYTHON_LAYERS = ["module", "export", "recorder", "autograd", "torch", "interpreter", "cpython"]
VERSION_TEST = re.compile(r"BL_PYTHON_FROM|PY_MINOR_VERSION|PY_VERSION_HEX|Py_Version|sys\.(version_info|hexversion)")
VERSION_TESTS = ["frontend/python/cpython", "frontend/python/brushless/_polyfills/features.py"]
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.M)
OWN_FILES = "."


def includes(root):
    """Each source file with each name that it includes, and that header's path if it is in the tree."""
    for layer in LAYERS:
        for path in sorted((root / layer).rglob("*.[ch]")):
            for name in INCLUDE.findall(path.read_text()):
                found = [
                    place for place in (path.parent / name, root / name, root / "include" / name) if place.is_file()
                ]
                header = PurePosixPath(os.path.relpath(found[0], root)) if found else None
                yield PurePosixPath(path.relative_to(root)), name, header


def fork(source, header):
    """The deepest folder that holds both files, and the part of it that each is in."""
    shared = len(os.path.commonprefix([source.parent.parts, header.parent.parts]))
    parts = [(*path.parent.parts, OWN_FILES)[shared] for path in (source, header)]
    return "/".join(source.parts[:shared]), *parts


def faults_inside(folder, edges):
    """`edges` has an example of each pair of parts of which the first includes the second."""
    down = [example for (user, _), example in edges.items() if user == OWN_FILES]
    up = [example for (_, used), example in edges.items() if used == OWN_FILES]
    if down and up:
        yield f"{folder}/ is both above and below its subfolders: {down[0]}, and {up[0]}"
    sorter = graphlib.TopologicalSorter()
    for user, used in edges:
        if OWN_FILES not in (user, used):
            sorter.add(used, user)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        examples = [edges[pair] for pair in itertools.pairwise(error.args[1])]
        yield f"the subfolders of {folder}/ include each other: {', and '.join(examples)}"


def version_tests(root):
    for path in sorted((root / "frontend").rglob("*")):
        source = path.relative_to(root)
        if path.suffix in (".c", ".h", ".py") and not any(map(source.is_relative_to, VERSION_TESTS)):
            if found := VERSION_TEST.search(path.read_text()):
                yield f"{source} tests {found[0]}, which only {' and '.join(VERSION_TESTS)} may"


def faults(root):
    yield from version_tests(root)
    edges = defaultdict(dict)
    for source, name, header in includes(root):
        example = f"{source} includes {name}"
        for pattern, folder in CONFINED.items():
            if re.fullmatch(pattern, name) and not source.is_relative_to(folder):
                yield f"{example}, which only {folder}/ may"
        if header is None:
            continue
        folder, user, used = fork(source, header)
        layers = {"": LAYERS, "frontend/python": PYTHON_LAYERS}.get(folder, [])
        if user in layers and used not in layers[layers.index(user) :]:
            yield f"{example}, but includes point {' -> '.join(layers)}"
        elif folder and user != used:
            edges[folder].setdefault((user, used), example)
    for folder, inside in edges.items():
        yield from faults_inside(folder, inside)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parents[1], help="the tree to check")
    sys.exit("\n".join(faults(parser.parse_args().root)) or None)


if __name__ == "__main__":
    main()
