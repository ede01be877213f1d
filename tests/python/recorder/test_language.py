"""Python means the same in a compiled function, on the call that records and on cached calls."""

import array
import asyncio
import collections
import contextlib
import copy
import dataclasses
import functools
import inspect
import itertools
import operator
import random
import sys
import time
import types
import warnings
import weakref

import brushless
import numpy
import torch
from harness import like_eager, vector


@like_eager(fullgraph=True)
def test_library_code_needs_no_break(run):
    @dataclasses.dataclass(frozen=True)
    class Point:
        left: int
        right: list = dataclasses.field(default_factory=list)

    def use(number, words):
        point = dataclasses.replace(Point(number), right=[number])
        return (
            dataclasses.asdict(point),
            copy.deepcopy(point) == point,
            collections.Counter(words).most_common(),
            list(itertools.accumulate(map(len, words), operator.mul)),
            list(itertools.zip_longest(words, range(number))),
            sorted(words, key=operator.itemgetter(-1), reverse=True),
            functools.partial(divmod, 7)(number),
            list(inspect.signature(use).parameters),
            dict(collections.ChainMap({"a": number}, {"b": 0})),
        )

    for number in (1, 2):
        run(use, number, ["ab", "c", "ab"])


@like_eager(expect=["graph break"])
def test_break_at_any_depth_runs_nothing_twice(run):
    steps = run.watch([])

    def descend(x, depth):
        steps.append(depth)
        with contextlib.ExitStack() as stack:
            stack.callback(steps.append, -depth)
            try:
                if depth == 0:
                    brushless.graph_break()
                    return x + 1
                return descend(x * 2, depth - 1) + 1
            finally:
                steps.append("left")

    run(descend, vector(), 10)


@like_eager(expect=["graph break"])
def test_break_in_a_generator_and_in_a_handler(run):
    steps = run.watch([])

    def produce(x):
        for number in range(3):
            try:
                brushless.graph_break()
                x = x + (yield x * number)
            except KeyError:
                brushless.graph_break()
                steps.append(sys.exc_info()[0])

    def consume(x):
        source = produce(x)
        return next(source), source.send(1), source.throw(KeyError()), inspect.isgenerator(source)

    run(consume, vector())


@like_eager(traces=2, expect=["graph break"])
def test_branch_on_data_has_a_segment_for_each_way(run):
    def choose(x):
        y = x - 3
        return y * 2 if y.sum() > 0 else y * 3

    for start in (5, -5, 6, -6):
        run(choose, vector(start=start))


@like_eager
def test_generator_is_returned_and_finished_outside(run):
    def produce(x):
        yield x + 1
        yield x + 2

    def start(x):
        source = produce(x * 2)
        next(source)
        return source

    for _ in range(3):
        run.notes.append([item.tolist() for item in run.once(start, vector())])


@like_eager(expect=["graph break"])
def test_coroutines(run):
    async def double(x):
        await asyncio.sleep(0)
        return x * 2

    async def both(x):
        return await asyncio.gather(double(x), double(x + 1))

    def main(x):
        return asyncio.run(both(x))

    # An event loop is a little different each time, so on some versions every call records.
    for _ in range(3):
        run.once(main, vector())


@like_eager(expect=["graph break"])
def test_exception_groups_and_context(run):
    def fail(number):
        try:
            raise ExceptionGroup("both", [KeyError(number), ValueError(number)])
        except* KeyError:
            raise IndexError(number)  # noqa: B904

    run(fail, 1)
    run(fail, 2)


@like_eager(expect=["host call"])
def test_failed_step_keeps_the_earlier_effects_only(run):
    steps = run.watch([])

    def look_up(table, index):
        table += 1
        steps.append("before")
        noise = torch.rand(2)
        try:
            found = table[index]
            steps.append("found")
            table *= 2
        except IndexError as error:
            found = str(error)
        return found, noise, 6 // index

    for index in (1, 2, 40, 0, 3):
        run(look_up, vector(), torch.tensor([index]))


@like_eager
def test_tensors_start_to_share_memory(run):
    def update(target, other):
        target.mul_(2)
        return target + other, target[1:]

    for second in (slice(4, 8), slice(2, 6), slice(0, 4), slice(4, 8)):
        memory = run.watch(vector(8))
        run(update, memory[:4], memory[second])


@like_eager(expect=["graph break"])
def test_random_numbers_and_numpy_are_not_baked_in(run):
    def draw(x, array):
        array += 1
        return x * random.randint(1, 99) + int(numpy.random.randint(99)), repr(array.sum()), repr(array[0] / 2)

    random.seed(1)
    numpy.random.seed(1)
    run(draw, vector(), numpy.ones(2))


def test_the_clock_is_not_baked_in():
    compiled = brushless.compile(lambda x: (x + 1, time.monotonic_ns()))
    assert len({compiled(vector())[1] for _ in range(4)}) == 4


@like_eager(expect=["graph break"])
def test_code_that_looks_at_its_frame(run):
    def look(x, number):
        y = x + 1
        frame = sys._getframe()
        return sorted(locals()), eval("y * number"), frame.f_code.co_name, frame.f_lineno, y, dir()

    run(look, vector(), 2)


