"""Construction, copying, isinstance and issubclass."""

import copyreg
import types
from typing import Any

from brushless._native import USE_LOCAL, USE_TYPE, Missing, checked, lookup, special, type_name, unrecorded

derives = type.__subclasscheck__


def construct(real: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    if derives(cls, type(instance)):
        result = special(instance, "__init__")(*args, **kwargs)
        if result is not None:
            raise TypeError(f"__init__() should return None, not '{type_name(type(result))}'")
    return instance


def construct_builtin(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 1 and lookup(cls, "default_factory") is Missing:
        return unrecorded(cls, *args, **kwargs)
    return construct(None, cls, *args, **kwargs)


def make_namespace(real: Any, /, **kwargs: Any) -> Any:
    return construct(None, real, **kwargs)


def fill_namespace(real: Any, namespace: Any, /, **kwargs: Any) -> None:
    namespace.__dict__.update(kwargs)


def initialize_property(real: Any, made: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It asks its getter for a doc, which only a function gives without running code."""
    if kwargs or len(args) != 1 or type(args[0]) is not types.FunctionType:
        return unrecorded(real, made, *args, **kwargs)
    return checked(USE_LOCAL + USE_TYPE, real, made, args[0])


def _alternatives(classes: Any) -> Any:
    if type(classes) is types.UnionType:
        return classes.__args__
    return tuple.__iter__(classes) if derives(tuple, type(classes)) else None


def is_instance(real: Any, instance: Any, classes: Any, /) -> bool:
    if type(instance) is classes:
        return True
    alternatives = _alternatives(classes)
    if alternatives is not None:
        for alternative in alternatives:
            if isinstance(instance, alternative):
                return True
        return False
    check = special(classes, "__instancecheck__")
    return bool(unrecorded(real, instance, classes) if check is Missing else check(instance))


def instance_check(real: Any, cls: type, instance: Any, /) -> bool:
    if derives(cls, type(instance)):
        return True
    claimed = getattr(instance, "__class__", None)
    return claimed is not type(instance) and derives(type, type(claimed)) and derives(cls, claimed)  # type: ignore[arg-type]


def abstract_instance_check(real: Any, cls: Any, instance: Any, /) -> Any:
    claimed = instance.__class__
    return cls.__subclasscheck__(claimed) or (claimed is not type(instance) and cls.__subclasscheck__(type(instance)))


def is_subclass(real: Any, cls: Any, classes: Any, /) -> bool:
    if type(classes) is type and derives(type, type(cls)):
        return derives(classes, cls)
    alternatives = _alternatives(classes)
    if alternatives is not None:
        for alternative in alternatives:
            if issubclass(cls, alternative):
                return True
        return False
    check = special(classes, "__subclasscheck__")
    return bool(unrecorded(real, cls, classes) if check is Missing else check(cls))


def _has_slots(cls: type) -> bool:
    for base in cls.__mro__:
        if lookup(base, "__slots__") not in (Missing, ()):
            return True
    # copyreg keeps the names there, and trusts what it finds.
    names = lookup(cls, "__slotnames__")
    return names is not Missing and bool(names)


def reduce(real: Any, instance: Any, protocol: int, /) -> Any:
    """Only for an object whose whole state is its __dict__, which is what copy.copy and deepcopy mostly meet."""
    cls = type(instance)
    is_plain = (
        protocol >= 2
        and cls.__base__ is not None
        and lookup(cls, "__new__") is object.__new__
        and lookup(cls, "__reduce__") is object.__reduce__
        and lookup(cls, "__dict__") is not Missing
        and not _has_slots(cls)
        and lookup(cls, "__getnewargs__") is Missing
        and lookup(cls, "__getnewargs_ex__") is Missing
    )
    if not is_plain:
        return unrecorded(real, instance, protocol)
    if lookup(cls, "__getstate__") is object.__getstate__:
        state = instance.__dict__ or None
    else:
        state = instance.__getstate__()
    return copyreg.__newobj__, (cls,), state, None, None  # type: ignore[attr-defined]
