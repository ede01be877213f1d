"""Python state that threads share. Every outcome must be one that eager can give."""

import collections
import contextlib
import enum
import heapq
import itertools
import logging
import re
import sys
import threading
import types

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, run_python, vector
from torch import nn

THREAD_COUNT, CALL_COUNT = 3, 40
# Large enough that the kernels give up the GIL.
WEIGHT = torch.eye(192)
total = 0


@pytest.fixture(autouse=True)
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def work():
    return (WEIGHT @ WEIGHT).sum()


def call_in_threads(function, thread_count=THREAD_COUNT, call_count=CALL_COUNT):
    """The results of all calls. An exception stands for its call's result."""
    results, barrier = [], threading.Barrier(thread_count)

    def serve():
        barrier.wait()
        for _ in range(call_count):
            try:
                results.append(function())
            except Exception as error:
                results.append(error)

    threads = [threading.Thread(target=serve) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


def counters():
    """Pairs of an update and a way to read its count."""
    state, module, items = types.SimpleNamespace(count=0), nn.Module(), [0]
    entries, missing, cell, module.count = {"count": 0}, collections.defaultdict(int), 0, 0

    def attribute():
        state.count += 1

    def spelled_out():
        module.count = module.count + len(items)

    def entry():
        entries["count"] += 1

    def absent_entry():
        missing[len(missing) // 2] += 1

    def item():
        items[0] += 1

    def closure():
        nonlocal cell
        cell += 1

    def module_global():
        global total
        total += 1

    def with_default():
        entries["other"] = entries.get("other", 0) + 1

    def by_name():
        for name in ["count"]:
            setattr(state, name, getattr(state, name) + 1)

    def next_key():
        entries[len(entries)] = None

    holder = type("Holder", (), {"count": 0})

    def class_attribute():
        holder.count += 1

    def from_last():
        items.append(items[-1] + 1)

    before = total
    return {
        "attribute": (attribute, lambda: state.count),
        "spelled out": (spelled_out, lambda: module.count),
        "entry": (entry, lambda: entries["count"]),
        "absent entry": (absent_entry, lambda: sum(missing.values())),
        "item": (item, lambda: items[0]),
        "default": (with_default, lambda: entries["other"]),
        "by name": (by_name, lambda: state.count),
        "next key": (next_key, lambda: len(entries) - 1),
        "from last": (from_last, lambda: items[-1]),
        "class": (class_attribute, lambda: holder.count),
        "closure": (closure, lambda: cell),
        "global": (module_global, lambda: total - before),
    }


@pytest.mark.parametrize("kind", counters())
def test_no_increment_is_lost(kind):
    update, read = counters()[kind]
    compiled = brushless.compile(lambda: (update(), work(), update(), work(), update()), fullgraph=True)
    call_in_threads(compiled)
    assert read() == 3 * THREAD_COUNT * CALL_COUNT
    assert_compiled(compiled)


JOBS = range(THREAD_COUNT * CALL_COUNT)
TAKERS = {
    "popleft": (collections.deque, lambda jobs: jobs.popleft()),
    "list": (list, lambda jobs: jobs.pop()),
    "set": (set, lambda jobs: jobs.pop()),
    "popitem": (dict.fromkeys, lambda jobs: jobs.popitem()[0]),
    "iterator": (lambda jobs: iter(list(jobs)), next),
    "enumerate": (lambda jobs: enumerate(list(jobs)), lambda jobs: next(jobs)[0]),
    "count": (lambda jobs: itertools.count(), next),
}


@pytest.mark.parametrize("kind", TAKERS)
def test_each_job_is_taken_once(kind):
    make, take = TAKERS[kind]
    jobs = make(JOBS)
    compiled = brushless.compile(lambda: work() * 0 + take(jobs) + work() * 0, fullgraph=True)
    assert sorted(map(int, call_in_threads(compiled))) == list(JOBS)
    assert_compiled(compiled)


def test_update_with_a_break_inside_is_written_before_later_kernels():
    state = types.SimpleNamespace(count=0)
    one = brushless.disable(lambda: 1)

    def counted():
        state.count += one()
        return work()

    compiled = brushless.compile(counted)
    # CPython may switch threads inside the call too, but not at this interval.
    sys.setswitchinterval(100)
    call_in_threads(compiled, thread_count=1, call_count=4)
    call_in_threads(compiled)
    assert state.count == 4 + THREAD_COUNT * CALL_COUNT
    assert_compiled(compiled)


def test_test_and_removal_are_not_parted_by_kernels():
    table = {}

    def toggle():
        result = work()
        if "key" in table:
            del table["key"]
        else:
            table["key"] = None
        return result

    compiled = brushless.compile(toggle, fullgraph=True)
    sys.setswitchinterval(100)
    assert all(map(torch.is_tensor, call_in_threads(compiled))) and not table
    assert_compiled(compiled)


def test_test_and_unknown_call_are_not_parted_by_kernels():
    heap = []

    def toggle():
        result = work()
        if heap:
            heapq.heappop(heap)
        else:
            heapq.heappush(heap, 1)
        return result

    compiled = brushless.compile(toggle)
    sys.setswitchinterval(100)
    assert all(map(torch.is_tensor, call_in_threads(compiled))) and not heap
    assert_compiled(compiled)


def test_busy_flag_keeps_other_threads_out():
    state = types.SimpleNamespace(is_busy=False)

    def exclusive():
        if state.is_busy:
            return None
        state.is_busy = True
        result = work()
        state.is_busy = False
        return result

    compiled = brushless.compile(exclusive, fullgraph=True)
    call_in_threads(compiled, thread_count=1, call_count=4)
    assert any(result is None for result in call_in_threads(compiled, call_count=5 * CALL_COUNT))
    assert_compiled(compiled)


def test_one_thread_wins_a_default():
    table, keys = {}, itertools.count()

    def claim(key, name):
        return key, work(), table.setdefault(key, name), work()

    compiled = brushless.compile(claim, fullgraph=True)
    for key, _, winner, _ in call_in_threads(lambda: compiled(next(keys) // THREAD_COUNT, object())):
        assert winner is table[key]
    assert_compiled(compiled)


def test_each_batch_is_swapped_out_once():
    state = types.SimpleNamespace(pending=[])

    def flush():
        batch, state.pending = state.pending, []
        return batch, work()

    compiled = brushless.compile(flush, fullgraph=True)
    batches = [batch for batch, _ in call_in_threads(compiled)]
    assert len(set(map(id, batches))) == len(batches)
    assert_compiled(compiled, traces=6)


def test_setting_that_is_put_back_does_not_split():
    state = types.SimpleNamespace(scale=1)

    def scaled():
        previous, state.scale = state.scale, 2
        result = work() * state.scale
        if state.scale:
            state.scale = previous
        return result

    compiled = brushless.compile(scaled)
    call_in_threads(compiled, thread_count=1, call_count=3)
    assert not brushless.explain(compiled).findings
    assert_compiled(compiled, traces=1)


def test_own_containers_and_iterators_do_not_split():
    def loop(x, **options):
        for index, (first, second) in enumerate(zip([1, 2, 3], (4, 5, 6), strict=True)):
            if index == 0:
                brushless.graph_break()
            x = x * first + second + options.pop("offset", 0)
        return x

    compiled = brushless.compile(loop)
    for result in call_in_threads(lambda: compiled(vector(), offset=2), thread_count=1, call_count=3):
        torch.testing.assert_close(result, loop(vector(), offset=2))
    assert [finding.kind for finding in brushless.explain(compiled).findings] == ["graph break"]


def test_state_that_the_call_has_made_does_not_split_until_it_is_shared():
    shared = types.SimpleNamespace(counts={"steps": 0})

    def step(**options):
        brushless.graph_break()
        result = work()
        options["state"].counts["steps"] += 1
        return result + work(), options["state"].counts["steps"]

    def request(is_shared):
        options = {"state": shared if is_shared else types.SimpleNamespace(counts={"steps": 0})}
        return step(**options)

    compiled = brushless.compile(request)
    assert call_in_threads(lambda: compiled(False)[1], thread_count=1, call_count=3) == [1, 1, 1]
    assert [finding.kind for finding in brushless.explain(compiled).findings] == ["graph break"]
    assert_compiled(compiled, traces=1)
    call_in_threads(lambda: compiled(True))
    assert shared.counts["steps"] == THREAD_COUNT * CALL_COUNT


def test_lone_thread_guards_an_update_that_ends_after_a_break():
    script = """
        import sys, threading, time, types, brushless, torch
        state, weight = types.SimpleNamespace(calls=0), torch.eye(192)

        @brushless.compile
        def counted():
            result = weight @ weight
            state.calls += time.time() > 0
            return result

        counted()
        sys.setswitchinterval(100)
        threads = [threading.Thread(target=lambda: [counted() for _ in range(100)]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(state.calls)
    """
    assert run_python(script) == "301\n"


def test_segment_of_a_lone_thread_is_whole_and_is_not_used_beside_others():
    script = """
        import threading, types, brushless, torch
        state, weight = types.SimpleNamespace(calls=0), torch.eye(192)

        @brushless.compile
        def counted():
            state.calls += 1
            return weight @ weight

        for _ in range(3):
            counted()
        print(len(brushless.explain(counted).findings))
        threads = [threading.Thread(target=lambda: [counted() for _ in range(100)]) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(state.calls, brushless.stats(counted).uncompiled_calls)
    """
    assert run_python(script) == "0\n303 0\n"


@pytest.mark.parametrize("kind", ["event", "attribute", "while", "none", "list", "text", "member"])
def test_cancel_flag_ends_a_loop(kind):
    event, state, started = (
        threading.Event(),
        types.SimpleNamespace(is_cancelled=False, error=None, errors=[]),
        threading.Event(),
    )

    def on_event(x):
        for trip in range(100):
            if event.is_set():
                return trip
            x = (x @ x).tanh()
        return x

    def on_attribute(x):
        for trip in range(100):
            if state.is_cancelled:
                return trip
            x = (x @ x).tanh()
        return x

    def on_none(x):
        for trip in range(100):
            if state.error is not None:
                return trip
            x = (x @ x).tanh()
        return x

    def on_list(x):
        for trip in range(100):
            if state.errors:
                return trip
            x = (x @ x).tanh()
        return x

    def on_text(x):
        for trip in range(100):
            if state.error == "stop":
                return trip
            x = (x @ x).tanh()
        return x

    def on_member(x):
        for trip in range(100):
            if "stop" in state.errors:
                return trip
            x = (x @ x).tanh()
        return x

    def on_while(x):
        trip = 0
        while trip < 100 and not state.is_cancelled:
            x, trip = (x @ x).tanh(), trip + 1
        return x if trip == 100 else trip

    compiled = brushless.compile(locals()[f"on_{kind}"])
    x = torch.eye(256)
    assert all(map(torch.is_tensor, call_in_threads(lambda: compiled(x), thread_count=1, call_count=2)))

    def cancel():
        started.wait()
        event.set()
        state.is_cancelled, state.error = True, "stop"
        state.errors.append("stop")

    # The other thread cannot run until the first kernel gives up the GIL.
    sys.setswitchinterval(100)
    thread = threading.Thread(target=cancel)
    thread.start()
    started.set()
    assert compiled(x) in range(1, 100)
    thread.join()
    assert_compiled(compiled)


def test_equal_first_requests_record_once():
    model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(40))).requires_grad_(False)
    compiled, x = brushless.compile(model), torch.ones(2, 32)
    for result in call_in_threads(lambda: compiled(x), thread_count=16, call_count=1):
        torch.testing.assert_close(result, model(x))
    assert_compiled(compiled, traces=1)


def test_first_calls_of_the_process_may_come_at_once():
    script = """
        import concurrent.futures, brushless, torch
        compiled = brushless.compile(lambda x: x * 2)
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            print(sum(pool.map(compiled, [torch.ones(())] * 8)).item(), brushless.stats(compiled).traces)
        print(brushless.stats(compiled).uncompiled_calls)
    """
    assert run_python(script) == "16.0 1\n0\n"


def test_tensor_may_be_rebound_while_other_threads_check():
    class Cached(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.cache, self.logger = nn.Parameter(torch.ones(8)), torch.ones(8), logging.getLogger("t")

        def forward(self, x):
            y = x * self.cache * self.weight * (not self.logger.isEnabledFor(logging.NOTSET))
            self.cache = torch.ones(8)
            return y

    compiled = brushless.compile(Cached())
    results = call_in_threads(lambda: compiled(torch.full((8,), 3.0)), call_count=1000)
    assert all(result.eq(3).all() for result in results)
    assert_compiled(compiled)


class Color(enum.Enum):
    RED = 1
    GREEN = 2


@contextlib.contextmanager
def python_calls(names):
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        yield
    finally:
        sys.setprofile(None)


def test_check_hashes_keys_without_python():
    key, other = torch.ones(1), torch.ones(1)
    by_tensor, by_member, members = {key: 2}, {Color.RED: 3}, {key}
    compiled = brushless.compile(
        lambda x: x * by_tensor[key] * by_member[Color.RED] * (key in members != (other in members))
    )
    expected, names = compiled(vector()), []
    by_member[Color.GREEN] = 4
    with python_calls(names):
        result = compiled(vector())
    assert "__hash__" not in names and torch.equal(result, expected)
    assert_compiled(compiled, traces=1)


@like_eager(fullgraph=True)
def test_reads_that_run_python_follow_their_operands(run):
    ordered, pairs = collections.OrderedDict({Color.RED: 1, Color.GREEN: 2}), {(Color.RED, 1): "red"}

    def read(pattern, name, key):
        return re.fullmatch(pattern, "ab") is None, logging.getLogger(name).name, list(ordered.values()), pairs.get(key)

    run(read, "a.", "first", (Color.RED, 1))
    ordered.move_to_end(Color.RED)
    run(read, "b.", "second", (Color.GREEN, 1))


@pytest.mark.parametrize("holder", [lambda counts: counts, lambda counts: [counts]])
def test_a_shared_object_does_not_pass_for_a_private_one_with_as_many_references(holder):
    def count():
        counts = shared[0] if shared else {"calls": 0}
        other = None if shared else holder(counts)  # noqa: F841
        brushless.graph_break()
        result = work()
        counts["calls"] += 1
        return result

    compiled, shared = brushless.compile(count), []
    call_in_threads(compiled, thread_count=1, call_count=2)
    shared.append({"calls": 0})
    call_in_threads(compiled, thread_count=1, call_count=2)
    assert "counts is now shared" in str(brushless.explain(compiled))
