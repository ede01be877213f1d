"""Lists, tuples and sets whose elements may have methods of their own."""

import operator
import types
from typing import Any

from brushless._native import (
    USE_CONTAINER,
    USE_KEYS,
    USE_MUTATED,
    USE_VALUE,
    Missing,
    checked,
    lookup,
    special,
    unrecorded,
)
from brushless._polyfills.classes import derives
from brushless._polyfills.features import INDEX_SHOWS_ITEM
from brushless._polyfills.operators import judged

_LARGEST_LENGTH = 2**62


def length(real: Any, container: Any, /) -> Any:
    method = special(container, "__len__")
    if method is Missing:
        return unrecorded(real, container)
    result = method()
    if type(result) is int and 0 <= result < _LARGEST_LENGTH:
        return result
    return judged(real, "__len__", result, type(None) if result is not None else int)


def contains(real: Any, container: Any, item: Any, /) -> bool:
    method = special(container, "__contains__")
    if method is not Missing and method is not None:
        return bool(method(item))
    is_sequence = type(lookup(type(container), "__getitem__")) is types.FunctionType
    if method is None or lookup(type(container), "__iter__") in ((None,) if is_sequence else (Missing, None)):
        return bool(unrecorded(operator.contains, container, item))
    return _position(container, item) >= 0


def lacks(real: Any, container: Any, item: Any, /) -> bool:
    return not contains(real, container, item)


def _items(real: Any, sequence: Any) -> Any:
    """The items as the builtin type holds them, whatever a subclass overrides."""
    return real.__objclass__.__iter__(sequence)


def _position(items: Any, wanted: Any) -> int:
    position = 0
    for item in items:
        if item is wanted or item == wanted:
            return position
        position += 1
    return -1


def sequence_contains(real: Any, sequence: Any, item: Any, /) -> bool:
    return _position(_items(real, sequence), item) >= 0


def index(real: Any, sequence: Any, item: Any, /) -> int:
    position = _position(_items(real, sequence), item)
    if position < 0:
        if not derives(list, type(sequence)):
            raise ValueError("tuple.index(x): x not in tuple")
        raise ValueError(f"{item!r} is not in list" if INDEX_SHOWS_ITEM else "list.index(x): x not in list")
    return position


def count(real: Any, sequence: Any, wanted: Any, /) -> int:
    total = 0
    for item in _items(real, sequence):
        if item is wanted or item == wanted:
            total += 1
    return total


def remove(real: Any, sequence: Any, item: Any, /) -> None:
    position = _position(list.__iter__(sequence), item)
    if position < 0:
        raise ValueError("list.remove(x): x not in list")
    list.__delitem__(sequence, slice(position, position + 1))


def compare_sequences(real: Any, left: Any, right: Any, /) -> Any:
    cls, name = real.__objclass__, real.__name__
    if not derives(cls, type(right)):
        return NotImplemented
    is_equality = name in ("__eq__", "__ne__")
    if is_equality and cls is list and cls.__len__(left) != cls.__len__(right):
        return name == "__ne__"
    position = 0
    while position < cls.__len__(left) and position < cls.__len__(right):
        first, second = cls.__getitem__(left, position), cls.__getitem__(right, position)
        if not (first is second or first == second):
            if position < cls.__len__(left) and position < cls.__len__(right):
                return name == "__ne__" if is_equality else getattr(operator, name)(first, second)
            break
        position += 1
    return getattr(operator, name)(cls.__len__(left), cls.__len__(right))


def item_by_index(real: Any, sequence: Any, key: Any, /) -> Any:
    if lookup(type(key), "__index__") is Missing:
        return unrecorded(real, sequence, key)
    return real(sequence, operator.index(key))


def call_with_index(real: Any, sequence: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(key) is not slice:
        return real(sequence, operator.index(key), *args, **kwargs)
    bounds = []
    # CPython reads the step first.
    for bound in key.step, key.start, key.stop:
        bounds.append(bound if lookup(type(bound), "__index__") is Missing else operator.index(bound))
    return real(sequence, slice(bounds[1], bounds[2], bounds[0]), *args, **kwargs)


def concatenate(real: Any, left: Any, right: Any, /) -> Any:
    return (
        checked(USE_CONTAINER, real, left, right)
        if derives(real.__objclass__, type(right))
        else unrecorded(real, left, right)
    )


def concatenate_sizes(real: Any, size: Any, other: Any, /) -> Any:
    if not derives(tuple, type(other)):
        return NotImplemented
    for item in tuple.__iter__(other):
        if type(item) is not int:
            return unrecorded(real, size, other)
    return checked(USE_CONTAINER, real, size, other)


def extend(real: Any, target: Any, items: Any, /) -> Any:
    for item in tuple(list.__iter__(target)) if items is target else items:
        list.append(target, item)
    return target if real is list.__iadd__ else None


def _ordered(items: list[Any], key: Any, reverse: Any) -> list[Any]:
    keys = []
    for item in items:
        keys.append(item if key is None else key(item))
    order = (
        checked(USE_VALUE + USE_VALUE + USE_VALUE, _order_of, keys, reverse)
        if _are_plain(keys)
        else unrecorded(_order_of, keys, reverse)
    )
    return list(map(items.__getitem__, order))


def _are_plain(values: Any) -> bool:
    for value in values:
        if type(value) not in (int, float, str, bool) and not (type(value) in (tuple, list) and _are_plain(value)):
            return False
    return True


def _order_of(keys: list[Any], reverse: Any) -> list[int]:
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def sorted_list(real: Any, items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    if type(reverse) is not bool:
        return unrecorded(real, items, key=key, reverse=reverse)
    return _ordered(list(items), key, reverse)


def sort(real: Any, items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    # While a key function runs, CPython shows it an empty list.
    if type(reverse) is not bool or type(items) is not list or (key is None and not _are_plain(items)):
        unrecorded(real, items, key=key, reverse=reverse)
        return
    unsorted = items.copy()
    items.clear()
    try:
        unsorted = _ordered(unsorted, key, reverse)
    finally:
        was_modified = bool(items)
        items[:] = unsorted
    if was_modified:
        raise ValueError("list modified during sort")


def _is_set(value: Any) -> bool:
    return derives(set, type(value)) or derives(frozenset, type(value))


def set_operator(real: Any, left: Any, right: Any, /) -> Any:
    if _is_set(left):
        return checked(USE_CONTAINER, real, left, right) if _is_set(right) else NotImplemented
    # A view of keys takes any iterable, and its result's order follows both.
    if type(right) in (set, frozenset, list, tuple) or type(right) is type(left):
        return checked(USE_KEYS, real, left, right)
    return unrecorded(real, left, right)


def update_set(real: Any, members: Any, /, *sources: Any) -> None:
    for source in sources:
        if type(source) in (set, frozenset, dict):
            checked(USE_MUTATED + USE_KEYS, real, members, source)
        else:
            for member in source:
                set.add(members, member)


def set_in_place(real: Any, left: Any, right: Any, /) -> Any:
    if type(right) in (set, frozenset):
        return checked(USE_MUTATED + USE_KEYS, real, left, right)
    return unrecorded(real, left, right) if _is_set(right) else NotImplemented


def pop_member(real: Any, members: Any, /) -> Any:
    return checked(USE_MUTATED, real, members) if set.__len__(members) == 1 else unrecorded(real, members)
