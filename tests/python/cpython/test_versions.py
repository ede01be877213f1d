"""What differs between versions of CPython and of torch. Each test runs on all of them, against that version."""

import contextlib
import enum
import fractions
import functools
import itertools
import logging
import operator
import sys
import warnings

import brushless
import pytest
import torch
from harness import like_eager, outcome, vector


class Plain:
    def __init__(self, value):
        self.value = value


def store_often(holder, value):
    """Often enough for CPython to specialize the instruction."""
    for _ in range(100):
        holder.value = value


@like_eager(fullgraph=True)
def test_write_through_an_instance_is_seen_in_its_dict(run):
    for read in (lambda holder, table: holder.value, lambda holder, table: table["value"]):
        holder = Plain("first")
        table = vars(holder)
        for write in (store_often, Plain.__init__, lambda holder, value: setattr(holder, "value", value)):
            for value in ("second", "third"):
                run(read, holder, table)
                write(holder, value)
        run(read, holder, table)


@like_eager(fullgraph=True)
def test_every_way_to_change_a_dict_is_seen(run):
    def read(table):
        return table.get("key")

    table = {}
    for change in (
        lambda: table.update({"key": 1}),
        lambda: table.__setitem__("key", 2),
        table.popitem,
        lambda: table.setdefault("key", 3),
        lambda: table.pop("key"),
        lambda: table.__init__(key=4),
        table.clear,
        lambda: operator.ior(table, {"key": 5}),
    ):
        run(read, table)
        change()
    for number in range(20):  # Each takes the address of the last.
        del table
        table = {"key": number}
        run.once(read, table)


@like_eager(fullgraph=True)
def test_class_that_has_run_out_of_versions(run):
    class Counter:
        count = 0

    def read():
        return Counter.count

    for _ in range(4):
        run(read)
        for _ in range(600):
            Counter.count += 1


@like_eager(fullgraph=True)
def test_new_instance_keeps_its_attributes(run):
    def make(value):
        return Plain(value)

    for value in (3, 2**70, -(2**40), 0, "é", "text"):
        made = run(make, value)
        assert made.value is value
        store_often(made, None)
        assert vars(made) == {"value": None}


class Level(enum.IntEnum):
    LOW = 1


@pytest.mark.parametrize("fullgraph", [True, False])
def test_sum_rounds_as_cpython_does(fullgraph):
    def add(x, items, start):
        return x + 1, sum(item for item in items), sum(items, start)

    plain = [
        [0.1] * 10,
        [0.7] * 10,
        [1e100, 1.0, -1e100],
        [1, 1e100, True, 3, -1e100],
        [2**70, *[0.1] * 10],
        [-0.0],
        [],
    ]
    plain += [[0.1 + 0.1j] * 10, [0.1] * 100]
    half = fractions.Fraction(1, 2)
    mixed = [[0.1, Level.LOW, *[0.1] * 9], [half, *[0.1] * 10], [*[0.1] * 10, half, *[0.1] * 10]]
    for items in plain if fullgraph else mixed:
        compiled = brushless.compile(add, fullgraph=fullgraph)
        for start in (0, 0, 0.3, 0.6, -0.0, 0.9):
            assert repr(compiled(vector(), items, start)) == repr(add(vector(), items, start))


def failing():
    yield from (1, 2)
    raise KeyError


ITERATORS = {
    "accumulate": lambda items: itertools.accumulate(items, lambda total, item: None if item == 2 else item, initial=7),
    "chain": lambda items: itertools.chain(items[:1], (), items),
    "chain of a failure": lambda items: itertools.chain.from_iterable([items[:1], 5, items]),
    "combinations": lambda items: itertools.combinations(items, 2),
    "compress": lambda items: itertools.compress(items, [1, 0, 1, 1]),
    "count": lambda items: itertools.count(items[0], 0.5),
    "cycle": lambda items: itertools.cycle(items[:3]),
    "dropwhile": lambda items: itertools.dropwhile(lambda item: item % 2, items),
    "filterfalse": lambda items: itertools.filterfalse(lambda item: item % 2, items),
    "islice": lambda items: itertools.islice((item for item in items), 1, 6, 2),
    "islice of a failure": lambda items: itertools.islice(itertools.chain(failing(), items), 5),
    "pairwise": itertools.pairwise,
    "product": lambda items: itertools.product(items[:2], repeat=2),
    "range": lambda items: iter(range(items[0], 9, 2)),
    "repeat": lambda items: itertools.repeat(items[0], 4),
    "starmap": lambda items: itertools.starmap(pow, zip(items, items, strict=True)),
    "takewhile": lambda items: itertools.takewhile(lambda item: item != 3, items),
    "zip_longest": lambda items: itertools.zip_longest(items, items[:1]),
}
if sys.version_info >= (3, 12):
    ITERATORS["batched"] = lambda items: itertools.batched(items, 2)
