"""Object files, ahead of time."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from brushless import _native
from brushless._compile import Unsupported, disable, mark_dynamic
from brushless._modules import without_compilation
from brushless._report import explain
from brushless._text import as_written, printable

if TYPE_CHECKING:
    import torch

# A dimension of one input: the tensor's place among the inputs, and the axis.
Dimension = tuple[int, int]

_MARKS = ("_brushless_dynamic_axes", "_dynamo_dynamic_indices")
_MARK_PREFIXES = ("_brushless_", "_dynamo_")
# Each subset of the dynamic sizes that can be 1 takes a trace. With more sizes, only one at a time can be 1.
_MOST_SIZES_FOR_ALL_SUBSETS = 3


def _name_outputs(result: object) -> tuple[tuple[str, torch.Tensor], ...]:
    import torch

    def walk(name: str, value: object) -> Iterator[tuple[str, torch.Tensor]]:
        if isinstance(value, torch.Tensor):
            yield printable(name), value
        elif isinstance(value, Mapping):
            for key, item in value.items():
                yield from walk(f"{name}[{key!r}]", item)
        elif isinstance(value, (tuple, list)):
            for index, item in enumerate(value):
                yield from walk(f"{name}[{index}]", item)
        elif dataclasses.is_dataclass(value):
            for field in dataclasses.fields(value):
                yield from walk(f"{name}.{field.name}", getattr(value, field.name))
        elif value is not None:
            raise Unsupported(f"export(): an object returns only tensors, and {name} is of type {type(value).__name__}")

    return tuple(walk("result", result))


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    names = []
    with contextlib.suppress(TypeError, ValueError):
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
        names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return names[:count] + [f"args[{index}]" for index in range(len(names), count)]


class _Call:
    """A copy of the example arguments, in which the dimensions in `ones` have size 1."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any] | Mapping[str, Any], ones: set[Dimension]):
        self.inputs: list[tuple[str, torch.Tensor, int]] = []
        self.shapes: list[tuple[int, ...]] = []  # As they were before any call.
        self._ones = ones
        self.args: tuple[Any, ...] = ()
        self.kwargs: dict[str, Any] = {}
        if isinstance(args, Mapping):
            self.kwargs = {name: self._copy(name, value) for name, value in args.items()}
        else:
            self.args = tuple(map(self._copy, _parameter_names(function, len(args)), args))

    def _copy(self, name: str, value: Any) -> Any:
        import torch

        if isinstance(value, torch.Tensor):
            return self._copy_tensor(name, value)
        if isinstance(value, (tuple, list)):
            items = [self._copy(f"{name}[{index}]", item) for index, item in enumerate(value)]
            return getattr(value, "_make", type(value))(items)
        if isinstance(value, Mapping):
            return {key: self._copy(f"{name}[{key!r}]", item) for key, item in value.items()}
        if value is None or isinstance(value, (int, float, str, torch.dtype, torch.device)):
            return value
        # A tensor inside it would quietly become a weight.
        raise TypeError(f"export() takes tensors, constants and containers of them, and {name} is {value!r:.60}")

    def _copy_tensor(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        import torch

        if tensor.device.type != "cpu" or tensor.layout != torch.strided:
            raise Unsupported(f"export(): {name} is not a plain, dense CPU tensor")
        marked = {axis % tensor.dim() for mark in _MARKS for axis in getattr(tensor, mark, ())}
        ones = {axis for place, axis in self._ones if place == len(self.inputs)}
        copy = tensor.detach()
        for axis in marked:
            if axis in ones:
                copy = copy.narrow(axis, 0, 1)
            elif copy.shape[axis] == 1:
                copy = torch.cat([copy, copy], axis)
        copy = copy.clone(memory_format=torch.contiguous_format)
        for axis in marked - ones:
            mark_dynamic(copy, axis)
        self.inputs.append((printable(name), copy, sum(1 << axis for axis in marked - ones)))
        self.shapes.append(tuple(copy.shape))
        for key, value in vars(tensor).items():
            if key not in vars(copy) and not key.startswith(_MARK_PREFIXES):
                vars(copy)[key] = self._copy(f"{name}.{key}", value)
        return copy


class _Tracer:
    """Adds traces of one function to an object."""

    def __init__(self, exporter: _native.Exporter, function: Callable[..., Any]):
        self._exporter = exporter
        self._function = function
        self._output_names: list[str] | None = None

    def _match_outputs(self, result: object) -> tuple[tuple[str, torch.Tensor], ...]:
        """The caller knows an output by its place, so that must mean the same in every trace."""
        outputs = _name_outputs(result)
        names = [name for name, _ in outputs]
        if self._output_names is None:
            self._output_names = names
        if names != self._output_names:
            raise Unsupported(f"export(): one call returns {self._output_names}, and another {names}")
        return outputs

    def trace(self, call: _Call) -> list[set[Dimension]] | str:
        """Returns the trace's dynamic dimensions, the equal ones together. Or else returns what is in the way."""
        import torch

        compiled = _native.Compiled(self._function, False, False, False, False)
        with torch.no_grad():
            inputs = tuple(call.inputs)
            effects, size_ids = self._exporter.add(compiled, call.args, call.kwargs, inputs, self._match_outputs)
        if size_ids is None:
            # The other kinds' advice is about speed.
            obstacles = [
                str(finding if finding.kind == "graph break" else dataclasses.replace(finding, advice=""))
                for finding in explain(compiled).findings
            ]
            obstacles += [
                printable(f"{file}:{line}: Python effect: {as_written(change)}")
                for file, line, change in dict.fromkeys(effects)
            ]
            return "\n".join(obstacles) or "the call could not be recorded"
        groups: dict[int, set[Dimension]] = {}
        for place, (_, _, dynamic_axes) in enumerate(call.inputs):
            for axis, size_id in enumerate(size_ids[place]):
                if dynamic_axes >> axis & 1:
                    groups.setdefault(size_id, set()).add((place, axis))
        return list(groups.values())

    def answer(self, call: _Call) -> list[torch.Tensor]:
        """The outputs and the inputs after a call that is not added."""
        import torch

        recorded = _native.Compiled(self._function, False, False, False, False, compiles_nothing=True)
        with torch.no_grad():
            outputs = _name_outputs(recorded(*call.args, **call.kwargs))
            return [tensor.clone() for _, tensor in outputs] + [tensor for _, tensor, _ in call.inputs]


def _are_close(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    if [(each.shape, each.dtype) for each in first] != [(each.shape, each.dtype) for each in second]:
        return False
    return all(left.allclose(right, equal_nan=True) for left, right in zip(first, second, strict=True))


def _unions(groups: list[set[Dimension]]) -> list[set[Dimension]]:
    most = len(groups) if len(groups) <= _MOST_SIZES_FOR_ALL_SUBSETS else 1
    return [set().union(*chosen) for count in range(1, most + 1) for chosen in itertools.combinations(groups, count)]


def _choices_of_ones(groups: list[set[Dimension]], example: _Call) -> list[set[Dimension]]:
    """The dimensions that are 1 in each further trace."""
    # A mask that is only reshaped never shows that its batch is the tokens', so equal sizes are tried together too.
    by_size: dict[int, set[Dimension]] = {}
    for place, axis in sorted(set().union(*groups)):
        by_size.setdefault(example.shapes[place][axis], set()).add((place, axis))
    choices = _unions(groups)
    return choices + [choice for choice in _unions(list(by_size.values())) if choice not in choices]


@disable
def export(
    function: Callable[..., Any],
    /,
    args: Sequence[Any] | Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
) -> None:
    """Write NAME.o and NAME.h for the path "directory/NAME". The object needs only libc and libm.

    args: example arguments, by position or by keyword. Their tensors, in order, are the object's inputs, and the
        dimensions given to mark_dynamic stay dynamic. All else that the function reads is fixed in the object.
    target: "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64". The default is this CPU.

    The function is called several times, on copies of the arguments. Raises Unsupported, and writes nothing, if it
    has a graph break, a host call or a Python effect.
    """
    if not callable(function):
        raise TypeError(f"export() needs a function or a module, not {type(function).__name__}")
    if not isinstance(args, (tuple, list, Mapping)):
        raise TypeError(f"export() needs a tuple or a dict of arguments, not {type(args).__name__}")
    if isinstance(args, Mapping) and not all(isinstance(name, str) for name in args):
        raise TypeError(f"export() passes a dict of arguments as keywords, and was given the keys {list(args)}")
    if target is not None and not isinstance(target, str):
        raise TypeError(f"export() needs the name of a CPU or None for target, not {target!r}")
    function = without_compilation(function)
    exporter = _native.Exporter(os.fsencode(path), target)
    tracer = _Tracer(exporter, function)
    example = _Call(function, args, set())
    groups = tracer.trace(example)
    if isinstance(groups, str):
        # A first call often imports modules and fills caches.
        groups = tracer.trace(_Call(function, args, set()))
    if isinstance(groups, str):
        raise Unsupported(f"export() needs one graph of native operators, with no Python effect:\n{groups}")
    # A size of 1 broadcasts, and code branches on it, so a trace on other sizes does not vouch for it.
    if choices := _choices_of_ones(groups, example):
        before = tracer.answer(_Call(function, args, set()))
        for ones in choices:
            # If the function does not take such sizes, neither will the object, as its header says.
            with contextlib.suppress(RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError):
                tracer.trace(_Call(function, args, ones))
        # A trace that was left out has still run, and the object would mix the states before and after it.
        if not _are_close(before, tracer.answer(_Call(function, args, set()))):
            raise Unsupported("export(): the result for the example changed after a call in which a dynamic size is 1")
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    exporter.write()
