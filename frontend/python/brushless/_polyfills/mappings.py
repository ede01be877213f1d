"""dict, OrderedDict, defaultdict and their views, in terms of single keys."""

import operator
import types
from collections import OrderedDict, defaultdict
from typing import Any

from brushless._native import (
    USE_CONTAINER,
    USE_KEY,
    USE_KEYS,
    USE_MUTATED,
    USE_VALUE,
    Missing,
    allows,
    checked,
    lookup,
    mapping_of,
    unrecorded,
)
from brushless._polyfills.classes import derives

# The table of rules finds the view types here.
Keys: type = type({}.keys())
Values: type = type({}.values())
Items: type = type({}.items())
OrderedKeys: type = type(OrderedDict().keys())
OrderedValues: type = type(OrderedDict().values())
OrderedItems: type = type(OrderedDict().items())
_VIEW_MAKERS: dict[type, Any] = {
    Keys: dict.keys, Values: dict.values, Items: dict.items, OrderedKeys: OrderedDict.keys,
    OrderedValues: OrderedDict.values, OrderedItems: OrderedDict.items, types.MappingProxyType: types.MappingProxyType,
}  # fmt: skip


def view_like(kind: type, mapping: Any) -> Any:
    return _VIEW_MAKERS[kind](mapping)


def forward(real: Any, view: Any, /, *args: Any) -> Any:
    mapping, name = mapping_of(view), real.__name__
    if type(view) is not types.MappingProxyType:
        return dict.__contains__(mapping, *args)
    if name in ("get", "keys", "values", "items", "copy"):
        return getattr(mapping, name)(*args)
    if name in ("__getitem__", "__contains__", "__eq__", "__ne__"):
        return getattr(operator, name)(mapping, *args)
    return unrecorded(real, view, *args)


def has_item(real: Any, view: Any, item: Any, /) -> bool:
    if not derives(tuple, type(item)) or tuple.__len__(item) != 2:
        return False
    key, value = tuple.__iter__(item)
    found = dict.get(mapping_of(view), key, Missing)
    return found is not Missing and bool(found is value or found == value)


def is_plain_dict(value: Any) -> bool:
    """CPython reads such a dict directly, whatever else its class overrides."""
    return derives(dict, type(value)) and lookup(type(value), "__iter__") is dict.__iter__


def _setter(real: Any) -> Any:
    # OrderedDict's methods go through an overridden __setitem__, and dict's do not.
    return operator.setitem if real.__objclass__ is OrderedDict else dict.__setitem__


def update(real: Any, target: Any, source: Any = Missing, /, **keywords: Any) -> None:
    put = _setter(real)
    if source is Missing:
        pass
    elif put is dict.__setitem__ and is_plain_dict(source) and not allows(USE_CONTAINER, source):
        unrecorded(dict.update, target, source)
    elif type(source) is dict or (put is dict.__setitem__ and is_plain_dict(source)):
        for key, value in list(dict.items(source)):
            put(target, key, value)
    elif hasattr(source, "keys"):
        for key in list(source.keys()) if put is dict.__setitem__ else source.keys():
            put(target, key, source[key])
    else:
        _update_from_pairs(
            put, target, source.items() if put is operator.setitem and hasattr(source, "items") else source
        )
    for key, value in keywords.items():
        put(target, key, value)


def _raise_for_pair(put: Any, position: int, pair: Any) -> None:
    cls = dict if put is dict.__setitem__ else OrderedDict
    cls([(None, None)] * position + [pair])


def _update_from_pairs(put: Any, target: Any, pairs: Any) -> None:
    position = 0
    for pair in pairs:
        if lookup(type(pair), "__iter__") is not Missing or lookup(type(pair), "__getitem__") is not Missing:
            pair = tuple(pair)
        if type(pair) is not tuple or len(pair) != 2:
            unrecorded(_raise_for_pair, put, position, pair)
        put(target, pair[0], pair[1])
        position += 1


def merge_in_place(real: Any, target: Any, source: Any, /) -> Any:
    update(real, target, source)
    return target


def merge(real: Any, left: Any, right: Any, /) -> Any:
    if not derives(dict, type(right)):
        return NotImplemented
    return merge_in_place(real, copy(real, left), right)


def copy(real: Any, source: Any, /) -> Any:
    if type(source) is dict:
        return checked(USE_CONTAINER, dict.copy, source)
    return merge_in_place(real, type(source)() if real.__objclass__ is OrderedDict else {}, source)


def pop(real: Any, target: Any, key: Any, default: Any = Missing, /) -> Any:
    if not allows(USE_KEY, key):
        return unrecorded(real, target, key, *(() if default is Missing else (default,)))
    value = dict.get(target, key, Missing)
    if value is not Missing:
        real.__objclass__.__delitem__(target, key)
        return value
    if default is Missing:
        raise KeyError(key)
    return default


def set_default(real: Any, target: Any, key: Any, default: Any = None, /) -> Any:
    if not allows(USE_KEY, key):
        return unrecorded(real, target, key, default)
    if real.__objclass__ is OrderedDict and type(target) is not OrderedDict:
        if key in target:
            return target[key]
    elif dict.__contains__(target, key):
        return dict.get(target, key)
    _setter(real)(target, key, default)
    return default


def pop_item(real: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    return checked(USE_MUTATED + USE_VALUE, real, target, *args, **kwargs)


def from_keys(real: Any, cls: Any, keys: Any, value: Any = None, /) -> Any:
    if type(keys) in (dict, set, frozenset) and not allows(USE_KEYS, keys):
        return unrecorded(real, cls, keys, value)
    made = cls()
    for key in keys:
        made[key] = value
    return made


def compare(real: Any, left: Any, right: Any, /) -> Any:
    if not derives(dict, type(right)):
        return NotImplemented
    if not allows(USE_CONTAINER, left):
        return unrecorded(real, left, right)
    is_equal = dict.__len__(left) == dict.__len__(right)
    for key, value in list(real.__objclass__.items(left)) if is_equal else ():
        other = dict.get(right, key, Missing)
        if other is Missing or not (value is other or value == other):
            is_equal = False
            break
    if is_equal and real.__objclass__ is OrderedDict and derives(OrderedDict, type(right)):
        is_equal = list(OrderedDict.keys(left)) == list(OrderedDict.keys(right))
    return is_equal is (real.__name__ == "__eq__")


def initialize_default(real: Any, target: Any, factory: Any = None, source: Any = Missing, /, **keywords: Any) -> None:
    if factory is not None and not callable(factory):
        unrecorded(real, target, factory)
    vars(defaultdict)["default_factory"].__set__(target, factory)
    update(dict.update, target, source, **keywords)


def fill_missing(real: Any, target: Any, key: Any, /) -> Any:
    factory = target.default_factory
    if factory is None:
        raise KeyError(key)
    value = target[key] = factory()
    return value


def count_elements(real: Any, counts: Any, items: Any, /) -> None:
    for item in items:
        counts[item] = counts.get(item, 0) + 1
