"""compile, disable and the marks that steer them."""

from __future__ import annotations

import functools
import operator
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, cast, overload

from brushless import _native
from brushless._modules import is_module, without_compilation, wrap_module
from brushless._reuse import compile_with_reuse

if TYPE_CHECKING:
    import torch

Target = TypeVar("Target", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class Unsupported(RuntimeError):
    """Raised under fullgraph=True for code that needs a graph break."""

    __module__ = "brushless"


def _require_callable(target: object, function_name: str) -> None:
    if not callable(target):
        raise TypeError(f"{function_name}() needs a function or a module, not {type(target).__name__}: {target!r:.60}")


class Options(TypedDict, total=False):
    fullgraph: bool
    dynamic: bool | None
    freeze: bool
    disable: bool
    mode: str | None
    backend: str | None
    options: dict[str, Any] | None
    name: str | None
    recompile_limit: int | None
    isolate_recompiles: bool


_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
_IGNORED = ("name", "recompile_limit", "isolate_recompiles")
_SHAPE_SPECIFICATIONS = ("shapes_spec", "dynamic_shapes")  # As torch 2.13 and 2.14 call it.


def _check_torch_argument(name: str, value: object) -> None:
    """torch.compile's own arguments are accepted wherever ignoring them changes no result."""
    if name not in ("mode", "backend", "options", *_SHAPE_SPECIFICATIONS, *_IGNORED):
        raise TypeError(f"compile() has no argument {name!r}")
    if value is None:
        return
    if name == "mode" and value not in _MODES:
        raise ValueError(f"compile() knows no mode {value!r}. It accepts, and needs none of, {_MODES}")
    if name == "backend" and value not in ("brushless", "inductor"):
        raise ValueError(f"compile() cannot use the backend {value!r}. Use torch.compile for it")
    if name == "options" and value:
        raise ValueError(f"compile() takes none of Inductor's options, and was given {value!r}")
    if name in _SHAPE_SPECIFICATIONS:
        raise ValueError(f"compile() takes no {name}, and was given {value!r}. Use mark_dynamic or dynamic=True")


@overload
def compile(model: Target, **options: Unpack[Options]) -> Target: ...
@overload
def compile(model: None = None, **options: Unpack[Options]) -> Callable[[Target], Target]: ...
def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    freeze: bool = False,
    disable: bool = False,
    **torch_arguments: Any,
) -> Any:
    """Compile a function, a module, or the calls of a class's instances. With none, return a decorator.

    fullgraph: raise Unsupported where there would be a graph break.
    dynamic: True makes sizes symbolic at once, False never, and None once they change.
    freeze: fold and pack parameters and buffers once, and again whenever they have been written.
    disable: return it as it is.

    torch.compile's other arguments, such as mode and backend, are ignored where that is safe, and otherwise refused.
    """
    flags: Options = {"fullgraph": fullgraph, "dynamic": dynamic, "freeze": freeze, "disable": disable}
    for name, value in flags.items():
        if value not in (False, True) and not (name == "dynamic" and value is None):
            raise TypeError(f"compile() needs True or False for {name}, not {value!r}")
    for argument in torch_arguments.items():
        _check_torch_argument(*argument)
    compile_alike = functools.partial(compile, **flags)
    if model is None:
        return compile_alike
    if isinstance(model, (classmethod, staticmethod)):
        return type(model)(compile_alike(model.__func__))
    _require_callable(model, "compile")
    if disable:
        return model
    if _wrap_methods(model, ("__call__",), compile_alike):
        return model
    target = without_compilation(model)
    debug = os.environ.get("BRUSHLESS_DEBUG", "0") not in ("", "0")
    native_flags = bool(fullgraph), None if dynamic is None else bool(dynamic), bool(freeze), debug
    if not is_module(target):
        return _describe_as(compile_with_reuse(target, native_flags), target)
    # A method such as `generate` branches on data, so `fullgraph` is for the module's own call.
    compile_method = functools.partial(_compile_method, native_flags[1:])
    return wrap_module(_native.Compiled(target, *native_flags), compile_alike, compile_method)


def _compile_method(flags: tuple[bool | None, bool, bool], function: Callable[..., Any]) -> _native.Compiled:
    return _native.Compiled(function, False, *flags)


def _wrap_methods(target: object, names: tuple[str, ...], wrap: Callable[[Any], Any]) -> bool:
    """As in torch, a class is changed in place, and stays a class. False unless it has one of the methods."""
    if not isinstance(target, type):
        return False
    kinds = (types.FunctionType, _native.Compiled, _native.Disabled)
    found = [name for name in names if isinstance(getattr(target, name), kinds)]
    for name in found:
        setattr(target, name, wrap(getattr(target, name)))
    return bool(found)


# Libraries take functions and methods apart by these, and `inspect` does not always follow __wrapped__.
_FUNCTION_ATTRIBUTES = ("__code__", "__defaults__", "__kwdefaults__", "__func__", "__self__")


def _describe_as(wrapper: Any, target: Callable[..., Any]) -> Any:
    # Another object's attributes are its state, not its description.
    updated = ("__dict__",) if hasattr(target, "__code__") else ()
    return functools.update_wrapper(wrapper, target, functools.WRAPPER_ASSIGNMENTS + _FUNCTION_ATTRIBUTES, updated)


def disable(target: Target, /) -> Target:
    """Mark a function, a module or a class as never compiled. It and all that it calls run as plain Python."""
    if isinstance(target, (classmethod, staticmethod)):
        return cast(Target, type(target)(disable(target.__func__)))
    _require_callable(target, "disable")
    if _wrap_methods(target, ("__init__", "__call__"), disable):
        return target
    disabled = _native.Disabled(target)
    return cast(Target, wrap_module(disabled, disable) if is_module(target) else _describe_as(disabled, target))


@disable
def mark_dynamic(tensor: torch.Tensor, dim: int) -> None:
    """Make one dimension of an input symbolic from the first trace on."""
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"mark_dynamic() needs a tensor, not {type(tensor).__name__}")
    with torch._C.DisableTorchFunction():
        rank = tensor.dim()
    axis = operator.index(dim)
    if not -rank <= axis < rank:
        raise IndexError(f"mark_dynamic() was given dimension {axis} of a tensor of rank {rank}")
    # A new set, since a copy of the tensor shares the old one.
    vars(tensor)["_brushless_dynamic_axes"] = {axis % rank, *vars(tensor).get("_brushless_dynamic_axes", ())}


def declare_pure(wrapper_class: Class, /) -> Class:
    """Promise that this exact wrapper subclass's __torch_dispatch__ depends on its flattened parts alone."""
    if not isinstance(wrapper_class, type):
        raise TypeError(f"declare_pure() needs a class, not an instance of {type(wrapper_class).__name__}")
    return _native.declare_pure(wrapper_class)
