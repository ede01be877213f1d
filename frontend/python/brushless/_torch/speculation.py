"""Watches the real calls of a body that the program might not have run. See _polyfills/control_flow.py."""

import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

_C: Any = torch._C
_COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd


def _tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _tensors_in(value)
        elif isinstance(value, torch.Tensor):
            yield value


def _memory_of(*values: Any) -> set[torch.UntypedStorage]:
    """torch keeps a storage's Python object alive for as long as the storage."""
    return {tensor.untyped_storage() for tensor in _tensors_in(values)}


class Speculation:
    """A dispatch mode that refuses an operator before it leaves any trace.

    Each of `elements` holds many scalars, for a function that is written for one of each. What comes from them may
    then only be used in ways that cannot tell the difference.
    """

    def __init__(self, elements: tuple[torch.Tensor, ...]) -> None:
        self.made: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.elements = list(elements)

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        _C._push_on_torch_dispatch_stack(self)
        try:
            return function(*args, **kwargs)
        finally:
            _C._pop_torch_dispatch_stack(None)

    def _check_effects(self, func: Any, given: dict[str, Any]) -> None:
        if func.namespace not in ("aten", "brushless"):
            raise NotImplementedError("may have side effects")
        # Attention is tagged as random, but that operator is never given dropout.
        if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in func.name():
            raise NotImplementedError("draws random numbers")
        written = [given.get(each.name) for each in func._schema.arguments if each.is_write]
        if given.get("training"):
            written += [given.get("running_mean"), given.get("running_var")]
        if any(each not in self.made for each in _memory_of(written)):
            raise NotImplementedError("writes a tensor that the function did not make")

    def _is_elementwise(self, func: Any, given: dict[str, Any]) -> bool:
        memory = _memory_of(self.elements)
        plain = [each for each in _tensors_in(given.values()) if memory.isdisjoint(_memory_of(each))]
        if func is torch.ops.aten.index.Tensor and plain and plain[0] is given["self"]:
            kinds = [getattr(index, "dtype", None) for index in given["indices"]]
            if len(kinds) != plain.pop(0).dim() or not set(kinds) <= {torch.int32, torch.int64}:
                return False
        elif torch.Tag.pointwise not in func.tags and not func.overloadpacket.__name__.endswith(("_like", "_to_copy")):
            return False
        return not func._schema.is_mutable and all(each.dim() == 0 for each in plain)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Under inference mode these arrive whole.
        if _C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE):
            return self(func._op_dk, _COMPOSITE, *args, **kwargs)
        given = {each.name: value for each, value in zip(func._schema.arguments, args, strict=False)} | kwargs
        self._check_effects(func, given)
        read = _memory_of(*given.values())
        reads_elements = not read.isdisjoint(_memory_of(self.elements)) and "::new_" not in func.name()
        if reads_elements and not self._is_elementwise(func, given):
            raise NotImplementedError("does not work on each score by itself")
        result = func(*args, **kwargs)
        self.made |= _memory_of(result) - read
        if reads_elements:
            self.elements += _tensors_in([result])
        return result
