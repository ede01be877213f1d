"""Custom autograd Functions, and hooks on gradients, inside a compiled function."""

import logging

import brushless
import pytest
import torch
from bridge_helpers import computed_by_torch
from test_gradients import derivatives, leaves
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

# No gradient here is the true one, so a Function that was traced through would show.


class Reverse(Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -ctx.strength, None


class Same(Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: gradient.clamp(-0.5, 0.5))


class Product(Function):
    @staticmethod
    def forward(x, weight):
        return (x @ weight).tanh()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs, output, output > 0, None)

    @staticmethod
    def backward(ctx, gradient):
        x, weight, output, is_positive, _ = ctx.saved_tensors
        of_x, _ = ctx.needs_input_grad
        gradient = torch.where(is_positive, gradient * output, gradient)
        return gradient @ weight.t() if of_x else None, x.t() @ gradient


class Several(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.shape, ctx.rows, signs = x.shape, x.shape[0], x.sign()
        ctx.mark_non_differentiable(signs)
        return x.sum(0), signs, x.flatten() * 2, x.argmax()

    @staticmethod
    def backward(ctx, of_sums, of_signs, of_flat, of_place):
        return of_sums.expand(ctx.shape) / ctx.rows + of_flat.view(ctx.shape) + of_signs + ctx.shape.numel()


def slope(x):
    return x.sigmoid() * 3


class Helped(Function):
    forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x.sin())
    backward = staticmethod(lambda ctx, gradient: gradient * slope(ctx.saved_tensors[0]))


FUSED = {
    "a helper": lambda x, weight: Helped.apply(x @ weight),
    "a view": lambda x, weight: (Reverse.apply(x @ weight, 0.3).sin(), Reverse.apply(x, 2.0)[1]),
    "an input": lambda x, weight: Same.apply(x) @ Same.apply(weight),
    "saved tensors": lambda x, weight: (Product.apply(x.sin(), weight), Product.apply(x.detach(), weight).exp()),
    "several results": lambda x, weight: Several.apply(x)[:2] + (Several.apply(x @ weight)[2].relu_(),),
    "checkpoint": lambda x, weight: checkpoint(lambda x: Product.apply(x.cos(), weight).sin(), x, use_reentrant=False),
}


@pytest.mark.parametrize(("name", "dynamic"), [*((name, False) for name in FUSED), ("several results", True)])
def test_a_function_is_fused(name, dynamic, caplog):
    function = FUSED[name]
    compiled = brushless.compile(function, fullgraph=True, dynamic=dynamic)
    caplog.set_level(logging.INFO, "brushless")
    for rows, order in ((5, 2), (7 if dynamic else 5, 1), (5, 2), (5, 3)):
        inputs = leaves((rows, 4), (4, 4))()
        torch.testing.assert_close(derivatives(compiled, inputs, order), derivatives(function, inputs, order))
    assert not caplog.records, "torch ran a backward pass"
    assert brushless.stats(compiled).traces == 1
    assert computed_by_torch(compiled, *inputs) <= {"select"}, brushless.explain(compiled)


class Decorated(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    @torch.autograd.function.once_differentiable
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient @ weight, x.t() @ gradient


@pytest.mark.parametrize("casts", [False, True])
def test_a_function_with_torchs_decorators_is_fused(casts):
    def function(x, weight):
        with torch.autocast("cpu", enabled=casts):
            return Decorated.apply(x * 2, weight).float().square()

    compiled = brushless.compile(function)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((5, 4), (4, 4))]
    for _ in range(2):
        torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))
    assert "mm" not in computed_by_torch(derivatives, compiled, inputs, 1)
    (gradient,) = torch.autograd.grad(compiled(*inputs).sum(), inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        gradient.sum().backward()


def test_a_backward_gets_the_sum_of_both_orders():
    def function(x, weight):
        return (Same.apply(Same.apply(x @ weight).sin() * 3) * 2).exp().sum()

    def observe(each):
        torch.manual_seed(0)
        inputs = leaves((5, 4), (4, 4))()
        loss = each(*inputs)
        (slope,) = torch.autograd.grad(loss, inputs[0], create_graph=True)
        return torch.autograd.grad(loss + slope.square().sum(), inputs)

    compiled = brushless.compile(function)
    for _ in range(2):
        torch.testing.assert_close(observe(compiled), observe(function))


scale = 1.0


class ReadsGlobal(Same):
    backward = staticmethod(lambda ctx, gradient: gradient * scale)


def scaled(gradient):
    return gradient * scale


class HelperReadsGlobal(Same):
    backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, gradient: scaled(gradient)))


