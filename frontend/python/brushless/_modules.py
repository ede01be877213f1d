"""What compile() and disable() make of a module: an instance of its class that differs only in how it is called."""

from __future__ import annotations

import contextlib
import copy
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, SupportsIndex

from brushless import _native
from brushless._methods import compile_on_demand, may_do_tensor_work


class _Forward:
    """The plain module's `forward` of the moment, compiled or disabled as the module is."""

    def __get__(self, wrapper: WrappedModule | None, owner: Any) -> Any:
        if wrapper is None:
            return self if owner is WrappedModule else owner.__bases__[1].forward
        forward = wrapper._orig_mod.forward
        if _native.is_compiling() and isinstance(wrapper.__call__, _native.Compiled):
            return forward
        if type(forward) is type(wrapper.__call__):  # Code that patches `forward` puts back what it read.
            return forward
        known, wrapped = wrapper._brushless_forward
        if known != forward:
            wrapped = wrapper._brushless_wrap(forward)
            object.__setattr__(wrapper, "_brushless_forward", (forward, wrapped))
        return wrapped

    def __set__(self, wrapper: WrappedModule, forward: object) -> None:
        """Having this puts the descriptor before a `forward` in the instance's __dict__."""
        vars(wrapper)["forward"] = forward


def _method_of(wrapper: WrappedModule, name: str, found: Any) -> Any:
    """What the module has under this name, compiled if it is a method of a module that may do tensor work."""
    if _native.is_compiling() or wrapper._brushless_compile_method is None or type(found) is not types.MethodType:
        return found
    function = found.__func__
    if not is_module(found.__self__) or not may_do_tensor_work(name, function):
        return found
    methods = wrapper._brushless_methods
    if function not in methods:
        methods.setdefault(function, compile_on_demand(function, wrapper._brushless_compile_method(function)))
    return types.MethodType(methods[function], found.__self__)