@like_eager
def test_finalizers_run_when_cpython_runs_them(run):
    steps = run.watch([])

    class Noisy:
        def __del__(self):
            steps.append("dropped")

    def drop(holder):
        steps.append("before")
        holder.clear()
        return len(steps)

    def replace(holder):
        holder["value"] = None
        steps.append("after")
        return steps[-2:]

    def make():
        Noisy()
        return len(steps)

    run(make)
    for _ in range(3):
        run.once(drop, [Noisy()])
    for _ in range(3):
        steps.clear()
        run.once(replace, {"value": Noisy()})


@like_eager
def test_weak_references_die_on_time(run):
    def drop(x):
        y = x + 1
        reference = weakref.ref(y)
        alive = reference() is y
        del y
        return alive, reference() is None

    run(drop, vector())


@like_eager(fullgraph=True)
def test_subclasses_of_tuple_and_list_keep_their_operators(run):
    class Range(collections.namedtuple("Range", "low high")):
        def __mul__(self, factor):
            return Range(self.low * factor, self.high * factor)

    class Log(list):
        def __add__(self, other):
            return "added"

    def extend(log):
        log += [1]
        return log

    def double(pair):
        return pair * 2

    for kind in (Range._make, tuple):
        run(double, kind([vector(), 3]))
    run(extend, Log())


@like_eager
def test_builtins_take_no_more_from_an_iterator_than_cpython(run):
    for use in (
        lambda items: {1}.isdisjoint(items),
        lambda items: {1}.issuperset(items),
        lambda items: 1 in items,
        lambda items: any(items),
        lambda items: list(zip(range(2), items, strict=False)),
        lambda items: list(itertools.islice(items, 1)),
    ):
        run(lambda use, items: (use(source := (item for item in items)), list(source)), use, [0, 1, 2, 3])


@like_eager
def test_container_keeps_what_it_took_before_an_error(run):
    def items():
        yield 1
        raise KeyError

    def fill(method):
        with contextlib.suppress(KeyError):
            method(items())

    run(fill, run.watch([]).extend)
    run(fill, run.watch(set()).update)
    run(fill, run.watch(collections.deque()).extend)


@like_eager(expect=["graph break"])
def test_stop_iteration_from_a_callback(run):
    def stop(item):
        raise StopIteration(item)

    class Source:
        def __iter__(self):
            return self

        def __next__(self):
            raise StopIteration("value")

    def delegate():
        yield (yield from Source())

    run(lambda: list(delegate()))
    run(lambda: list(map(stop, [1])))
    run(lambda: max([1, 2], key=stop))
    run(lambda: sorted([1, 2], key=stop))


@like_eager(expect=["graph break"])
def test_container_changes_while_it_is_iterated(run):
    def grow(items):
        for item in items:
            if len(items) < 4:
                items.append(item)

    def spoil(table):
        brushless.graph_break()
        for key in table:
            table[key + "x"] = 0

    for _ in range(3):
        run.once(grow, [1])
        run.once(spoil, {"a": 1})


@like_eager
def test_new_objects_keep_their_cycles(run):
    def build(number):
        items = [number]
        pair = (items, items)
        items.append(pair)
        return pair, collections.deque(items, maxlen=3)

    for _ in range(3):
        _, queue = run.once(build, 1)
        run.notes.append(queue.maxlen)


def test_deeply_nested_result():
    def build(x):
        chain = None
        for _ in range(30_000):
            chain = [chain]
        return x + 1, chain

    compiled = brushless.compile(build)
    for _ in range(3):
        chain, depth = compiled(vector())[1], 0
        while chain is not None:
            (chain,), depth = chain, depth + 1
        assert depth == 30_000


@like_eager(fullgraph=True, traces=3)
def test_counter_and_growing_list_do_not_keep_tracing(run):
    class Meter:
        history = []
        count = 0

    meter = run.watch(Meter())
    run.watch(Meter.history)

    def step(x):
        meter.count += 1
        Meter.history.append(x + 1)

    for start in range(8):
        run(step, vector(start=start))


@like_eager(expect=["graph break", "never cached"])
def test_classes_and_imports_inside(run):
    def make(x, number):
        import os.path
        from math import floor

        class Local:
            factor = floor(number)

            def __call__(self):
                return x * self.factor

        return Local()(), os.path.basename("a/b")

    for number in (1.5, 2.5):
        run(make, vector(), number)


@like_eager
def test_reversed_sequence_of_the_program(run):
    class Digits:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return [1, 2][index - 1] if index else [][0]

    run(lambda: list(reversed(Digits())))
    run(lambda: type(reversed(Digits())))


@like_eager
def test_a_copy_keeps_the_slots_of_a_base_class(run):
    class Base:
        __slots__ = ("__dict__", "size")

    class Derived(Base):
        __slots__ = ()

    original = Derived()
    original.size = 3
    run(lambda: copy.copy(original).size)


