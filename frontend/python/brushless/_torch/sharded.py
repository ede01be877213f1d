"""DTensor at symbolic sizes, which its own dispatch cannot hash.

An operator is dispatched on *examples*: DTensors of the recorded call's sizes, for which torch has a plan already. The
local operator that comes out is run on the real proxies in their place. Each size of the whole tensor is then a fixed
multiple of the local one, so sharded axes must split evenly. Where any of this fails, the sizes become constants.
"""

import math
from typing import Any

import torch

from brushless._torch.proxy import Proxy
from brushless._torch.wrappers import flatten, is_dtensor, unflatten

_C: Any = torch._C
_aten: Any = torch.ops.aten


def _expect(condition: Any) -> None:
    if not condition:
        raise NotImplementedError


def _map(function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _map(function, item) for name, item in value.items()}
    return [_map(function, item) for item in value] if isinstance(value, tuple | list) else function(value)


def _hint(number: Any) -> Any:
    return number.node.hint() if isinstance(number, torch.SymInt) else number


def _hints(numbers: Any) -> tuple[int, ...]:
    return tuple(map(_hint, numbers))


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_is_symbolic, value))
    if is_dtensor(type(value)):
        return _is_symbolic((*value.shape, *value.stride(), flatten(value)[1]))
    return (
        _is_symbolic((*value.shape, *value.stride()))
        if isinstance(value, torch.Tensor)
        else isinstance(value, torch.SymInt)
    )


def _has_dtensor(value: Any) -> bool:
    return any(map(_has_dtensor, value)) if isinstance(value, tuple | list) else is_dtensor(type(value))


def shard_counts(tensor: Any) -> list[int]:
    """For each axis, into how many parts it is cut."""
    counts = [1] * tensor.dim()
    for placement, size in zip(tensor.placements, tensor.device_mesh.shape, strict=True):
        _expect(type(placement).__name__ in ("Shard", "Replicate", "Partial"))
        if placement.is_shard():
            counts[placement.dim] *= size
    return counts


def is_planning() -> bool:
    """With no plan for an operator yet, as in a backward pass, DTensor first runs it on fake tensors."""
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None


