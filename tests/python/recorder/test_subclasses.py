"""Tensor subclasses that override __torch_function__ or wrap other tensors."""

import brushless
import torch
from harness import like_eager, torch_work, vector
from torch.utils._pytree import tree_map_only


class Bare(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    dispatched = []

    def __new__(cls, inner, unit):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, strides=inner.stride(), dtype=inner.dtype)

    def __init__(self, inner, unit):
        self.inner, self.unit = inner, unit

    @classmethod
    def __torch_dispatch__(cls, function, kinds, args=(), kwargs=None):
        if cls is Wrapper:
            cls.dispatched.append((str(function), brushless.is_compiling()))
        first = next(value for value in args if isinstance(value, cls))
        result = function(*tree_map_only(cls, lambda value: value.inner, args), **(kwargs or {}))
        if result is first.inner:
            return first
        return cls(result * 10 if first.unit == "tens" else result, first.unit)


@brushless.declare_pure
class Pure(Wrapper):
    def __tensor_flatten__(self):
        return ["inner"], self.unit

    @staticmethod
    def __tensor_unflatten__(parts, unit, size, stride):
        return Pure(parts["inner"], unit)


def affine(x):
    return x * 2 + 1


@like_eager(fullgraph=True)
def test_subclass_keeps_its_type(run):
    for x in (vector(), vector().as_subclass(Bare), torch.nn.Parameter(vector(), requires_grad=False)):
        run(affine, x)


@like_eager(fullgraph=True)
def test_override_sees_eagers_calls_and_can_be_turned_off(run):
    seen = run.watch([])

    class Loud(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, kinds, args=(), kwargs=None):
            seen.append(function.__name__)
            return super().__torch_function__(torch.sub if function is torch.add else function, kinds, args, kwargs)

    def work(x, plain):
        with torch._C.DisableTorchFunctionSubclass():
            quiet = torch.add(x, 1)
        return torch.add(plain, x).view(x.shape[0], 1), quiet

    run(work, vector().as_subclass(Loud), vector(start=3))


@like_eager(fullgraph=True)
def test_subclass_where_torch_asks_for_no_override(run):
    def work(x, other, count):
        x = x * 2
        x.data = other
        return torch.as_tensor(other, dtype=torch.float64), torch.full((2,), count), x[:count] + 1, torch.arange(count)

    for count in 2, 3:
        run(work, vector(), vector(start=3).as_subclass(Bare), torch.tensor(count).as_subclass(Bare))


@like_eager(fullgraph=True)
def test_an_operator_that_declines_under_an_override_or_a_mode(run):
    def work(x):
        return x * 2, x != None, x == "text", x.__add__(None) is NotImplemented  # noqa: E711

    run(work, vector().as_subclass(Bare))
    with torch.device("cpu"):
        run(work, vector())


@like_eager(fullgraph=True)
def test_metadata_and_nesting_of_a_pure_wrapper_are_guarded(run):
    for x in (Pure(vector(), "ones"), Pure(vector(), "tens"), Pure(Pure(vector(), "tens"), "ones"), vector()):
        run(affine, x)


@like_eager(fullgraph=True)
def test_pure_wrapper_is_made_and_written_inside(run):
    def work(x, state):
        state.add_(Pure(x + 1, "ones"))
        return affine(Pure(x, "tens")), state

    run(work, vector(), Pure(vector(), "ones"))


@like_eager(fullgraph=True)
def test_undeclared_wrapper_dispatches_on_every_call(run):
    Wrapper.dispatched.clear()
    run(affine, Wrapper(vector(), "tens"))
    run.notes.append([name for name, _ in Wrapper.dispatched])
    assert len(Wrapper.dispatched) == 6


def test_pure_wrapper_as_a_parameter_is_native():
    module = torch.nn.Module()
    module.scale = torch.nn.Parameter(Pure(vector(), "ones"), requires_grad=False)
    compiled = brushless.compile(lambda x: (module.scale * x).inner, fullgraph=True)
    for _ in range(3):
        module.scale.inner.add_(1)
        torch.testing.assert_close(compiled(vector()), module.scale.inner * vector())
    assert not torch_work(compiled, vector())
