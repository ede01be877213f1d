"""The methods of a compiled module other than `forward`, such as `generate` and `encode`."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from brushless import _native


def _defers_its_work(function: types.FunctionType) -> bool:
    """Its call only makes a generator or a coroutine, and web frameworks ask it whether it does."""
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(test(function) for test in tests)


def may_do_tensor_work(name: str, function: object) -> bool:
    """Private methods are reached through public ones, and those of nn.Module only manage the module."""
    if not isinstance(function, types.FunctionType) or name.startswith("_"):
        return False
    return not hasattr(sys.modules["torch"].nn.Module, name) and not _defers_its_work(function)


def _holds_data(values: Any) -> bool:
    """Parameters are left out, since methods that manage a module hand those around."""
    torch = sys.modules["torch"]
    return any(
        issubclass(type(each), torch.Tensor) and not issubclass(type(each), torch.nn.Parameter) for each in values
    )


def _is_computed(result: Any) -> bool:
    """A plain dict of tensors is most likely a state dict."""
    if dataclasses.is_dataclass(type(result)):
        return _holds_data(getattr(result, "__dict__", {}).values())
    return _holds_data(result if issubclass(type(result), (tuple, list)) else (result,))


def compile_on_demand(function: Callable[..., Any], compiled: _native.Compiled) -> Callable[..., Any]:
    """A function that runs compiled once it has been given a tensor, or has returned one."""
    does_tensor_work = False

    @functools.wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        nonlocal does_tensor_work
        if _native.is_compiling():
            return function(*args, **kwargs)
        if does_tensor_work or _holds_data((*args, *kwargs.values())):
            does_tensor_work = True
            return compiled(*args, **kwargs)
        result = function(*args, **kwargs)
        does_tensor_work |= _is_computed(result)
        return result

    method._brushless_compiled = compiled  # type: ignore[attr-defined]
    return method
