"""A quantized linear layer as one operator. Here it is in plain torch; frontend/aten/quantized.c lowers it."""

from typing import Any

import torch
from torch import Tensor

from brushless._quantized.blocks import decode_as_stored, look_up, row_words, runs_of_panels
from brushless._quantized.groups import round_rows

_NAME = "brushless::quantized_linear"


def _allocate(input: Tensor, blocks: Tensor, bias: Tensor | None, bits: int) -> Tensor:
    if blocks.device != input.device:
        raise RuntimeError(f"a quantized layer's weights are on {blocks.device}, and its input is on {input.device}")
    if not input.is_floating_point():
        raise RuntimeError(f"a quantized layer's input must be floats, not {input.dtype}")
    if blocks.dtype != torch.int32 or blocks.shape[1] != row_words(input.shape[-1], bits):
        raise RuntimeError(
            f"{blocks.dtype} {list(blocks.shape)} is not {bits}-bit weights for rows of {input.shape[-1]}"
        )
    return input.new_empty((*input.shape[:-1], blocks.shape[0]))


def _compute(input: Tensor, blocks: Tensor, bias: Tensor | None, bits: int) -> Tensor:
    """It sums floats that hold the integers times their scales, which differs only by float rounding."""
    result = _allocate(input, blocks, bias, bits)
    if result.numel() == 0:
        return result
    width = input.shape[-1]
    rounded = round_rows(input.reshape(-1, width), rotates=bits == 8)
    with torch.autocast("cpu", enabled=False):
        for columns, words in runs_of_panels(blocks.contiguous(), width):
            product = rounded @ decode_as_stored(words, width, bits).T
            result.view(len(rounded), -1)[:, columns] = product if bias is None else product.add_(bias[columns].float())
    return result


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor | None, int], output: Tensor) -> None:
    input, blocks, _, ctx.bits = inputs
    ctx.width = input.shape[-1]
    ctx.save_for_backward(blocks)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
    """As if the input had not been rounded."""
    (blocks,) = ctx.saved_tensors
    of_input = of_bias = None
    if ctx.needs_input_grad[0]:
        weights = look_up(blocks, torch.arange(len(blocks), device=blocks.device), ctx.width, ctx.bits)
        of_input = gradient @ weights.to(gradient.dtype)
    if ctx.needs_input_grad[2]:
        of_bias = gradient.sum_to_size(len(blocks))
    return of_input, None, of_bias, None


torch.library.define(_NAME, "(Tensor input, Tensor blocks, Tensor? bias, int bits) -> Tensor")
torch.library.impl(_NAME, "CPU", _compute)
torch.library.register_fake(_NAME, _allocate)
torch.library.register_autograd(_NAME, _differentiate, setup_context=_save)
quantized_linear = torch.ops.brushless.quantized_linear.default
