"""A tensor that grows by `cat` inside one call costs what is added, and nothing can tell."""

import copy
import os
import signal
import sys
import time
import types
from concurrent.futures import ThreadPoolExecutor

import brushless
import pytest
import torch
from harness import assert_compiled, run_python, torch_work
from torch.nn import functional
from torch.testing import assert_close

STEPS = 40


def start(dtype=torch.float32):
    return types.SimpleNamespace(keys=torch.arange(2 * 3 * 100 * 16).remainder(7).to(dtype).view(2, 3, 100, 16))


def grow(state, look=lambda state, step: None, axis=2):
    """Each step ends in a branch on data, as in generation."""
    step = torch.zeros((), dtype=torch.int64)
    while step < STEPS:
        state.keys = torch.cat([state.keys, state.keys.narrow(axis, 1, 1) + step], axis)
        step = step + 1
        look(state, step)
    return state.keys.sum()


def allocated_bytes(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        call()
    return sum(max(event.nbytes(), 0) for event in profile.profiler.kineto_results.events())


def describe(tensor):
    return type(tensor), tensor.stride(), tensor.is_contiguous(), tensor.untyped_storage().nbytes(), tensor._version


def assert_same(tensor, expected):
    assert type(tensor) is torch.Tensor and tensor.is_inference() == expected.is_inference()
    assert torch.equal(tensor.view(-1), expected.view(-1))
    assert expected.is_inference() or describe(tensor) == describe(expected)


@pytest.mark.parametrize(
    ("axis", "dtype", "mode"),
    [(2, torch.float32, torch.no_grad), (0, torch.bfloat16, torch.enable_grad), (3, torch.int64, torch.inference_mode)],
)
def test_a_step_costs_what_it_adds(axis, dtype, mode):
    compiled = brushless.compile(grow)
    with mode():
        expected = start(dtype)
        total = grow(expected, axis=axis)
        for _ in range(3):
            state = start(dtype)
            assert_close(compiled(state, axis=axis), total)
            assert_same(state.keys, expected.keys)
        state, other = start(dtype), start(dtype)
        cost = allocated_bytes(lambda: compiled(state, axis=axis))
        assert 0 < cost < allocated_bytes(lambda: grow(other, axis=axis)) / 3
    assert_compiled(compiled, traces=2)


@pytest.mark.parametrize(
    ("window", "mode"), [(1000, torch.no_grad), (1000, torch.inference_mode), (130, torch.no_grad)]
)
def test_a_window_costs_what_is_added_until_it_is_full(window, mode):
    def slide(state, step):
        state.keys = state.keys[:, :, -window:]
        if step == 20:
            state.middle = state.keys * 2

    compiled = brushless.compile(grow)
    with mode():
        grow(expected := start(), slide)
        for _ in range(3):
            compiled(state := start(), slide)
            assert_close(vars(state), vars(expected), check_stride=True)
            assert type(state.keys) is torch.Tensor and state.keys._is_view() == expected.keys._is_view()
            if expected.keys._is_view():
                assert_same(state.keys._base, expected.keys._base)
                assert state.keys.untyped_storage().data_ptr() == state.keys._base.data_ptr()
        state, other = start(), start()
        assert allocated_bytes(lambda: compiled(state, slide)) < allocated_bytes(lambda: grow(other, slide)) / 2
    assert_compiled(compiled)


def test_earlier_tensors_stay_their_own():
    def keep_all(state):
        kept = []
        grow(state, lambda state, step: kept.append(state.keys))
        return kept

    compiled = brushless.compile(keep_all)
    for _ in range(3):
        kept, expected = compiled(start()), keep_all(start())
        kept[20].zero_(), expected[20].zero_()
        for tensor, wanted in zip(kept, expected, strict=True):
            assert_same(tensor, wanted)
    assert_compiled(compiled)


def test_an_attribute_stays_with_its_tensor():
    def mark(state):
        step = torch.zeros(())
        while step < STEPS:
            past, step = state.keys, step + 1
            state.keys = torch.cat([past, past[:, :, :1]], 2)
            past.mark = None

    compiled = brushless.compile(mark)
    for _ in range(3):
        compiled(state := start())
        assert not vars(state.keys)


def test_two_tensors_that_grow_from_one_stay_apart():
    def fork(state):
        state.other, step = state.keys, torch.zeros(())
        while step < STEPS:
            row = step.expand(2, 3, 1, 16)
            state.keys, state.other = torch.cat([state.keys, row], 2), torch.cat([state.other, -row], 2)
            step = step + 1
            if step == 30:
                state.other = state.keys

    compiled, expected = brushless.compile(fork), start()
    fork(expected)
    for _ in range(3):
        compiled(state := start())
        assert_same(state.keys, expected.keys), assert_same(state.other, expected.other)
    assert_compiled(compiled)


@pytest.mark.parametrize("looker", ["compiled", "disabled", "extension"])
def test_code_that_looks_in_between_sees_eagers_tensor(looker):
    def inspect(state):
        seen.append((type(state.keys), state.keys.stride(), state.keys.view(-1)[-1]))
        state.keys[0].neg_()

    def inspect_from_below(state):
        with torch._C.DisableTorchFunction():
            inspect(state)

    def look(state, step):
        if step % 9 == 0:
            inner(state)

    inner = {
        "compiled": inspect,
        "disabled": brushless.disable(inspect),
        "extension": brushless.disable(inspect_from_below),
    }[looker]
    compiled, results = brushless.compile(grow), []
    for function in grow, compiled, compiled, compiled:
        seen, state = [], start()
        function(state, look)
        results.append(seen)
        assert seen == results[0]
    assert_compiled(compiled)


@pytest.mark.parametrize("use", [torch.clone, copy.deepcopy, lambda keys: torch.stack([keys])[0], lambda keys: keys[:]])
def test_another_thread_that_looks_sees_eagers_tensor(use):
    def watch():
        while not state.is_done:
            keys = state.keys
            assert type(keys) is torch.Tensor
            assert_same(use(keys).view(keys.shape).clone(), whole[:, :, : keys.shape[2]].contiguous())
            assert keys.is_contiguous()

    compiled, state = brushless.compile(grow), start()
    grow(state)
    whole = state.keys
    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            state = start()
            state.is_done = False
            watcher = pool.submit(watch)
            try:
                compiled(state)
            finally:
                state.is_done = True
            watcher.result()
            assert_same(state.keys, whole)
    assert_compiled(compiled)


def test_a_signal_handler_that_looks_sees_eagers_tensor():
    def handle(*_):
        seen.append((type(state.keys), state.keys.view(-1).clone()))

    def look(state, step):
        if step == 30:
            signal.raise_signal(signal.SIGUSR1)

    compiled, seen, previous = brushless.compile(grow), [], signal.signal(signal.SIGUSR1, handle)
    try:
        for function in grow, compiled, compiled, compiled:
            function(state := start(), look)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert seen[-1][0] is torch.Tensor
    assert_close(seen[-1][1], seen[0][1])


def test_a_handler_that_interrupts_any_step_sees_eagers_tensor():
    def handle(*_):
        seen.add(type(state.keys))

    compiled, seen, state = brushless.compile(grow), set(), start()
    compiled(start()), compiled(start())
    previous = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 3e-4, 3e-4)
    try:
        for _ in range(100):
            compiled(state := start())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert seen == {torch.Tensor}


