"""The files of the disk cache, which codegen/llvm/disk_cache.c and the self-test write."""

import contextlib
import pathlib

from brushless import _native

SELF_TEST_SUFFIX = ".self-test"
_ENTRIES = ("[0-9a-f][0-9a-f]/*.kernel", f"*{SELF_TEST_SUFFIX}")


def folder() -> pathlib.Path | None:
    """None when the cache is off."""
    found = _native.cache_folder()
    return None if found is None else pathlib.Path(found)


def entries(root: pathlib.Path) -> dict[pathlib.Path, int]:
    """The size of each entry. The folder is the user's choice, so files with other names are not ours."""
    sizes = {}
    for path in (path for pattern in _ENTRIES for path in root.glob(pattern)):
        # Another process may evict it.
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = path.lstat().st_size
    return sizes