@like_eager(fullgraph=True)
def test_entry_is_put_back_after_its_dict_was_emptied(run):
    def fill_in_defaults(settings):
        given = dict(settings)
        settings.clear()
        settings.update(size=0)
        settings.update(given)

    for _ in range(3):
        run.once(fill_in_defaults, {"size": 5})


@like_eager(expect=["graph break"])
def test_iterator_is_stored_before_its_container_is_complete(run):
    def of_dict(holder, table):
        brushless.graph_break()
        holder.items = None
        table["new"] = 1
        holder.items = iter(table)

    def of_list(holder, items):
        brushless.graph_break()
        holder.items = iter(items)
        items += [1, 2]
        next(holder.items)

    for function, container in ((of_dict, dict), (of_list, list)):
        for _ in range(3):
            run.once(function, holder := types.SimpleNamespace(), container())
            run.notes.append(list(holder.items))


@like_eager(expect=["graph break"])
def test_iterator_lies_inside_its_container_or_past_its_end(run):
    def inside(make):
        brushless.graph_break()
        holder = types.SimpleNamespace()
        container = make(first=1, holder=holder)
        holder.items = iter(container)
        next(holder.items)
        return container, holder.items

    def past_the_end(items):
        brushless.graph_break()
        backwards = reversed(items)
        items.pop()
        return items, backwards

    for _ in range(3):
        for make in (dict, lambda **items: [*items.values()], lambda **items: collections.deque(items.values())):
            run.notes.append(len(list(run.once(inside, make)[1])))
        run.notes.append(list(run.once(past_the_end, [1, 2, 3])[1]))


@like_eager(fullgraph=True)
def test_new_deque_keeps_its_cycle(run):
    def make():
        queue = collections.deque()
        queue.append([queue])
        return queue

    run(make)


@like_eager
def test_warnings_are_caught_and_counted_inside(run):
    def count(times):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(times):
                warnings.warn("again", stacklevel=1)
            return len(caught)

    for times in (1, 2, 3):
        run(count, times)


@like_eager(fullgraph=True)
def test_new_set_keeps_its_order(run):
    def make():
        thinned = set(range(0, 800, 8))
        thinned -= set(range(0, 760, 8))
        return {8, 0, 16, 24} | {32}, {7, 15, 23}, thinned

    for _ in range(3):
        for members in run.once(make):
            run.notes.append(list(members))
            members.update(range(100))
            run.notes.append(list(members))
    run(lambda items: operator.setitem(items, slice(None), make()[2]), [])


@like_eager
def test_text_of_a_tensor_follows_the_print_options_of_its_line(run):
    def describe(x):
        before = str(x / 3)
        with torch._tensor_str.printoptions(precision=1):
            return before, str(x / 3)

    run(describe, vector())


@like_eager
def test_formatting_that_fails_on_its_data_reaches_the_handler(run):
    def describe(x):
        try:
            return "%d" % x.sum()  # noqa: UP031
        except ValueError:
            return "not a number"

    run(describe, vector())
    run(describe, vector() * torch.nan)


@like_eager
def test_print_is_redirected_to_an_object_of_the_call(run):
    class Lines:
        def __init__(self):
            self.parts = []

        def write(self, text):
            self.parts.append(text)

    def capture(number):
        with contextlib.redirect_stdout(Lines()) as lines:
            print(number)
        return lines.parts

    for number in range(3):
        run(capture, number)


@like_eager(fullgraph=True)
def test_finalizer_runs_when_an_unread_value_is_overwritten(run):
    state = types.SimpleNamespace(is_open=False)

    class Resource:
        def __del__(self):
            state.is_open = not state.is_open

    class Slotted:
        __slots__ = ("resource",)

    def release(holder):
        holder.resource = None
        return state.is_open

    for holder in (types.SimpleNamespace(), Slotted()):
        for make in (Resource, lambda: {"nested": [Resource()]}):
            for _ in range(4):
                holder.resource = make()
                run.once(release, holder)


@like_eager(fullgraph=True)
def test_a_copy_may_adopt_the_state_that_it_is_given(run):
    class Shared:
        def __setstate__(self, state):
            self.__dict__ = state

    def count(original):
        copy.copy(original).count += 1
        return original.count

    original = Shared()
    original.count = 0
    run(count, original)


@like_eager(fullgraph=True)
def test_text_of_a_result_with_named_fields(run):
    def describe(x):
        result = x.max(0)
        return repr(result), f"{result}"

    run(describe, vector())


@like_eager(expect=["graph break"])
def test_reflected_operator_comes_before_that_of_any_builtin_sequence(run):
    class Scale:
        def __radd__(self, other):
            return "added"

        def __rmul__(self, other):
            return "multiplied"

    class Queue(collections.deque):
        pass

    for sequence in (collections.deque([1]), bytearray(b"a"), array.array("i", [1]), torch.Size([2]), Queue()):
        for apply in (operator.add, operator.mul, operator.iadd):
            run(apply, sequence, Scale())
    run(operator.mul, torch.Size([2, 3]), torch.tensor(2))
