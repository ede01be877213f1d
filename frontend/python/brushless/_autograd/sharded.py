"""Gradients through DTensor.

The tape has the operators on the DTensors, so torch chooses each gradient's placements. But a program takes and gives
local tensors alone. A backward pass that needs a collective has no program, and torch runs it.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from brushless._torch.sharded import shard_counts
from brushless._torch.wrappers import Form, flatten, is_dtensor, unflatten


class Outside(NamedTuple):
    """All that a DTensor is, apart from its local tensor. Each number may be a SymInt."""

    form: Form
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    def around(self, local: torch.Tensor, symbols: bytes | None) -> torch.Tensor:
        def evaluate(numbers: tuple[Any, ...]) -> tuple[int, ...]:
            return tuple(n if symbols is None or type(n) is int else n.node.evaluate(symbols) for n in numbers)

        whole: torch.Tensor = unflatten(self.form, [local], evaluate(self.sizes), evaluate(self.strides))
        return whole.requires_grad_(False)


def take_apart(tensor: Any) -> tuple[Outside | None, Any]:
    if not is_dtensor(type(tensor)):
        return None, tensor
    form, (local,) = flatten(tensor)
    return Outside(form, tuple(tensor.shape), tensor.stride()), local


def local_of(tensor: Any) -> Any:
    """Of a DTensor or of any other. The result of a collective is waited for."""
    local: Any = flatten(tensor)[1][0] if is_dtensor(type(tensor)) else tensor
    return local.trigger_wait() if type(local).__name__ == "AsyncCollectiveTensor" else local


@dataclasses.dataclass(frozen=True)
class Sharding:
    """The kind of a gradient that is a DTensor."""

    mesh: Any
    context: Any
    form: Form = dataclasses.field(compare=False)
    local_sizes: tuple[int, ...] = dataclasses.field(compare=False)
    counts: tuple[int, ...] = dataclasses.field(compare=False)

    def local_sizes_of(self, sizes: Sequence[Any]) -> tuple[int, ...]:
        """A symbolic size is taken to split evenly. Where it does not, the program will not fit."""
        extents = zip(sizes, self.local_sizes, self.counts, strict=True)
        return tuple(local if type(whole) is int else whole // count for whole, local, count in extents)

    def around(self, local: torch.Tensor, sizes: Sequence[int]) -> Any:
        strides, span = [], 1
        for size in reversed(sizes):
            strides.append(span)
            span = span * size
        return Outside(self.form, tuple(sizes), tuple(reversed(strides))).around(local, None)


def sharding_of(gradient: Any) -> Sharding:
    form, (local,) = flatten(gradient)
    local_sizes = tuple(local.shape)
    return Sharding(gradient.device_mesh, form.context, form, local_sizes, tuple(shard_counts(gradient)))


def giving_dtensors(program: Callable[..., Any], outsides: Sequence[Outside | None]) -> Callable[..., Any]:
    def run(symbols: bytes, tensors: list[Any]) -> tuple[Any, ...] | None:
        results = program(symbols, tensors)
        return results and tuple(
            local if outside is None else outside.around(local, symbols)
            for outside, local in zip(outsides, results, strict=True)
        )

    return run if any(outsides) else program
