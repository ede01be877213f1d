"""Optimizers whose own Python reads tensor data, which would split a step at every parameter."""

from typing import Any

import torch

from brushless._native import entered


def _at_least(least: float, value: Any) -> Any:
    """As `max(least, value)`, which drops a NaN."""
    return torch.where(value > least, value, least)


def _root_mean_square(tensor: Any) -> Any:
    return tensor.norm(2).double() / tensor.numel() ** 0.5


def _mean_square(tensor: Any, axis: int) -> Any:
    return torch.norm(tensor, dim=axis, keepdim=True).square() / tensor.size(axis)


def _is_usual(params: list[Any], options: dict[str, Any]) -> bool:
    is_usual = type(options["lr"]) in (int, float) and options["grad_scale"] is options["found_inf"] is None
    for param in params:
        is_plain = type(param) in (torch.Tensor, torch.nn.Parameter) and param.is_floating_point()
        is_usual = is_usual and is_plain and param.dtype is params[0].dtype and param.numel() > 0
    return is_usual and len(params) > 0


def adafactor(real: Any, /, *args: Any, **options: Any) -> Any:
    """Adafactor (Shazeer and Stern, 2018), with or without `foreach`. Its two norms stay tensors."""
    if len(args) != 6 or not _is_usual(args[0], options):
        return entered(real, *args, **options)
    rate, tiny = options["lr"], options["eps1"]
    tiny = torch.finfo(args[0][0].dtype).eps if tiny is None else tiny
    for param, grad, rows, columns, variance, step in zip(*args, strict=True):
        grad = -grad if options["maximize"] else grad
        step += 1
        count = step.double()
        share = count ** options["beta2_decay"]
        size = _at_least(options["eps2"], _root_mean_square(param)) * count.rsqrt().clamp(max=rate)
        if options["weight_decay"] != 0:
            param.mul_(1 - rate * options["weight_decay"])
        if grad.dim() > 1:
            rows.lerp_(_mean_square(grad, -1), share)
            columns.lerp_(_mean_square(grad, -2), share)
            estimate = rows * columns / rows.mean(-2, keepdim=True).clamp(min=tiny)
        else:
            estimate = variance.lerp_(grad * grad, share)
        update = estimate.clamp(min=tiny * tiny).rsqrt() * grad
        param.addcmul_(update, (-size / _at_least(1.0, _root_mean_square(update) / options["d"])).to(param.dtype))
    return None
