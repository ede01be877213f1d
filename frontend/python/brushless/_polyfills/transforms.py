"""The transforms of torch.func. recorder/builtins/transforms.c records `begin` and `end`."""

import builtins
import dis
import importlib
import math
import types
from typing import Any

import torch

from brushless._native import USE_VALUE, Missing, allows, entered, purely, unrecorded
from brushless._torch.transforms import apply_function

_METHODS = ("forward", "setup_context", "backward", "vjp", "jvp", "vmap")
_OPERATOR_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._special", math.__name__)
_BUILTINS = (abs, float, int, len, max, min, range, sum, tuple)
_REACHES_OUTSIDE = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "MAKE_FUNCTION")


def transform(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not begin():
        return unrecorded(real, *args, **kwargs)
    try:
        return entered(real, *args, **kwargs)
    finally:
        end()


def begin() -> bool:
    """True while it is recorded, unless torch must run the transform."""
    return False


def end() -> None:
    pass


def import_helpers() -> None:
    """Runs natively. The transforms import this when they first run, which would end the segment."""
    importlib.import_module("torch._export.utils")


def _paths_read(code: types.CodeType) -> list[list[str]] | None:
    """Runs natively. Each global that the code reads, with the attributes that follow. None if it may do more."""
    paths: list[list[str]] = []
    is_in_path = False
    for instruction in dis.get_instructions(code):
        name, is_attribute = instruction.argval, instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if instruction.opname in _REACHES_OUTSIDE or (is_attribute and name.startswith("_")):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            paths.append([name])
        elif is_attribute and is_in_path:
            paths[-1].append(name)
        is_in_path = instruction.opname == "LOAD_GLOBAL" or (is_attribute and is_in_path)
    return None if code.co_freevars else paths


def _only_computes(value: Any) -> bool:
    if type(value) is types.FunctionType:
        return bool(value.__module__ == "torch.nn.functional")
    if type(value) is types.BuiltinFunctionType and value not in _BUILTINS:
        return value.__module__ in _OPERATOR_MODULES or value is getattr(
            torch._C._VariableFunctions, value.__name__, None
        )
    if type(value) in (int, float, bool, types.NoneType, torch.dtype):
        return allows(USE_VALUE, value)
    return type(value) in (type, types.BuiltinFunctionType) and value in _BUILTINS


def _is_closed(function: Any) -> bool:
    """Whether it only computes with its arguments, torch's operators and constants. Reading those guards them."""
    if (
        type(function) is not types.FunctionType
        or function.__kwdefaults__
        or not allows(USE_VALUE, function.__defaults__ or 0)
    ):
        return False
    paths = purely(_paths_read, function.__code__)
    for name, *attributes in paths or ():
        value = function.__globals__[name] if name in function.__globals__ else getattr(builtins, name, Missing)
        for attribute in attributes:
            value = getattr(value, attribute, Missing)
        if not _only_computes(value):
            return False
    return paths is not None


def apply_custom(real: Any, dispatcher: Any, cls: Any, /, *inputs: Any, **kwargs: Any) -> Any:
    """An autograd.Function inside a transform. Its backward runs in autograd's engine, where nothing is recorded."""
    is_closed = not kwargs and type(cls.generate_vmap_rule) is bool
    for name in _METHODS:
        method = getattr(cls, name)
        is_closed = is_closed and (method is getattr(torch.autograd.Function, name) or _is_closed(method))
    return apply_function(cls, *inputs) if is_closed else unrecorded(real, dispatcher, cls, *inputs, **kwargs)
