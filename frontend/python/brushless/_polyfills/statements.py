"""Instructions. Each takes the instruction's stub, its argument and its inputs, and returns its outputs."""

import inspect
import sys
import types
from typing import Any

from brushless._native import (
    USE_CONTAINER,
    USE_ITEMS,
    USE_KEY,
    USE_LOCAL,
    USE_STORED,
    USE_TYPE,
    Missing,
    advance,
    checked,
    lookup,
    special,
    traceback_of,
    unrecorded,
)
from brushless._polyfills.classes import derives
from brushless._polyfills.mappings import is_plain_dict, update
from brushless._polyfills.operators import giving

_CONVERTERS = (None, str, repr, ascii)
_MATCHES_ITSELF = 1 << 22


def poll() -> None:
    """CPython handles signals and switches threads on entering it."""


def run_unrecorded(real: Any, argument: int, *inputs: Any) -> Any:
    return unrecorded(real, *inputs)


def _is_iterable(value: Any) -> bool:
    cls = type(value)
    return lookup(cls, "__iter__") is not Missing or type(lookup(cls, "__getitem__")) is types.FunctionType


def unpack(real: Any, count: int, source: Any) -> Any:
    if type(source) is tuple or type(source) is list:
        return checked(USE_CONTAINER, real, source)
    if type(source) is dict:
        return checked(USE_CONTAINER, real, list(source))
    if not _is_iterable(source):
        return unrecorded(real, source)
    items: list[Any] = []
    iterator = iter(source)
    while len(items) <= count and (item := advance(iterator)) is not Missing:
        items.append(item)
    # Of a list that is too long, the error of 3.14 would give the length.
    return checked(USE_CONTAINER, real, items) if len(items) <= count else unrecorded(real, iter(items))


def unpack_with_star(real: Any, counts: int, source: Any) -> Any:
    return checked(USE_ITEMS, real, source) if _is_iterable(source) else unrecorded(real, source)


def build_set(real: Any, count: int, *members: Any) -> Any:
    return checked(USE_KEY, real, *members)


def build_dict(real: Any, count: int, *keys_and_values: Any) -> Any:
    return checked((USE_KEY + USE_STORED) * count or USE_STORED, real, *keys_and_values)


def build_dict_with_keys(real: Any, count: int, *values_and_keys: Any) -> Any:
    return checked(USE_STORED * count + USE_KEY, real, *values_and_keys)


def build_string(real: Any, count: int, *texts: Any) -> Any:
    return (str.join("", texts),)


def format_value(real: Any, flags: int, value: Any, specification: Any = "") -> Any:
    converter = _CONVERTERS[flags & 3]
    if converter is not None:
        value = converter(value)
    return (value if type(value) is str and not specification else format(value, specification),)


def extend_list(real: Any, depth: int, target: Any, items: Any) -> Any:
    if not _is_iterable(items):
        return unrecorded(real, target, items)
    target.extend(items)
    return (target,)


def update_set(real: Any, depth: int, target: Any, items: Any) -> Any:
    target.update(items)
    return (target,)


def update_dict(real: Any, depth: int, *inputs: Any) -> Any:
    if lookup(type(inputs[-1]), "keys") is Missing:
        return unrecorded(real, *inputs)
    update(dict.update, inputs[0], inputs[-1])
    return inputs[:-1]


def merge_keywords(real: Any, depth: int, *operands: Any) -> Any:
    """The operands reach down to the callable, which errors name."""
    target, source = operands[-2], operands[-1]
    if type(source) is dict and not target:
        return (checked(USE_CONTAINER, dict.copy, source),)
    if lookup(type(source), "keys") is Missing:
        return unrecorded(real, *operands)
    is_plain = is_plain_dict(source)
    for key in list(dict.keys(source) if is_plain else source.keys()):
        if key in target:
            return unrecorded(real, *operands[:-1], {key: None})
        target[key] = dict.get(source, key) if is_plain else source[key]
    return (target,)


def get_slice(real: Any, argument: int, container: Any, start: Any, stop: Any) -> Any:
    return (container[slice(start, stop)],)


def set_slice(real: Any, argument: int, value: Any, container: Any, start: Any, stop: Any) -> Any:
    container[slice(start, stop)] = value
    return ()


def super_attribute(real: Any, name: str, function: Any, cls: Any, instance: Any) -> Any:
    return (getattr(function(cls, instance), name),)


def implicit_super_attribute(real: Any, name: str, function: Any, cls: Any, instance: Any) -> Any:
    is_plain = function is super and derives(type, type(cls))
    return (getattr(function(cls, instance) if is_plain else function(), name),)


def import_module(
    real: Any, name: Any, namespace: Any = None, _: Any = None, names: Any = (), level: Any = 0, /
) -> Any:
    """Only finds what is loaded already."""
    absolute = name
    if level != 0:
        package = (namespace.get("__package__") or "") if type(namespace) is dict and names else ""
        base = package.rsplit(".", level - 1)
        absolute = (f"{base[0]}.{name}" if name else base[0]) if package and len(base) == level else ""
    module = sys.modules.get(absolute)
    is_loaded = derives(types.ModuleType, type(module))
    if is_loaded and names and "__path__" in vars(module):
        for wanted in names:
            is_loaded = is_loaded and wanted in vars(module)
    if is_loaded and not names:
        module = sys.modules.get(absolute.partition(".")[0])
    return module if is_loaded and module is not None else unrecorded(real, name, namespace, None, names, level)


