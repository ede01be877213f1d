"""Backward passes through a backward pass, after create_graph=True, against eager's."""

import functools
import logging

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import compile_and_compare, computed_by_torch
from brushless._autograd import second_order
from test_gradients import derivatives, leaves, passes_left_to_torch


def test_a_gradient_penalty_is_native():
    def penalize(critic, x, weight):
        (slope,) = torch.autograd.grad(critic(x, weight), x, create_graph=True)
        return torch.autograd.grad(slope, weight, seed)

    def critic(x, weight):
        return ((x @ weight).tanh() @ weight).square().sum()

    compiled, seed = brushless.compile(critic), torch.randn(5, 4, dtype=torch.float64)
    for _ in range(2):
        inputs = leaves((5, 4), (4, 4))()
        torch.testing.assert_close(penalize(compiled, *inputs), penalize(critic, *inputs))
    assert computed_by_torch(penalize, compiled, *inputs) <= {"ones_like", "fill_"}


def test_a_second_derivative_reaches_only_what_it_does_in_eager():
    def observe(function):
        torch.manual_seed(0)
        x, y = leaves(3, 3)()
        left, right = x.exp(), y.exp()
        of_left, of_right, constant = torch.autograd.grad(function(left, right, x), (left, right, x), create_graph=True)
        of_left.sum().backward()
        of_right.sum().backward()
        return x.grad, y.grad, constant

    def function(left, right, x):
        return (left.sin() + right.sin() + x).sum()

    compiled = brushless.compile(function)
    for _ in range(2):
        torch.testing.assert_close(observe(compiled), observe(function))


def test_a_second_derivative_checks_what_it_has_saved():
    compiled = brushless.compile(lambda x: x.sin())
    for index in (0, 0, 1):
        x, seed = leaves(3, 3)()
        (slope,) = torch.autograd.grad(compiled(x), x, seed, create_graph=True)
        (x, seed)[index].detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            slope.sum().backward()


def test_second_derivatives_with_an_input_made_from_another():
    def function(x, y):
        return (x + y).sin() * x

    def outer(each):
        def call(x):
            y = x * x
            result = each(x, y)
            y.add_(1)
            return result

        return call

    compiled = compile_and_compare(function, leaves(3, 3))
    inputs = leaves(3)()
    torch.testing.assert_close(derivatives(outer(compiled), inputs, 2), derivatives(outer(function), inputs, 2))


def test_second_derivatives_pass_the_hooks_on_a_saved_result():
    def observe(each, x):
        result = each(x)
        result.register_hook(lambda gradient: gradient * 3)
        (first,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)

    compiled = compile_and_compare(lambda x: x.tanh(), leaves(3))
    (x,) = leaves(3)()
    torch.testing.assert_close(observe(compiled, x), observe(torch.tanh, x))


def test_second_derivatives_pass_the_hooks_on_a_written_view():
    def function(x):
        y = x * 2
        return y.t().sigmoid_(), y

    def observe(each):
        view, _ = each(x)
        view.register_hook(lambda gradient: gradient * 3)
        (first,) = torch.autograd.grad(view.sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)

    compiled, (x,) = compile_and_compare(function, leaves((3, 3))), leaves((3, 3))()
    torch.testing.assert_close(observe(compiled), observe(function))


@pytest.mark.skip_sanitized
def test_a_second_derivative_that_needs_constant_sizes_is_compiled_for_each(caplog, monkeypatch):
    monkeypatch.setattr(second_order, "_MOST_SIZES", 2)

    def function(images, filters):
        return F.batch_norm(F.conv1d(images, filters), None, None, training=True).tanh()

    compiled = brushless.compile(function, dynamic=True)
    compiled(*leaves((5, 2, 9), (4, 2, 3))())
    caplog.set_level(logging.INFO, "brushless")
    for batch, is_native in ((5, True), (6, True), (5, True), (7, False)):
        inputs = leaves((batch, 2, 9), (4, 2, 3))()
        torch.testing.assert_close(derivatives(compiled, inputs, 2), derivatives(function, inputs, 2))
        assert (not passes_left_to_torch(caplog)) == is_native
        assert ("convolution" not in computed_by_torch(derivatives, compiled, inputs, 2)) == is_native


@pytest.mark.skip_sanitized
@pytest.mark.parametrize(
    ("convolve", "filters"),
    [
        (functools.partial(F.conv2d, stride=2, padding=1, groups=2), (4, 2, 3, 3)),
        (functools.partial(F.conv_transpose2d, stride=2, output_padding=1), (4, 4, 2, 3)),
    ],
)
def test_the_second_derivative_of_a_convolution_serves_all_sizes(convolve, filters, monkeypatch):
    monkeypatch.setattr(second_order, "_MOST_SIZES", 0)

    def function(*inputs):
        return convolve(*inputs).tanh()

    compiled = brushless.compile(function, dynamic=True)
    for batch, order in ((5, 2), (5, 2), (6, 2), (6, 1)):
        inputs = leaves((batch, 4, batch + 4, 7), filters, (4,))()
        torch.testing.assert_close(derivatives(compiled, inputs, order), derivatives(function, inputs, order))
    for order in (1, 2):
        assert "convolution_backward" not in computed_by_torch(derivatives, compiled, inputs, order)
