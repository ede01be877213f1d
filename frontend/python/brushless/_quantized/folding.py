"""Short rows are stored several to a row, since each would otherwise spend too much on its scale and its padding.

Neighbours then share scales. So each is first doubled until it is about as large as the largest of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from brushless._quantized.blocks import row_words

_MOST_EXTRA_BITS = 1.5
_MOST_FOLDED_WIDTH = 170  # Each product takes as long as one with a whole stored row.
_ROW_OF_ZEROS = 15  # In place of a count of doublings.


class Folding(NamedTuple):
    """The rows of weights in a stored row, and the bytes that hold their doublings, as nibbles. Pickles name this."""

    rows: int = 1
    doubling_bytes: int = 0

    def stored_rows(self, count: int) -> int:
        return -(-count // self.rows)


def choose_folding(count: int, width: int, bits: int) -> Folding:
    """The least that keeps to the limit. A matrix that is too small for any is not folded."""
    folds = range(2, min(count, _MOST_FOLDED_WIDTH // width) + 1)
    for folding in Folding(), *(Folding(rows, room) for room in ((count + 1) // 2, 0) for rows in folds):
        stored_bytes = 4 * folding.stored_rows(count) * row_words(folding.rows * width, bits) + folding.doubling_bytes
        if 8 * stored_bytes <= (bits + _MOST_EXTRA_BITS) * count * width:
            return folding
    return Folding()


def count_doublings(weights: Tensor, folding: Folding) -> Tensor:
    """For [row, input], the bytes that are stored."""
    peaks = torch.linalg.vector_norm(weights, torch.inf, 1).float()
    exponents = pad(peaks, (0, -len(peaks) % folding.rows)).view(-1, folding.rows)
    exponents = exponents.amax(1, keepdim=True).frexp().exponent - exponents.frexp().exponent
    counts = torch.where(peaks > 0, exponents.flatten()[: len(peaks)].clamp(0, _ROW_OF_ZEROS - 1), _ROW_OF_ZEROS)
    low, high = pad(counts, (0, len(counts) % 2)).to(torch.uint8).view(-1, 2).unbind(1)
    return low | high << 4


def read_factors(doublings: Tensor, rows: Tensor) -> Tensor:
    """What undoes the doublings of these rows, which are along the last axis."""
    counts = doublings[..., rows // 2].int() >> (rows % 2 * 4).int() & 15
    return torch.where(counts == _ROW_OF_ZEROS, 0, 1 / (1 << counts).float())


def fold(weights: Tensor, stored_rows: slice, folding: Folding, doublings: Tensor | None) -> Tensor:
    """Some of the rows that are stored for [row, input]."""
    first = stored_rows.start * folding.rows
    part = weights[first : stored_rows.stop * folding.rows]
    if doublings is not None:
        factors = read_factors(doublings, torch.arange(first, first + len(part), device=part.device))
        part = part / torch.where(factors > 0, factors, 1)[:, None]
    if folding.rows == 1:
        return part
    return pad(part, (0, 0, 0, -len(part) % folding.rows)).reshape(-1, folding.rows * part.shape[1])


def spread(input: Tensor, folding: Folding) -> Tensor:
    """From [..., input] to float32 [..., place, stored input]: a copy at each place of a stored row, amid zeros."""
    places = torch.eye(folding.rows, dtype=torch.bool, device=input.device)[..., None]
    input = input.float() if input.is_floating_point() else input  # The product refuses integers.
    return torch.where(places, input[..., None, None, :], 0).flatten(-2)
