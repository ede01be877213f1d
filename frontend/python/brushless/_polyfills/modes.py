"""Torch function modes, __torch_function__ overrides, and the rest of torch's C code that calls Python."""

from typing import Any

import torch
import torch.utils._device
from torch._C import _pop_torch_function_stack, _push_on_torch_function_stack
from torch.overrides import has_torch_function_unary

from brushless._autograd.sharded import local_of
from brushless._native import unrecorded
from brushless._polyfills.classes import derives
from brushless._torch.wrappers import flatten

# The table of rules finds pybind11's metaclass here.
PybindClass: type = type(torch.Tag)
TENSOR_TYPE_CHECK = vars(type(torch.FloatTensor))["__instancecheck__"]
# The attributes differ between releases.
_BLANK_RANGE = tuple(vars(torch.autograd.profiler.record_function("")).items())


class _Captured(BaseException):
    pass


class _Capturer:
    def __init__(self) -> None:
        self.seen: tuple[Any, ...] | None = None

    def __torch_function__(self, *seen: Any) -> Any:
        self.seen = seen
        raise _Captured


def capture(function: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Runs natively. Gives the arguments that torch passes to a handler, or the result if it asks none."""
    capturer = _Capturer()
    _push_on_torch_function_stack(capturer)
    try:
        return (function(*args, **kwargs),)
    except _Captured:
        assert capturer.seen is not None
        return capturer.seen
    finally:
        _pop_torch_function_stack()


class _Refuser:
    def __torch_function__(self, *seen: Any) -> Any:
        return NotImplemented


def _refuse(seen: tuple[Any, ...], mode: Any) -> Any:
    """torch words the error's first line, since it names the function in its own way. An operator only declines."""
    _push_on_torch_function_stack(_Refuser())
    try:
        with torch._C.DisableTorchFunctionSubclass():
            return seen[0](*seen[2], **(seen[3] if len(seen) > 3 else {}))
    except TypeError as error:
        lines = str(error).split("\n")
    finally:
        _pop_torch_function_stack()
    handlers = [f"  - mode object {mode!r}"] * (mode is not None) + list(
        map("  - tensor subclass {!r}".format, seen[1])
    )
    raise TypeError("\n".join(lines[:2] + handlers + lines[3:]))


def _ask_handlers(seen: tuple[Any, ...], overriders: list[Any]) -> Any:
    mode = None
    # Only a mode makes this true.
    if has_torch_function_unary(None):
        mode = _pop_torch_function_stack()
        try:
            result = mode.__torch_function__(*seen)
        finally:
            _push_on_torch_function_stack(mode)
        if result is not NotImplemented:
            return result
    for cls in seen[1]:
        for overrider in overriders:
            if type(overrider) is cls:
                result = overrider.__torch_function__(*seen)
                if result is not NotImplemented:
                    return result
                break
    return unrecorded(_refuse, seen, mode)


_OPERATORS = frozenset(
    vars(torch.Tensor.__base__)[name]
    for stem in "add sub mul div truediv floordiv mod matmul and or xor lshift rshift eq ne lt le gt ge".split()
    for name in (f"__{stem}__", f"__r{stem}__", f"__i{stem}__")
    if name in vars(torch.Tensor.__base__)
)


def dispatch(function: Any, seen: tuple[Any, ...], overriders: list[Any]) -> Any:
    if function not in _OPERATORS:
        return _ask_handlers(seen, overriders)
    try:
        return _ask_handlers(seen, overriders)
    except TypeError:
        return NotImplemented


def call_without_overrides(real: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None, /) -> Any:
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **(kwargs or {}))


def is_of_tensor_type(real: Any, cls: Any, value: Any, /) -> Any:
    return isinstance(value, torch.Tensor) and unrecorded(real, cls, value)


def broadcast_sizes(real: Any, /, *shapes: Any) -> Any:
    if len(shapes) != 2 or type(shapes[0]) is not torch.Size or type(shapes[1]) is not torch.Size:
        return unrecorded(real, *shapes)
    shorter, longer = shapes if len(shapes[0]) < len(shapes[1]) else shapes[::-1]
    sizes = [*longer]
    for axis in range(-len(shorter), 0):
        if sizes[axis] == 1:
            sizes[axis] = shorter[axis]
        elif shorter[axis] != 1 and shorter[axis] != sizes[axis]:
            return unrecorded(real, *shapes)
    return torch.Size(sizes)


def enter_device(real: Any, device: torch.device, /) -> torch.device:
    _push_on_torch_function_stack(torch.utils._device.DeviceContext(device))
    return device


def exit_device(real: Any, device: torch.device, /, *exception: Any) -> None:
    _pop_torch_function_stack()


def make_silent_range(real: Any, marker: Any, name: str, args: str | None = None) -> None:
    """torch marks its optimizers' steps for the profiler. Inside a segment there is nothing to show."""
    vars(marker).update(_BLANK_RANGE, name=name, args=args)


def enter_silent_range(real: Any, marker: Any, /) -> Any:
    marker.run_callbacks_on_exit = False
    return marker


def leave_untagged(real: Any, tracker: Any, module: Any, /) -> None:
    """Once Dynamo has run, it notes each new module by its id, to know those made while it traces. This is none."""


def group_tensors(real: Any, lists: Any, with_indices: bool, /) -> Any:
    """Gradient clipping and the optimizers ask for this. torch alone knows the order of several groups."""
    if type(lists) is not list or not lists or type(lists[0]) is not list or not lists[0]:
        return unrecorded(real, lists, with_indices)
    first = lists[0][0]
    with torch._C.DisableTorchFunction():
        is_one_group = derives(torch.Tensor, type(first))
        for tensors in lists:
            is_one_group = is_one_group and type(tensors) is list and len(tensors) in (0, len(lists[0]))
            for tensor in tensors if is_one_group else ():
                if tensors is lists[0] or tensor is not None:
                    is_one_group = is_one_group and _is_grouped_with(tensor, first, tensors is not lists[0])
        key = (first.device, first.dtype) if is_one_group else None
    if key is None:
        return unrecorded(real, lists, with_indices)
    return {key: (list(map(list, lists)), list(range(len(lists[0]) if with_indices else 0)))}


def _is_grouped_with(tensor: Any, first: torch.Tensor, may_be_counter: bool) -> bool:
    if not derives(torch.Tensor, type(tensor)) or tensor.device != first.device:
        return False
    return tensor.dtype == first.dtype or (may_be_counter and tensor.dtype == torch.float32)


def from_collective(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`DTensor.from_local`. The next operator would wait for the collective, and for that it would run in torch."""
    return unrecorded(_from_waited, real, args, kwargs)


def _from_waited(real: Any, args: Any, kwargs: Any) -> Any:
    result = real(*args, **kwargs)
    setattr(result, flatten(result)[0].tensor_names[0], local_of(result))
    return result


def set_in_context(real: Any, holder: Any, value: Any) -> Any:
    return holder.context_var.set(value)
