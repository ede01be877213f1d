"""Whether an engine's results are eager's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import torch

from brushless._bench.records import TOLERANCES


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list, Mapping)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(item)
    elif hasattr(value, "__array_interface__"):
        yield torch.as_tensor(value)


def _difference(got: torch.Tensor, expected: torch.Tensor) -> float:
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return math.inf
    is_same = (got == expected) | (got.isnan() & expected.isnan())
    if is_same.all():
        return 0.0
    if not expected.is_floating_point() and not expected.is_complex():
        return math.inf
    largest = expected.abs().nan_to_num(0, 0, 0).max().double()
    return ((got - expected)[~is_same].abs().max() / largest).nan_to_num(math.inf, math.inf).item()


def compare(
    got: list[torch.Tensor], expected: list[torch.Tensor], tolerance: float | None = None
) -> tuple[float, bool]:
    """The largest relative difference, and whether each result is within the tolerance, or else its dtype's."""
    if len(got) != len(expected):
        return math.inf, False
    differences = list(map(_difference, got, expected))
    allowed = [
        tolerance or TOLERANCES.get(str(tensor.dtype.to_real()).removeprefix("torch."), 0.0) for tensor in expected
    ]
    return max(differences, default=0.0), all(map(float.__le__, differences, allowed))
