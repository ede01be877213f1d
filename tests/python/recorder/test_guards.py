"""Whatever a segment reads may be different in the next call."""

import abc
import bisect
import builtins
import collections
import contextvars
import enum
import functools
import logging
import math
import os
import pathlib
import tempfile
import threading
import tracemalloc
import types
import unittest.mock
import warnings

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, vector
from torch import nn


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def function_in(namespace, source):
    exec(source, namespace)
    return namespace["function"]


@like_eager(fullgraph=True)
def test_globals_and_builtins(run):
    namespace = {"step": torch.neg}
    function = function_in(namespace, "def function(x): return step(x) * len(x)")
    for change in ({}, {"step": torch.abs}, {"len": lambda x: 9}, {"step": lambda x: x + 1}):
        namespace.update(change)
        run(function, vector())
    del namespace["len"]
    run(function, vector())


@like_eager(fullgraph=True)
def test_replaced_builtin_is_called_only_by_the_program(run):
    calls = run.watch([])
    marked = [2, 1]

    def counting_iter(iterable, real=iter):
        if iterable is marked:
            calls.append("iter")
        return real(iterable)

    with unittest.mock.patch.object(builtins, "iter", counting_iter):
        run(lambda: (list(zip(marked, marked, strict=True)), next(iter(marked))))


@like_eager(fullgraph=True)
def test_new_function_takes_its_module_from_the_globals(run):
    namespace = {}
    function = function_in(namespace, "def function(): return lambda: None")
    for change in ({}, {"__name__": "first"}, {"__name__": "second"}):
        namespace.update(change)
        run.notes.append(run(function).__module__)


@like_eager(fullgraph=True)
def test_new_function_takes_its_builtins_from_the_globals(run):
    namespace = {"__builtins__": {"size": 1}}
    function = function_in(namespace, "def function(): return (lambda: size)()")
    run(function)
    namespace["__builtins__"] = {"size": 2}
    run(function)


@like_eager(fullgraph=True)
def test_one_code_with_other_globals_defaults_and_cells(run):
    def make(cell):
        return lambda first=1, *, second=2: (cell, first, second, math.pi)

    def call(function):
        return function()

    function = make(1)
    run(call, function)
    run(call, make("other"))
    run(call, other := types.FunctionType(function.__code__, {"math": Thing(pi=3)}, None, (5,), function.__closure__))
    other.__kwdefaults__ = {"second": 0}
    run(call, other)
    function.__defaults__ = None
    run(call, function)


@like_eager(fullgraph=True)
def test_one_code_warns_once_under_each_of_its_globals(run):
    def template(warn):
        warn("careful")

    def call(function):
        function(warnings.warn)

    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()
        for name in ("first", "second"):
            run(call, types.FunctionType(template.__code__, {"__name__": name}))
            run.notes.append(len(caught))


@like_eager(fullgraph=True)
def test_attribute_moves_between_classes_instance_and_descriptor(run):
    class Parent:
        size = 1

    class Other:
        size = 7

    class Child(Parent):
        pass

    def read(child):
        return getattr(child, "size", None)

    child = Child()
    run(read, child)
    for target, name, value in [
        (Parent, "size", 2),
        (Child, "__bases__", (Other,)),
        (Child, "size", 3),
        (child, "size", 4),
        (child, "__dict__", {"size": 5}),
        (Child, "size", property(lambda self: 6)),
        (Child, "__getattribute__", lambda self, name: name if name == "size" else object.__getattribute__(self, name)),
    ]:
        setattr(target, name, value)
        run(read, child)


@like_eager(fullgraph=True)
def test_numbers_that_compare_equal(run):
    def describe(number, x):
        return number * 1, x * number, math.copysign(1, number), str(number), {number: 0}

    for number in (1, 1.0, True, 0.0, -0.0, 0, False, math.inf, 2**40):
        run(describe, number, torch.ones(2, dtype=torch.int64))


@like_eager
def test_arithmetic_that_changes_type_or_raises(run):
    def power(base, exponent):
        try:
            return base**exponent, base // exponent, base << 62
        except (ZeroDivisionError, TypeError) as error:
            return str(error)

    for pair in ((2, 2), (3, 3), (4, 2), (4, -1), (4, 0), (-4, 0.5), (2**31, 2), (-(2**63), -1)):
        run(power, *pair)


def test_check_computes_nothing_from_a_branch_that_is_not_taken():
    compiled = brushless.compile(lambda x, count: (x * 2, "-" * count if count < 80 else ""), fullgraph=True)
    assert [compiled(vector(), count)[1] for count in (1, 2, 3)] == ["-", "--", "---"]
    tracemalloc.start()
    try:
        assert compiled(vector(), 10**8)[1] == ""
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
    assert_compiled(compiled, traces=3)


