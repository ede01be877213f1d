"""Compiling a function again with the same options reuses its segments.

They are shared for as long as any result of compile() lives. Once a function has been compiled twice, they stay for as
long as the function does, since its caller probably compiles it on each step and keeps nothing.
"""

from __future__ import annotations

import dataclasses
import types
import weakref
from collections.abc import Callable
from typing import Any

from brushless import _native

Flags = tuple[bool, bool | None, bool, bool]


@dataclasses.dataclass
class _Entry:
    watches: list[weakref.ref[Any]]  # Their callbacks remove the entry.
    segments: weakref.ref[_native.Compiled]
    kept: _native.Compiled | None


_entries: dict[tuple[tuple[int, ...], Flags], _Entry] = {}


def _parts_of(target: object) -> tuple[object, ...]:
    """The objects that make it the same function. There are none for other callables."""
    if isinstance(target, types.FunctionType):
        return (target,)
    # `swap_tensors` refuses a tensor that has a weak reference.
    if isinstance(target, types.MethodType) and not hasattr(type(target.__self__), "__torch_function__"):
        parts = target.__func__, target.__self__
        return parts if all(type(part).__weakrefoffset__ for part in parts) else ()
    return ()


def compile_with_reuse(target: Callable[..., Any], flags: Flags) -> _native.Compiled:
    parts = _parts_of(target)
    if not parts:
        return _native.Compiled(target, *flags)
    key, forget = (tuple(map(id, parts)), flags), _entries.pop
    entry = _entries.get(key)
    segments = entry.segments() if entry is not None else None
    if segments is None:
        # It holds the segments, and must not keep the function alive.
        segments = _native.Compiled(None, *flags)
    watches = [weakref.ref(part, lambda _: forget(key, None)) for part in parts]
    _entries[key] = _Entry(watches, weakref.ref(segments), segments if entry is not None else None)
    return segments._share_with(target)
