"""functorch's wrappers, for torch/record/transforms.h."""

from collections.abc import Iterator
from typing import Any

import torch

_functorch: Any = torch._C._functorch


def innermost(tensor: torch.Tensor) -> torch.Tensor:
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def constant_extents(tensor: torch.Tensor, method: str) -> list[int]:
    """The sizes or the strides, which are guarded by being asked for."""
    return [int(extent) for extent in getattr(tensor, method)()]


def _tensors_in(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [] if value is None else [value]


def _wrapping_of(tensor: torch.Tensor) -> tuple[int, int]:
    return _functorch.maybe_get_level(tensor), _functorch.maybe_get_bdim(tensor)


def pair_results(result: Any, replayed: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """Each real tensor with its shadow, at every level, and the proxies inside. It raises if they differ."""
    pairs, proxies = [], []
    for real, shadow in zip(_tensors_in(result), _tensors_in(replayed), strict=True):
        pairs.append((real, shadow))
        while _functorch.is_functorch_wrapped_tensor(real):
            if _wrapping_of(real) != _wrapping_of(shadow) or real.requires_grad != shadow.requires_grad:
                raise NotImplementedError
            real, shadow = _functorch.get_unwrapped(real), _functorch.get_unwrapped(shadow)
            pairs.append((real, shadow))
        proxies.append(shadow)
    return pairs, proxies


def leave_levels() -> Iterator[None]:
    """Takes this thread out of all transforms, from the generator's first item until it is closed."""
    autograd: Any = torch._C._autograd
    layers, message = [], autograd._saved_tensors_hooks_get_disabled_error_message()
    while _functorch.peek_interpreter_stack() is not None:
        layers.append(_functorch.pop_dynamic_layer_stack())
    autograd._saved_tensors_hooks_enable()
    try:
        yield
    finally:
        for layer in reversed(layers):
            _functorch.push_dynamic_layer_stack(layer)
        if message is not None:
            autograd._saved_tensors_hooks_disable(message)


def apply_function(cls: Any, *inputs: Any) -> Any:
    """A custom autograd.Function as one operator, whose Python runs for the real tensors and again for the shadows."""
    return torch.autograd.function.custom_function_call(cls, *inputs)  # type: ignore[attr-defined]
