"""The quantized experts of a mixture as one operator. Here it is in plain torch; frontend/aten/experts.c lowers it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from brushless._quantized.blocks import decode_matrices
from brushless._quantized.linear import quantized_linear

_NAME = "brushless::quantized_grouped_mm"


def _runs(offs: Tensor, row_count: int) -> Iterator[tuple[int, slice]]:
    """Each expert that has rows, and those rows."""
    start = 0
    for expert, end in enumerate(offs.tolist()):
        if not start <= end <= row_count:
            raise RuntimeError(f"the offsets of quantized experts must rise from 0 to at most {row_count}: {offs}")
        if start < end:
            yield expert, slice(start, end)
        start = end


def _allocate(input: Tensor, blocks: Tensor, offs: Tensor, bits: int) -> Tensor:
    if input.dim() != 2 or blocks.dim() != 3 or offs.shape != blocks.shape[:1] or offs.is_floating_point():
        raise RuntimeError(
            f"{len(blocks)} quantized experts need rows and an integer offset each, and were given "
            f"{list(input.shape)} and {offs.dtype} {list(offs.shape)}"
        )
    return input.new_empty((len(input), blocks.shape[1]))


def _compute(input: Tensor, blocks: Tensor, offs: Tensor, bits: int) -> Tensor:
    result = _allocate(input, blocks, offs, bits).zero_()
    for expert, rows in _runs(offs, len(input)):
        result[rows] = quantized_linear(input[rows], blocks[expert], None, bits)
    return result


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, int], output: Tensor) -> None:
    input, blocks, offs, ctx.bits = inputs
    ctx.width = input.shape[-1]
    ctx.save_for_backward(blocks, offs)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
    """As if the input had not been rounded."""
    blocks, offs = ctx.saved_tensors
    of_input = gradient.new_zeros((len(gradient), ctx.width))
    for expert, rows in _runs(offs, len(gradient)):
        of_input[rows] = gradient[rows] @ decode_matrices(blocks[expert], ctx.width, ctx.bits).to(gradient.dtype)
    return of_input, None, None, None


torch.library.define(_NAME, "(Tensor input, Tensor blocks, Tensor offs, int bits) -> Tensor")
torch.library.impl(_NAME, "CPU", _compute)
torch.library.register_fake(_NAME, _allocate)
torch.library.register_autograd(_NAME, _differentiate, setup_context=_save)
quantized_grouped_mm = torch.ops.brushless.quantized_grouped_mm.default
