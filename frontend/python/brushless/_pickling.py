"""How compiled and disabled things are pickled: as what they wrap, and how. No machine code is stored.

Every pickle names `restore`, so it keeps its name, its module and the meaning of each earlier format.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import Any

from brushless import _native
from brushless._compile import compile, disable

FORMAT = 1


def restore(version: int, *contents: Any) -> Any:
    """Format 1 holds the target, and then the options of compile(), or None for disable()."""
    if version != FORMAT:
        raise pickle.UnpicklingError(
            f"this was saved in format {version!r}, and brushless {_native.version} reads up to format {FORMAT}: "
            "upgrade brushless"
        )
    target, options = contents
    return disable(target) if options is None else compile(target, **options)


def reduce_to_target(wrapper: _native.Compiled | _native.Disabled) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    return restore, (FORMAT, wrapper._target, wrapper._options if isinstance(wrapper, _native.Compiled) else None)


def reduce_wrapper(wrapper: _native.Compiled | _native.Disabled) -> str | tuple[Any, ...]:
    """A decorated function is pickled by name, as the plain one would be. Anything else is wrapped again."""
    found: object = sys.modules.get(getattr(wrapper, "__module__", ""))
    name: str = getattr(wrapper, "__qualname__", "")
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is wrapper else reduce_to_target(wrapper)
