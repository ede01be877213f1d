"""torch.compile(model, backend="brushless"), for frameworks that take only a backend's name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from brushless._compile import compile

if TYPE_CHECKING:
    import torch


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
    return compile(graph.forward, **options or {})
