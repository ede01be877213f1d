"""Iterators that call back into the program, and the builtins that consume them."""

import collections
import itertools
import operator
import types
from typing import Any

import torch

from brushless._native import (
    USE_CONTAINER,
    USE_LOCAL,
    USE_TYPE,
    USE_VALUE,
    Missing,
    advance,
    checked,
    exhaust,
    fields,
    lookup,
    parts,
    purely,
    set_field,
    special,
    take_count,
    type_name,
    unrecorded,
)
from brushless._polyfills.arrays import numpy
from brushless._polyfills.features import MAP_CAN_BE_STRICT, SUM_KEEPS_ROUNDING_ERRORS

_LARGEST_COUNT = 2**62
_NUMBERS = (int, float, bool, complex)
SequenceIterator = type(iter(type("Sequence", (), {"__getitem__": len})()))


def iterate(real: Any, iterable: Any, /) -> Any:
    method = special(iterable, "__iter__")
    if method is Missing and type(lookup(type(iterable), "__getitem__")) is types.FunctionType:
        return checked(USE_TYPE, real, iterable)
    if method is Missing or method is None:
        return unrecorded(real, iterable)
    iterator = method()
    if lookup(type(iterator), "__next__") is Missing:
        raise TypeError(f"iter() returned non-iterator of type '{type_name(type(iterator))}'")
    return iterator


def advance_object(iterator: Any) -> Any:
    try:
        return special(iterator, "__next__")()
    except StopIteration:
        return Missing


def next_item(real: Any, iterator: Any, default: Any = Missing, /) -> Any:
    item = advance(iterator)
    if item is not Missing:
        return item
    if default is Missing:
        raise StopIteration
    return default


