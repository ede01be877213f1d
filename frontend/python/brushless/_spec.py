"""Programs that a command line names as module:name, or as a .pt2 file."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import os
import pathlib
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from brushless._importing import import_file


class SpecError(ValueError):
    """The name leads to no usable program."""


@dataclasses.dataclass(frozen=True)
class Program:
    """What a builder returns: the target to compile, its arguments, and perhaps the code that calls it."""

    target: Callable[..., Any]
    arguments: tuple[Any, ...]
    caller: Callable[..., Any] | None = None
    # The arguments' names, if they go by keyword.
    names: tuple[str, ...] = ()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What takes the arguments, when `function` stands for the target."""
        call = function if self.caller is None else functools.partial(self.caller, function)
        if self.names:
            return lambda *values: call(**dict(zip(self.names, values, strict=True)))
        return call


def _import(place: str) -> ModuleType:
    try:
        if not place.endswith(".py"):
            if os.getcwd() not in sys.path:
                sys.path.insert(0, os.getcwd())
            return importlib.import_module(place)
        if not os.path.isfile(place):
            raise SpecError(f"there is no file {place!r}")
        return import_file(pathlib.Path(place))
    except (ImportError, SyntaxError) as error:
        raise SpecError(f"cannot import {place!r}: {error}") from error


def _load_exported(file: str) -> tuple[Any, Any]:
    from brushless import _pt2

    if not os.path.isfile(file):
        raise SpecError(f"there is no file {file!r}")
    try:
        return _pt2.load(file)
    except Exception as error:
        raise SpecError(f"torch.export cannot load {file!r}: {error}") from error


def find(spec: str) -> Any:
    if spec.endswith(".pt2"):
        return _load_exported(spec)
    place, _, path = spec.rpartition(":")
    if not place or not path or (place.startswith(".") and not place.endswith(".py")):
        raise SpecError(f"expected module:callable, such as models:build, or a .pt2 file, not {spec!r}")
    module = _import(place)
    try:
        return functools.reduce(getattr, path.split("."), module)
    except AttributeError as error:
        raise SpecError(f"module {module.__name__!r} has no {path!r}") from error


def _draw_input(text: str) -> Any:
    """A random tensor, for text such as "2x16" or "2x16:int64". Integers are 0 or 1."""
    import torch

    shape, _, name = text.partition(":")
    dtype = getattr(torch, name or "float32", None)
    if not re.fullmatch(r"(\d{1,18}(x\d{1,18})*)?", shape) or not isinstance(dtype, torch.dtype):
        raise SpecError(f"expected an input such as 1x3x224x224 or 2x16:int64, not {text!r}")
    sizes = [int(size) for size in shape.split("x") if size]
    return (torch.randn(sizes) if dtype.is_floating_point else torch.randint(2, sizes)).to(dtype)


def _is_builder(found: Any, keywords: Mapping[str, Any]) -> bool:
    import torch

    try:
        inspect.signature(found).bind(**keywords)
    except (TypeError, ValueError):
        return False
    return not isinstance(found, torch.nn.Module)


def build(spec: str, inputs: Sequence[str] = (), /, **keywords: Any) -> Program:
    """Under one seed, so that every call makes the same program. `inputs` describe arguments for a bare target."""
    import torch

    torch.manual_seed(0)  # For a module that the import makes.
    built = find(spec)
    if not callable(built) and not isinstance(built, (tuple, list)):
        raise SpecError(f"{spec} is a {type(built).__name__}, which cannot be called")
    torch.manual_seed(0)
    if _is_builder(built, keywords):
        built = built(**keywords)
    if callable(built):
        built = built, None
    if inputs and isinstance(built, (tuple, list)) and len(built) > 1:
        built = built[0], [_draw_input(text) for text in inputs], *built[2:]
    match built:
        case (target, None) if callable(target):
            raise SpecError(
                f"{spec} has no example arguments: give each with --input, such as --input 2x16:int64. "
                "Or else it must return (function or module, tuple or dict of arguments)"
            )
        case (target, arguments, *caller) if len(caller) <= 1 and all(map(callable, (target, *caller))):
            if isinstance(arguments, (tuple, list)):
                return Program(target, tuple(arguments), *caller)
            if isinstance(arguments, Mapping):
                return Program(target, tuple(arguments.values()), caller[0] if caller else None, tuple(arguments))
    raise SpecError(f"{spec} must return (function or module, tuple or dict of arguments), not {built!r:.80}")
