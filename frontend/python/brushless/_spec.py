"""Programs that a command line names as module:callable."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any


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


def _import_module(name: str, folder: str) -> ModuleType:
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise SpecError(f"cannot import {name!r}: {error}") from error


def _import_file(file: str) -> ModuleType:
    if not os.path.isfile(file):
        raise SpecError(f"there is no file {file!r}")
    folder, name = os.path.split(os.path.abspath(file).removesuffix(".py"))
    if "." in name or not name:
        raise SpecError(f"cannot import {file!r}, since {name!r} is no name for a module")
    module = _import_module(name, folder)
    found = getattr(module, "__file__", None)
    if found is None or not os.path.samefile(found, file):
        raise SpecError(f"cannot import {file!r}, since its name is taken by {module!r}")
    return module


def find_builder(spec: str) -> Callable[..., Any]:
    place, _, path = spec.rpartition(":")
    is_file = place.endswith(".py")
    if not place or not path or (place.startswith(".") and not is_file):
        raise SpecError(f"expected module:callable, such as models:build, not {spec!r}")
    module = _import_file(place) if is_file else _import_module(place, os.getcwd())
    try:
        builder: object = functools.reduce(getattr, path.split("."), module)
    except AttributeError as error:
        raise SpecError(f"module {module.__name__!r} has no {path!r}") from error
    if not callable(builder):
        raise SpecError(f"{spec} is a {type(builder).__name__}, which cannot be called")
    return builder


def build(spec: str, **keywords: Any) -> Program:
    """Calls the builder, under one seed, so that every call makes the same program."""
    builder = find_builder(spec)
    import torch

    torch.manual_seed(0)
    built = builder(**keywords)
    match built:
        case (target, arguments, *caller) if len(caller) <= 1 and all(map(callable, (target, *caller))):
            if isinstance(arguments, (tuple, list)):
                return Program(target, tuple(arguments), *caller)
            if isinstance(arguments, Mapping):
                return Program(target, tuple(arguments.values()), caller[0] if caller else None, tuple(arguments))
    raise SpecError(f"{spec} must return (function or module, tuple or dict of arguments), not {built!r:.80}")
