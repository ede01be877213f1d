"""Arithmetic on groups of 32, as ir/graph/quantized.h defines it.

Groups lie as columns, [32, count], so that every operator here runs along long rows.
"""

import math

import torch
from torch import Tensor

GROUP_SIZE = 32
QUAD_LIMIT = 126.31831
LEAST_ROUNDED_BOUND = 2.0**-100


def rotate(groups: Tensor) -> Tensor:
    """The fast Walsh-Hadamard transform, which overwrites its argument. Done twice, it multiplies by 32."""
    spare = torch.empty_like(groups)
    for span in 16, 8, 4, 2, 1:
        low, high = groups.view(GROUP_SIZE // span // 2, 2, -1).unbind(1)
        sums, differences = spare.view(GROUP_SIZE // span // 2, 2, -1).unbind(1)
        torch.add(low, high, out=sums)
        torch.sub(low, high, out=differences)
        groups, spare = spare, groups
    return groups


def split_groups(rows: Tensor, rotates: bool, factor: float = 1) -> Tensor:
    """From [rows, K] to float32 [32, rows, groups]. Whole groups may be multiplied by the factor and rotated."""
    whole, rest = divmod(rows.shape[1], GROUP_SIZE)
    groups = rows.new_empty((GROUP_SIZE, len(rows), whole), dtype=torch.float32)
    groups.copy_(torch.unflatten(rows[:, : whole * GROUP_SIZE], 1, (whole, GROUP_SIZE)).permute(2, 0, 1))
    if rotates and whole:
        groups = rotate(groups.mul_(factor))
    if rest:
        last = torch.nn.functional.pad(rows[:, -rest:].float(), (0, GROUP_SIZE - rest))
        groups = torch.cat([groups, last.T[..., None]], 2)
    return groups


def _sum_quads(groups: Tensor) -> Tensor:
    pairs = groups[:16] + groups[16:]
    return pairs[::2] + pairs[1::2]


def round_rows(rows: Tensor, rotates: bool) -> Tensor:
    """The input of a layer as its int8 times their scales, in whole groups.

    The kernels make the same float operations in the same order, since a last bit can decide which way a value rounds.
    """
    groups = split_groups(rows, rotates, 1 / GROUP_SIZE)
    bound = (_sum_quads(groups.abs()) + _sum_quads(groups).abs_()).amax(0) * 0.5
    limit = torch.full_like(bound, QUAD_LIMIT)
    scale = torch.where(bound < math.inf, bound / limit, math.nan)
    groups.mul_(limit / bound.clamp_min(LEAST_ROUNDED_BOUND)).round_().mul_(scale)
    return groups.permute(1, 2, 0).flatten(1)
