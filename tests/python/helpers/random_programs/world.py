"""What a random program can reach. Each run executes this file afresh, so no two runs share state."""

import collections
import contextlib
import dataclasses
import enum
import functools
import logging
import types

import brushless
import torch
from torch.overrides import TorchFunctionMode

events = []
logger = logging.Logger("program")
push = torch._C._push_on_torch_function_stack
pop = torch._C._pop_torch_function_stack
depth = torch._C._len_torch_function_stack
Pair = collections.namedtuple("Pair", "left right")


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Record:
    number: int
    label: str = "r"


class Problem(Exception):
    pass


class Base:
    gain = 2

    def scaled(self, number):
        return number * self.gain


class Box(Base):
    def __init__(self, count, tensor=None):
        self.count = count
        self.items = [count]
        self.tensor = tensor

    def scaled(self, number):
        return super().scaled(number) + 1

    @property
    def double(self):
        return self.count * 2

    @double.setter
    def double(self, number):
        self.count = number // 2

    @classmethod
    def default(cls):
        return cls.gain

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __call__(self, number):
        self.count += 1
        return number + self.count


class Crate(Box):
    gain = 5

    def __getattr__(self, name):
        if name == "extra":
            return 11
        raise AttributeError(name)

    def __setattr__(self, name, value):
        events.append(name)
        super().__setattr__(name, value)


class Slotted:
    __slots__ = ("count",)

    def __init__(self, count):
        self.count = count


class Manager:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        events.append("enter")
        return 3

    def __exit__(self, kind, error, traceback):
        events.append(("exit", kind and kind.__name__))
        return self.swallows


class Spy(TorchFunctionMode):
    def __init__(self, label):
        self.label = label

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        events.append((self.label, function.__name__, len(args)))
        return function(*args, **(kwargs or {}))


class Shift(TorchFunctionMode):
    def __init__(self, amount):
        self.amount = amount
        self.count = 0

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function.__name__ in ("add", "neg"):
            self.count += 1
            return result + self.amount
        return result


class Interrupter(TorchFunctionMode):
    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        if function.__name__ == "abs":
            raise Problem("abs")
        if function.__name__ == "mul":
            brushless.graph_break()
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def raised_level(amount):
    global level
    before, level = level, level + amount
    try:
        yield before
    finally:
        level = before


@brushless.disable
def hidden(value):
    events.append(("hidden", level, depth(), torch.is_grad_enabled()))
    return value


@brushless.disable
def meddle(box):
    global level
    level += 1
    box.count += 1
    box.items.append(level)


def make_counter(total):
    def advance(step):
        nonlocal total
        total += step
        return total

    def peek():
        return total

    return advance, peek


def offset(number, amount=1, *, factor=2):
    return (number + amount) * factor


def other_offset(number, amount=1, *, factor=2):
    return number - amount + factor


def gather(*numbers, **named):
    return sum(numbers) + sum(named.values()) + len(named)


def count_to(limit):
    try:
        for number in range(limit):
            events.append(number)
            yield number
    finally:
        events.append("counted")


def vector(start, size=4):
    return torch.arange(size, dtype=torch.float32) * (-1) ** start + start


def populate():
    """Bind every name that holds data to a new object."""
    box = Box(1, vector(3))
    advance, peek = make_counter(0)
    globals().update(
        x=vector(1),
        y=vector(2),
        n=2,
        m=3,
        s="a",
        p=Box(2, vector(4)),
        q=Box(3, vector(5)),
        xs=[1, 2, 3],
        ys=[4, 5],
        d={"a": 1, "b": 2},
        e={"a": 3, "c": 4},
        level=1,
        rate=0.5,
        flag=True,
        maybe=None,
        box=box,
        bound=box.scaled,
        slotted=Slotted(4),
        space=types.SimpleNamespace(count=1),
        record=Record(2),
        pair=Pair(1, 2),
        sizes=(1, 2),
        colour=Colour.RED,
        marks={1, 2},
        queue=collections.deque([1, 2]),
        ordered=collections.OrderedDict(a=1, b=2),
        tally=collections.defaultdict(int),
        ticks=iter(list(range(40))),
        tensors=[vector(6), vector(7)],
        weight=vector(8),
        index=torch.tensor([0, 2, 1, 1]),
        activation=torch.relu,
        partial=functools.partial(offset, amount=3),
        advance=advance,
        peek=peek,
        spy=Spy("outer"),
        shift=Shift(1),
        around=[],
        grad=True,
    )


level = 0
populate()
