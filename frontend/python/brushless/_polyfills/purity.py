"""Tells from a function's code that it only computes. That is for code which runs where nothing is recorded."""

import builtins
import dis
import math
import types
from typing import Any

import torch

from brushless._native import USE_VALUE, Missing, allows, purely

_OPERATOR_MODULES = ("torch._C._nn", "torch._C._linalg", "torch._C._special", math.__name__)
_BUILTINS = (abs, float, int, len, max, min, range, sum, tuple)
_REACHES_OUTSIDE = ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "MAKE_FUNCTION")
_SETS_ATTRIBUTE = ("STORE_ATTR", "DELETE_ATTR")
_CHANGES_CONTAINER = frozenset(
    name
    for kind in (list, set, dict)
    for name in dir(kind)
    if not hasattr(frozenset, name) and not hasattr(tuple, name) and not hasattr(types.MappingProxyType, name)
)
_DEEPEST_HELPER = 3
_DATA_TYPES = (list, tuple, set, frozenset, dict, str, int, float, bool, types.NoneType)
_PREDICATES = (all, any, isinstance, len, str)


def _scan(code: types.CodeType) -> tuple[list[list[str]], tuple[str, ...], bool] | None:
    """Runs natively. None if the code may do more than this tells.

    It gives each global that is read, with the attributes that follow; all other attributes that are read; and
    whether any is set.
    """
    paths: list[list[str]] = []
    others: dict[str, None] = {}
    is_in_path = sets = False
    for instruction in dis.get_instructions(code):
        name, is_attribute = instruction.argval, instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
        if instruction.opname in _REACHES_OUTSIDE or (is_attribute and name.startswith("_")):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            paths.append([name])
        elif is_attribute and is_in_path:
            paths[-1].append(name)
        elif is_attribute:
            others[name] = None
        sets |= instruction.opname in _SETS_ATTRIBUTE
        is_in_path = instruction.opname == "LOAD_GLOBAL" or (is_attribute and is_in_path)
    return None if code.co_freevars else (paths, tuple(others), sets)


def _only_computes(value: Any, may_be_number: bool) -> bool:
    if type(value) is types.FunctionType:
        return bool(value.__module__ == "torch.nn.functional")
    if type(value) is types.BuiltinFunctionType and value not in _BUILTINS:
        return value.__module__ in _OPERATOR_MODULES or value is getattr(
            torch._C._VariableFunctions, value.__name__, None
        )
    if type(value) in (int, float, bool, types.NoneType, torch.dtype):
        return may_be_number and allows(USE_VALUE, value)
    return type(value) in (type, types.BuiltinFunctionType) and value in _BUILTINS


def attributes_read(function: Any, runs_at_once: bool, depth: int = 0) -> tuple[str, ...] | None:
    """None unless it only computes with its arguments, constants, torch's operators and other such functions.

    Reading those guards them. If it runs after the compiled call, it may set no attribute, and read no global number,
    since that may change.
    """
    if (
        type(function) is not types.FunctionType
        or function.__kwdefaults__
        or not allows(USE_VALUE, function.__defaults__ or 0)
    ):
        return None
    found = purely(_scan, function.__code__)
    if found is None or (found[2] and not runs_at_once):
        return None
    names: tuple[str, ...] = found[1]
    for name, *attributes in found[0]:
        value = function.__globals__[name] if name in function.__globals__ else getattr(builtins, name, Missing)
        may_be_number = runs_at_once or value is torch or value is math
        for attribute in attributes:
            value = getattr(value, attribute, Missing)
        if _only_computes(value, may_be_number):
            continue
        more = None if runs_at_once or depth == _DEEPEST_HELPER else attributes_read(value, False, depth + 1)
        if more is None:
            return None
        names += more
    return names


def _globals_if_unwritten(code: types.CodeType) -> tuple[str, ...] | None:
    """Runs natively. The globals that the code reads. None if it may change anything but its locals."""
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        action, _, place = instruction.opname.partition("_")
        is_own = place.startswith("FAST") or (place == "DEREF" and instruction.argval in code.co_cellvars)
        if action == "IMPORT" or (action in ("STORE", "DELETE") and not is_own):
            return None
        if instruction.opname == "LOAD_GLOBAL":
            names.append(instruction.argval)
    for inner in code.co_consts:
        if (more := _globals_if_unwritten(inner) if type(inner) is types.CodeType else ()) is None:
            return None
        names += more
    return tuple(names) if _CHANGES_CONTAINER.isdisjoint(code.co_names) else None


def only_decides(function: Any) -> bool:
    """Whether a checkpoint's policy has no side effect: it reaches only torch and plain data, and changes neither."""
    names = purely(_globals_if_unwritten, function.__code__) if type(function) is types.FunctionType else None
    if names is None:
        return False
    values = []
    for name in names:
        values.append(function.__globals__[name] if name in function.__globals__ else getattr(builtins, name, None))
    for cell in function.__closure__ or ():
        values.append(cell.cell_contents)
    for value in values:
        if type(value) is types.ModuleType:
            is_harmless = value.__name__.partition(".")[0] == "torch"
        elif type(value) in (type, types.BuiltinFunctionType):
            is_harmless = value in _PREDICATES
        else:
            is_harmless = type(value) in _DATA_TYPES or type(value).__module__ == "torch._ops"
        if not is_harmless and value is not torch.utils.checkpoint.CheckpointPolicy:
            return False
    return True
