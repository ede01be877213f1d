"""Calls and attributes."""

import functools
import operator
from typing import Any

from brushless._native import USE_TYPE, Missing, checked, lookup, parts, read_descriptor, special, unrecorded

_PLACEHOLDER = getattr(functools, "Placeholder", Missing)


def enter(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def call_unpacked(function: Any, iterable: Any, keywords: dict[str, Any] | None) -> Any:
    return function(*tuple(iterable), **(keywords or {}))


def call_through(method: Any, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    return read_descriptor(method, receiver)(*args, **kwargs)


def call_for_effect(function: Any, /, *args: Any) -> None:
    function(*args)


def call_static_method(real: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    return method.__func__(*args, **kwargs)


def attribute_or_fallback(instance: Any, name: str) -> Any:
    fallback = lookup(type(instance), "__getattr__")
    try:
        return special(instance, "__getattribute__")(name)
    except AttributeError:
        pass
    return read_descriptor(fallback, instance)(name)


def attribute_or_default(real: Any, instance: Any, name: str, default: Any) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError:
        return default


def has_attribute(real: Any, instance: Any, name: str) -> bool:
    return getattr(instance, name, Missing) is not Missing


def variables(real: Any, instance: Any, /) -> Any:
    found = getattr(instance, "__dict__", Missing)
    return unrecorded(real, instance) if found is Missing else found


def class_item(real: Any, cls: type, key: Any) -> Any:
    method = None if cls is type else getattr(cls, "__class_getitem__", None)
    return unrecorded(real, cls, key) if method is None else method(key)


def _has_placeholder(values: tuple[Any, ...]) -> bool:
    for value in () if _PLACEHOLDER is Missing else values:
        if value is _PLACEHOLDER:
            return True
    return False


def make_partial(real: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not callable(function) or isinstance(function, real) or _has_placeholder((*args, *kwargs.values())):
        return unrecorded(real, function, *args, **kwargs)
    made = checked(USE_TYPE, real, function)
    made.__setstate__((function, args, kwargs, None))
    return made


def call_partial(real: Any, partial: Any, /, *args: Any, **kwargs: Any) -> Any:
    function = read_descriptor(functools.partial.func, partial)
    if not _has_placeholder(partial.args):
        return function(*partial.args, *args, **{**partial.keywords, **kwargs})
    filled, rest = [], iter(args)
    for value in partial.args:
        filled.append(next(rest, _PLACEHOLDER) if value is _PLACEHOLDER else value)
    if _has_placeholder(tuple(filled)):
        return unrecorded(real, partial, *args, **kwargs)
    return function(*filled, *rest, **{**partial.keywords, **kwargs})


def call_item_getter(real: Any, getter: Any, container: Any, /) -> Any:
    items = []
    for key in parts(getter)[1]:
        items.append(container[key])
    return items[0] if len(items) == 1 else tuple(items)


def call_method_caller(real: Any, caller: Any, instance: Any, /) -> Any:
    cls, arguments = parts(caller)
    if cls is not operator.methodcaller:
        return unrecorded(real, caller, instance)
    return getattr(instance, arguments[0])(*arguments[1:])


def call_attribute_getter(real: Any, getter: Any, instance: Any, /) -> Any:
    values = []
    for path in parts(getter)[1]:
        value = instance
        for name in path.split("."):
            value = getattr(value, name)
        values.append(value)
    return values[0] if len(values) == 1 else tuple(values)
