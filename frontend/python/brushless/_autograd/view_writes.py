"""The gradient of a write to a view, as eager's CopySlices has it. See autograd/view_writes.c."""

from typing import Any

import torch

from brushless._autograd.tape import Layout

_autograd: Any = torch._C._autograd


def creation_of(view: torch.Tensor) -> int:
    """Zero if eager allows differentiable writes to the view and to its base. It does not for one from `unbind`."""
    return int(_autograd._get_creation_meta(view))


def set_creation(view: torch.Tensor, creation: int) -> None:
    _autograd._set_creation_meta(view, type(_autograd._get_creation_meta(view))(creation))


def saves_result(tensor: torch.Tensor) -> bool:
    return hasattr(type(tensor.grad_fn), "_raw_saved_result")


class PutBack(torch.autograd.Function):
    """Takes a base from before the write, and the view from after it. Gives the base from after it."""

    @staticmethod
    def forward(ctx: Any, base: Any, view: Any, made: tuple[torch.Tensor, Layout, Layout]) -> torch.Tensor:
        result, ctx.base, ctx.view = made
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        if gradients[0] is None:
            return None, None, None
        rest = gradients[0].new_empty_strided(ctx.base.sizes, ctx.base.strides).copy_(gradients[0])
        part = rest.as_strided(ctx.view.sizes, ctx.view.strides, ctx.view.offset - ctx.base.offset)
        of_view = part.clone(memory_format=torch.contiguous_format)
        part.zero_()
        return rest if ctx.needs_input_grad[0] else None, of_view, None


_apply: Any = super(torch.autograd.Function, PutBack).apply


def put_back(base: Any, view: Any, made: tuple[torch.Tensor, Layout, Layout]) -> Any:
    """On the tape, it has the first two arguments."""
    return _apply(base, view, made)
