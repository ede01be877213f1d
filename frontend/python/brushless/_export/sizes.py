"""The sizes at which the function is traced.

A size of 1 broadcasts, an empty cache takes another way, and code branches on both. So a trace on other sizes does
not vouch for them. What is here only proposes calls: each trace has its own guards.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import torch

from brushless._export.values import Dimension, Input

Group = frozenset[Dimension]  # Dimensions that are equal.

# With more independent sizes, only one at a time is small.
_MOST_GROUPS_FOR_ALL_COMBINATIONS = 3


def example_sizes(inputs: Sequence[Input]) -> dict[Dimension, int]:
    """For the first trace, in which a dynamic size must be at least 2."""
    sizes = {(place, axis): each.shape[axis] for place, each in enumerate(inputs) for axis in each.dynamic_axes}
    grown = {dimension: max(size, 2) for dimension, size in sizes.items()}
    if 0 in sizes.values():
        for place, each in enumerate(inputs):
            # A decoder's mask covers its past too.
            if "mask" in each.name and (last := (place, len(each.shape) - 1)) in grown:
                grown[last] += 2
    return grown


def _growth(past: Input, axis: int, outputs: Sequence[torch.Tensor]) -> int:
    """How much longer an output is, if one is like the input but for that. Otherwise zero."""
    for output in outputs:
        if output.dtype == past.tensor.dtype and output.dim() == len(past.shape):
            differences = [new - old for new, old in zip(output.shape, past.shape, strict=True)]
            if differences[axis] > 0 and differences.count(0) == len(differences) - 1:
                return differences[axis]
    return 0


class Proposals:
    """Small sizes for the dynamic dimensions of a traced example."""

    def __init__(
        self, inputs: Sequence[Input], outputs: Sequence[torch.Tensor], groups: list[Group], empty: set[Dimension]
    ) -> None:
        self._sizes = {(place, axis): inputs[place].shape[axis] for group in groups for place, axis in group}
        growths = {(place, axis): _growth(inputs[place], axis, outputs) for place, axis in self._sizes}
        self._pasts = {dimension for dimension, growth in growths.items() if growth or dimension in empty}
        # The dimensions whose size is that of a past plus that of the new tokens.
        self._sums: dict[Dimension, tuple[Dimension, Dimension]] = {}
        for past, added, total in itertools.permutations(groups if len(groups) < 10 else [], 3):
            first, second = min(past), min(added)
            if first in self._pasts and second not in self._pasts and growths[first] in (0, self._sizes[second]):
                if self._sizes[first] + self._sizes[second] == self._sizes[min(total)]:
                    self._sums |= dict.fromkeys(total, (first, second))
        self._groups = [group for group in groups if min(group) not in self._sums]

    def _combine(self, groups: list[Group], small: tuple[int, ...]) -> Iterator[dict[Dimension, int]]:
        most = len(groups) if len(groups) <= _MOST_GROUPS_FOR_ALL_COMBINATIONS else 1
        for count in range(1, most + 1):
            for chosen in itertools.combinations(groups, count):
                for values in itertools.product(*((*small, 0) if group & self._pasts else small for group in chosen)):
                    sizes = self._sizes | {
                        each: size for group, size in zip(chosen, values, strict=True) for each in group
                    }
                    yield sizes | {total: sizes[past] + sizes[added] for total, (past, added) in self._sums.items()}

    def __iter__(self) -> Iterator[dict[Dimension, int]]:
        # A mask that is only reshaped never shows that its batch is the tokens', so equal sizes go together too.
        by_size: dict[int, Group] = {}
        for group in self._groups:
            size = self._sizes[min(group)]
            by_size[size] = by_size.get(size, frozenset()) | group
        yield from self._combine(self._groups, (1,))
        # Where code takes n - 1 of something, 2 is another special size.
        yield from self._combine(list(by_size.values()), (1, 2))
        if len(self._groups) <= _MOST_GROUPS_FOR_ALL_COMBINATIONS:
            yield from self._combine(self._groups, (1, 2))
