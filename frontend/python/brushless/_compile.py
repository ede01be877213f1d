"""compile, disable and the marks that steer them."""

from __future__ import annotations

import copy
import functools
import operator
import os
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypedDict, TypeVar, Unpack, cast, overload

from brushless import _native

if TYPE_CHECKING:
    import torch

Target = TypeVar("Target", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class Unsupported(RuntimeError):
    """Raised under fullgraph=True for code that needs a graph break."""

    __module__ = "brushless"


class CompiledModule:
    """Mixed into a subclass of a module's own class. An instance shares the module's __dict__."""

    __slots__ = ()
    __call__: _native.Compiled

    def __init_subclass__(cls) -> None:
        """Keeps the module's class from registering this subclass anywhere."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Code such as `type(self)(...)` wants a module of the plain class."""
        return cls.__bases__[1](*args, **kwargs)

    @property
    def _orig_mod(self) -> Any:
        """Code that was written for torch.compile unwraps a module by this name."""
        return self.__call__._target

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        from brushless._pickling import reduce_to_target

        return reduce_to_target(self.__call__)

    # The plain class may have these two, and its own would not give a compiled module.
    def __copy__(self) -> Any:
        return compile(copy.copy(self._orig_mod), **self.__call__._options)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return compile(copy.deepcopy(self._orig_mod, memo), **self.__call__._options)


_module_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def _wrap_module(module: torch.nn.Module, compiled: _native.Compiled) -> CompiledModule:
    plain: Any = type(module)
    subclass = _module_classes.get(id(plain))
    if subclass is None:
        # As a slot, __call__ is each instance's own, and a call reaches it with no Python frame between.
        namespace = {"__slots__": ("__call__",), "__module__": plain.__module__, "__doc__": plain.__doc__}
        subclass = _module_classes[id(plain)] = type(plain)(plain.__name__, (CompiledModule, plain), namespace)
    wrapper: CompiledModule = object.__new__(subclass)
    object.__setattr__(wrapper, "__dict__", module.__dict__)
    object.__setattr__(wrapper, "__call__", compiled)
    return wrapper


def _is_module(target: object) -> bool:
    return "torch" in sys.modules and isinstance(target, sys.modules["torch"].nn.Module)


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
    """Compile a function or a module. With neither, return a decorator.

    fullgraph: raise Unsupported where there would be a graph break.
    dynamic: True makes sizes symbolic at once, False never, and None once they change.
    freeze: parameters never change, so they may be folded and packed once.
    disable: return it as it is.

    torch.compile's other arguments, such as mode and backend, are ignored where that is safe, and otherwise refused.
    """
    flags: Options = {"fullgraph": fullgraph, "dynamic": dynamic, "freeze": freeze, "disable": disable}
    for name, value in flags.items():
        if value not in (False, True) and not (name == "dynamic" and value is None):
            raise TypeError(f"compile() needs True or False for {name}, not {value!r}")
    for argument in torch_arguments.items():
        _check_torch_argument(*argument)
    if model is None:
        return functools.partial(compile, **flags)
    if isinstance(model, (classmethod, staticmethod)):
        return type(model)(compile(model.__func__, **flags))
    _require_callable(model, "compile")
    if disable:
        return model
    target = model._orig_mod if isinstance(model, CompiledModule) else model
    debug = os.environ.get("BRUSHLESS_DEBUG", "0") not in ("", "0")
    compiled = _native.Compiled(target, fullgraph, None if dynamic is None else bool(dynamic), freeze, debug)
    return _wrap_module(target, compiled) if _is_module(target) else _describe_as(compiled, target)


def _describe_as(wrapper: Any, target: Callable[..., Any]) -> Any:
    # Another object's attributes are its state, not its description.
    return functools.update_wrapper(wrapper, target, updated=("__dict__",) if hasattr(target, "__code__") else ())


def disable(target: Target, /) -> Target:
    """Mark a function as never compiled. It and all that it calls run as plain Python."""
    if isinstance(target, (classmethod, staticmethod)):
        return cast(Target, type(target)(disable(target.__func__)))
    _require_callable(target, "disable")
    return cast(Target, _describe_as(_native.Disabled(target), target))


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
