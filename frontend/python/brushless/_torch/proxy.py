"""The parts of the torch bridge that are simpler in Python. Imported with torch, on the first compiled call."""

import functools
from collections.abc import Callable
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import torch

_MEMORY_FORMATS = (torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d)
_DTYPES = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float, torch.double)
# A schema gives the default of an enumeration as its number.
_ENUMERATIONS: dict[str, tuple[object, ...]] = {
    "MemoryFormat": _MEMORY_FORMATS,
    "ScalarType": _DTYPES,
    "Layout": (torch.strided,),
}


class Proxy(torch.Tensor):
    """A tensor with sizes and no data. The replay's dispatch mode answers every operator on it."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        # The mode has passed this operator on to a wrapper among the arguments.
        return NotImplemented


def subscript(method: Any, tensor: torch.Tensor, key: Any, *value: Any) -> Any:
    """Call `__getitem__` or `__setitem__`, which would make a constant of a symbolic index. `select` does not."""
    items = list(key) if type(key) is tuple else [key]
    kinds = [type(item) for item in items]
    is_basic = set(kinds) <= {int, torch.SymInt, slice, NoneType, EllipsisType} and kinds.count(EllipsisType) <= 1
    if torch.SymInt not in kinds or not is_basic:
        return method(tensor, key, *value)
    if EllipsisType in kinds:
        place = kinds.index(EllipsisType)
        given_count = len(kinds) - kinds.count(NoneType) - 1
        items[place : place + 1] = [slice(None)] * (tensor.dim() - given_count)
    view = tensor[tuple(slice(None) if type(item) is torch.SymInt else item for item in items)]
    axes = [item for item in items if type(item) is not int]
    for axis, item in reversed(list(enumerate(axes))):
        if type(item) is torch.SymInt:
            view = view.select(axis, item)
    return method(view, ..., *value) if value else view


def call_from_here(function: Any, arguments: Any, keywords: Any = None) -> None:
    """Python shows a warning once for each line, and has shown none for this one."""
    function(*arguments, **(keywords or {}))


def legacy_empty(made: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
    """`torch.Tensor(n, m)` and the like, whose real call has given `made`. A class or a tensor may come first."""
    sizes = [each for each in args if not isinstance(each, type | torch.Tensor)]
    return torch.empty(*(sizes or [0]), dtype=made.dtype, device="cpu")


def kernel_of(name: str) -> Callable[..., Any]:
    """The CPU kernel of the operator "namespace.name". A dispatch mode sees the operators that it calls."""
    namespace, _, own_name = name.partition(".")
    operator = getattr(getattr(torch.ops, namespace), own_name).default
    return functools.partial(operator.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU))


class Schema(NamedTuple):
    """What the replay needs to know of an operator. dispatch.c reads the fields by position."""

    namespace: str
    name: str
    overload: str
    argument_names: tuple[str, ...]
    defaults: tuple[object, ...]
    out_count: int
    is_mutable: bool
    is_view: bool
    is_random: bool
    depends_on_data: bool
    is_pointwise: bool


def _default_of(argument: Any) -> object:
    value = argument.default_value
    members = _ENUMERATIONS.get(str(argument.real_type).removeprefix("Optional[").removesuffix("]"))
    return members[value] if members and isinstance(value, int) else value


def describe(operator: Any) -> Schema:
    schema, tags = operator._schema, operator.tags
    name, _, overload = operator.name().partition("::")[2].partition(".")
    arguments = schema.arguments
    return Schema(
        operator.namespace,
        name,
        overload,
        tuple(argument.name for argument in arguments),
        tuple(_default_of(argument) for argument in arguments),
        sum(argument.is_out for argument in arguments),
        schema.is_mutable,
        operator.is_view and not schema.is_mutable,
        torch.Tag.nondeterministic_seeded in tags,
        torch.Tag.dynamic_output_shape in tags or torch.Tag.data_dependent_output in tags,
        torch.Tag.pointwise in tags or name.startswith("_foreach_"),
    )