def call_drained(usage: bytes, position: int, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    items = []
    for item in args[position]:
        items.append(item)
    return checked(usage, function, *args[:position], items, *args[position + 1 :], **kwargs)


class _Started:
    """Hands an iterator to a C constructor, which would otherwise run its __iter__ a second time."""

    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator

    def __iter__(self) -> Any:
        return self.iterator


def _start(iterable: Any) -> _Started:
    return _Started(iter(iterable))


def make_enumerate(real: Any, iterable: Any, start: Any = 0) -> Any:
    if type(start) is not int or abs(start) > _LARGEST_COUNT:
        return unrecorded(real, iterable, start)
    return checked(USE_LOCAL + USE_VALUE, real, _start(iterable), start)


def advance_enumerate(iterator: Any) -> Any:
    item = advance(parts(iterator)[1][0])
    return Missing if item is Missing else (take_count(iterator), item)


def _iterators(iterables: tuple[Any, ...]) -> list[Any]:
    iterators = []
    for iterable in iterables:
        iterators.append(_start(iterable))
    return iterators


def make_zip(real: Any, /, *iterables: Any, strict: Any = False) -> Any:
    return checked(USE_LOCAL, real, *_iterators(iterables), strict=bool(strict))


def _raise_for_lengths(name: str, position: int, comparison: str) -> None:
    earlier = "argument 1" if position == 1 else f"arguments 1-{position}"
    raise ValueError(f"{name}() argument {position + 1} is {comparison} than {earlier}")


def _advance_all(iterators: tuple[Any, ...]) -> list[Any]:
    """One item from each, up to the first that has ended."""
    items = []
    for iterator in iterators:
        item = advance(iterator)
        if item is Missing:
            break
        items.append(item)
    return items


def _advance_together(name: str, iterators: tuple[Any, ...], is_strict: bool) -> Any:
    items = _advance_all(iterators)
    if iterators and len(items) == len(iterators):
        return tuple(items)
    if is_strict and items:
        _raise_for_lengths(name, len(items), "shorter")
    for position in range(1, len(iterators)) if is_strict else ():
        if advance(iterators[position]) is not Missing:
            _raise_for_lengths(name, position, "longer")
    return Missing


def advance_zip(iterator: Any) -> Any:
    _, iterators, *strict = parts(iterator)
    return _advance_together("zip", iterators, bool(strict))


def make_applier(real: Any, function: Any, iterable: Any, /) -> Any:
    return checked(USE_TYPE + USE_LOCAL, real, function, _start(iterable))


def make_map(real: Any, function: Any, iterable: Any, /, *more: Any, **options: Any) -> Any:
    if options and not (MAP_CAN_BE_STRICT and len(options) == 1 and type(options.get("strict")) is bool):
        return unrecorded(real, function, iterable, *more, **options)
    return checked(USE_TYPE + USE_LOCAL, real, function, *_iterators((iterable, *more)), **options)


def _call_or_end(function: Any, /, *args: Any) -> Any:
    try:
        return function(*args)
    except StopIteration:
        return Missing


def advance_map(iterator: Any) -> Any:
    _, arguments, *strict = parts(iterator)
    items = _advance_together("map", arguments[1:], bool(strict))
    return Missing if items is Missing else _call_or_end(arguments[0], *items)


def advance_starmap(iterator: Any) -> Any:
    function, source = fields(iterator)
    item = advance(source)
    return Missing if item is Missing else _call_or_end(function, *item)


def _advance_to(function: Any, source: Any, wanted: bool) -> Any:
    while (item := advance(source)) is not Missing:
        verdict = item if function is None else _call_or_end(function, item)
        if verdict is Missing:
            break
        if bool(verdict) is wanted:
            return item
    return Missing


def advance_filter(iterator: Any) -> Any:
    function, source = parts(iterator)[1]
    return _advance_to(function, source, True)


def advance_filter_false(iterator: Any) -> Any:
    function, source = fields(iterator)
    return _advance_to(function, source, False)


def advance_sequence(iterator: Any) -> Any:
    cls, (sequence,), *position = parts(iterator)
    has_item = bool(position) and position[0] >= 0
    if has_item and numpy is not None and type(sequence) is numpy.ndarray:
        has_item = position[0] < len(sequence)
    try:
        item = sequence[position[0]] if has_item else Missing
    except (IndexError, StopIteration):
        item = Missing
    if item is Missing:
        return exhaust(iterator)
    iterator.__setstate__(position[0] + (-1 if cls is reversed else 1))
    return item


def advance_while(iterator: Any) -> Any:
    function, source, has_failed = fields(iterator)
    takes = type(iterator) is itertools.takewhile
    if has_failed:
        return Missing if takes else advance(source)
    while (item := advance(source)) is not Missing:
        verdict = _call_or_end(function, item)
        if verdict is Missing:
            break
        if not verdict:
            set_field(iterator, 2, 1)
            return Missing if takes else item
        if takes:
            return item
    return Missing


def make_compress(real: Any, data: Any, selectors: Any) -> Any:
    return checked(USE_LOCAL, real, _start(data), _start(selectors))


def advance_compress(iterator: Any) -> Any:
    while len(pair := _advance_all(fields(iterator))) == 2:
        if pair[1]:
            return pair[0]
    return Missing


def make_slice(real: Any, iterable: Any, /, *bounds: Any) -> Any:
    is_plain = 1 <= len(bounds) <= 3 and bounds[2:] != (0,)
    for bound in bounds:
        is_plain = is_plain and (bound is None or (type(bound) is int and 0 <= bound < _LARGEST_COUNT))
    return (
        checked(USE_LOCAL + USE_VALUE, real, _start(iterable), *bounds)
        if is_plain
        else unrecorded(real, iterable, *bounds)
    )


def advance_slice(iterator: Any) -> Any:
    source, wanted, stop, step, taken = fields(iterator)
    if source is Missing:
        return Missing
    item = Missing
    try:
        while taken < wanted and advance(source) is not Missing:
            taken += 1
        item = Missing if taken < wanted or 0 <= stop <= taken else advance(source)
    finally:
        # An error ends the slice too.
        if item is Missing:
            set_field(iterator, 0, Missing)
    set_field(iterator, 1, stop if 0 <= stop < wanted + step else wanted + step)
    set_field(iterator, 4, taken + 1)
    return item


def make_chain(real: Any, cls: Any, iterables: Any, /) -> Any:
    return (
        checked(USE_TYPE + USE_LOCAL, real, cls, _start(iterables))
        if cls is itertools.chain
        else unrecorded(real, cls, iterables)
    )


def advance_chain(iterator: Any) -> Any:
    source, current = fields(iterator)
    while source is not Missing:
        item = Missing if current is Missing else advance(current)
        if item is not Missing:
            return item
        current = Missing
        set_field(iterator, 1, current)
        try:
            iterable = advance(source)
            current = Missing if iterable is Missing else iter(iterable)
        finally:
            # An error ends the chain too.
            source = Missing if current is Missing else source
            set_field(iterator, 0, source)
        set_field(iterator, 1, current)
    return Missing


def make_accumulate(real: Any, iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    made = checked(USE_LOCAL + USE_TYPE, real, _start(iterable), func)
    set_field(made, 3, initial)
    return made


def advance_accumulate(iterator: Any) -> Any:
    total, source, function, initial = fields(iterator)[:4]
    if initial is not None:
        set_field(iterator, 3, None)
    item = advance(source) if initial is None else initial
    if item is not Missing and total is not Missing:
        item = _call_or_end(operator.add if function is Missing else function, total, item)
    if item is not Missing:
        set_field(iterator, 0, item)
    return item


class _Measured:
    """A sequence whose length has been asked for already."""

    def __init__(self, sequence: Any, length: int) -> None:
        self.sequence, self.length = sequence, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        return self.sequence[index]


def make_reversed(real: Any, sequence: Any, /) -> Any:
    method = special(sequence, "__reversed__")
    if method is not Missing and method is not None:
        return method()
    is_builtin = type(lookup(type(sequence), "__getitem__")) is types.WrapperDescriptorType
    if type(sequence) is str or (is_builtin and isinstance(sequence, tuple)):
        return checked(USE_VALUE if type(sequence) is str else USE_CONTAINER, real, sequence)
    if method is None or type(lookup(type(sequence), "__getitem__")) is not types.FunctionType:
        return unrecorded(real, sequence)
    # A range specializes the length, which the constructor is about to read.
    return checked(USE_LOCAL, real, _Measured(sequence, len(range(len(sequence)))))


def any_item(real: Any, items: Any, /) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_items(real: Any, items: Any, /) -> bool:
    for item in items:
        if not item:
            return False
    return True


def _add_up(items: Any, start: Any) -> Any:
    for item in items:
        start = start + item
    return start


def _add_numbers(real: Any, numbers: list[Any], start: Any) -> Any:
    """Ints are added one by one, so that sizes stay symbolic."""
    for number in (start, *numbers):
        if type(number) is float or type(number) is complex:
            return purely(real, tuple(numbers), start)
    return _add_up(numbers, start)


def total(real: Any, items: Any, /, start: Any = 0) -> Any:
    if isinstance(start, (str, bytes, bytearray)):
        return unrecorded(real, items, start)
    if not SUM_KEEPS_ROUNDING_ERRORS or type(start) not in _NUMBERS:
        return _add_up(items, start)
    # CPython carries the error along for as long as it meets plain numbers, so it gets those all at once.
    numbers = []
    iterator = iter(items)
    while type(item := advance(iterator)) in _NUMBERS:
        numbers.append(item)
    if item is not Missing and isinstance(item, _NUMBERS):
        return unrecorded(real, itertools.chain(numbers, (item,), _Started(iterator)), start)
    result = _add_numbers(real, numbers, start)
    if item is Missing:
        return result
    kind, result = type(result), result + item
    starts_carrying = (type(result) is float and kind is int) or (type(result) is complex and kind in (int, float))
    return real(_Started(iterator), result) if starts_carrying else _add_up(_Started(iterator), result)


def product(real: Any, items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def reduce(real: Any, function: Any, items: Any, result: Any = Missing, /) -> Any:
    if lookup(type(items), "__iter__") is Missing:
        return unrecorded(real, function, items, *(() if result is Missing else (result,)))
    for item in items:
        result = item if result is Missing else function(result, item)
    return unrecorded(real, function, ()) if result is Missing else result


def _is_integer_vector(value: Any) -> bool:
    if type(value) is not torch.Tensor or torch.overrides.has_torch_function_unary(value):
        return False
    is_plain = value.is_cpu and value.layout is torch.strided and not value.is_nested
    return is_plain and value.dtype in (torch.int64, torch.int32) and value.dim() == 1 and value.shape[0] > 1


def extreme(real: Any, first: Any, /, *more: Any, key: Any = None, default: Any = Missing) -> Any:
    if more and default is not Missing:
        return unrecorded(real, first, *more, default=default)
    if not more and key is None and _is_integer_vector(first):
        # The view of the first such element, which the loop would find with a branch for each.
        return first[(first.argmin() if real is min else first.argmax()).item()]
    best: Any = Missing
    best_key: Any = Missing
    for item in (first, *more) if more else first:
        item_key = item if key is None else key(item)
        if best is Missing:
            best, best_key = item, item_key
        elif key is None and type(item) is int and type(best) is int:
            # As a number, so that symbolic sizes need no guard on which is larger.
            best = best_key = real(best, item)
        elif item_key < best_key if real is min else item_key > best_key:
            best, best_key = item, item_key
    if best is not Missing:
        return best
    return unrecorded(real, ()) if default is Missing else default


def _table_iterator(cls: Any, view: str, is_reversed: bool, container: Any, taken: int) -> Any:
    items = container if view == "" else getattr(cls, view)(container)
    iterator = reversed(items) if is_reversed else (cls if view == "" else type(items)).__iter__(items)
    collections.deque(itertools.islice(iterator, taken), maxlen=0)
    return iterator


def _is_same_item(left: Any, right: Any) -> bool:
    return left is right or (type(left) is type(right) is tuple and list(map(id, left)) == list(map(id, right)))


def _unstarted(argument: Any) -> Any:
    is_iterator = lookup(type(argument), "__next__") is not Missing
    is_builtin = type(lookup(type(argument), "__iter__")) is types.WrapperDescriptorType
    return _Started(argument) if is_iterator and not is_builtin else argument


def reduce_faithfully(value: Any, container: Any) -> tuple[Any, ...]:
    """Runs natively, for an exit. __reduce__ would turn a dict's iterator into a list's."""
    if type(value) is collections.deque:
        return collections.deque, (tuple(value), value.maxlen)
    function, arguments, *state = value.__reduce__()
    if container is Missing:
        return function, tuple(map(_unstarted, arguments)), *state
    left = arguments[0]
    for cls in (collections.OrderedDict, dict, set, frozenset):
        # An iterator that has ended lets go of its container.
        table, taken = (cls(), 1) if container is None else (container, len(container) - len(left))
        views = ("keys", "values", "items") if issubclass(cls, dict) else ("",)
        for view, is_reversed in itertools.product(views if isinstance(table, cls) else (), (False, True)):
            again = _table_iterator(cls, view, is_reversed and view != "", table, taken)
            if type(again) is type(value) and all(map(_is_same_item, again, left)):
                return _table_iterator, (cls, view, is_reversed, table, taken)
    raise TypeError("an iterator that cannot be rebuilt")