def import_from(real: Any, name: str, module: Any) -> Any:
    value = getattr(module, name, Missing)
    return unrecorded(real, module) if value is Missing else (module, value)


def _enter(real: Any, manager: Any, enter_name: str, exit_name: str) -> Any:
    if lookup(type(manager), enter_name) is Missing or lookup(type(manager), exit_name) is Missing:
        return unrecorded(real, manager)
    enter = special(manager, enter_name)
    return special(manager, exit_name), enter()


def enter_context(real: Any, argument: int, manager: Any) -> Any:
    return _enter(real, manager, "__enter__", "__exit__")


def enter_async_context(real: Any, argument: int, manager: Any) -> Any:
    return _enter(real, manager, "__aenter__", "__aexit__")


def exit_with_error(real: Any, exit_method: Any, /, *receiver_and_exception: Any) -> Any:
    exception = receiver_and_exception[-1]
    if len(receiver_and_exception) > 1:
        return exit_method(receiver_and_exception[0], type(exception), exception, traceback_of(exception))
    return exit_method(type(exception), exception, traceback_of(exception))


def async_iterator(real: Any, argument: int, iterable: Any) -> Any:
    if type(lookup(type(iterable), "__aiter__")) is not types.FunctionType:
        return unrecorded(real, iterable)
    iterator = special(iterable, "__aiter__")()
    if lookup(type(iterator), "__anext__") is Missing:
        return unrecorded(real, unrecorded(giving, "__aiter__", iterator))
    return (iterator,)


def async_next(real: Any, argument: int, iterator: Any) -> Any:
    if type(lookup(type(iterator), "__anext__")) is not types.FunctionType:
        return unrecorded(real, iterator)
    step = special(iterator, "__anext__")()
    if type(step) is not types.CoroutineType:
        step = unrecorded(real, unrecorded(giving, "__anext__", step))[1]
    return iterator, step


def awaitable(real: Any, argument: int, value: Any) -> Any:
    if type(value) is types.CoroutineType:
        return checked(USE_LOCAL, real, value)
    if type(lookup(type(value), "__await__")) is not types.FunctionType:
        return unrecorded(real, value)
    steps = special(value, "__await__")()
    if type(steps) is types.GeneratorType and not steps.gi_code.co_flags & inspect.CO_ITERABLE_COROUTINE:
        return (steps,)
    return unrecorded(real, unrecorded(giving, "__await__", steps))


def delegation_iterator(real: Any, argument: int, iterable: Any) -> Any:
    return unrecorded(real, iterable) if type(iterable) is types.CoroutineType else (iter(iterable),)


def _is_exception_class(value: Any) -> bool:
    return derives(type, type(value)) and derives(BaseException, value)


def raise_exception(real: Any, count: int, *exception_and_cause: Any) -> Any:
    instances = []
    for value in exception_and_cause:
        instance = value() if _is_exception_class(value) else value
        if instance is not value and not derives(BaseException, type(instance)):
            raise TypeError(
                f"calling {value!r} should have returned an instance of BaseException, not {type(instance)!r}"
            )
        instances.append(instance)
    return checked(USE_LOCAL + USE_TYPE, real, *instances)


def match_exception(real: Any, argument: int, exception: BaseException, classes: Any) -> Any:
    matches = False
    for cls in tuple.__iter__(classes) if derives(tuple, type(classes)) else (classes,):
        if not _is_exception_class(cls):
            return unrecorded(real, exception, classes)
        matches = matches or derives(cls, type(exception))
    return exception, matches


def match_kind(real: Any, argument: int, subject: Any) -> Any:
    # Registering a class with an ABC changes these flags.
    flags = type(subject).__flags__
    return subject, flags & (1 << 5 if real.__name__ == "MATCH_SEQUENCE" else 1 << 6) != 0


def match_keys(real: Any, argument: int, subject: Any, keys: tuple[Any, ...]) -> Any:
    if len(set(keys)) != len(keys):
        return unrecorded(real, subject, keys)
    values = []
    for key in keys:
        value = subject.get(key, Missing)
        if value is Missing:
            return subject, keys, None
        values.append(value)
    return subject, keys, tuple(values)


def match_class(real: Any, count: int, subject: Any, cls: Any, keywords: tuple[str, ...]) -> Any:
    if not derives(type, type(cls)):
        return unrecorded(real, subject, cls, keywords)
    if not isinstance(subject, cls):
        return (None,)
    positional = getattr(cls, "__match_args__", Missing) if count else ()
    values = [subject] if positional is Missing and count == 1 and cls.__flags__ & _MATCHES_ITSELF else []
    names = keywords if values else positional[:count] + keywords if type(positional) is tuple else ()
    if len(values) + len(set(names)) != count + len(keywords) or set(map(type, names)) - {str}:
        return unrecorded(real, subject, cls, keywords)
    for name in names:
        value = getattr(subject, name, Missing)
        if value is Missing:
            return (None,)
        values.append(value)
    return (tuple(values),)
