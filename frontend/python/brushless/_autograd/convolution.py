"""The second derivative of a convolution. torch's own takes a gradient as filters, which makes its sizes constants."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from brushless._autograd.meta_graph import MetaGraph, evaluate

_aten: Any = torch.ops.aten


def _gradient(place: int, of_result: Any, image: Any, filters: Any, options: tuple[Any, ...]) -> Any:
    """That of the image, or with a place of 1 that of the filters."""
    wanted = [place == 0, place == 1, False]
    return _aten.convolution_backward(of_result, image, filters, None, *options, wanted)[place]


class _Gradients(torch.autograd.Function):
    """Gives a history to those of the image, the filters and the bias. Each is linear in all that it reads."""

    @staticmethod
    def forward(ctx: Any, options: tuple[Any, ...], found: list[Any], *operands: torch.Tensor) -> Any:
        ctx.options, ctx.operands = options, operands
        ctx.set_materialize_grads(False)
        return tuple(each if each is None else each.detach() for each in found)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> Any:
        (of_result, image, filters), (for_image, for_filters, for_bias) = ctx.operands, seeds
        terms, of_image, of_filters = [], None, None
        if for_image is not None:
            terms.append(_aten.convolution(for_image, filters, None, *ctx.options))
            of_filters = _gradient(1, of_result, for_image, filters, ctx.options)
        if for_filters is not None:
            terms.append(_aten.convolution(image, for_filters, None, *ctx.options))
            of_image = _gradient(0, of_result, image, for_filters, ctx.options)
        if for_bias is not None:
            terms.append(for_bias.view(-1, *[1] * (image.dim() - 2)).expand(of_result.shape))
        return None, None, functools.reduce(torch.add, terms) if terms else None, of_image, of_filters


def _replace(node: Any, options: tuple[Any, ...], found: tuple[Any, ...], given: tuple[Any, ...]) -> Any:
    if given[0] is None:
        return None
    apply: Any = _Gradients.apply
    return apply(options, [*found], given[0], node._saved_input, node._saved_weight)


@contextlib.contextmanager
def own_formula(graph: MetaGraph, symbols: bytes | None) -> Iterator[None]:
    """The gradients that the graph's convolutions give meanwhile have this derivative."""
    with contextlib.ExitStack() as hooks:
        for operation, node in graph.nodes:
            if operation.operator is _aten.convolution.default:
                options = evaluate(operation.arguments[3:], symbols)
                hooks.enter_context(node.register_hook(functools.partial(_replace, node, options)))
        yield
