"""The operators behind `fused=True`, for the replay, as the plain ones that their kernels stand for.

Each takes torch's own function first, as in restated.py. An exception leaves the call to torch.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

Tensors = Sequence[Tensor]


def _number(value: Any) -> Tensor:
    """Arithmetic on a SymFloat would make it a constant, and a schedule would then cause retraces."""
    return value.double().reshape(()) if isinstance(value, Tensor) else torch.scalar_tensor(value, dtype=torch.float64)


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _rows(options: dict[str, Any], params: Tensors, grads: Tensors, *states: Tensors) -> Iterator[tuple[Any, ...]]:
    """Each parameter, its gradient in the direction of descent, and its states. An empty list gives None."""
    if options.get("grad_scale") is not None or options.get("found_inf") is not None:
        raise NotImplementedError
    for index, (param, grad) in enumerate(zip(params, grads, strict=True)):
        own = [state[index] if state else None for state in states]
        if any(each is not None and (each.shape, each.dtype) != (param.shape, param.dtype) for each in (grad, *own)):
            raise NotImplementedError
        yield param, -_widened(grad) if options["maximize"] else _widened(grad), *own


def _decayed(grad: Tensor, param: Tensor, weight_decay: Any) -> Tensor:
    return grad if weight_decay == 0 else grad + _widened(param) * _number(weight_decay)


def _adam(
    is_decoupled: bool,
    function: Any,
    params: Tensors,
    grads: Tensors,
    means: Tensors,
    squares: Tensors,
    peaks: Tensors,
    steps: Tensors,
    **options: Any,
) -> None:
    rate, first, second, decay = (_number(options[name]) for name in ("lr", "beta1", "beta2", "weight_decay"))
    rows = _rows(options, params, grads, means, squares, peaks if options["amsgrad"] else ())
    for (param, grad, mean, square, peak), step in zip(rows, steps, strict=True):
        start, count = _widened(param), _number(step.float())
        if is_decoupled:
            start = start * (1 - rate * decay).to(start.dtype)
        else:
            grad = _decayed(grad, param, options["weight_decay"])
        new_mean = _widened(mean).lerp(grad, (1 - first).to(grad.dtype))
        new_square = _widened(square) * second + (1 - second) * grad * grad
        mean.copy_(new_mean)
        square.copy_(new_square)
        if peak is not None:
            new_square = new_square.maximum(_widened(peak))
            peak.copy_(new_square)
        divisor = new_square.sqrt() / (1 - second**count).sqrt() + _number(options["eps"])
        param.copy_(start - rate / (1 - first**count) * new_mean / divisor)


def _sgd(function: Any, params: Tensors, grads: Tensors, velocities: Tensors, **options: Any) -> None:
    rate, momentum, dampening = (_number(options[name]) for name in ("lr", "momentum", "dampening"))
    for param, grad, velocity in _rows(options, params, grads, velocities):
        if param.dtype != grad.dtype:
            # On 16-bit floats, torch's kernel leaves most elements as they were.
            raise NotImplementedError
        grad = _decayed(grad, param, options["weight_decay"])
        if velocity is not None:
            # At zero, the kernel leaves the velocity alone.
            torch._assert_async(momentum != 0)
            new = grad if options["is_first_step"] else _widened(velocity) * momentum + grad * (1 - dampening)
            velocity.copy_(new)
            grad = grad + momentum * new if options["nesterov"] else new
        param.copy_(_widened(param) - rate * grad)


def _adagrad(function: Any, params: Tensors, grads: Tensors, sums: Tensors, steps: Tensors, **options: Any) -> None:
    for (param, grad, total), step in zip(_rows(options, params, grads, sums), steps, strict=True):
        rate = _number(options["lr"]) / (1 + (_number(step.float()) - 1) * _number(options["lr_decay"]))
        grad = _decayed(grad, param, options["weight_decay"])
        new_total = _widened(total) + grad * grad
        total.copy_(new_total)
        param.copy_(_widened(param) - rate * grad / (new_total.sqrt() + _number(options["eps"])))


FUSED_OPTIMIZERS: dict[str, Callable[..., None]] = {
    "_fused_adam_": functools.partial(_adam, False),
    "_fused_adamw_": functools.partial(_adam, True),
    "_fused_sgd_": _sgd,
    "_fused_adagrad_": _adagrad,
}
