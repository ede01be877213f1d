"""A signal handler that comes while a cached call's kernels run leaves a state that eager could have left."""

import signal
import types

import brushless
import pytest
import torch
from harness import assert_compiled, torch_work
from torch.testing import assert_close

WEIGHT = torch.eye(512)
flag = None


class Deadline(Exception):
    pass


@pytest.fixture(autouse=True)
def one_thread():
    count, previous = torch.get_num_threads(), signal.getsignal(signal.SIGVTALRM)
    torch.set_num_threads(1)
    yield
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)
    torch.set_num_threads(count)


def signal_soon(handler, seconds=0.002):
    """This clock counts the process's own work, so the signal comes early in the kernels on any machine."""
    signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)


def time_out():
    raise Deadline


def long_work(x, trips=30):
    for _ in range(trips):
        x = x @ WEIGHT
    return x


def on_attribute():
    state = types.SimpleNamespace(value=None)
    return (lambda: state.value), (lambda value: setattr(state, "value", value))


def on_item():
    state = {"value": None}
    return (lambda: state["value"]), (lambda value: state.__setitem__("value", value))


def on_global():
    def write(value):
        global flag
        flag = value

    return (lambda: flag), write


def on_cell():
    held = None

    def write(value):
        nonlocal held
        held = value

    return (lambda: held), write


@pytest.mark.parametrize("place", [on_attribute, on_item, on_global, on_cell])
def test_a_flag_that_is_cleared_before_the_work_keeps_the_handlers_value(place):
    (read, write), seen = place(), []

    def serve(x):
        x = x + 1
        write(False)
        return long_work(x)

    compiled = brushless.compile(serve)
    compiled(WEIGHT)
    # The second time, the handler writes the very value that was there before the call.
    for _ in range(2):
        signal_soon(lambda: (seen.append(read()), write(True)))
        assert_close(compiled(WEIGHT), WEIGHT + 1)
        assert read() is True
    assert seen == [False, False]
    assert_compiled(compiled, traces=2)
    assert not torch_work(compiled, WEIGHT)


def test_a_handler_that_raises_keeps_its_write():
    state = types.SimpleNamespace()

    def serve(x):
        state.stop = False
        x = x + 1
        try:
            return long_work(x)
        except Deadline:
            return state.stop

    compiled = brushless.compile(serve)
    compiled(WEIGHT)
    signal_soon(lambda: (setattr(state, "stop", True), time_out()))
    assert compiled(WEIGHT) is True and state.stop
    assert_compiled(compiled)


def test_a_write_between_long_stretches_is_seen_by_a_later_handler():
    state, seen = types.SimpleNamespace(), []

    def serve(x):
        x = long_work(x, 6)
        state.stage = "second"
        return long_work(x, 60)

    def handle():
        seen.append(state.stage)
        if state.stage == "second":
            state.stage = "stopped"
        elif state.stage == "first":
            signal_soon(handle)

    compiled = brushless.compile(serve)
    compiled(WEIGHT)
    state.stage = "first"
    signal_soon(handle)
    compiled(WEIGHT)
    assert state.stage == "stopped" and len(seen) < 10
    assert_compiled(compiled, traces=2)


@pytest.mark.parametrize("counts_first", [False, True])
def test_a_counter_that_both_update_loses_no_count(counts_first):
    state, ticks = types.SimpleNamespace(count=0), []

    def serve(x):
        if counts_first:
            state.count += 1
        x = long_work(x)
        state.count += 1
        return x

    def tick():
        state.count += 100
        ticks.append(True)

    compiled = brushless.compile(serve)
    compiled(WEIGHT), compiled(WEIGHT)
    for _ in range(2):
        state.count = 0
        work = torch_work(lambda: (signal_soon(tick), compiled(WEIGHT)))
        assert state.count == 101 + counts_first
    assert len(ticks) == 2 and (counts_first or not work)


def test_what_a_handler_rebinds_is_read_as_if_it_had_come_first():
    state = types.SimpleNamespace(total=torch.zeros(()))

    def serve(x):
        state.total = long_work(x)[0, 0] + state.total

    compiled = brushless.compile(serve)
    compiled(WEIGHT)
    signal_soon(lambda: setattr(state, "total", state.total + 100))
    compiled(WEIGHT)
    assert state.total == 102
    assert_compiled(compiled)


def test_a_signal_changes_no_random_number():
    state = types.SimpleNamespace()

    def serve(x):
        state.stop = False
        x = x + torch.rand(())
        return long_work(x + torch.rand(()))

    compiled, results = brushless.compile(serve), []
    for function in compiled, serve, compiled:
        torch.manual_seed(0)
        if len(results) == 2:
            signal_soon(lambda: setattr(state, "stop", True))
        results.append((function(WEIGHT), torch.rand(())))
    assert_close(results[2], results[1])
    assert state.stop


def test_long_work_after_a_large_write_is_interrupted_inside_its_clause():
    def serve(x, cache):
        cache.add_(1)
        done = 0
        try:
            for _ in range(60):
                x, done = x @ WEIGHT, done + 1
        except Deadline:
            pass
        # A product that is not returned is never computed, and the call could end before the signal.
        return x, done

    compiled, cache = brushless.compile(serve), torch.zeros(4 << 20)
    compiled(WEIGHT, cache)
    signal_soon(time_out, 0.008)
    assert compiled(WEIGHT, cache)[1] < 30 and cache.eq(2).all()
    assert_compiled(compiled)


def test_an_optimizer_is_interrupted_between_parameters():
    parameters = [torch.ones(1 << 20, requires_grad=True) for _ in range(24)]
    gradient = torch.ones(1 << 20)
    for parameter in parameters:
        parameter.grad = gradient
    optimizer = torch.optim.Adam(parameters, lr=0.25)
    optimizer.step()
    step = brushless.compile(optimizer.step)
    step(), step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        step()
    assert max(event.cpu_memory_usage for event in profile.events()) < 1 << 20
    signal_soon(time_out)
    with pytest.raises(Deadline):
        step()
    counts = [int(optimizer.state[parameter]["step"]) for parameter in parameters]
    assert counts == sorted(counts, reverse=True) and counts[-1] == 4 and torch.is_grad_enabled()
    for parameter, count in zip(parameters, counts, strict=True):
        assert_close(parameter[::4096], torch.full((256,), 1 - count / 4), atol=1e-4, rtol=0)
    assert_compiled(step)


@pytest.mark.parametrize("reader", ["later", "handler", "locals"])
def test_a_variable_that_is_read_again_outlives_the_end_of_a_part(reader):
    def later(tensors):
        for tensor in tensors:
            value = tensor.add_(1).lgamma()
        return value

    def handler(tensors):
        try:
            for tensor in tensors:
                value = tensor.add_(1).lgamma()
            return tensors[9]
        except IndexError:
            return value

    def by_name(tensors):
        for tensor in tensors:
            value = tensor.add_(1).lgamma()  # noqa: F841
        return locals()["value"]

    function = {"later": later, "handler": handler, "locals": by_name}[reader]
    compiled, tensors = brushless.compile(function), [torch.empty(6 << 20)]
    for _ in range(2):
        tensors[0].fill_(1)
        assert compiled(tensors)[-1] == 0
    assert "signal handlers" in str(brushless.explain(compiled))
