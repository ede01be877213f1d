"""Gives the results of a custom autograd.Function their history, after its forward has run as plain Python."""

from typing import Any

import torch


class Context(torch.autograd.function.FunctionCtx):
    """The `ctx` of such a forward."""

    to_save: Any = None
    dirty_tensors: Any = None
    non_differentiable: Any = None
    output_grad_dtypes: Any = None
    materialize_grads = True
    saved_tensors = next_functions = ()

    def __init__(self, cls: Any, needs_input_grad: tuple[bool, ...]) -> None:
        self._forward_cls, self.needs_input_grad = cls, needs_input_grad


_SETTINGS = ("to_save", "dirty_tensors", "non_differentiable", "output_grad_dtypes", "materialize_grads")
OWN_NAMES = frozenset([*_SETTINGS, "needs_input_grad", "saved_for_forward"])


class _BackwardContext:
    """The `ctx` of its backward."""

    def __init__(self, node: Any) -> None:
        vars(self).update(node.attributes, needs_input_grad=node.needs_input_grad[1:])
        self._node = node

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, finished: tuple[Context, Any], *inputs: Any) -> Any:
        context, result = finished
        ctx.attributes = {name: value for name, value in vars(context).items() if name not in OWN_NAMES}
        for name in _SETTINGS:
            if name in vars(context):
                setattr(ctx, name, getattr(context, name))
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        cls, needed = ctx.attributes["_forward_cls"], ctx.needs_input_grad[1:]
        if "is_bypassed" in vars(ctx):
            return (None,) * len(ctx.needs_input_grad)
        results = cls.backward(_BackwardContext(ctx), *gradients)
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(needed) or any(each is not None for each in results[len(needed) :]):
            raise RuntimeError(
                f"function {cls.__name__}Backward returned an incorrect number of gradients "
                f"(expected {len(needed)}, got {len(results)})"
            )
        return None, *(each if is_needed else None for each, is_needed in zip(results, needed, strict=False))


_apply: Any = super(torch.autograd.Function, Custom).apply


def bypass(node: Any) -> None:
    """This node gets no more gradients. If it is a Function's, its backward must not be called with zeros."""
    if isinstance(node, torch.autograd.function.FunctionCtx) and hasattr(node, "attributes"):
        vars(node)["is_bypassed"] = True


def attach(context: Context, inputs: tuple[Any, ...], result: Any) -> Any:
    return _apply((context, result), *inputs)


def join(
    outputs: tuple[Any, ...],
    cls: Any,
    inputs: tuple[torch.Tensor | None, ...],
    saved: tuple[torch.Tensor | int | None, ...],
    excluded: tuple[int, ...],
    attributes: tuple[tuple[str, Any, bool], ...],
    materializes: bool,
) -> Any:
    """`attach`, with arguments that the tape can hold.

    An int in `saved` or `excluded` is a place in `outputs`. The bool of an attribute says that it is a torch.Size.
    """
    context = Context(cls, ())
    vars(context).update({name: torch.Size(value) if is_size else value for name, value, is_size in attributes})
    context.to_save = tuple(outputs[each] if type(each) is int else each for each in saved)
    context.non_differentiable = tuple(outputs[place] for place in excluded)
    context.materialize_grads = materializes
    return attach(context, inputs, outputs)
