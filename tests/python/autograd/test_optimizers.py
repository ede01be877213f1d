"""Whole training steps, with the optimizer inside the compiled function."""

import copy

import brushless
import pytest
import torch
from bridge_helpers import computed_by_torch
from torch import optim

OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, lr=0.05),
    "momentum": lambda parameters: optim.SGD(parameters, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.1),
    "adamw": lambda parameters: optim.AdamW(parameters, lr=0.05),
    "amsgrad": lambda parameters: optim.Adam(parameters, lr=0.05, amsgrad=True),
    "foreach": lambda parameters: optim.AdamW(parameters, lr=0.05, foreach=True),
    "nadam": lambda parameters: optim.NAdam(parameters, lr=0.05, weight_decay=0.1),
    "foreach nadam": lambda parameters: optim.NAdam(parameters, lr=0.05, foreach=True),
    "adafactor": lambda parameters: optim.Adafactor(parameters, lr=0.4, weight_decay=0.1, maximize=True, d=1.1),
    "foreach adafactor": lambda parameters: optim.Adafactor(parameters, lr=0.05, eps=(1e-3, 0.2), foreach=True),
    "fused adamw": lambda parameters: optim.AdamW(parameters, lr=0.05, fused=True),
    "fused amsgrad": lambda parameters: optim.Adam(
        parameters, lr=0.05, weight_decay=0.1, amsgrad=True, maximize=True, fused=True
    ),
    "fused sgd": lambda parameters: optim.SGD(parameters, lr=0.05, momentum=0.9, dampening=0.2, fused=True),
    "fused nesterov": lambda parameters: optim.SGD(
        parameters, lr=0.05, momentum=0.9, nesterov=True, weight_decay=0.1, fused=True
    ),
    "fused adagrad": lambda parameters: optim.Adagrad(parameters, lr=0.05, lr_decay=0.1, weight_decay=0.1, fused=True),
}


def make_model():
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)).double()


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_whole_step_follows_eager_and_a_schedule_causes_no_retrace(name):
    def train(model, wrap):
        optimizer = OPTIMIZERS[name](model.parameters())
        schedule = optim.lr_scheduler.StepLR(optimizer, 5, 0.5)

        @wrap
        def step(x):
            optimizer.zero_grad()
            model(x).sin().mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        torch.manual_seed(1)
        for _ in range(20):
            step(torch.randn(3, 8, dtype=torch.float64))
            schedule.step()
        return step, (model.state_dict(), optimizer.state_dict()["state"])

    model = make_model()
    step, ours = train(copy.deepcopy(model), brushless.compile(fullgraph=True))
    torch.testing.assert_close(ours, train(model, lambda function: function)[1])
    # The first step finds no gradients and no state, so it is another program.
    assert (brushless.stats(step).traces, brushless.stats(step).uncompiled_calls) == (2, 0)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_update_is_a_few_kernels_for_each_parameter(name):
    model = make_model()
    model(torch.randn(3, 8, dtype=torch.float64)).sum().backward()
    optimizer = OPTIMIZERS[name](model.parameters())
    optimizer.step()
    step = brushless.compile(optimizer.step, fullgraph=True)
    step()
    assert not computed_by_torch(step)
    statistics = brushless.stats(step)
    assert (statistics.traces, statistics.host_ops) == (1, 0)
    assert 0 < statistics.kernels <= (10 if "adafactor" in name else 5 if "nadam" in name else 3) * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["fused amsgrad", "fused nesterov", "fused adagrad", "adafactor"])
def test_a_restated_step_in_fewer_bits_and_another_layout(name, dtype):
    def train(wrap):
        torch.manual_seed(0)
        weight = torch.randn(4, 3, 2, 5).to(dtype, memory_format=torch.channels_last)
        optimizer = OPTIMIZERS[name]([weight])
        step = wrap(optimizer.step)
        for _ in range(3):
            weight.grad = torch.randn_like(weight)
            step()
        return step, (weight, weight.grad, optimizer.state_dict()["state"])

    step, ours = train(brushless.compile)
    tolerance = {"rtol": 0.02, "atol": 0.02} if dtype == torch.bfloat16 else {}
    # In bfloat16, torch's fused SGD leaves part of its state uninitialized.
    is_left_to_torch = (name, dtype) == ("fused nesterov", torch.bfloat16)
    count = 2 if is_left_to_torch else 3
    torch.testing.assert_close(ours[:count], train(lambda step: step)[1][:count], **tolerance)
    assert bool(computed_by_torch(step)) == is_left_to_torch


def test_a_counter_is_read_without_a_split():
    def function(counter, x):
        counter += 1
        count = counter.item()
        return x * 0.5**count if count < 4 else -x, count

    compiled = brushless.compile(function, fullgraph=True)
    ours, theirs, x = torch.zeros(()), torch.zeros(()), torch.randn(3)
    # At 2 ** 24, adding one changes nothing.
    for start in (None, None, None, None, None, 2.0**24, -3.5, float("nan")):
        if start is not None:
            ours.fill_(start), theirs.fill_(start)
        torch.testing.assert_close((compiled(ours, x), ours), (function(theirs, x), theirs), equal_nan=True)
    assert (brushless.stats(compiled).traces, brushless.stats(compiled).host_ops) == (2, 0)
    for counter in (torch.zeros(1, dtype=torch.int64), torch.zeros((), dtype=torch.bfloat16)):
        torch.testing.assert_close(compiled(counter.clone(), x), function(counter, x))


def test_gradients_of_several_dtypes_are_clipped():
    def clipped(clip):
        parameters = [torch.nn.Parameter(torch.ones(2, dtype=dtype)) for dtype in (torch.float32, torch.float64)]
        for parameter in parameters:
            parameter.grad = parameter.detach() * 3
        return clip(parameters, 1.0), [parameter.grad for parameter in parameters]

    compiled = brushless.compile(torch.nn.utils.clip_grad_norm_)
    for _ in range(2):
        torch.testing.assert_close(clipped(compiled), clipped(torch.nn.utils.clip_grad_norm_))