class _Method:
    """Stands for a method of the plain class. It runs on the wrapper, so `self(x)` is compiled in any case."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, wrapper: WrappedModule | None, owner: Any) -> Any:
        if wrapper is None:
            return getattr(self.owner.__bases__[1], self.name)
        return _method_of(wrapper, self.name, getattr(super(self.owner, wrapper), self.name))


def _of_plain_module(name: str) -> property:
    return property(lambda wrapper: getattr(wrapper._orig_mod, name))


class WrappedModule:
    """Mixed into a subclass of a module's own class. An instance shares the module's __dict__."""

    __call__: _native.Compiled | _native.Disabled
    _brushless_wrap: Callable[[Any], Any]  # disable, or compile with this module's options.
    _brushless_forward: tuple[Any, Any]  # The last `forward` that was read, and its wrapper.
    _brushless_compile_method: Callable[[Any], _native.Compiled] | None  # None if the module is disabled.
    _brushless_methods: dict[Any, Any]  # What stands for each function that has been read as a method.

    forward = _Forward()
    # Hooks are given the plain module, so that is the one to be listed.
    named_modules = _of_plain_module("named_modules")
    # These write into type(self), make an empty instance of it, or keep a weak reference to self.
    recompile = _of_plain_module("recompile")
    _replicate_for_data_parallel = _of_plain_module("_replicate_for_data_parallel")
    register_load_state_dict_pre_hook = _of_plain_module("register_load_state_dict_pre_hook")

    def __init_subclass__(cls) -> None:
        """Keeps the module's class from registering this subclass anywhere."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Code such as `type(self)(...)` wants a module of the plain class."""
        return cls.__bases__[1](*args, **kwargs)

    @property
    def _orig_mod(self) -> Any:
        """Code that was written for torch.compile unwraps a module by this name."""
        return self.__call__._target

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """It is the plain module that runs, so code that patches or extends the class must find that one's."""
        return self._orig_mod.__class__

    def __getattr__(self, name: str) -> Any:
        """The plain module may have slots, have been given another class, or hand the name on, as PEFT's do."""
        if name == "__signature__":  # `inspect` cannot read one from the slot __call__.
            return inspect.signature(self._orig_mod)
        return _method_of(self, name, getattr(self._orig_mod, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod":
            if value is not self._orig_mod:
                raise AttributeError("_orig_mod cannot be replaced: compile the other module")
            return
        setattr(self._orig_mod, name, value)
        if name == "__class__":
            # Python refuses if the plain class has slots. __getattr__ still finds what the new class adds.
            with contextlib.suppress(TypeError):
                vars(object)["__class__"].__set__(self, _subclass_of(value))

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """Also takes the keys that torch.compile's wrapper saved. The dict is load_state_dict's own copy."""
        saved_prefix = prefix + "_orig_mod."
        for key in [key for key in state_dict if key.startswith(saved_prefix)]:
            plain_key = prefix + key.removeprefix(saved_prefix)
            if plain_key not in state_dict:
                state_dict[plain_key] = state_dict.pop(key)
        self._orig_mod._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __reduce_ex__(self, polyfill: SupportsIndex) -> tuple[Any, ...]:
        from brushless._pickling import reduce_to_target

        return reduce_to_target(self.__call__)

    # The plain class may have these two, and its own would not give a wrapped module.
    def __copy__(self) -> Any:
        return self._brushless_wrap(copy.copy(self._orig_mod))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._brushless_wrap(copy.deepcopy(self._orig_mod, memo))


_subclasses: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def _subclass_of(plain: Any) -> type:
    subclass = _subclasses.get(id(plain))
    if subclass is None:
        # As a slot, __call__ is each instance's own, and a call reaches it with no Python frame between.
        slots = ("__call__", "_brushless_wrap", "_brushless_forward", "_brushless_compile_method", "_brushless_methods")
        namespace = {"__slots__": slots, "__module__": plain.__module__, "__doc__": plain.__doc__}
        attributes = {name: value for base in reversed(plain.__mro__) for name, value in vars(base).items()}
        for name, value in attributes.items():
            if may_do_tensor_work(name, value) and name not in vars(WrappedModule):
                namespace[name] = _Method()
        subclass = _subclasses[id(plain)] = type(plain)(plain.__name__, (WrappedModule, plain), namespace)
    return subclass


def is_module(target: object) -> bool:
    return "torch" in sys.modules and isinstance(target, sys.modules["torch"].nn.Module)


def wrap_module(
    call: _native.Compiled | _native.Disabled,
    wrap: Callable[[Any], Any],
    compile_method: Callable[[Any], _native.Compiled] | None = None,
) -> WrappedModule:
    """`call` has the module as its target. `wrap` treats its copies and its `forward` in the same way."""
    module = call._target
    wrapper: WrappedModule = object.__new__(_subclass_of(module.__class__))
    object.__setattr__(wrapper, "__dict__", module.__dict__)
    object.__setattr__(wrapper, "__call__", call)
    object.__setattr__(wrapper, "_brushless_wrap", wrap)
    object.__setattr__(wrapper, "_brushless_forward", (None, None))
    object.__setattr__(wrapper, "_brushless_compile_method", compile_method)
    object.__setattr__(wrapper, "_brushless_methods", {})
    return wrapper


def compiled_methods(wrapper: WrappedModule) -> list[_native.Compiled]:
    """Those of its methods, `forward` among them, that have been read so far."""
    found = [
        wrapper._brushless_forward[1],
        *(each._brushless_compiled for each in [*wrapper._brushless_methods.values()]),
    ]
    return [each for each in found if isinstance(each, _native.Compiled)]


def without_compilation(target: Any) -> Any:
    """The plain module of a compiled one. Anything else as it is."""
    is_compiled = isinstance(target, WrappedModule) and isinstance(target.__call__, _native.Compiled)
    return target._orig_mod if is_compiled else target
