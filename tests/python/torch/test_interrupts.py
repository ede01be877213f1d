"""The torch bridge beside signal handlers and other threads."""

import contextlib
import os
import signal
import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import brushless
import pytest
import torch
from bridge_helpers import compile_and_compare, randoms
from torch.testing import assert_close


@pytest.fixture
def on_signal():
    previous = signal.getsignal(signal.SIGVTALRM)
    yield lambda handler: signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


def time_out():
    raise RuntimeError("time is up")


@pytest.fixture
def one_thread():
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def products(x, total):
    for _ in range(40):
        x = (x @ x.T).tanh()
    total.add_(1)
    return x.sum()


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("is_backward", [False, True])
def test_a_long_plan_runs_handlers_between_its_steps(is_backward, on_signal):
    compiled, total, calls = brushless.compile(products), torch.zeros(()), []
    x = (torch.eye(512) * 9).requires_grad_(is_backward)

    def count_steps():
        with torch.autograd.profiler.profile() as profile, contextlib.suppress(RuntimeError):
            result = compiled(x, total) if is_backward else None
            # This clock counts the process's own work, so the signal comes early in the plan on any machine.
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
            result.backward() if is_backward else compiled(x, total)
        return sum(event.name.startswith("brushless::") for event in profile.function_events)

    compiled(x, total)
    if is_backward:
        compiled(x, total).backward()
    before = total.item()
    on_signal(lambda: calls.append(total.item()))
    all_steps = count_steps()
    assert calls == [before + is_backward]
    x.grad, before, version = None, total.item(), total._version
    on_signal(time_out)
    assert 0 < count_steps() < all_steps - 10
    assert (total.item() - before, total._version - version, x.grad) == (is_backward, is_backward, None)


@pytest.mark.usefixtures("one_thread")
def test_a_plan_that_has_written_a_cache_is_undone(on_signal):
    def function(x, cache):
        cache[3] = x[0]
        return products(x + cache.sum(0), torch.zeros(()))

    compiled, x, cache = brushless.compile(function), torch.eye(512) * 9, torch.zeros(9, 512)
    compiled(x, cache.clone())
    on_signal(time_out)
    with pytest.raises(RuntimeError, match="time is up"):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        compiled(x, cache)
    assert not cache.any() and cache._version == 0


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("is_in_thread", [False, True])
def test_new_data_for_an_input_does_not_free_what_a_plan_reads(is_in_thread, on_signal):
    def function(x, weight):
        # The warning is where the other thread acts.
        x = x + x[0, :1].std().isnan() if is_in_thread else x
        return products(x, torch.zeros(())) + weight.sum()

    def replace():
        storage = weakref.ref(weight.untyped_storage())
        weight.data = torch.zeros(64)
        was_kept.append(storage() is not None)

    compiled, x, weight, was_kept = brushless.compile(function), torch.eye(512) * 9, torch.ones(64), []
    with warnings.catch_warnings(action="ignore"):
        expected = compiled(x, weight)
    with warnings.catch_warnings(action="always"), ThreadPoolExecutor(1) as pool:
        if is_in_thread:
            pool.submit(int).result()
            warnings.showwarning = lambda *_: pool.submit(replace).result()
        else:
            on_signal(replace)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
        assert_close(compiled(x, weight), expected)
    assert was_kept == [True]


def test_a_handlers_exception_leaves_the_compilation_of_a_backward_pass(on_signal):
    def function(x):
        return (x * 2).sin().sum()

    def signal_inside(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "fetch":
            sys.setprofile(None)
            os.kill(os.getpid(), signal.SIGVTALRM)

    compiled, x = compile_and_compare(function, randoms(3, requires_grad=True)), torch.ones(3, requires_grad=True)
    on_signal(time_out)
    result = compiled(x)
    sys.setprofile(signal_inside)
    with pytest.raises(RuntimeError, match="time is up"):
        result.backward()
    assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(function(x), x))


@brushless.declare_pure
class Boxed(torch.Tensor):
    """Its __tensor_flatten__ stands for any Python during which another thread may run."""

    meanwhile = staticmethod(lambda: None)

    def __new__(cls, inner):
        boxed = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        boxed.inner = inner
        return boxed

    def __tensor_flatten__(self):
        Boxed.meanwhile()
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, context, sizes, strides):
        return Boxed(parts["inner"])

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return func(*[each.inner if type(each) is Boxed else each for each in args], **kwargs or {})


def test_a_guard_that_needs_python_runs_on_owned_tensors(monkeypatch):
    state, others = [torch.ones(64)], []

    def rebind():
        state[0] = None
        others.extend(torch.full((64,), 7.0) for _ in range(9))
        state[0] = torch.ones(64)

    compiled, boxed = brushless.compile(lambda boxed: state[0] * boxed), Boxed(torch.ones(64))
    compiled(boxed)
    monkeypatch.setattr(Boxed, "meanwhile", rebind)
    assert all(compiled(boxed).sum() == 64 for _ in range(5)) and others
    assert brushless.stats(compiled).traces == 1


def test_no_python_runs_between_the_check_and_the_kernels_of_a_call_with_gradients():
    compiled, seen = compile_and_compare(lambda x, y: x * y.add_(1), randoms(3, 3)), []
    x, y = torch.ones(3, requires_grad=True), torch.zeros(3)
    compiled(x, y)
    sys.setprofile(lambda frame, event, argument: event == "call" and seen.append(y._version))
    compiled(x, y)
    sys.setprofile(None)
    assert seen and set(seen) == {2}