@like_eager(expect=["graph break"])
def test_nan_is_found_by_identity(run):
    nan = float("nan")
    run(lambda key, items: key in items, nan, [nan])
    run(lambda key, table: table.get(key), nan, {nan: 1})
    run(lambda key, members: key in members, nan, {nan})
    run(lambda table: list(table.items()), {nan: 1})


@like_eager
def test_constant_with_no_hash_is_refused_as_a_key(run):
    run(lambda key, table: key in table, torch.finfo(torch.float32), {1: 2})


@like_eager
def test_nan_in_two_places_is_one_object_or_two(run):
    def holds(key, items):
        return key in items, [key] == items, items.count(key)

    nan = float("nan")
    for items in ([float("nan")], [nan], [float("nan")]):
        run(holds, nan, items)


@like_eager
def test_nan_keeps_its_identity_when_its_value_is_guarded(run):
    def holds(first, second):
        return math.isnan(first), math.isnan(second), [first] == [second], (first,) in ((second,),)

    run(holds, math.nan, math.nan)
    run(holds, math.nan, float("nan"))


@like_eager(fullgraph=True)
def test_values_that_pass_through_keep_their_identity(run):
    def carry(value, holder):
        holder.value = value
        return [value, {"key": value}, (value,), Thing(value=value), lambda: value]

    for make in (lambda n: 1000 + n, lambda n: n + 0.5, str, lambda n: (n, 1), range, bytes, lambda n: frozenset([n])):
        for _ in range(2):
            value, holder = make(20), Thing()
            items = run(carry, value, holder)
            found = items[0], items[1]["key"], items[2][0], items[3].value, items[4](), holder.value
            run.notes.append([item is value for item in found])


@like_eager
def test_values_keep_their_identity_in_any_container(run):
    def carry(value):
        return {value}, {value: 0}, collections.deque([value]), functools.partial(print, value), KeyError(value)

    for value in (7, "name", (1, 2)):
        members, table, queue, partial, error = run.once(carry, value)
        run.notes.append([item is value for item in (*members, *table, *queue, *partial.args, *error.args)])


@like_eager
def test_values_keep_their_identity_in_a_slot_and_through_a_builtin(run):
    class Slotted:
        __slots__ = ("value",)

    def carry(value):
        holder = Slotted()
        holder.value = value
        return holder, types.MethodType(print, value), max(value, value)

    for value in (1000, 0.5, "name"):
        holder, method, largest = run.once(carry, value)
        run.notes.append([item is value for item in (holder.value, method.__self__, largest)])
    run(lambda text: str(text) is text, "name")


@like_eager(fullgraph=True)
def test_containers_and_objects_start_to_alias(run):
    def through_lists(first, second):
        first.append(1)
        return len(second)

    def through_attributes(first, second):
        first.value = 5
        return second.value

    def through_dict(table, thing):
        table["value"] = 6
        return thing.value

    for _ in range(2):
        for aliased in (False, True):
            items, thing = [], Thing(value=0)
            run.once(through_lists, items, items if aliased else [])
            run.once(through_attributes, thing, thing if aliased else Thing(value=0))
            run.once(through_dict, vars(thing) if aliased else {"value": 0}, thing)


@like_eager(fullgraph=True)
def test_argument_starts_to_be_the_globals(run):
    namespace = {"level": 1}
    function = function_in(namespace, "def function(holder):\n holder()['level'] = 2\n return level")
    for table in ({"level": 1}, {"level": 1}, namespace):
        run.once(function, functools.partial(lambda table: table, table))


@like_eager(fullgraph=True)
def test_tensors_with_attributes_start_to_alias(run):
    def tag(first, second):
        first.extra = 1
        return getattr(second, "extra", None)

    run.once(tag, vector(), vector())
    run.once(tag, *[vector()] * 2)


@like_eager
def test_iterators_start_to_alias(run):
    def take(first, second):
        return next(first), next(second)

    for make in (lambda: iter([1, 2, 3]), lambda: (n for n in (1, 2, 3)), lambda: enumerate("abc")):
        for _ in range(2):
            run.once(take, make(), make())
        run.once(take, *[make()] * 2)


@like_eager(fullgraph=True)
def test_cells_start_to_alias(run):
    def make():
        count = 0

        def write():
            nonlocal count
            count = 3

        return write, lambda: count

    def both(write, read):
        write()
        return read()

    run.once(both, make()[0], make()[1])
    run.once(both, *make())


