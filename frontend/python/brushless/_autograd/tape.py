"""The aten operators of a segment that autograd must know of, and how they group into autograd nodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

import torch

from brushless._autograd.sharded import Outside


class Layout(NamedTuple):
    """A tensor with no data. Each number may be a SymInt. backward.c reads the fields by position."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype


@dataclass(eq=False, slots=True)
class Value:
    """A tensor at one moment of the segment."""

    snapshot: int  # The recording's number for its contents then.
    layout: Layout
    history: "Value | None"  # For an argument that requires a gradient: the result or input that it is.
    outside: Outside | None = None  # For a DTensor. The snapshot and the layout are then its local tensor's.

    @property
    def seen(self) -> Layout:
        """As the program and autograd see it."""
        outside = self.outside
        return self.layout if outside is None else Layout(outside.sizes, outside.strides, 0, self.layout.dtype)


class Operation(NamedTuple):
    operator: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    checkpoint: int = 0  # The number of the call of `checkpoint` that it ran in, if any.


def widen_mask(drawn: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The operator that makes a dropout's mask from the bools that were drawn for it."""
    return drawn.to(dtype)


def is_mutable(operation: Operation) -> bool:
    """An operator is torch's, or a plain function: `widen_mask`, `join` or `put_back`."""
    return not isinstance(operation.operator, FunctionType) and operation.operator._schema.is_mutable


def hint_of(leaf: Any) -> Any:
    """For a symbolic size, its value in the recorded call."""
    return leaf.node.hint() if isinstance(leaf, torch.SymInt) else leaf


def map_tree(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (tuple, list):
        return type(tree)([map_tree(function, item) for item in tree])
    if type(tree) is dict:
        return {key: map_tree(function, item) for key, item in tree.items()}
    return function(tree)


def leaves(tree: Any) -> Iterator[Any]:
    if type(tree) in (tuple, list, dict):
        for item in tree.values() if type(tree) is dict else tree:
            yield from leaves(item)
    else:
        yield tree


def results_of(operation: Operation) -> list[Value]:
    return [leaf for leaf in leaves(operation.result) if type(leaf) is Value]


def arguments_of(operation: Operation) -> list[Value]:
    return [leaf for leaf in leaves((operation.arguments, operation.keywords)) if type(leaf) is Value]


def sources_of(operation: Operation) -> list[Value]:
    """Where gradients flow from this operation."""
    return [value.history for value in arguments_of(operation) if value.history is not None]


@dataclass(eq=False)
class Region:
    """Operations that reach the rest of the program through their last one alone. They become one node."""

    outputs: list[Value]
    is_view: bool  # One view of a tensor that escapes. Only eager can make it a real view.
    operations: list[Operation] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        made = {value for operation in self.operations for value in results_of(operation)}
        sources = (value for operation in self.operations for value in sources_of(operation))
        return list(dict.fromkeys(value for value in sources if value not in made))


def partition(tape: list[Operation], escaping: set[Value], views: set[Value]) -> list[Region]:
    """Group the operations so that the nodes form eager's graph, with only unseen stretches merged.

    A region ends at every tensor that escapes, since hooks and `autograd.grad` can name it, and wherever two
    regions share work, since each may be run backward without the other.
    """
    regions: list[Region] = []
    readers: dict[Value, set[Region]] = {}
    views = set(views)
    for operation in reversed(tape):
        results, sources = results_of(operation), sources_of(operation)
        users = {region for value in results for region in readers.get(value, ())}
        if any(value in views for value in results):
            region = Region(results, is_view=True)
            regions.append(region)
            views.update(value for value in sources if value not in escaping)
        elif len(users) > 1 or any(value in escaping for value in results):
            region = Region([value for value in results if value in escaping or value in readers], is_view=False)
            regions.append(region)
        elif users:
            (region,) = users
        else:
            continue
        region.operations.append(operation)
        for value in sources:
            readers.setdefault(value, set()).add(region)
    for region in regions:
        region.operations.reverse()
    return regions[::-1]
