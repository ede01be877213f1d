"""functorch's wrappers, for torch/record/transforms.h."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

_C: Any = torch._C


def _unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return torch.func.debug_unwrap(tensor, recurse=False)


def is_wrapped(tensor: torch.Tensor) -> bool:
    return _unwrapped(tensor) is not tensor


def is_in_transform() -> bool:
    return _C._functorch.peek_interpreter_stack() is not None


def constant_extents(tensor: torch.Tensor, method: str) -> list[int]:
    """The sizes or the strides, which are guarded by being asked for."""
    return [int(extent) for extent in getattr(tensor, method)()]


def _tensors_in(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [] if value is None else [value]


def _wrapping_of(tensor: torch.Tensor) -> tuple[int, int]:
    return _C._functorch.maybe_get_level(tensor), _C._functorch.maybe_get_bdim(tensor)


def pair_results(result: Any, replayed: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """Each real tensor with its shadow, at every level, and the proxies inside. It raises if they differ."""
    pairs, proxies = [], []
    for real, shadow in zip(_tensors_in(result), _tensors_in(replayed), strict=True):
        pairs.append((real, shadow))
        while is_wrapped(real):
            if _wrapping_of(real) != _wrapping_of(shadow) or real.requires_grad != shadow.requires_grad:
                raise NotImplementedError
            real, shadow = _unwrapped(real), _unwrapped(shadow)
            pairs.append((real, shadow))
        proxies.append(shadow)
    return pairs, proxies


@contextlib.contextmanager
def outside_levels() -> Iterator[None]:
    layers = []
    try:
        while is_in_transform():
            layers.append(_C._functorch.pop_dynamic_layer_stack())
        yield
    finally:
        for layer in reversed(layers):
            _C._functorch.push_dynamic_layer_stack(layer)


def leave_levels() -> Iterator[None]:
    """Takes this thread out of all transforms, from the generator's first item until it is closed."""
    message = _C._autograd._saved_tensors_hooks_get_disabled_error_message()
    _C._autograd._saved_tensors_hooks_enable()
    try:
        with outside_levels():
            yield
    finally:
        if message is not None:
            _C._autograd._saved_tensors_hooks_disable(message)


def apply_function(cls: Any, *inputs: Any) -> Any:
    """A custom autograd.Function as one operator, whose Python runs for the real tensors and again for the shadows."""
    return torch.autograd.function.custom_function_call(cls, *inputs)  # type: ignore[attr-defined]
