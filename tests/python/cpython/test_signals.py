"""The exception of a signal handler reaches the program where eager's would."""

import _thread
import contextlib
import ctypes
import random
import signal
import sys
import threading
import time

import brushless
import pytest
import torch
from harness import assert_compiled, code_run_by_cpython, vector
from torch import nn

WEIGHT = torch.eye(384)


class Deadline(ValueError):
    """Of a class that the compiler's own calls raise too."""


def repeat(call, until):
    """In a frame of its own: CPython 3.13 leaves a loop's closing jump out of the `with` block around it."""
    while not until():
        call()


@pytest.fixture
def fired():
    """SIGALRM raises Deadline, and is noted in the list."""
    signals = []

    def handle(*_):
        signals.append(True)
        raise Deadline

    previous = signal.signal(signal.SIGALRM, handle)
    yield signals
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("records", [False, True])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_no_exception_is_lost(fired, records, requires_grad):
    model = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.1), nn.Tanh(), nn.Linear(16, 4)).requires_grad_(requires_grad)
    cached, x, dice = brushless.compile(model, dynamic=True), torch.randn(4, 16), random.Random(0)
    cached(x)
    for _ in range(40):
        fired.clear()
        with pytest.raises(Deadline):
            signal.setitimer(signal.ITIMER_REAL, dice.uniform(0.0002, 0.004))
            repeat(lambda: (brushless.compile(model, dynamic=True) if records else cached)(x), until=lambda: fired)
    assert_compiled(cached, traces=1)


def long_work(x):
    for _ in range(100):
        x = (x @ WEIGHT).tanh()
    return x


@contextlib.contextmanager
def signal_in_the_kernels():
    """The sender cannot run before the call gives up the GIL."""
    started, interval = threading.Event(), sys.getswitchinterval()
    sender = threading.Thread(target=lambda: (started.wait(), _thread.interrupt_main(signal.SIGALRM)))
    sys.setswitchinterval(100)
    try:
        sender.start()
        started.set()
        yield
    finally:
        sys.setswitchinterval(interval)
        sender.join()


def test_except_clause_inside_the_call_gets_the_exception(fired):
    steps = []

    def guarded(x):
        steps.append("begun")
        x = x + 1
        try:
            x = long_work(x)
            steps.append("finished")
        except Deadline:
            return x[0, 0]
        return x

    compiled = brushless.compile(guarded)
    compiled(WEIGHT)
    steps.clear()
    with signal_in_the_kernels():
        assert compiled(WEIGHT) == 2
    assert steps == ["begun"] and fired
    assert_compiled(compiled, traces=2)


@pytest.mark.parametrize("kind", ["draw", "write"])
def test_except_clause_gets_the_exception_after_other_effects(fired, kind):
    calls = torch.zeros(())

    def guarded(x):
        x = x + (torch.rand(()) if kind == "draw" else calls.add_(1))
        try:
            return long_work(x)
        except Deadline:
            return None

    compiled = brushless.compile(guarded)
    compiled(WEIGHT)
    with signal_in_the_kernels():
        assert compiled(WEIGHT) is None
    assert calls == (2 if kind == "write" else 0)
    assert_compiled(compiled, traces=2)


def test_context_manager_inside_the_call_gets_the_exception(fired):
    def guarded(x):
        with contextlib.suppress(Deadline):
            return long_work(x)
        return None

    compiled = brushless.compile(guarded)
    compiled(WEIGHT)
    with signal_in_the_kernels():
        assert compiled(WEIGHT) is None
    assert_compiled(compiled, traces=2)


def test_lock_is_released_whenever_the_signal_comes(fired):
    lock, dice = threading.Lock(), random.Random(0)

    def locked(x):
        with lock:
            return x * 2

    compiled, x = brushless.compile(locked), vector()
    compiled(x)
    for _ in range(300):
        with pytest.raises(Deadline):
            signal.setitimer(signal.ITIMER_REAL, dice.uniform(0.0001, 0.0003))
            repeat(lambda: compiled(x), until=lambda: False)
        # From 3.14 on, CPython itself can be interrupted between `__enter__` and the block.
        assert not lock.locked() or sys.version_info >= (3, 14)
        if lock.locked():
            lock.release()
    assert_compiled(compiled)


def test_disabled_code_takes_signals_and_may_install_handlers(fired):
    @brushless.disable
    def spin():
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        for _ in range(10**8):
            pass

    compiled = brushless.compile(lambda x: (x * 2, spin()))
    for _ in range(3):
        with pytest.raises(Deadline) as caught:
            compiled(vector())
        assert caught.traceback[-2].name == "spin"


@pytest.mark.parametrize("error", [SystemExit, Deadline])
def test_exception_sent_by_another_thread_is_not_lost(error):
    model, x = nn.Sequential(*(nn.Linear(8, 8) for _ in range(30))), torch.ones(8)
    brushless.compile(model)(x)
    target = ctypes.c_ulong(threading.get_ident())

    def send(gate, seconds):
        with gate:
            time.sleep(seconds)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(error))

    for delay in range(10):
        # On a busy machine, the exception could otherwise arrive inside Thread.start, which mishandles it.
        gate = threading.Lock()
        gate.acquire()
        sender = threading.Thread(target=send, args=(gate, 0.001 + delay / 2000))
        sender.start()
        with pytest.raises(error):
            gate.release()
            repeat(lambda: brushless.compile(model, dynamic=True)(x), until=lambda thread=sender: not thread.is_alive())
        sender.join()


def test_held_signal_does_not_stall_a_profiled_call():
    class Noisy:
        def __del__(self):
            pass

    compiled = brushless.compile(lambda x: (Noisy() is None, x * 2))
    with code_run_by_cpython(set()):
        for _ in range(3):
            compiled(vector())
    assert_compiled(compiled)