def test_a_tensor_of_the_calls_own_keeps_its_room_beside_threads_and_plain_python():
    def serve(keys):
        state = types.SimpleNamespace(keys=keys)
        return grow(state, lambda state, step: report(step))

    report, keys = brushless.disable(lambda step: None), start().keys
    compiled = brushless.compile(serve)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        for _ in range(3):
            assert_close(compiled(keys), serve(keys))
        assert allocated_bytes(lambda: compiled(keys)) < allocated_bytes(lambda: serve(keys)) / 3


def test_a_shared_tensor_keeps_its_room_beside_a_builtin_that_cannot_reach_it():
    def look(state, step):
        time.sleep(0)

    compiled, states = brushless.compile(grow), [start() for _ in range(4)]
    compiled(states[0], look), compiled(states[1], look)
    assert allocated_bytes(lambda: compiled(states[2], look)) < allocated_bytes(lambda: grow(states[3], look)) / 3


@pytest.mark.skipif(sys.version_info < (3, 14), reason="a tensor's attributes do not lie within it")
def test_a_grown_tensor_has_no_stray_attributes():
    """It was made with room for those of another class. Python's debugging allocator shows a read past that room."""
    source = f"""
        import gc, sys, time
        sys.path[:0] = {[os.path.dirname(__file__), *sys.path]!r}
        from test_growth import brushless, grow, start

        def look(state, step):
            time.sleep(0)

        compiled, states = brushless.compile(grow), [start() for _ in range(20)]
        for state in states:
            compiled(state, look)
            print(vars(state.keys))
        gc.collect()
    """
    assert run_python(source, PYTHONMALLOC="debug") == "{}\n" * 20