class Logs(Function):
    @staticmethod
    def forward(ctx, x, log):
        ctx.log = log
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        ctx.log.append(gradient.sum())
        return gradient * len(ctx.log), None


class Counts(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.count = 0
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        ctx.count += 1
        return gradient * ctx.count


class Overwrites(Same):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(3)


class Stashes(Same):
    @staticmethod
    def forward(ctx, x):
        Stashes.last = x * 2
        return Stashes.last


@pytest.mark.parametrize(
    "apply",
    [
        lambda x, log: ReadsGlobal.apply(x),
        lambda x, log: HelperReadsGlobal.apply(x),
        lambda x, log: Logs.apply(x, log),
        lambda x, log: Counts.apply(x),
        lambda x, log: Overwrites.apply(x) + x,
        lambda x, log: Stashes.apply(x) * Stashes.last,
        lambda x, log: Reverse.apply(x, log[0]),
    ],
)
def test_a_function_with_state_acts_as_in_eager(apply):
    def observe(function, step):
        global scale
        torch.manual_seed(step)
        (x,), log, scale = leaves(3)(), [step / 4], 1.0
        result = function(x, log)
        scale = step + 2.0
        return result, [torch.autograd.grad(result, x, retain_graph=True) for _ in range(2)], log

    def function(x, log):
        return apply(x.sin(), log).cos().sum()

    compiled = brushless.compile(function)
    for step in range(4):
        torch.testing.assert_close(observe(compiled, step), observe(function, step))


def test_a_returned_view_cannot_be_written():
    compiled = brushless.compile(lambda x: Same.apply(x.sin()))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="view was created inside a custom Function"):
            compiled(*leaves(3)()).mul_(2)


def test_what_a_function_saves_is_checked_and_freed():
    compiled = brushless.compile(lambda x, weight: Product.apply(x, weight))
    for _ in range(2):
        inputs = leaves((5, 4), (4, 4))()
        result = compiled(*inputs).sum()
        result.backward()
        with pytest.raises(RuntimeError, match="second time"):
            result.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            compiled(*inputs).mul_(2).sum().backward()


def hook_and_retain(x, log, strength):
    hidden = x.sin()
    row = hidden[0]
    hidden.register_hook(lambda gradient: gradient * -strength)
    hidden.register_hook(log.append)
    row.register_hook(log.append)
    hidden.retain_grad()
    return (hidden * row).sum(), hidden


def write_after_a_hook(x, log, strength):
    hidden = x.sin()
    hidden.register_hook(log.append)
    hidden.mul_(3)
    return hidden.cos().sum(), x


def remove_a_hook(x, log, strength):
    hidden = x.sin()
    handle = hidden.register_hook(log.append)
    handle.remove()
    return hidden.cos().sum(), x


@pytest.mark.parametrize("function", [hook_and_retain, write_after_a_hook, remove_a_hook])
def test_hooks_see_what_they_do_in_eager(function):
    def observe(each, strength):
        torch.manual_seed(0)
        (x,), log = leaves((3, 4))(), []
        loss, kept = each(x, log, strength)
        loss.backward(retain_graph=True)
        loss.backward()
        return x.grad, kept.grad, log

    compiled = brushless.compile(function, fullgraph=True)
    for strength in (0.1, 0.2, 0.3):
        torch.testing.assert_close(observe(compiled, strength), observe(function, strength))
    # A handle has a new number each time.
    assert brushless.stats(compiled).traces == 1 or function is remove_a_hook
