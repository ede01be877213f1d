"""Torch function modes and the other thread-local state."""

import contextlib
import threading

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, torch_work, vector
from torch._C import (
    _get_function_stack_at,
    _len_torch_function_stack,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class Witness(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        self.seen.append((function.__name__, len(kinds), len(args), sorted(kwargs or ()), _len_torch_function_stack()))
        return function(*args, **(kwargs or {}))


class Bias(TorchFunctionMode):
    """Adds to the result of every negation."""

    def __init__(self, amount):
        self.amount = amount

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * 2 + self.amount if function is torch.neg else result


class Awkward(TorchFunctionMode):
    def __init__(self, action):
        self.action = action

    def __torch_function__(self, function, kinds, args=(), kwargs=None):
        if function is torch.neg and self.action() is NotImplemented:
            return NotImplemented
        return function(*args, **(kwargs or {}))


def negate(x):
    return torch.neg(x + 1)


@like_eager(fullgraph=True)
def test_mode_sees_what_eager_shows_it(run):
    def work(x):
        y = torch.nn.functional.relu(2 - x.view(2, 2).T, inplace=False)
        y[0] = x.shape[0]
        return torch.cat([y, torch.ones(1, 2)], dim=0).sum(dim=1), len(y), y.dtype, x**2

    x = vector()
    with Witness():
        run(work, x)


@like_eager(fullgraph=True)
def test_mode_sees_changes_of_grad_mode(run):
    def work(x):
        with torch.no_grad():
            return x + 1

    x = vector()
    with Witness():
        run(work, x)


@like_eager(fullgraph=True)
def test_entry_stack_is_guarded(run):
    x, first = vector(), Bias(1)
    for modes in ([], [first], [Bias(5)], [first, Bias(3)], [Bias(3), first], [Witness()], [], [first, first]):
        with contextlib.ExitStack() as stack:
            for mode in modes:
                stack.enter_context(mode)
            run(negate, x)


@like_eager(fullgraph=True)
def test_modes_entered_inside(run):
    outer = Bias(1)

    def work(x):
        with outer, Witness() as witness:
            y = negate(x)
        return negate(y), witness.seen

    for amount in (1, 2, 3):
        outer.amount = amount
        run(work, vector())


@like_eager(fullgraph=True, traces=4)
def test_pushes_and_pops_outlive_the_call(run):
    def push(x, amount):
        _push_on_torch_function_stack(Bias(amount))
        return negate(x), _get_function_stack_at(0).amount

    def pop(x):
        return _pop_torch_function_stack(), negate(x), _len_torch_function_stack()

    x = vector()
    for amount in range(1, 6):
        for function, args in [(push, (x, amount)), (push, (x, -amount)), (pop, (x,)), (pop, (x,))]:
            run.once(function, *args)


@like_eager
def test_popping_an_empty_stack(run):
    def pop_twice():
        _push_on_torch_function_stack(Bias(1))
        _pop_torch_function_stack()
        _pop_torch_function_stack()

    assert isinstance(run(pop_twice), RuntimeError)


@like_eager(expect=["graph break"])
def test_handler_raises_refuses_or_breaks(run):
    def inside(x, action):
        with Bias(1), Awkward(action):
            return negate(x)

    x = vector()
    for action in (lambda: 1 // 0, lambda: NotImplemented, lambda: brushless.graph_break()):
        run(inside, x, action)
        with Awkward(action):
            run(negate, x)


@like_eager(expect=["graph break"])
def test_break_in_a_block_enters_and_exits_once(run):
    steps = run.watch([])

    class Announced(Bias):
        def __enter__(self):
            steps.append("enter")
            return super().__enter__()

        def __exit__(self, *error):
            steps.append("exit")
            return super().__exit__(*error)

    @brushless.disable
    def outside(x):
        return negate(x), _len_torch_function_stack()

    def work(x):
        with Announced(2):
            y, depth = outside(negate(x))
            return negate(y), depth

    run(work, vector())


@like_eager
def test_failed_step_keeps_the_earlier_pushes_only(run):
    def work(x, index):
        _push_on_torch_function_stack(Bias(1))
        y = x[index]
        _push_on_torch_function_stack(Bias(2))
        return y

    for index in (0, 1, 2, 9, 3):
        run.once(work, vector(), torch.tensor([index]))
        while _len_torch_function_stack():
            _pop_torch_function_stack()


@like_eager(fullgraph=True)
def test_handling_can_be_turned_off(run):
    def work(x):
        with torch._C.DisableTorchFunction():
            y = negate(x)
        return negate(y)

    x = vector()
    with Bias(1):
        run(work, x)
        with torch._C.DisableTorchFunction():
            run(work, x)


@like_eager
def test_default_device(run):
    def make():
        return torch.ones(2).device.type

    def in_block():
        with torch.device("meta"):
            return make()

    def set_default(name):
        torch.set_default_device(name)
        return make()

    try:
        run(make)
        run(in_block)
        for name in ("meta", "cpu", None):
            run(set_default, name)
            run(make)
    finally:
        torch.set_default_device(None)


@like_eager(fullgraph=True)
def test_grad_mode_autocast_and_default_dtype(run):
    def work(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = x @ x
        y = x @ x + torch.ones(1)
        return low, y, torch.is_grad_enabled(), y.is_inference()

    x = vector().view(2, 2)
    for context in (contextlib.nullcontext(), torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with context:
            run(work, x)
    torch.set_default_dtype(torch.float64)
    try:
        run(work, x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_rewriting_mode_is_native_and_belongs_to_its_thread():
    compiled, x, elsewhere = brushless.compile(negate, fullgraph=True), vector(), []
    with Bias(3):
        results = [compiled(x) for _ in range(2)]
        assert not torch_work(compiled, x)
        thread = threading.Thread(target=lambda: elsewhere.append(compiled(x)))
        thread.start()
        thread.join()
    torch.testing.assert_close(results + elsewhere, [negate(x) * 2 + 3] * 2 + [negate(x)])
    assert_compiled(compiled, traces=2)


def test_refusal_leaves_the_callers_stack():
    def work(x):
        with Bias(2):
            brushless.graph_break()

    with Bias(1) as mode:
        with pytest.raises(brushless.Unsupported):
            brushless.compile(work, fullgraph=True)(vector())
        assert torch.overrides._get_current_function_mode_stack() == [mode]


def test_dispatch_mode_and_vmap_run_uncompiled():
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, function, kinds, args=(), kwargs=None):
            self.count += 1
            return function(*args, **(kwargs or {}))

    compiled, x = brushless.compile(negate), vector()
    compiled(x)
    with Counter() as counter:
        compiled(x)
    assert counter.count == 2
    torch.testing.assert_close(torch.vmap(compiled)(x.view(1, 4)), negate(x).view(1, 4))
    assert brushless.stats(compiled).uncompiled_calls == 2
