"""Samples of torch's behaviour, against which torch/abi/probes.c tests the layouts that it reads directly."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch

from brushless._torch.proxy import Proxy

_C: Any = torch._C
_META_DEVICE = 14


def enter_default_state() -> ExitStack:
    """Hide what follows from the caller's modes, until the result is closed."""
    stack = ExitStack()
    stack.enter_context(_C.DisableTorchFunction())
    stack.enter_context(torch.inference_mode(False))
    for _ in range(_C._len_torch_dispatch_stack()):
        stack.callback(_C._push_on_torch_dispatch_stack, _C._pop_torch_dispatch_stack(None))
    return stack


def sample_states() -> Iterator[tuple[int, int, int]]:
    """Enter one state after another, and yield its autograd flags, what is disabled, and the count of modes."""

    def state() -> tuple[int, int, int]:
        flags = torch.is_grad_enabled() + 2 * torch.is_inference_mode_enabled()
        return flags, _C._get_torch_function_state().value, _C._len_torch_function_stack()

    yield state()
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            yield state()
    before = _C._get_torch_function_state()
    _C._set_torch_function_state(type(before).SUBCLASSES_DISABLED)
    _C._push_on_torch_function_stack(object())
    try:
        yield state()
    finally:
        _C._pop_torch_function_stack()
        _C._set_torch_function_state(before)


def sample_hooks() -> Iterator[bool]:
    """Yield whether there are saved-tensor hooks, in the caller's state and then with some."""
    yield _C._autograd._top_saved_tensors_default_hooks(True) is not None
    if _C._autograd._saved_tensors_hooks_is_enabled():
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            yield True


def sample_node_hooks() -> Iterator[bool]:
    """Yield True with a node creation hook, on a release that has them."""
    if hook := getattr(torch.autograd.graph, "node_creation_hook", None):
        with hook(lambda node: None):
            yield True


def _facts(tensor: Any) -> tuple[object, ...]:
    storage = tensor.untyped_storage()
    return (
        tensor,
        tensor._cdata,
        _C._dispatch_keys(tensor).raw_repr(),
        storage._cdata,
        _C._data_address(tensor),  # data_ptr() would copy a copy-on-write tensor.
        tuple(tensor.shape),
        tensor.stride(),
        tensor.storage_offset(),
        tensor.numel(),
        storage.nbytes(),
        tensor._version,
        _META_DEVICE if tensor.is_meta else 0,
        _C._is_cow_tensor(tensor),
    )


def sample_tensors() -> list[tuple[object, ...]]:
    tensors = (
        torch.empty(3)._lazy_clone(),
        torch.empty(5, 7, 3).zero_().zero_().zero_()[2:, ::2],
        torch.empty(2, 3, 1, 2, 4, 3, 2).transpose(1, 4),
        torch.empty(3, device="meta"),
    )
    return [_facts(tensor) for tensor in tensors]


def sample_lazy_clone() -> torch.Tensor:
    return torch.empty(3)._lazy_clone()


def sample_kinds() -> tuple[object, ...]:
    """Tensors that are plain, for inference, a wrapper, of custom sizes and conjugate, and the key of names."""
    with torch.inference_mode():
        inference = torch.empty(1)
    wrapper = torch.Tensor._make_wrapper_subclass(Proxy, (1,))
    custom = torch.Tensor._make_wrapper_subclass(Proxy, (1,), dispatch_sizes_strides_policy="sizes")
    names = _C._parse_dispatch_key("Named")
    names_key = 0 if names is None else _C.DispatchKeySet(names).raw_repr()
    return torch.empty(1), inference, wrapper, custom, torch.empty(1, dtype=torch.complex64).conj(), names_key


def sample_dtype(dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(1, dtype=dtype)
