"""Threads, re-entry, forks, leaks and limits."""

import concurrent.futures
import ctypes
import gc
import logging
import signal
import sys
import threading
import weakref

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, outcome, run_python, vector
from torch import nn


class AllocatorTotals(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e in_use f g".split()]


def memory_in_use():
    """Bytes from malloc, Python's own blocks, and bytes of executable memory that no file backs."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = AllocatorTotals
    totals = mallinfo()
    with open("/proc/self/maps") as maps:
        spans = [row[0].split("-") for row in map(str.split, maps) if "x" in row[1] and len(row) == 5]
    code = sum(int(end, 16) - int(start, 16) for start, end in spans)
    return totals.in_use + totals.mapped + sys.getallocatedblocks() * 64 + code


def growth(action, warm_up, count):
    for _ in range(warm_up):
        action()
    before = memory_in_use()
    for _ in range(count):
        action()
    return memory_in_use() - before


def test_eight_threads_trace_and_call_one_function():
    settings = {"factors": [2, 3], "offset": 1}

    def work(x, log):
        for factor in settings["factors"]:
            x = x * factor
        log.append(len(x))
        if len(x) % 2:
            brushless.graph_break()
        return x.sum(1) + settings["offset"]

    def calls(number):
        barrier.wait()
        log, sizes = [], [2 + (number + step) % 9 for step in range(150)]
        for size in sizes:
            x = torch.full((size, 300), float(number))
            assert compiled(x, log).tolist() == [number * 1800 + 1] * size
        assert log == sizes

    compiled, barrier, interval = brushless.compile(work), threading.Barrier(8), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(calls, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert brushless.stats(compiled).kernels > 0
    assert settings == {"factors": [2, 3], "offset": 1}


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="warnings.warn itself fails without the builtins")
def test_first_call_runs_under_globals_with_no_builtins():
    script = """
        import types, warnings, brushless, torch

        def template(x, warn):
            warn("careful")
            return x + 1

        for namespace in ({}, {"__builtins__": {}}):
            compiled = brushless.compile(types.FunctionType(template.__code__, namespace), fullgraph=True)
            print([compiled(torch.ones(()), warnings.warn).item() for _ in range(2)])
    """
    assert run_python(script) == "[2.0, 2.0]\n" * 2


def test_threads_decode_the_same_instruction_at_once():
    script = """
        import concurrent.futures, time, brushless
        from brushless._polyfills import stubs

        def slowly(*instruction, encode=stubs._encode):
            time.sleep(0.01)
            return encode(*instruction)

        stubs._encode = slowly
        functions = [eval("lambda: {1: 2, **{}}") for _ in range(4)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            print(*pool.map(brushless.interpret, functions))
    """
    assert run_python(script, PYTHONMALLOC="debug") == "{1: 2} {1: 2} {1: 2} {1: 2}\n"


@pytest.mark.parametrize("wrap", [lambda hook: hook, brushless.disable])
def test_hook_calls_the_compiled_module_again(wrap):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).requires_grad_(False)

    def again(module, args, output):
        return target(output[0]) + output if output.dim() > 1 else None

    model[0].register_forward_hook(wrap(again))
    x = torch.randn(2, 3, 4)
    target = model
    expected = target(x)
    target = brushless.compile(model)
    for _ in range(3):
        torch.testing.assert_close(target(x), expected)
    assert_compiled(target)


@pytest.mark.parametrize("action", [lambda compiled: brushless.reset(), lambda compiled: compiled(vector(), False)])
def test_reset_and_re_entry_during_a_call(action):
    class Meddler(logging.Handler):
        def emit(self, record):
            if record.args[0] and next(schedule):
                action(compiled)

    logger, schedule = logging.Logger("meddled"), iter([1, 0, 0, 1, 0, 0, 1, 1])
    logger.addHandler(Meddler())

    @brushless.compile
    def compiled(x, is_outer):
        y = x * 2
        logger.info("%s", is_outer)
        return y + 1

    for start in range(8):
        torch.testing.assert_close(compiled(vector(start=start), True), vector(start=start) * 2 + 1)
    assert_compiled(compiled)


def test_reset_between_segments():
    compiled = brushless.compile(lambda x: (x * 2, brushless.reset(), x + 1)[::2])
    for _ in range(3):
        torch.testing.assert_close(compiled(vector()), (vector() * 2, vector() + 1))


def test_fork_data_loader_and_exit_with_threads_running():
    script = """
        import os, signal, threading, torch, brushless
        torch.set_num_threads(1)
        compiled = brushless.compile(lambda x: (x * 2).sum(-1))
        compiled(torch.ones(3))

        def keep_compiling():
            for size in range(2, 10**9):
                brushless.compile(lambda x: x.tanh() * size)(torch.ones(size % 500))
                if done.is_set():
                    return

        def keep_calling(function, x):
            while True:
                function(x)

        done, compiler = threading.Event(), threading.Thread(target=keep_compiling)
        compiler.start()
        for size in range(4, 10):
            if os.fork() == 0:
                signal.alarm(60)
                fresh = brushless.compile(lambda x: x.abs() + 1)
                results = [(compiled(torch.ones(3)) + fresh(torch.ones(size))[0]).item() for _ in range(2)]
                os._exit(results != [8, 8] or brushless.stats(fresh).kernels == 0)
            if status := os.wait()[1]:
                done.set()
                raise SystemExit(f"a child ended with status {status}")
        loader = torch.utils.data.DataLoader(
            [torch.ones(3)] * 4, num_workers=2, collate_fn=lambda batch: compiled(batch[0]), timeout=60,
            multiprocessing_context="fork"
        )
        print([item.item() for item in loader])

        # torch itself aborts if Python exits while a thread is in an eager operator, or is freeing a tensor.
        # So this one only runs a kernel, in place.
        done.set()
        compiler.join()
        in_place = brushless.compile(lambda x: x.tanh_())
        in_place(large := torch.ones(400, 400))
        threading.Thread(target=keep_calling, args=[in_place, large], daemon=True).start()
    """
    assert run_python(script) == "[6.0, 6.0, 6.0, 6.0]\n"


@pytest.mark.skip_sanitized
def test_fork_during_the_first_call_of_another_thread():
    script = """
        import os, signal, sys, threading, time, torch, brushless
        compiled, is_importing = brushless.compile(lambda x: x + 1), threading.Event()

        def delay(event, arguments):
            if event == "exec" and "_polyfills" in arguments[0].co_filename and not is_importing.is_set():
                is_importing.set()
                time.sleep(0.3)

        sys.addaudithook(delay)
        threading.Thread(target=compiled, args=[torch.ones(3)]).start()
        is_importing.wait()
        if os.fork() == 0:
            signal.alarm(60)
            fresh = brushless.compile(lambda x: x.sum())
            os._exit([fresh(torch.ones(3)) for _ in range(2)] != [3, 3] or brushless.stats(fresh).kernels == 0)
        print(os.wait()[1])
    """
    assert run_python(script) == "0\n"


@pytest.mark.parametrize("error", [SystemExit, TimeoutError])
def test_error_of_a_signal_handler_is_not_lost_in_a_check(error):
    def handle(*_):
        raise error

    @brushless.compile
    def compiled(x, number):
        y = x * 2
        # Unlike os.kill, it returns before Python has run the handler.
        send(number)
        return y, logger.isEnabledFor(logging.INFO)

    logger, send = logging.Logger("signals"), ctypes.CDLL(None)["raise"]
    previous = signal.signal(signal.SIGUSR1, handle)
    try:
        for _ in range(3):
            compiled(vector(), 0)
        with pytest.raises(error):
            compiled(vector(), signal.SIGUSR1.value)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert_compiled(compiled)


def test_exit_during_a_check_is_not_taken_for_a_miss():
    class Leaving(logging.Logger):
        disabled = property(lambda self: next(schedule) and sys.exit(3), lambda self, value: None)

    logger, schedule = Leaving("leaving"), iter([False, False, True, False, False])
    compiled = brushless.compile(lambda x: (x * 2, logger.isEnabledFor(logging.INFO)))
    for _ in range(2):
        compiled(vector())
    with pytest.raises(SystemExit, match="3"):
        compiled(vector())
    assert_compiled(compiled, traces=1)


class Holder:
    pass


def busy(x, index, holder, items, text):
    holder.last = {"text": text + "!", "items": [*items], "call": lambda: items}
    y = torch.cat([x + len(items), x])
    brushless.graph_break()
    return sum(y[index] * item for item in items), holder


@pytest.mark.parametrize("kind", ["trace", "cached", "error"])
def test_reference_counts_are_flat(kind):
    arguments = vector(), torch.tensor([1]), Holder(), [1000, 0.5], "".join("text")
    watched = *arguments, *arguments[3], busy, busy.__code__, globals(), Holder, torch.cat, IndexError
    compiled = brushless.compile(busy)

    def counts_after(calls):
        for _ in range(calls):
            if kind == "trace":
                brushless.reset()
            assert isinstance(outcome(compiled, *arguments), IndexError) == (arguments[1].item() == 99)
        gc.collect()
        return [sys.getrefcount(item) for item in watched]

    counts_after(2)
    arguments[1].fill_(99 if kind == "error" else 1)
    assert counts_after(3) == counts_after(10)


def test_memory_is_flat_over_many_calls():
    holder, x = Holder(), vector()

    @brushless.compile(fullgraph=True)
    def step(x):
        holder.count += 1
        return {"y": x * 2, "count": holder.count}

    holder.count = 0
    assert growth(lambda: step(x), 1000, 300_000) < 300_000
    assert holder.count == 301_000
    assert_compiled(step, traces=2)


def test_memory_is_flat_over_many_dropped_functions():
    sizes = iter(range(2, 1000))

    def compile_and_drop():
        namespace = {}
        exec("def function(x): return x * 2 + 1", namespace)
        compiled = brushless.compile(namespace["function"])
        compiled(vector(next(sizes)))
        assert_compiled(compiled)

    # One page of machine code for each function would be 1.2 MB.
    assert growth(compile_and_drop, 30, 300) < 600_000


def test_arguments_results_and_modules_are_not_kept_alive():
    compiled = brushless.compile(lambda module, x, holder: module(x) * holder.factor)
    for _ in range(2):
        module, x, holder = nn.Linear(4, 4).requires_grad_(False), vector(), Holder()
        holder.factor = 2
        references = [weakref.ref(item) for item in (module, module.weight, x, holder, compiled(module, x, holder))]
        del module, x, holder
        assert [reference() for reference in references] == [None] * 5
    assert_compiled(compiled, traces=1)


def test_compiled_module_and_its_class_can_be_collected():
    class Local(nn.Module):
        def forward(self, x):
            return super().__getattr__("weight") * x

    module = Local()
    module.weight = nn.Parameter(vector(), requires_grad=False)
    module.forward = brushless.compile(module.forward)
    compiled = brushless.compile(module)
    for function in (compiled, compiled, module, module):
        function(vector())
    references = [weakref.ref(item) for item in (module, module.weight, Local)]
    del module, compiled, function, Local
    for _ in range(3):
        gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.parametrize("period", [1, 1000, 10**7])
def test_loop_of_a_million_trips_is_not_unrolled(period):
    def loop(x):
        total = 0
        for trip in range(1_000_000):
            total += trip
            if trip % period == 0:
                x = x + 1
        return x, total

    compiled = brushless.compile(loop)
    x, total = compiled(torch.zeros(2))
    assert x.tolist() == [len(range(0, 1_000_000, period))] * 2 and total == sum(range(1_000_000))
    assert brushless.stats(compiled).native_ops < 2000
    assert all(finding.line >= loop.__code__.co_firstlineno for finding in brushless.explain(compiled).findings)


@pytest.mark.parametrize("work", [lambda x, size: x.new_ones(size) + 1, lambda x, size: x.repeat(size).cumsum(0)[-1:]])
def test_allocation_too_large_raises_and_the_next_call_works(work):
    compiled = brushless.compile(lambda x, y: work(x, len(y) * len(y)))
    for size in (2, 3, 4):
        compiled(vector(), vector(size))
    with pytest.raises((RuntimeError, MemoryError)):
        compiled(vector(), torch.empty(2**24))
    torch.testing.assert_close(compiled(vector(), vector(5)), work(vector(), 25))
    assert_compiled(compiled)


def test_recursion_past_the_depth_limit_goes_on_in_cpython():
    def descend(x, depth):
        return descend(x + 1, depth - 1) if depth else x

    compiled = brushless.compile(descend)
    for _ in range(2):
        assert compiled(torch.zeros(1), 400).item() == 400
    assert any("too deeply" in finding.reason for finding in brushless.explain(compiled).findings)
    assert 0 < brushless.stats(compiled).native_ops < 400


def test_compiled_module_serves_a_spawned_data_loader_worker():
    compiled = brushless.compile(nn.Linear(4, 2).requires_grad_(False), fullgraph=True)
    rows = torch.randn(3, 4)
    loader = torch.utils.data.DataLoader(
        rows, batch_size=None, collate_fn=compiled, num_workers=1, multiprocessing_context="spawn"
    )
    torch.testing.assert_close(torch.stack(list(loader)), compiled(rows))


def test_guards_that_keep_failing_fall_back():
    compiled = brushless.compile(lambda x, name: {name: x * 2})
    for number in range(100):
        assert compiled(vector(), str(number))[str(number)].tolist() == [2, 4, 6, 8]
    assert brushless.stats(compiled).traces <= 20


def test_code_with_no_tensor_work_is_left_to_cpython():
    compiled = brushless.compile(lambda number: number + 1)
    assert [compiled(number) for number in range(100)] == list(range(1, 101))
    assert brushless.stats(compiled).uncompiled_calls > 50


def test_loop_of_mostly_idle_trips_is_left_to_cpython():
    def sparse(x):
        for trip in range(10_000):
            if trip % 20 == 0:
                x = x + 1
        return x

    compiled = brushless.compile(sparse)
    for _ in range(2):
        torch.testing.assert_close(compiled(vector()), sparse(vector()))
    assert [finding.kind for finding in brushless.explain(compiled).findings] == ["fallback"]


@pytest.mark.parametrize("period", [1, 50])
def test_long_arithmetic_on_a_changing_number_settles(period):
    def decay(x, scale):
        for trip in range(500):
            scale = scale * scale * 0.5 + 0.25
            if trip % period == 0:
                x = x * 0.5 + scale
        return x

    compiled = brushless.compile(decay)
    for call in range(10):
        torch.testing.assert_close(compiled(vector(), call / 10), decay(vector(), call / 10))
    assert_compiled(compiled, traces=4)


@like_eager
def test_attribute_error_has_its_object_and_name(run):
    def missing(owner):
        try:
            return owner.absent
        except AttributeError as error:
            return error.name, error.obj is owner

    run(missing, torch.special)
    run(missing, Holder())
