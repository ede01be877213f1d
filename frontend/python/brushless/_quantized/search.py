"""Chooses each group's scale and zero: of a few candidates, those with the least squared error."""

import itertools

import torch
from torch import Tensor

from brushless._compile import compile
from brushless._quantized.groups import GROUP_SIZE

MIDDLE_WEIGHT = 128
ZERO_STEPS = 16
_GROUPS_AT_ONCE = 2048
# At 8 bits, the steps from zero to the largest weight. Some other grid than the finest often happens to fit better.
_REACHES = [127 - 0.75 * index for index in range(16)]
# At 4 bits, the steps by which the least and the greatest weight lie outside the grid.
_OVERHANGS = list(itertools.product((-0.3, -0.1, 0.1, 0.3, 0.5), repeat=2))


def to_integers(groups: Tensor, scales: Tensor, zeros: Tensor | int, bits: int) -> Tensor:
    return (groups / _divisor(scales) + zeros).round().clamp(0, 2**bits - 1)


def _divisor(scales: Tensor) -> Tensor:
    return torch.where(scales > 0, scales, 1)


# No float is summed, so every CPU makes the same choice, compiled or not.
@compile(dynamic=True)
def _choose(groups: Tensor, candidates: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    low, high = groups.amin(0).clamp_max(0), groups.amax(0).clamp_min(0)
    if bits == 8:
        scales = (torch.maximum(-low, high) / candidates).bfloat16().float()
        zeros = torch.full_like(scales, MIDDLE_WEIGHT)
    else:
        below, above = candidates[:, :1], candidates[:, 1:]
        scales = ((high - low) / (15 + below + above)).bfloat16().float()
        zeros = ((-low / _divisor(scales) - below) * ZERO_STEPS).round().clamp(0, 255) / ZERO_STEPS
    unit = _divisor(scales[0])
    errors = (to_integers(groups[:, None], scales, zeros, bits) - zeros) * (scales / unit) - (groups / unit)[:, None]
    best = (errors * errors * 65536).int().sum(0, dtype=torch.int32).argmin(0, keepdim=True)
    return scales.gather(0, best)[0], zeros.gather(0, best)[0]


def search(groups: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """For [32, ...], the scales, which are exact in bfloat16, and the zeros."""
    candidates = groups.new_tensor(_REACHES)[:, None] if bits == 8 else groups.new_tensor(_OVERHANGS)
    parts = torch.split(groups.view(GROUP_SIZE, -1), _GROUPS_AT_ONCE, 1)
    scales, zeros = zip(*(_choose(part.contiguous(), candidates, bits) for part in parts), strict=True)
    return torch.cat(scales).view(groups.shape[1:]), torch.cat(zeros).view(groups.shape[1:])