class _Examples:
    """Makes the examples for one operator, and is the dispatch mode under which they run."""

    def __init__(self, operator: Any, args: Any, kwargs: Any) -> None:
        self.operator, self.given, self.has_run = operator, [args, kwargs], False
        # By the id of an example: the example, and what it stands for.
        self.originals: dict[int, tuple[Any, Any]] = {}

    def example_of(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return _hint(value)
        if is_dtensor(type(value)):
            form, (local,) = flatten(value)
            for whole, part, count in zip(value.shape, local.shape, shard_counts(value), strict=True):
                _expect(not _is_symbolic((whole, part)) or whole == part * count)
            example = unflatten(form, [self.example_of(local)], _hints(value.shape), _hints(value.stride()))
        else:
            extents = _hints(value.shape), _hints(value.stride()), _hint(value.storage_offset())
            example = torch.Tensor._make_wrapper_subclass(Proxy, *extents, dtype=value.dtype)
        self.originals[id(example)] = example, value
        return example

    def local_argument(self, local: Any, given: Any) -> Any:
        """torch has made `local` from the example of `given`."""
        if isinstance(local, torch.Tensor):
            return self.originals[id(local)][1]
        if isinstance(local, dict):
            return {name: self.local_argument(item, given[name]) for name, item in local.items()}
        if isinstance(local, tuple | list):
            return [self.local_argument(*pair) for pair in zip(local, given, strict=True)]
        if local == _hint(given) or (type(given) is int and given == -1):
            return given
        # It is the size of a sharded axis.
        if not isinstance(given, torch.SymInt):
            return local
        count = _hint(given) // local
        _expect(count * local == _hint(given) and given % count == 0)
        return given // count

    def __torch_dispatch__(self, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if any(map(is_dtensor, types)):
            return NotImplemented
        if func.namespace != "aten" or is_planning():
            return func(*args, **(kwargs or {}))  # The replay gives up on a collective.
        local = [args, kwargs or {}]
        if func is self.operator:
            _expect(not self.has_run)
            self.has_run = True
            local_args, local_kwargs = self.local_argument(local, self.given)
        else:
            # It redistributes an operand, such as a bias. Most numbers hold for this operand's present sizes only.
            local_args, local_kwargs = self.local_argument(local, local)
            if func is _aten.chunk.default:
                _expect(local_args[0].shape[local_args[2] if len(local_args) > 2 else 0] % local_args[1] == 0)
            else:
                _expect(func in (_aten.clone.default, _aten.contiguous.default) or not _is_symbolic(local_args))
        result = func(*local_args, **local_kwargs)
        if func._schema.is_mutable:
            _expect(result is local_args[0])
            return args[0]
        examples = _map(self.example_of, result)
        return tuple(examples) if isinstance(result, tuple) else examples

    def original_of(self, example: Any) -> Any:
        if example is None or id(example) in self.originals:
            return example if example is None else self.originals[id(example)][1]
        form, (local_example,) = flatten(example)
        local, counts = self.originals[id(local_example)][1], shard_counts(example)
        sizes = [
            _scaled(size, whole, [count]) for size, whole, count in zip(local.shape, example.shape, counts, strict=True)
        ]
        factors = [factor for factor in range(1, math.prod(counts) + 1) if math.prod(counts) % factor == 0]
        strides = [_scaled(*extents, factors) for extents in zip(local.stride(), example.stride(), strict=True)]
        return unflatten(form, [local], sizes, tuple(strides))


def _scaled(local: Any, whole: int, factors: list[int]) -> Any:
    """An extent of the whole tensor, from the local one and from its value in the example."""
    for factor in factors:
        if _hint(local) * factor == whole:
            return local * factor
    raise NotImplementedError


def _expect_same_shards(tensor: Any, view: Any) -> None:
    """Which axis of a view is sharded depends on the sizes: as many elements must lie before it as before."""
    for old, new in zip(tensor.placements, view.placements, strict=True):
        _expect(not old.is_shard() or math.prod(tensor.shape[: old.dim]) == math.prod(view.shape[: new.dim]))


def dispatch(mode: Any, func: Any, args: Any, kwargs: Any) -> Any:
    """For the replay's mode, which has been given a wrapper. NotImplemented leaves the operator to that."""
    values = args, tuple((kwargs or {}).values())
    if not _has_dtensor(values) or not _is_symbolic(values):
        return NotImplemented
    # A slice of a sharded axis is local only while it happens to cover that axis.
    _expect(func is not _aten.slice.Tensor or shard_counts(args[0])[args[1] if len(args) > 1 else 0] == 1)
    # And `new_zeros` shards its result only while that happens to have the operand's shape.
    _expect(not func.__name__.startswith("new_"))
    examples = _Examples(func, args, kwargs or {})
    example_args, example_kwargs = _map(examples.example_of, examples.given)
    result = run_under(mode, run_under, (examples, func, example_args, example_kwargs), {})
    _expect(examples.has_run and (not func._schema.is_mutable or result.placements == args[0].placements))
    originals = _map(examples.original_of, result)
    if func in (_aten.view.default, _aten._unsafe_view.default):
        _expect_same_shards(args[0], originals)
    return tuple(originals) if isinstance(result, tuple) else originals


def run_under(mode: Any, function: Any, args: Any, kwargs: Any) -> Any:
    _C._push_on_torch_dispatch_stack(mode)
    try:
        return function(*args, **(kwargs or {}))
    finally:
        _C._pop_torch_dispatch_stack(None)


def decompose(mode: Any, func: Any, args: Any, kwargs: Any) -> Any:
    """A wrapper's dispatch runs below autograd, so a composite operator that it calls arrives whole."""
    key = _C.DispatchKey.CompositeImplicitAutograd
    if not _C._dispatch_has_kernel_for_dispatch_key(func.name(), key):
        return NotImplemented
    return run_under(mode, func._op_dk, (key, *args), kwargs)


def redistribute(function: Any, tensor: Any, device_mesh: Any = None, placements: Any = None, **options: Any) -> Any:
    """`DTensor.redistribute`, for restated.py. Only a replica can become something else with no collective."""
    for before, after in zip(tensor.placements, placements, strict=True):
        if _is_symbolic(tensor) and before != after and not before.is_replicate() and not after.is_partial():
            # The replay gives up on this, as it would on the collective. The sizes then stay symbolic.
            torch.ops._c10d_functional.wait_tensor(flatten(tensor)[1][0])
    return function(tensor, device_mesh, placements, **options)