@like_eager(fullgraph=True)
def test_objects_as_keys_start_to_alias(run):
    def count(first, second, table):
        table[first] = 1
        return len({first, second}), len({id(first), id(second)}), second in table, first in [second]

    one, other = Thing(), Thing()
    for pair in ((one, other), (one, other), (one, one), (other, one)):
        run.once(count, *pair, {})


@like_eager(fullgraph=True)
def test_id_is_looked_up_among_ints_from_outside(run):
    known, others = Thing(), (Thing(), Thing())
    members, table, frozen = {id(known)}, {id(known): 1}, frozenset([(id(known), 0)])
    for look_up in (
        lambda thing: id(thing) in members,
        lambda thing: id(thing) in set(members),
        lambda thing: dict(table).get(id(thing)),
        lambda thing: (id(thing), 0) in frozen,
        lambda thing: frozenset([id(thing)]),
    ):
        for thing in (*others, known, *others, known):
            assert run.once(look_up, thing) == look_up(thing)
            # Addresses differ between the two trials.
            run.notes.pop()
    names = {id: "name"}
    run(lambda: {names[id]: 1})


@like_eager(fullgraph=True, traces=1)
def test_id_in_a_set_needs_no_trace_for_each_object(run):
    members = {id(run)}

    def is_new(thing):
        return id(thing) not in members, id(thing) not in set(members)

    for thing in [Thing() for _ in range(4)]:
        run.once(is_new, thing)


@like_eager(fullgraph=True)
def test_slices_are_compared_by_value(run):
    def compare(index, stop):
        return index == slice(None), slice(stop) != slice(2), index == [stop]

    for arguments in ((slice(None), 2), (slice(1, 2), 2), (slice(1, 2), 3)):
        run(compare, *arguments)


@like_eager(expect=["graph break"])
def test_key_function_written_in_c_is_called_again(run):
    calls = run.watch([])

    class Key:
        def __new__(cls, value):
            calls.append(value)
            return value

    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:

        def is_second_fuller():
            return max(first, second, key=os.listdir) == second

        run(is_second_fuller)
        pathlib.Path(second, "file").touch()
        run(is_second_fuller)
    run(lambda: bisect.bisect_left([1, 2, 3], 2, key=Key))


@like_eager(fullgraph=True)
def test_item_that_is_never_used_goes_away(run):
    def holds(table, key):
        return key in table

    def count(items):
        return sum(1 for _ in items)

    key = Thing()
    for table in ({key: Thing()}, {Thing(): Thing()}):
        run(holds, table, key)
    for length in (2, 2, 1):
        run.once(count, iter([Thing()] * length))


@like_eager(fullgraph=True)
def test_limit_of_a_deque(run):
    def add(queue):
        queue.append(1)
        return list(queue)

    for limit in (None, None, 1, 2):
        run.once(add, collections.deque([5], limit))


@like_eager(fullgraph=True)
def test_order_of_keys(run):
    def rotate(table):
        first = next(iter(table))
        table[first] = table.pop(first)
        return list(table.values())

    for kind in (dict, collections.OrderedDict):
        table = kind(a=1, b=2)
        run(rotate, table)
        run(rotate, table)


@like_eager(expect=["graph break"])
def test_order_of_the_dict_under_an_ordered_dict(run):
    plain, moved = collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1)
    moved.move_to_end("b")
    for read in (lambda table: list(dict.items(table)), lambda table: list(dict.__iter__(table)), dict.__repr__):
        run(read, plain)
        run(read, moved)


@like_eager
def test_class_registered_with_an_abc_later(run):
    class Shape(abc.ABC):  # noqa: B024
        pass

    def check(value):
        return isinstance(value, Shape)

    run(check, Thing())
    Shape.register(Thing)
    run(check, Thing())


@like_eager
def test_format_string_reads_an_attribute_of_a_class(run):
    class Settings:
        size = 1

    def describe():
        return "{0.size}".format(Settings)  # noqa: UP030, UP032

    run(describe)
    Settings.size = 2
    run(describe)


@like_eager
def test_format_string_reads_an_attribute_of_data(run):
    class Settings:
        pass

    def describe(template, value):
        return template.format(value)

    for template, holder, value in (
        ("{0.scale}", x := vector(), x),
        ("{.scale:>3}", table := collections.OrderedDict(), table),
        ("{0[0].scale}", Settings, [Settings]),
    ):
        for holder.scale in (1, 2):
            run(describe, template, value)


