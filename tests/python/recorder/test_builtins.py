"""Each snippet must become one segment, and give CPython's result on data that changes."""

# ruff: noqa: F401, E501 - the snippets use the imports, and each is one line
import abc
import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import operator
import re
import sys
import types
import typing

import brushless
import pytest
import torch


class Color(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 5


class Side(enum.StrEnum):
    LEFT = "left"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass
class Point:
    x: int
    y: int = 2
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Version:
    major: int
    minor: int


class Pair(typing.NamedTuple):
    first: int
    second: int = 0


class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    unit = "m"

    def __init__(self, side):
        self.side = side

    def area(self):
        return self.side**2

    @property
    def width(self):
        return self.side

    @width.setter
    def width(self, value):
        self.side = value

    @classmethod
    def of(cls, side):
        return cls(side)

    @staticmethod
    def corners():
        return 4

    def __repr__(self):
        return f"Square({self.side})"


class Tile(Square):
    def area(self):
        return super().area() + 1


class Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        if self.left == 0:
            raise StopIteration
        self.left -= 1
        return self.left


class Shelf:
    def __init__(self, *items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Table(dict):
    def __missing__(self, key):
        return -1

    def __getattr__(self, name):
        return self[name]


class Stack(list):
    def top(self):
        return self[-1]


class Pause:
    def __await__(self):
        return (yield "paused")


@functools.lru_cache(maxsize=8)
def triple(number):
    return 3 * number


@functools.singledispatch
def kind_of(value):
    return "other"


kind_of.register(int, lambda value: "int")


@contextlib.contextmanager
def noting(notes):
    notes.append("in")
    try:
        yield len(notes)
    finally:
        notes.append("out")


def keywords(a, b=2, /, c=3, *rest, d, e=5, **more):
    return a, b, c, rest, d, e, more


def wrapping(n):
    @functools.wraps(keywords)
    def inner():
        return n

    return inner(), inner.__name__


def delegating(items):
    total = yield from echo(items)
    yield total


def echo(items):
    yield from items
    return len(items)


def sending(n):
    def doubler():
        value = yield
        while True:
            value = yield value * 2

    generator = doubler()
    next(generator)
    return generator.send(n), generator.send(n + 1)


def awaiting(n):
    async def inner():
        return n + 1

    async def outer():
        return await inner() + await Pause()

    coroutine = outer()
    first = coroutine.send(None)
    try:
        coroutine.send(10)
    except StopIteration as stop:
        return first, stop.value


def catching(table, key):
    try:
        return table[key]
    except (IndexError, KeyError) as error:
        try:
            raise ValueError(f"no {key}") from error
        except ValueError as second:
            return str(second), type(second.__cause__), second.args
    finally:
        table.get(key)


def managing(n):
    notes = []
    with noting(notes) as depth, contextlib.nullcontext(n) as value, contextlib.ExitStack() as stack:
        stack.enter_context(noting(notes))
        stack.callback(notes.append, "called")
    with contextlib.suppress(KeyError):
        {}[n]
    return notes, depth, value


def matching(value):
    match value:
        case [first, *rest]:
            return first, rest
        case {"a": found, **others}:
            return found, others
        case Point(x, y=2):
            return x
        case str() | int(_) if value:
            return "scalar"
    return None


def importing(n):
    import os.path
    from collections import abc as containers

    return os.path.sep * n, isinstance([], containers.Sequence)


def changing(items, table):
    items.append(len(items))
    items[0], items[-1] = items[-1], items[0]
    items.insert(1, items.pop())
    items += [7]
    items.sort(key=operator.neg)
    del items[1:2]
    table["new"] = table.pop("a", None)
    table.setdefault("z", []).append(1)
    table.update(q=1)
    del table["b"]
    return items, table


def setting(n):
    square = Square(1)
    square.width = n
    square.extra = square.width + 1
    del square.side
    return vars(square), hasattr(square, "width"), getattr(square, "side", "gone")


def counting(n):
    total = 0

    def add(step=1):
        nonlocal total
        total += step

    for step in range(n):
        add(step)
    return total


def queueing(items):
    queue = collections.deque(items, maxlen=3)
    queue.appendleft(0)
    queue.rotate(1)
    return queue.pop(), list(queue), len(queue), queue


def grouping(items):
    groups = collections.defaultdict(list)
    for item in items:
        groups[item % 2].append(item)
    return groups


SNIPPETS = """
n + 1, n / 2, n // 2, -n % 3, n**2, 2.5**n, n << 2, ~n, abs(-n), divmod(n, 2), round(n / 3, 2), pow(n, 2, 5)
int(n * 1.5), float(n), bool(n), str(n), int("12"), complex(n, 1), 0 < n <= 3, max(n, 3), min(n, 3, 4)
math.sqrt(n), math.floor(n / 2), math.prod(items), math.fsum(items), math.isclose(n, 2), math.gcd(n, 6), math.pi
text.upper(), text.split("-"), text[1:], text * 2, text + "!", "-" in text, len(text), text.startswith(("a", "b"))
f"{n:03d} {text!r:>9} {items} {table} {(n, text)}", "%s=%d" % (text, n), "{}{x}".format(n, x=text)
", ".join(str(item) for item in items), f"{Square(n)} {Color.RED} {Level.LOW} {int}"
items[0], items[-1], items[1:], items[::-1], items + [n], items * 2, n in items, items == [1, 2], items < [9]
items.index(items[-1]), items.count(n), items.copy(), tuple(items) + (n,), [*items, *text], (*items,)
[item * n for item in items if item], {item: n for item in items}, sorted({item % 2 for item in items})
sum(items), sum(item / 2 for item in items), any(item > n for item in items), all(items), max(items, key=abs)
sorted(items, reverse=True), sorted(table.items(), key=lambda pair: -pair[1]), sorted(text), min(table, key=table.get)
list(enumerate(items, 1)), list(zip(items, text, strict=False)), list(reversed(items)), list(map(str, items))
list(filter(None, items)), next(iter(items)), next(iter(()), n), list(range(n, 9, 2)), list(reversed(range(n)))
list(Countdown(n)), list(enumerate(Countdown(n))), list(zip(Countdown(n), items)), n in Countdown(3)
list(Shelf(n, 2)), list(reversed(Shelf(n, 2))), bool(Shelf()), 2 in Shelf(n, 2), [*Shelf(n)], dict(zip(Shelf(n), text))
table["a"], table.get("q", n), "a" in table, list(table), list(table.values()), len(table), {**table, "c": n}
dict(table, c=n), dict(zip(text, items)), table | {"c": 1}, table == {"a": 1}, dict.fromkeys(items), table.copy()
sorted(table.keys() - {"a"}), table.keys() == {"a", "b"}, ("a", n) in table.items(), types.MappingProxyType(table)["a"]
sorted(set(items) | {n}), set(items) <= {1, 2, 3}, frozenset(items).isdisjoint([n]), len({*items}), n in {1, 2}
{Color.RED: n}[Color(1)], {(n, text): 1}[n, text], hash((n, text)), hash(text)
Color["BLUE"].value, Color.RED.name, list(Color), Color.RED == Color.BLUE, Level.HIGH + n, Level(5) > n, int(Level.LOW)
Side.LEFT == text, Side("left").upper(), Access.READ in (Access.READ | Access.WRITE), Color.RED in (Color.BLUE,)
Point(n), Point(n) == Point(2), dataclasses.replace(Point(n), y=7), dataclasses.asdict(Point(n, tags=items))
[field.name for field in dataclasses.fields(Point)], dataclasses.astuple(Version(n, 1)), Version(n, 0) < Version(2, 1)
Pair(n), Pair(n, 1).second, Pair(n)._replace(second=3), Pair(n)._asdict(), Pair._make([n, n]), Pair(n) == (2, 0)
Tile(n).area(), Tile.of(n).width, Tile.corners(), Tile.unit, type(Tile(n)).__name__
isinstance(Tile(n), Shape), isinstance(n, (str, int)), isinstance(n, int | None), issubclass(Tile, Square), callable(n)
isinstance(table, collections.abc.Mapping), isinstance(items, typing.Sequence), typing.cast(list[int], items)
Table(a=n).a, Table(table).other, Stack(items).top(), Stack(items), types.SimpleNamespace(a=n).a
collections.OrderedDict(table), collections.Counter(text).most_common(), collections.ChainMap({}, table)["a"]
queueing(items), grouping(items)
functools.partial(keywords, n, d=1)(4, f=6), functools.reduce(operator.mul, items, n), triple(2), wrapping(n)
kind_of(n)
operator.itemgetter(0, 1)(items), operator.attrgetter("x")(Point(n)), operator.methodcaller("upper")(text)
list(itertools.chain(items, echo(text))), list(itertools.chain.from_iterable([items, text])), list(itertools.repeat(n, 2))
list(itertools.islice(items, 1, None)), list(itertools.islice(Countdown(9), n)), list(itertools.islice(echo(items), 2))
list(itertools.product(items, repeat=2)), list(itertools.combinations(items, 2)), list(itertools.pairwise(items))
list(itertools.accumulate(items)), list(itertools.accumulate(items, max, initial=2)), list(zip(itertools.count(), text))
list(itertools.zip_longest(items, text)), list(itertools.starmap(pow, [(n, 2)])), list(zip(itertools.cycle(items), text))
list(itertools.takewhile(bool, items)), list(itertools.dropwhile(bool, items)), list(itertools.compress(text, items))
copy.copy(items), copy.deepcopy({"a": [items, table, torch.half]}), copy.copy(Point(n)), copy.deepcopy(Point(n, tags=items))
list(inspect.signature(keywords).parameters), inspect.signature(Square(n).area).return_annotation, inspect.isgenerator(n)
dict(inspect.signature(keywords).bind(n, d=1).arguments), inspect.isfunction(keywords), keywords.__code__.co_argcount
keywords(n, d=1), keywords(*items, 8, 9, **{text: 1}, d=n), (lambda *values, **named: (values, named))(*text, **table)
list(delegating(items)), sending(n)
awaiting(n)
catching(table, "a"), catching(table, text)
managing(n)
matching(items), matching(table), matching(Point(n)), matching(text), matching(n), matching(None)
importing(n), counting(n), setting(n)
changing(items, table)
re.sub("-", "+", text), bool(re.match(r"a(.)", text)), re.compile("(.)-").search(text).group(1)
[name for name, value in vars(Square).items() if value == "m"], Square.unit, list(Color.__members__), vars(Point)["__match_args__"]
bisect.bisect([1, 3], n), globals()["WORLDS"][0][0], repr({n}), repr(frozenset())
items is items, items is not table, n is None, id(items) == id(table), type(n) is int, type(items) in (list, tuple)
Pair(first=torch.tensor(n)), Pair(second=Point(n), first=items)
items[Level.LOW :], (items + [n]).pop(Level.LOW), collections.deque(items)[Level.LOW]
torch.tensor(n) == None, torch.tensor(n) != None, None != torch.tensor(n)
""".strip().splitlines()

WORLDS = [
    (2, "a-b", [1, 2, 3], {"a": 1, "b": 2}),
    (3, "ab-c", [3, 0, 2], {"a": 4, "b": -1}),
    (4, "left-", [2, 5], {"b": 0, "a": 7, "c": 1}),
]


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_snippet_is_one_segment(snippet):
    function = eval(f"lambda n, text, items, table: ({snippet},)")
    compiled = brushless.compile(function, fullgraph=True)
    function(*copy.deepcopy(WORLDS[0]))  # Fills the caches that the standard library keeps.
    for world in [WORLDS[0], *WORLDS, *WORLDS]:
        ours, theirs = copy.deepcopy(world), copy.deepcopy(world)
        assert repr(compiled(*ours)) == repr(function(*theirs))
        assert ours == theirs
    assert repr(brushless.interpret(function, *copy.deepcopy(world))) == repr(function(*copy.deepcopy(world)))
    report = brushless.explain(compiled)
    stops = {(finding.kind, finding.reason) for finding in report.findings if finding.kind != "retrace"}
    if snippet.startswith("changing") and len(sys._current_frames()) > 1:
        assert stops and all(kind == "split" and "other threads" in reason for kind, reason in stops), report
    else:
        assert not stops, report
    assert report.stats.traces <= len(WORLDS) + 1, report


def test_changing_keys_need_no_trace_each():
    def note(table, counts, step, x):
        table[step] = f"step {step}"
        counts[step % 7] = counts.get(step % 7, 0) + 1
        return step in {3, 4}, (x + 1).shape

    compiled, ours, theirs = brushless.compile(note, fullgraph=True), ({}, {}), ({}, {})
    for step in range(40):
        assert compiled(*ours, step, torch.ones(2)) == note(*theirs, step, torch.ones(2))
        assert repr(ours) == repr(theirs)
    assert brushless.stats(compiled).traces <= 6 and brushless.stats(compiled).uncompiled_calls == 0


def test_changing_key_meets_a_constant_one():
    def overwrite(table, key):
        table[0] = "first"
        table[key] = "second"
        table[1] = "third"
        return table[0], table.get(key), len(table)

    compiled = brushless.compile(overwrite, fullgraph=True)
    for key in (5, 6, 7, 0, 1, 8, 0):
        ours, theirs = {}, {}
        assert compiled(ours, key) == overwrite(theirs, key) and repr(ours) == repr(theirs)


def test_limit_of_a_deque_is_guarded():
    def push(queue):
        queue.append(1)
        return list(queue)

    compiled = brushless.compile(push, fullgraph=True)
    assert [compiled(collections.deque([5], limit)) for limit in (None, None, 1, 2)] == [[5, 1], [5, 1], [1], [5, 1]]
