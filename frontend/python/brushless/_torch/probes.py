"""Samples of torch's behaviour, against which torch/abi/probes.c tests the layouts that it reads directly."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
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


def sample_states() -> Iterator[tuple[int, int]]:
    """Enter one state after another, and yield its autograd flags and how many modes it has added."""

    def flags() -> int:
        return torch.is_grad_enabled() + 2 * torch.is_inference_mode_enabled()

    for context in (ExitStack, torch.no_grad, torch.inference_mode):
        with context():
            yield flags(), 0
    with torch.overrides.TorchFunctionMode():
        yield flags(), 1


def sample_disabled_subclasses() -> Iterator[None]:
    with _C.DisableTorchFunctionSubclass():
        yield


def sample_hooks() -> Iterator[bool]:
    """Yield whether there are saved-tensor hooks, in the caller's state and then with some, unless it forbids them."""
    yield _C._autograd._top_saved_tensors_default_hooks(True) is not None
    with suppress(RuntimeError), torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        yield True


def sample_node_hooks() -> Iterator[bool]:
    """Yield True with a node creation hook, on a release that has them."""
    if hook := getattr(torch.autograd.graph, "node_creation_hook", None):
        with hook(lambda node: None):
            yield True


def _facts(tensor: Any, copies_on_write: bool = False) -> tuple[object, ...]:
    storage = tensor.untyped_storage()
    address = storage.data_ptr()  # That would end copy-on-write.
    if copies_on_write:
        torch.ops.aten._lazy_clone(tensor)
    return (
        tensor,
        _C._dispatch_keys(tensor).raw_repr(),
        address,
        tuple(tensor.shape),
        tensor.stride(),
        tensor.storage_offset(),
        tensor.numel(),
        storage.nbytes(),
        tensor._version,
        _META_DEVICE if tensor.is_meta else 0,
        copies_on_write,
    )


def sample_tensors() -> list[tuple[object, ...]]:
    return [
        _facts(torch.empty(3), copies_on_write=True),
        _facts(torch.empty(5, 7, 3).zero_().zero_().zero_()[2:, ::2]),
        _facts(torch.empty(2, 3, 1, 2, 4, 3, 2).transpose(1, 4)),
        _facts(torch.empty(3, device="meta")),
    ]


def sample_lazy_clone() -> object:
    return torch.ops.aten._lazy_clone(torch.empty(3))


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
