"""The tensors in arguments and results."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from brushless._compile import Unsupported, mark_dynamic
from brushless._text import printable

# A dimension of one input: the tensor's place among the inputs, and the axis.
Dimension = tuple[int, int]
Arguments = Sequence[Any] | Mapping[str, Any]

_MARKS = ("_brushless_dynamic_axes", "_dynamo_dynamic_indices")
_MARK_PREFIXES = ("_brushless_", "_dynamo_")
_CONSTANTS = (types.NoneType, int, float, str, torch.dtype, torch.device)


def marked_axes(tensor: torch.Tensor) -> set[int]:
    return {axis % tensor.dim() for mark in _MARKS for axis in getattr(tensor, mark, ())}


def is_record(value: object) -> bool:
    """Whether it is an object of plain attributes, such as the cache of a decoder."""
    return hasattr(value, "__dict__") and not callable(value) and not isinstance(value, types.ModuleType)


def leaves(name: str, value: object, outer: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """All that containers hold, with its name. An object that has tensors among its attributes gives only those."""
    if id(value) in outer:
        return
    outer = (*outer, id(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(f"{name}[{key!r}]", item, outer)
    elif isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            yield from leaves(f"{name}[{index}]", item, outer)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        for field in dataclasses.fields(value):
            yield from leaves(f"{name}.{field.name}", getattr(value, field.name), outer)
    elif is_record(value) and not isinstance(value, torch.Tensor):
        inner = [leaf for key, item in vars(value).items() for leaf in leaves(f"{name}.{key}", item, outer)]
        yield from [leaf for leaf in inner if isinstance(leaf[1], torch.Tensor)] or [(name, value)]
    else:
        yield name, value


def holds_tensors(value: object) -> bool:
    return any(isinstance(leaf, torch.Tensor) for _, leaf in leaves("", value))


def name_outputs(result: object) -> tuple[tuple[str, torch.Tensor], ...]:
    outputs = tuple((printable(name), leaf) for name, leaf in leaves("result", result) if leaf is not None)
    for name, leaf in outputs:
        if not isinstance(leaf, torch.Tensor):
            raise Unsupported(f"export(): an object returns only tensors, and {name} is of type {type(leaf).__name__}")
    return outputs


def name_arguments(function: Callable[..., Any], args: Arguments) -> dict[str, Any]:
    if isinstance(args, Mapping):
        return dict(args)
    names = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"args[{index}]" for index in range(len(names), len(args))]
    return dict(zip(names, args, strict=False))


def resized(tensor: torch.Tensor, sizes: Mapping[int, int]) -> torch.Tensor:
    """A contiguous copy with these sizes on some axes. It grows by repeating its last elements, or else by zeros."""
    tensor = tensor.detach()
    for axis, size in sizes.items():
        if tensor.shape[axis] == 0:
            tensor = tensor.new_zeros((*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]))
        elif size != tensor.shape[axis]:
            tensor = tensor.index_select(axis, torch.arange(size).clamp(max=tensor.shape[axis] - 1))
    return tensor.clone(memory_format=torch.contiguous_format)


@dataclasses.dataclass(frozen=True)
class Input:
    name: str
    tensor: torch.Tensor
    dynamic_axes: frozenset[int]
    shape: tuple[int, ...]  # Before any call.

    @classmethod
    def of(cls, name: str, tensor: torch.Tensor) -> Input:
        return cls(printable(name), tensor, frozenset(marked_axes(tensor)), tuple(tensor.shape))


class Call:
    """A copy of the example arguments, in which some dimensions have other sizes."""

    def __init__(self, function: Callable[..., Any], args: Arguments, sizes: Mapping[Dimension, int]):
        self.inputs: list[Input] = []
        self.sizes = sizes
        self._records: list[object] = []
        self._copies = {name: self._copy(name, value) for name, value in name_arguments(function, args).items()}
        self._is_by_keyword = isinstance(args, Mapping)

    @property
    def args(self) -> tuple[Any, ...]:
        return () if self._is_by_keyword else tuple(self._copies.values())

    @property
    def kwargs(self) -> dict[str, Any]:
        return self._copies if self._is_by_keyword else {}

    def replace(self, values: dict[str, Any]) -> None:
        """These are passed as they are."""
        self._copies |= values

    def axes_of(self, place: int) -> dict[int, int]:
        return {axis: size for (other, axis), size in self.sizes.items() if other == place}

    def has_attributes(self, container: object) -> bool:
        """Whether it is the dict of an object among the arguments."""
        return any(vars(record) is container for record in self._records)

    def _copy(self, name: str, value: Any, is_attribute: bool = False) -> Any:
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(name, value)
        if isinstance(value, (tuple, list)):
            items = [self._copy(f"{name}[{index}]", item, is_attribute) for index, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, Mapping):
            return {key: self._copy(f"{name}[{key!r}]", item, is_attribute) for key, item in value.items()}
        if is_record(value) and holds_tensors(value):
            record = copy.copy(value)
            vars(record).update({key: self._copy(f"{name}.{key}", item, True) for key, item in vars(value).items()})
            self._records.append(record)
            return record
        if isinstance(value, _CONSTANTS) or (is_attribute and not isinstance(value, torch.nn.Module)):
            return value
        # A tensor inside it would quietly become a weight.
        raise TypeError(f"export() takes tensors, constants and containers of them, and {name} is {value!r:.60}")

    def _copy_tensor(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            raise Unsupported(f"export(): {name} is not a plain, dense CPU tensor")
        result = resized(tensor, self.axes_of(len(self.inputs)))
        for axis in marked_axes(tensor):
            mark_dynamic(result, axis)
        self.inputs.append(Input.of(name, result))
        for key, value in vars(tensor).items():
            if key not in vars(result) and not key.startswith(_MARK_PREFIXES):
                vars(result)[key] = self._copy(f"{name}.{key}", value)
        return result