def test_code_that_inspects_its_callers_gets_eagers_tensor_from_torch():
    @brushless.disable
    def report():
        keys = sys._getframe(2).f_locals["state"].keys
        seen.append((torch.stack([keys]).shape, keys.stride()))

    def serve(keys):
        return grow(types.SimpleNamespace(keys=keys), lambda state, step: step == 30 and report())

    compiled, seen = brushless.compile(serve), []
    for function in serve, compiled, compiled, compiled:
        function(start().keys)
    assert seen == seen[:1] * 4


def test_a_step_that_fails_leaves_the_past():
    def fail(state):
        step = torch.zeros(1, dtype=torch.int64)
        while step < STEPS:
            keys = torch.cat([state.keys, state.keys[:, :, :1] + 1], 2)
            step = step + 1 + torch.zeros(30, dtype=torch.int64)[step]
            state.keys = keys

    compiled, states = brushless.compile(fail), [start() for _ in range(4)]
    for function, state in zip([fail, compiled, compiled, compiled], states, strict=True):
        with pytest.raises(IndexError):
            function(state)
        assert_same(state.keys, states[0].keys)


@pytest.mark.parametrize(("dtype", "dropped"), [(torch.float32, 0), (torch.bfloat16, 0), (torch.float32, 1)])
def test_decoding_returns_eagers_cache(dtype, dropped):
    def step(query, keys, values, new):
        keys, values = torch.cat([keys, new], 2), torch.cat([values, -new], 2)
        return functional.scaled_dot_product_attention(query, keys, values, enable_gqa=True), keys, values

    compiled = brushless.compile(step, dynamic=True)
    for length in 70, 129, 400:
        arguments = [torch.randn(1, *shape, 32).to(dtype) for shape in [(6, 1), (3, length), (3, length), (3, 1)]]
        arguments[1:3] = [past[:, :, dropped:] for past in arguments[1:3]]
        assert_close(compiled(*arguments), step(*arguments), check_stride=True, atol=1e-2, rtol=0)
    assert not torch_work(compiled, *arguments)


@pytest.mark.parametrize("queries", [1, 24])
def test_a_static_cache_is_read_only_where_it_is_filled(queries):
    def step(query, cache, positions):
        cache.index_copy_(2, positions, query)
        return functional.scaled_dot_product_attention(query, cache, cache, torch.arange(512) <= positions[:, None])

    compiled, query, cache = brushless.compile(step), torch.randn(1, 2, queries, 16), torch.randn(1, 2, 512, 16)
    positions = torch.arange(70, 70 + queries)
    expected = compiled(query, cache, positions)
    cache[:, :, 128:] = torch.nan
    assert_close(compiled(query, cache, positions), expected)
