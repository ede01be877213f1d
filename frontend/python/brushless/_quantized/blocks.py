"""The stored layout of quantized weights, which docs/quantization.md describes. Kernels read it as it lies."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import embedding, pad

from brushless._quantized.groups import GROUP_SIZE, rotate, split_groups
from brushless._quantized.search import MIDDLE_WEIGHT, ZERO_STEPS, search, to_integers

FORMAT = 1
PANEL_ROWS = 16
_WEIGHTS_AT_ONCE = 1 << 19
_HADAMARD = rotate(torch.eye(GROUP_SIZE, dtype=torch.float32, device="cpu"))


def _count_groups(width: int) -> int:
    return (width + GROUP_SIZE - 1) // GROUP_SIZE


def _header_words(width: int, bits: int) -> int:
    return (_count_groups(width) * (3 if bits == 4 else 2) + 3) // 4


def row_words(width: int, bits: int) -> int:
    return _header_words(width, bits) + (width * bits + 31) // 32


def runs_of_panels(blocks: Tensor, width: int) -> Iterator[tuple[slice, Tensor]]:
    """Some rows at a time, each as a view of [panel, row, word]."""
    count, words = blocks.shape
    whole = count - count % PANEL_ROWS
    step = max(_WEIGHTS_AT_ONCE // width // PANEL_ROWS, 1) * PANEL_ROWS
    for first in range(0, whole, step):
        rows = slice(first, min(first + step, whole))
        yield rows, blocks[rows].view(-1, words, PANEL_ROWS).mT
    if whole < count:
        yield slice(whole, count), blocks[whole:].view(1, words, -1).mT


def encode(weights: Tensor, bits: int) -> Tensor:
    """From rows of floats to rows of words."""
    width = weights.shape[1]
    groups = split_groups(weights, rotates=bits == 8)
    scales, zeros = search(groups, bits)
    values = to_integers(groups, scales, zeros, bits).to(torch.uint8).permute(1, 2, 0).flatten(1)
    header = scales.bfloat16().view(torch.uint8)
    if bits == 4:
        header = torch.cat([header, (zeros * ZERO_STEPS).to(torch.uint8)], 1)
        low, high = torch.unflatten(values, 1, (-1, 2, 4)).unbind(2)
        values = (low | high << 4).flatten(1)
    row_bytes = torch.cat([pad(header, (0, -header.shape[1] % 4)), values], 1)
    return row_bytes.view(torch.int32)[:, : row_words(width, bits)]


def _read_header(header: Tensor, width: int, bits: int) -> tuple[Tensor, Tensor | int]:
    """The scales and the zeros, as [..., group, 1]."""
    count = _count_groups(width)
    byte = torch.arange(count, device=header.device)[:, None] * 2
    scales = torch.view_copy(header[..., byte // 4] >> (byte % 4 * 8).int() << 16, torch.float32)
    if bits == 8:
        return scales, MIDDLE_WEIGHT
    byte = byte // 2 + 2 * count
    return scales, (header[..., byte // 4] >> (byte % 4 * 8).int() & 255).float() / ZERO_STEPS


def _value_words(words: Tensor, width: int, bits: int) -> Tensor:
    """Filled to whole groups."""
    words = words[..., _header_words(width, bits) :]
    missing = -words.shape[-1] % bits
    return pad(words, (0, missing)) if missing else words


def decode_as_stored(words: Tensor, width: int, bits: int) -> Tensor:
    """From [..., word] to float32 [rows, whole groups], still rotated. It is quick in eager."""
    scales, zeros = _read_header(words[..., : _header_words(width, bits)], width, bits)
    values = _value_words(words, width, bits)
    if bits == 4:
        values = torch.stack([values, values >> 4], -1).bitwise_and_(0x0F0F0F0F)
    integers = values.contiguous().view(torch.uint8).view(*scales.shape[:-1], GROUP_SIZE)
    return integers.float().sub_(zeros).mul_(scales).view(-1, _count_groups(width) * GROUP_SIZE)


def _word_positions(indices: Tensor, count: int, words: int) -> Tensor:
    """Where the words of some rows lie in their matrix."""
    lane = indices.long()[..., None] % PANEL_ROWS
    first = indices[..., None] - lane
    return first * words + lane + torch.arange(words, device=indices.device) * (count - first).clamp_max(PANEL_ROWS)


def look_up(blocks: Tensor, indices: Tensor, width: int, bits: int) -> Tensor:
    """The float32 weights of some rows."""
    embedding(indices, blocks[:, :1])  # For its errors.
    return _decode(blocks.take(_word_positions(indices, *blocks.shape)), width, bits)


def decode_matrices(blocks: Tensor, width: int, bits: int) -> Tensor:
    """From [..., row, word] as stored to float32 [..., row, input]."""
    count, words = blocks.shape[-2:]
    positions = _word_positions(torch.arange(count, device=blocks.device), count, words)
    return _decode(blocks.flatten(-2)[..., positions], width, bits)


def _decode(rows: Tensor, width: int, bits: int) -> Tensor:
    """By operators that all compile. No sum is rounded, so the bits are eager's."""
    scales, zeros = _read_header(rows, width, bits)
    values = torch.unflatten(_value_words(rows, width, bits), -1, (-1, bits, 1))
    place = torch.arange(32 // bits, dtype=torch.int32, device=rows.device)
    weights = (values >> (place % 4 * 8 + place // 4 * 4) & (1 << bits) - 1).flatten(-2).float() - zeros
    whole = width // GROUP_SIZE
    if bits == 8:
        with torch.autocast("cpu", enabled=False):
            turned = weights[..., :whole, :] @ _HADAMARD / GROUP_SIZE
        weights = torch.cat([turned, weights[..., whole:, :]], -2) if width % GROUP_SIZE else turned
    return (weights * scales).flatten(-2)[..., :width].contiguous()