@like_eager(expect=["graph break"])
def test_method_and_module_are_read_through(run):
    class Documented:
        def method(self):
            """Old."""

    class Computed(types.ModuleType):
        size = property(lambda self: 2)

    module = types.ModuleType("module")
    module.size = 1

    # CPython 3.14 specializes `module.size`, and then misses the property itself.
    def read(name="size"):
        return Documented().method.__doc__, getattr(module, name)

    def annotate(number):
        vars(module)["__annotations__"] = {"size": number}
        return module.__annotations__["size"]

    run(read)
    Documented.method.__doc__ = "New."
    run(read)
    module.__class__ = Computed
    run(read)
    for number in range(3):
        run(annotate, number)


@like_eager
def test_renamed_class(run):
    class Named:
        pass

    def describe():
        return Named.__name__, str(Named)

    run(describe)
    Named.__name__ = Named.__qualname__ = "Other"
    run(describe)


@like_eager
def test_thread_locals_and_context_variables(run):
    local, variable = threading.local(), contextvars.ContextVar("variable", default=0)

    def read():
        before = getattr(local, "value", None), variable.get()
        local.value = 9
        token = variable.set(8)
        inside = local.value, variable.get()
        variable.reset(token)
        return before, inside

    for value in (1, 2):
        run(read)
        local.value = value
        variable.set(value)


@like_eager
def test_level_of_a_logger_is_read_after_it_is_written(run):
    logger = logging.Logger("levels", 10)

    child = logging.Logger("levels.child")
    child.parent = logger

    def raise_level(reader):
        before, logger.level = logger.level, 40
        inside = reader.getEffectiveLevel()
        logger.level = before
        return inside

    run(raise_level, logger)
    run(raise_level, child)


@like_eager
def test_cached_function_that_counts_its_misses(run):
    misses = run.watch([])

    @functools.lru_cache(maxsize=2)
    def square(number):
        misses.append(number)
        return number * number

    def use(number):
        return len(misses), square(number), square(1), square(5), len(misses)

    for number in (1, 2, 3, 1):
        run(use, number)
        run.notes.append(square.cache_info())
    square.cache_clear()
    run(use, 1)


@like_eager(fullgraph=True)
def test_members_of_enums(run):
    Kind = enum.IntEnum("Kind", "ONE TWO")

    def use(kind):
        return kind + 1, kind.name, {Kind.ONE: "a", Kind.TWO: "b"}[kind], Kind(2) is kind

    for kind in Kind:
        run(use, kind)


@like_eager(fullgraph=True)
def test_member_of_an_enum_is_formatted_by_its_own_str(run):
    names = {}

    class Level(enum.IntEnum):
        LOW = 1

        def __str__(self):
            return names[self.value]

    for names[1] in ("low", "quiet"):
        run(lambda level: f"{level} {level:02}", Level.LOW)


@like_eager(fullgraph=True)
def test_module_changes_between_calls(run):
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU(), nn.Dropout(1.0)).requires_grad_(False).eval()
    nn.init.ones_(model[0].weight)
    run(model, vector())
    model[0].weight.data[0] = -1
    run(model, vector())
    model[0].bias = nn.Parameter(vector(), requires_grad=False)
    run(model, vector())
    model[1] = nn.Identity()
    run(model, vector())
    with model[1].register_forward_pre_hook(lambda module, args: args[0] + 1):
        run(model, vector())
    with nn.modules.module.register_module_forward_hook(lambda module, args, output: output * 2):
        run(model, vector())
    run(model.double(), vector().double())
    run(model.train(), vector().double())


@pytest.mark.parametrize(("written", "read"), [(0, 11), (11, 0), (5, 6)])
def test_one_of_many_written_lists_becomes_another(written, read):
    def function(values, lists):
        for each in lists:
            each.append(len(each))
        return values + sum(map(len, lists))

    compiled = brushless.compile(function)
    for _ in range(3):
        assert compiled(torch.zeros(1), [[] for _ in range(12)]).item() == 12
    assert brushless.stats(compiled).traces == 1
    lists = [[] for _ in range(12)]
    lists[written] = lists[read]
    assert compiled(torch.zeros(1), lists).item() == 14 and lists[read] == [0, 1]


def test_a_container_that_the_segment_makes_private_is_not_guarded_as_private():
    def function(holder, x):
        holder[0] = collected = {"first": x}
        brushless.graph_break()
        holder[0] = None
        return collected.pop("first") + 1

    compiled, holder = brushless.compile(function), [None]
    for _ in range(3):
        assert compiled(holder, torch.zeros(2)).tolist() == [1, 1]
    assert brushless.stats(compiled).traces == 1
