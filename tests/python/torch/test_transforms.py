"""The transforms of torch.func, inside a compiled call."""

import brushless
import pytest
import torch
from bridge_helpers import assert_call_matches, compile_and_compare, computed_by_torch, randoms
from harness import outcome
from torch import nn
from torch.func import functional_call, grad, grad_and_value, jacrev, jvp, vjp, vmap
from torch.testing import assert_close

LAYER = nn.Linear(4, 3)
SLOPE = 2.0


def assert_whole(compiled, *arguments):
    report = brushless.explain(compiled)
    assert {each.kind for each in report.findings} <= {"retrace"}, report
    assert not computed_by_torch(compiled, *arguments)


def gradients_of_samples(x):
    def loss(parameters, sample):
        return functional_call(LAYER, parameters, (sample,)).tanh().sum() / len(sample)

    return vmap(grad(loss), in_dims=(None, 0))({name: each.detach() for name, each in LAYER.named_parameters()}, x)


def second_derivative(x):
    return grad_and_value(lambda t: grad(lambda u: LAYER(u[None]).sin().sum())(t).square().sum())(x)


def jacobians(x):
    return vmap(jacrev(lambda row: LAYER(row).tanh()))(x)


def views_and_writes(x):
    def function(column):
        column.mul_(2)
        return column.view(1, column.size(0)), column * torch.tensor(3.0), LAYER.bias

    return vmap(function, in_dims=1, out_dims=(1, 0, 0))(x), grad(torch.sum)(x)


@pytest.mark.parametrize("function", [gradients_of_samples, second_derivative, jacobians, views_and_writes])
@torch.no_grad()
def test_a_transform_is_one_native_graph_at_any_size(function):
    compiled = brushless.compile(function, fullgraph=True)
    for seed, length in enumerate([2, 2, 5, 6, 7]):
        assert_call_matches(compiled, function, randoms((length, 4)), seed)
    # Earlier batching rules ask for constant sizes.
    if torch.__version__ >= "2.13":
        assert brushless.stats(compiled).traces == 2
        assert_whole(compiled, torch.ones(9, 4))


@torch.no_grad()
def test_a_transform_after_tensor_work_is_whole_beside_other_threads(another_thread):
    compiled, x = brushless.compile(lambda x: jacobians(x * 2), fullgraph=True), torch.randn(5, 4)
    for _ in range(2):
        assert_close(compiled(x), jacobians(x * 2))
    assert_whole(compiled, x)


def test_a_transform_has_eagers_gradient():
    compiled = brushless.compile(lambda x: jacobians(x * 2).square().sum(), fullgraph=True)
    for _ in range(3):
        x = torch.randn(5, 4, requires_grad=True)
        inputs = [x, *LAYER.parameters()]
        assert_close(
            torch.autograd.grad(compiled(x), inputs), torch.autograd.grad(jacobians(x * 2).square().sum(), inputs)
        )
    assert_whole(compiled, x)


class Rounding(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return torch.round(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return gradient * SLOPE


class CountedRounding(Rounding):
    calls = []

    @staticmethod
    def backward(ctx, gradient):
        CountedRounding.calls.append(None)
        return gradient * len(CountedRounding.calls)


def test_a_custom_backward_is_used_and_guarded(monkeypatch):
    def function(x, scale):
        return grad(lambda t: (Rounding.apply(t * 4) * t * scale).sum())(x)

    compiled = brushless.compile(function, fullgraph=True)
    for slope, scale in (2.0, 0.5), (2.0, 0.5), (2.0, 1.5), (2.0, 2.5), (3.0, 2.5):
        monkeypatch.setitem(globals(), "SLOPE", slope)
        x = torch.randn(6)
        assert_close(compiled(x, scale), function(x, scale))
    assert_whole(compiled, x, scale)


def test_a_backward_with_effects_runs_once_in_each_call():
    compiled = brushless.compile(lambda x: grad(lambda t: CountedRounding.apply(t).sum())(x) + 1, fullgraph=True)
    CountedRounding.calls.clear()
    assert [compiled(torch.ones(1)).item() for _ in range(4)] == [2, 3, 4, 5]


WITHOUT_NATIVE_FORM = [
    lambda x: vmap(lambda row: row + torch.rand(3), randomness="different")(x),
    lambda x: grad(lambda t: (t * t.max().item()).sum())(x),
    lambda x: vjp(torch.sin, x)[1](x)[0],
    lambda x: jvp(torch.sin, (x,), (x,))[1],
]


@pytest.mark.parametrize("transformed", WITHOUT_NATIVE_FORM)
def test_otherwise_torch_runs_the_whole_transform_between_two_segments(transformed):
    def function(x):
        return transformed(LAYER(x)) + 1

    compiled = brushless.compile(function, fullgraph=True)
    for seed in range(5):
        assert_call_matches(compiled, function, randoms((2, 4)), seed)
    assert brushless.stats(compiled).traces <= 2 and "addmm" not in computed_by_torch(compiled, torch.ones(2, 4))


def test_errors_are_eagers_and_leave_no_level_active():
    def function(x, position):
        return vmap(lambda row: grad(lambda t: t[position].sum())(row))(x)

    compiled = compile_and_compare(function, lambda: (torch.randn(2, 4), torch.tensor([1])))
    for arguments in (torch.ones(2, 4), torch.tensor([9])), (torch.ones(()), torch.tensor([1])):
        assert repr(outcome(compiled, *arguments)) == repr(outcome(function, *arguments))
        assert not torch._C._are_functorch_transforms_active()
    with torch.autograd.graph.save_on_cpu():
        assert "saved tensor hooks" in str(outcome(compiled, torch.ones(2, 4), torch.tensor([1])))
