"""Takes pure wrapper subclasses apart and puts them together, by torch's flattening protocol."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

pure_classes: set[type] = set()


class Form(NamedTuple):
    """All that a wrapper is, apart from its tensors and its own sizes."""

    kind: Any
    tensor_names: tuple[str, ...]
    other_parts: dict[str, object]
    context: object


def is_dtensor(kind: type) -> bool:
    return (kind.__module__, kind.__qualname__) == ("torch.distributed.tensor", "DTensor")


def _is_torchao_int8(kind: type) -> bool:
    """torchao wraps rounded activations in this class, only to take them out again."""
    return (kind.__module__.partition(".")[0], kind.__qualname__) == ("torchao", "Int8Tensor")


def is_pure(kind: type) -> bool:
    return is_dtensor(kind) or _is_torchao_int8(kind) or (kind in pure_classes and hasattr(kind, "__tensor_flatten__"))


def _snapshot(value: Any) -> Any:
    """A copy that later changes to the value leave alone. Other objects stand for themselves."""
    kind = type(value)
    if kind in (tuple, list):
        return kind(_snapshot(item) for item in value)
    if kind is dict:
        return {key: _snapshot(item) for key, item in value.items()}
    if kind is set:
        return set(value)
    if dataclasses.is_dataclass(kind) and not kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return copy.copy(value)
    return value


def is_same(actual: Any, expected: Any) -> bool:
    """Equality that tells 1 from True and 0.0 from -0.0. Asking it of a symbolic number guards its value."""
    if actual is expected:
        return True
    if isinstance(actual, torch.SymInt):
        actual = int(actual)
    elif isinstance(actual, torch.SymFloat):
        actual = float(actual)
    if type(actual) is not type(expected) or isinstance(actual, torch.Tensor):
        return False
    if isinstance(actual, tuple | list):
        return len(actual) == len(expected) and all(map(is_same, actual, expected))
    if isinstance(actual, dict):
        return list(actual) == list(expected) and all(map(is_same, actual.values(), expected.values()))
    if isinstance(actual, float):
        return actual == expected and math.copysign(1, actual) == math.copysign(1, expected)
    return bool(actual == expected)


def _without_extents(part: Any) -> Any:
    """A DTensor's context repeats its sizes and strides, and `__tensor_unflatten__` does not read them."""
    return part._replace(shape=None, stride=None) if type(part).__name__ == "TensorMeta" else part


def _take_apart(wrapper: Any) -> tuple[Form, tuple[torch.Tensor, ...]]:
    names, context = wrapper.__tensor_flatten__()
    if is_dtensor(type(wrapper)):
        context = tuple(map(_without_extents, context))
    others = {name: getattr(wrapper, name) for name in names}
    tensors = {name: others.pop(name) for name in names if isinstance(others[name], torch.Tensor)}
    return Form(type(wrapper), tuple(tensors), others, context), tuple(tensors.values())


def flatten(wrapper: torch.Tensor) -> tuple[Form, tuple[torch.Tensor, ...]]:
    form, tensors = _take_apart(wrapper)
    return form._replace(context=_snapshot(form.context)), tensors


def unflatten(form: Form, tensors: Sequence[torch.Tensor], sizes: Sequence[int], strides: Sequence[int]) -> Any:
    parts = dict(zip(form.tensor_names, tensors, strict=True)) | form.other_parts
    wrapper = form.kind.__tensor_unflatten__(parts, _snapshot(form.context), torch.Size(sizes), strides)
    if type(wrapper) is not form.kind:
        raise TypeError(f"{form.kind.__name__}.__tensor_unflatten__ returned a {type(wrapper).__name__}")
    return wrapper


def restate_extents(wrapper: Any, sizes: Sequence[int], strides: Sequence[int]) -> None:
    """Puts the recorder's own ints in a DTensor's spec, so that Python which reads them there sees symbols."""
    wrapper._spec = unflatten(*flatten(wrapper), sizes, strides)._spec


def extents(wrapper: torch.Tensor) -> tuple[Sequence[int], Sequence[int], int]:
    return tuple(wrapper.shape), wrapper.stride(), int(wrapper.storage_offset())


def form_test(form: Form) -> Callable[[torch.Tensor], bool]:
    # This setting decides whether a plain tensor beside a DTensor is an error.
    setting = getattr(torch._C, "_get_dtensor_allow_implicit_replication", bool)
    expected = setting()
    return lambda wrapper: setting() == expected and is_same(_take_apart(wrapper)[0], form)


def value_test(value: object) -> Callable[[object], bool] | None:
    """A guard on an argument of a constructor. None if its contents could change and still compare equal."""
    if type(value).__eq__ is object.__eq__ and hasattr(value, "__dict__") and not callable(value):
        return None
    expected = _snapshot(value)
    return lambda actual: is_same(actual, expected)


def members(value: object) -> list[object]:
    """What an object that the segment made is built from."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, tuple | list | set | frozenset):
        return list(value)
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]


def placement_functions() -> list[object]:
    """The C functions behind the methods and properties of DTensor's placements. All are pure."""
    module = getattr(torch._C, "_distributed", None)
    kinds = [getattr(module, name, object) for name in ("Placement", "Shard", "StridedShard", "Replicate", "Partial")]
    found = (getattr(member, "fget", member) for kind in kinds for member in vars(kind).values())
    names = ("is_shard", "is_replicate", "is_partial", "__eq__", "__hash__")
    return [
        each
        for each in found
        if getattr(each, "__module__", "") == "torch._C._distributed" and each.__name__ in ("", *names)
    ]
