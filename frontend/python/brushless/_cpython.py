"""Objects whose contents are known, against which cpython/probes.c tests the layouts that are copied from CPython."""

import collections
import functools
import gc
import itertools
import types
from typing import Any

from brushless._native import Missing

# A layout's name, an object, and what its first fields hold. Missing stands for NULL.
Sample = tuple[str, object, tuple[object, ...]]


def _held_by(owner: object, kind: type) -> list[Any]:
    return [each for each in gc.get_referents(owner) if type(each) is kind]


def _cache_samples() -> list[Sample]:
    result = object()

    def function(key: str) -> object:
        return result

    cached = functools.lru_cache(7, typed=True)(function)
    for key in "aaaba":
        cached(key)
    (entries,) = (each for each in _held_by(cached, dict) if each is not vars(cached))
    (mark,) = (each for each in _held_by(cached, object) if each is not result)
    key, link = next(iter(entries.items()))
    return [
        ("lru_cache", cached, (1, entries, 3, function, 7, 2, mark)),
        ("cache link", link, (hash(key), key, result)),
    ]


def _itertools_samples() -> list[Sample]:
    def source() -> Any:
        return iter(range(100, 200))

    def advanced(iterator: Any) -> Any:
        next(iterator)
        return iterator

    first, second, item = source(), source(), object()
    inner, sliced, dropped, paired = (source() for _ in range(4))
    outer, cycle = iter([inner]), advanced(advanced(advanced(itertools.cycle("ab"))))
    rows: list[tuple[object, tuple[object, ...]]] = [
        (itertools.accumulate(first, max, initial=item), (Missing, first, max, item)),
        (advanced(itertools.chain.from_iterable(outer)), (outer, inner)),
        (itertools.compress(first, second), (first, second)),
        (itertools.count(5), (5, Missing, 1)),
        (cycle, (Missing, *_held_by(cycle, list), 1)),
        (advanced(itertools.dropwhile(callable, dropped)), (callable, dropped, 1)),
        (itertools.filterfalse(callable, first), (callable, first)),
        (advanced(itertools.islice(sliced, 2, 11, 4)), (sliced, 6, 11, 4, 3)),
        (advanced(itertools.pairwise(paired)), (paired, 101)),
        (itertools.repeat(item, 9), (item, 9)),
        (itertools.starmap(max, first), (max, first)),
        (itertools.takewhile(callable, first), (callable, first, 0)),
    ]
    if batched := getattr(itertools, "batched", None):
        rows.append((batched(first, 3), (first, 3)))
    return [("itertools", *row) for row in rows]


def samples() -> list[Sample]:
    items, mapping, source = [1, 2, 3], {1: 2}, iter("abc")
    counted, forward, large = enumerate(source, 7), iter(items), 1 << 80
    next(forward)
    (pair,) = _held_by(counted, tuple)
    beyond = enumerate(source, large)
    fields = collections.namedtuple("fields", "first second")
    return [
        ("bound slot", items.__add__, (list.__add__, items)),
        ("super", super(int, True), (int, True, bool)),
        ("range", range(1, 9, 2), (1, 9, 2)),
        ("tuple getter", fields.second, (1,)),
        *(("mapping view", view, (mapping,)) for view in (mapping.keys(), types.MappingProxyType(mapping))),
        ("counting iterator", counted, (7, source, pair, Missing)),
        ("large count", beyond, (large,)),
        ("counting iterator", forward, (1, items)),
        ("counting iterator", reversed(items), (2, items)),
        ("counting iterator", reversed(text := "abcd"), (3, text)),
        *_cache_samples(),
        *_itertools_samples(),
    ]


class Instance:
    def __init__(self) -> None:
        self.value = 1
