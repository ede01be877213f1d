"""torch.compile(model, backend="brushless"), for frameworks that take only a backend's name."""

from __future__ import annotations

import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from brushless import _native
from brushless._compile import compile

if TYPE_CHECKING:
    import torch


# For each graph, the modules that were being called when Dynamo captured it.
_callers: weakref.WeakKeyDictionary[_native.Compiled, list[weakref.ref[torch.nn.Module]]] = weakref.WeakKeyDictionary()


def _running_modules() -> list[weakref.ref[torch.nn.Module]]:
    call = sys.modules["torch"].nn.Module.__call__.__code__
    frame: types.FrameType | None = sys._getframe()
    modules = []
    while frame is not None:
        if frame.f_code is call:
            modules.append(weakref.ref(frame.f_locals["self"]))
        frame = frame.f_back
    return modules


def graphs_of(module: object) -> list[_native.Compiled]:
    """The graphs that were compiled during its calls."""
    return [graph for graph, callers in [*_callers.items()] if any(caller() is module for caller in callers)]


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[object],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Dynamo captures the graph and guards the Python around it. Its code is then compiled like any function.

    Every mode gives the same code. Of the options, only `freeze` is known.
    """
    for name in options or ():
        if name != "freeze":
            raise TypeError(f"the brushless backend has no option {name!r}: its only option is 'freeze'")
    # Dynamo makes its graph's code lazily, and `forward` is a stub until something asks for that code.
    _ = graph.code
    compiled: Any = compile(graph.forward, **options or {})
    _callers[compiled] = _running_modules()
    return cast("Callable[..., Any]", compiled)
