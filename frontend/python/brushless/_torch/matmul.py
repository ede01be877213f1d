"""`matmul` and `linear` at symbolic sizes. Before torch 2.13, those of more than two axes ask for constants."""

from typing import Any

import torch
from torch import Tensor

from brushless._torch.proxy import Proxy

_aten: Any = torch.ops.aten
_WANTS_CONSTANTS = torch.__version__ < "2.13"


def _must_restate(left: Tensor, right: Tensor) -> bool:
    # A wrapper could tell these operators from eager's.
    are_plain = type(left) in (Tensor, Proxy) and type(right) in (Tensor, Proxy)
    return _WANTS_CONSTANTS and are_plain and max(left.dim(), right.dim()) > 2


def _unfold(product: Tensor, rows: Tensor) -> Any:
    return _aten._unsafe_view(product, [*rows.shape[:-1], *product.shape[1:]])


def linear(function: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    # With a bias torch folds a contiguous input itself, and gives a view.
    if not _must_restate(input, weight) or (bias is not None and (bias.dim() != 1 or input.is_contiguous())):
        return function(input, weight, bias)
    return _unfold(function(input.flatten(0, -2), weight, bias), input)


def matmul(function: Any, input: Tensor, other: Tensor) -> Any:
    if not _must_restate(input, other):
        return function(input, other)
    if other.dim() <= 2:
        return _unfold(torch.matmul(input.flatten(0, -2), other), input)
    rank = max(input.dim(), other.dim())
    left, right = ([1] * (rank - each.dim()) + [*each.shape] for each in (input, other))
    batch = [theirs if ours == 1 else ours for ours, theirs in zip(left[:-2], right[:-2], strict=True)]
    product = torch.bmm(
        input.expand(*batch, *left[-2:]).flatten(0, -3), other.expand(*batch, *right[-2:]).flatten(0, -3)
    )
    return _aten._unsafe_view(product, [*batch, *input.shape[-2:-1], right[-1]])
