"""Object files, ahead of time."""

from __future__ import annotations

import functools
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from brushless import _native
from brushless._compile import disable
from brushless._modules import without_compilation

_THREAD_POOL = "brushless_threads.c"


def _join_targets(target: object) -> str | None:
    if target is None or isinstance(target, str):
        return target
    if not isinstance(target, (tuple, list)) or not target or not all(isinstance(name, str) for name in target):
        raise TypeError(f"export() needs the name of a CPU, a list of them or None for target, not {target!r}")
    return ",".join(target)


@disable
def export(
    function: Callable[..., Any],
    /,
    args: Sequence[Any] | Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    target: str | Sequence[str] | None = None,
    system: str = "linux",
    weight_file: bool = False,
    thread_pool: bool = False,
) -> None:
    """Write NAME.o and NAME.h for the path "directory/NAME". The object needs only libc and libm.

    args: example arguments, by position or by keyword. Their tensors, in order, are the object's inputs, and the
        dimensions given to mark_dynamic stay dynamic. Tensors that the function changes, such as a module's
        buffers, are further inputs. All else that it reads is fixed.
    target: "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64", or a list from which the object picks as it runs.
        The default is this CPU.
    system: "linux", "windows" or "macos".
    weight_file: put the weights into NAME.weights, which the program passes to each call.
    thread_pool: also write brushless_threads.c, which defines bl_default_host.

    The function is called several times, on copies of the arguments. Raises Unsupported, and writes nothing, if it
    has a graph break, a host call or a Python effect.
    """
    import torch

    from brushless._export.tracer import Tracer

    if isinstance(function, torch.export.ExportedProgram):
        function = function.module()
    if not callable(function):
        raise TypeError(f"export() needs a function or a module, not {type(function).__name__}")
    if not isinstance(args, (tuple, list, Mapping)):
        raise TypeError(f"export() needs a tuple or a dict of arguments, not {type(args).__name__}")
    if isinstance(args, Mapping) and not all(isinstance(name, str) for name in args):
        raise TypeError(f"export() passes a dict of arguments as keywords, and was given the keys {list(args)}")
    if not isinstance(system, str):
        raise TypeError(f"export() needs the name of an operating system for system, not {system!r}")
    for name, flag in {"weight_file": weight_file, "thread_pool": thread_pool}.items():
        if not isinstance(flag, bool):
            raise TypeError(f"export() needs True or False for {name}, not {flag!r}")
    stem = os.fsencode(path).removesuffix(b".o")
    make_exporter = functools.partial(_native.Exporter, stem, _join_targets(target), system, weight_file)
    tracer = Tracer(make_exporter, without_compilation(function), args)
    tracer.add_traces()
    folder = pathlib.Path(os.fsdecode(stem)).parent
    folder.mkdir(parents=True, exist_ok=True)
    tracer.exporter.write()
    if thread_pool:
        (folder / _THREAD_POOL).write_bytes(pathlib.Path(_native.__file__).with_name(_THREAD_POOL).read_bytes())