if sys.version_info >= (3, 14):
    ITERATORS["strict map"] = lambda items: map(pow, items, items[:3], strict=True)


def take(iterator, count):
    return [repr(outcome(next, iterator)) for _ in range(count)]


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("name", ITERATORS)
def test_iterator_leaves_a_segment_in_any_state(name):
    def begin(x, items, count):
        iterator, taken = ITERATORS[name](items), []
        for _ in range(count):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                taken.append(next(iterator, None))
        return x + 1, taken, iterator

    for count in range(6):
        compiled = brushless.compile(begin, fullgraph=True)
        for _ in range(3):
            ours, theirs = (function(vector(), [1, 2, 3, 4, 5, 6], count) for function in (compiled, begin))
            assert ours[1] == theirs[1] and type(ours[2]) is type(theirs[2])
            assert take(ours[2], 6) == take(theirs[2], 6)
        assert brushless.stats(compiled).kernels > 0


@like_eager(expect=["graph break"])
def test_iterator_from_outside(run):
    def step(iterator):
        return next(iterator, None)

    def go_on(make):
        iterator = make([1, 2, 3, 4, 5, 6])
        brushless.graph_break()
        return step(iterator), step(iterator), step(iterator), step(iterator)

    for make in ITERATORS.values():
        run(functools.partial(go_on, make))


@like_eager
def test_errors_are_worded_as_this_version_words_them(run):
    def unpack(items):
        first, second = items

    run(lambda items: items.index(vector), [1, 2])
    run(lambda items: map(abs, items, strict=1, other=2), [1])
    for items in ([1, 2, 3], "abc", {1: 1, 2: 2, 3: 3, 4: 4}, range(9)):
        run(unpack, items)


@like_eager(expect=["graph break"] if sys.version_info[:2] == (3, 13) else [])
def test_descriptors_bind_as_this_version_binds_them(run):
    class Holder:
        chained = classmethod(property(lambda cls: "chained"))
        partial = functools.partial(lambda *args: len(args))
        method = Plain(1).__init__

    with warnings.catch_warnings(action="ignore"):
        run(lambda: type(Holder.chained).__name__)
        run(lambda: Holder().partial())
        run(lambda: Holder().method.__self__.value)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_compiled_partial_binds_if_the_plain_one_does():
    class Holder:
        plain = functools.partial(lambda *args: len(args))
        compiled = brushless.compile(plain)

    assert Holder().compiled() == Holder().plain()


@pytest.mark.skipif(sys.version_info < (3, 14), reason="placeholders are new in 3.14")
@like_eager
def test_partial_with_placeholders(run):
    gap = functools.Placeholder
    for arguments in ((), (1,), (1, 2, 3)):
        run(lambda partial, arguments: partial(*arguments), functools.partial(max, gap, 5), arguments)
    run(lambda: functools.partial(divmod, gap, 5)(7))
    run(lambda: functools.partial(divmod, 5, gap))


@like_eager
def test_annotations_of_a_new_function_follow_its_globals(run):
    namespace = {}
    exec("def make():\n def inner(x: KIND): pass\n return inner.__annotations__", namespace)
    for namespace["KIND"] in (int, str):
        run(namespace["make"])


def test_deprecated_arithmetic_warns_on_every_call():
    def compute(x, flag):
        return x + 1, ~flag, complex(1j, 2)

    def warnings_of(function):
        with warnings.catch_warnings(record=True, action="always") as caught:
            for _ in range(3):
                function(vector(), True)
        return [str(warning.message) for warning in caught]

    assert warnings_of(brushless.compile(compute)) == warnings_of(compute)


class Elsewhere(torch.Tensor):
    """Claims a device that this machine need not have."""

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return torch.ones(2)


def test_tensor_on_another_device_warns_once_and_runs_uncompiled(caplog):
    compiled = brushless.compile(lambda x: x.neg() * 2)
    tensor = torch.Tensor._make_wrapper_subclass(Elsewhere, (2,), device="lazy")
    with caplog.at_level(logging.WARNING, "brushless"):
        assert [compiled(tensor).tolist() for _ in range(3)] == [[2.0, 2.0]] * 3
    assert len(caplog.messages) == 1 and "not on the CPU" in caplog.messages[0]
    assert compiled(vector(2)).tolist() == [-2.0, -4.0] and brushless.stats(compiled).kernels > 0
