"""An argument that is an object with no tensors yet, such as a decoder's new cache, which calls then fill."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch

from brushless._compile import mark_dynamic
from brushless._export.sizes import example_sizes
from brushless._export.values import Arguments, Call, Input, holds_tensors, is_record, leaves, name_arguments


def _tensors(value: object) -> list[torch.Tensor]:
    return [leaf for _, leaf in leaves("", value) if isinstance(leaf, torch.Tensor)]


def _empty_again(earlier: torch.Tensor, later: torch.Tensor, inputs: list[Input]) -> None:
    """Along the axes that have grown. Its first is dynamic too, if it has the size of a dynamic batch."""
    grown = [axis for axis, (old, new) in enumerate(zip(earlier.shape, later.shape, strict=True)) if old != new]
    has_batch = any(0 in each.dynamic_axes and each.shape[:1] == later.shape[:1] for each in inputs)
    if grown:
        later.data = later.new_empty([0 if axis in grown else size for axis, size in enumerate(later.shape)])
    for axis in grown + [0] * has_batch:
        mark_dynamic(later, axis)


@torch.no_grad()
def with_filled_caches(function: Callable[..., Any], args: Arguments, run: Callable[[Call], None]) -> Arguments:
    """Two calls show which tensors such an object comes to hold, and how they grow. It gets those, but empty."""
    named = name_arguments(function, args)
    caches = {name: copy.deepcopy(each) for name, each in named.items() if is_record(each) and not holds_tensors(each)}
    if not caches:
        return args

    def replaced(others: dict[str, Any]) -> Arguments:
        return named | others if isinstance(args, Mapping) else tuple((named | others).values())

    bare = replaced(dict.fromkeys(caches))
    held = []
    for _ in range(2):
        call = Call(function, bare, example_sizes(Call(function, bare, {}).inputs))
        call.replace(caches)
        run(call)
        held.append(_tensors(caches))
    for earlier, later in zip(*held, strict=True):
        _empty_again(earlier, later, call.inputs)
    return replaced(caches)
