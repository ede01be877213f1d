"""Polyfills: Python versions of CPython's builtins and instructions, which the recorder traces in their place.

`a + b`, `isinstance` and `sorted` can all call back into the program. Written in C, they could not be stopped
and resumed at a graph break. Written here, they are frames like any other, though hidden from tracebacks.

A polyfill takes the builtin that it stands for as `real`, then that builtin's arguments. It hands rare cases
and errors to `unrecorded(real, ...)`, which is safe for as long as it has run none of the program's code.
The recorder does not guard this package's globals, so none of them may change. No function has a closure.
"""

import builtins
import importlib
import pkgutil


def keep_builtins() -> None:
    """Makes the builtins globals of each polyfill. Like CPython's C code, it must not see a program replace one."""
    for found in pkgutil.iter_modules(__path__):
        namespace = vars(importlib.import_module(f"{__name__}.{found.name}"))
        namespace.update(vars(builtins) | namespace)
