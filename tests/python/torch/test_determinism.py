"""Under torch.use_deterministic_algorithms, equal calls give equal bits, the one that records included."""

import copy

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import assert_call_matches, computed_by_torch, observables, tensors_of
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def deterministic():
    # The public function imports Inductor, which takes seconds.
    torch._C._set_deterministic_algorithms(True)
    yield
    torch._C._set_deterministic_algorithms(False)


def smooth(x):
    return F.layer_norm(F.gelu(x @ x.T), (len(x),)).tanh()


def views(x):
    y = smooth(x)
    return y, y[1:], y.T.detach(), y.unbind()[3]


def writes(x):
    x.detach().mul_(smooth(x).detach())
    return smooth(x)


def writes_a_row(x):
    y = smooth(x) + 1
    y[0] = y[1] * 2
    return smooth(y)


def with_a_break(x):
    y = smooth(x)
    brushless.graph_break()
    return smooth(y) * smooth(y).mean().item()


PROGRAMS = {
    "plain": smooth,
    "views": views,
    "writes": writes,
    "a row is written": writes_a_row,
    "a break": with_a_break,
    "a mask": lambda x: (y := smooth(x))[y > 0].exp(),
    "a host call": lambda x: smooth(torch.linalg.svdvals(smooth(x)) * x),
    "random numbers": lambda x: smooth(F.dropout(smooth(x)) + torch.rand(48)),
    "a checkpoint": lambda x: checkpoint(smooth, smooth(x), use_reentrant=False),
}


def outcome(function, requires_grad):
    torch.manual_seed(1)
    x = torch.randn(48, 48, requires_grad=requires_grad)
    results = tensors_of(function(x))
    facts = observables([x, *results])
    wanted = [result for result in results if result.requires_grad]
    gradients = torch.autograd.grad(sum(result.sin().sum() for result in wanted), x) if wanted else ()
    return (x, results, gradients, torch.get_rng_state()), facts


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_call_gives_the_same_bits(name, requires_grad):
    compiled = brushless.compile(PROGRAMS[name])
    (first, facts), (expected, expected_facts) = (
        outcome(compiled, requires_grad),
        outcome(PROGRAMS[name], requires_grad),
    )
    assert_close(first, expected, rtol=1e-2, atol=1e-2)
    assert facts == expected_facts
    for _ in range(2):
        assert_close(outcome(compiled, requires_grad)[0], first, rtol=0, atol=0)
    assert not {"gelu", "native_layer_norm"} & computed_by_torch(
        compiled, first[0].detach().requires_grad_(requires_grad)
    )


def test_a_stretch_that_cannot_run_again_keeps_eagers_bits():
    def function(x):
        return torch.normal(smooth(x), 1.0)

    compiled = brushless.compile(function)
    for _ in range(3):
        assert_close(outcome(compiled, True)[0], outcome(function, True)[0], rtol=0, atol=0)
    assert "deterministic mode" in str(brushless.explain(compiled))


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_split_shows_its_saved_tensors_to_a_checkpoint_once(is_inside):
    def part(x):
        return (x.exp() * x.data).sin()

    def outside(each):
        return lambda x: checkpoint(each, x + 1, use_reentrant=False)

    compiled = brushless.compile(outside(part)) if is_inside else outside(brushless.compile(part))
    for _ in range(2):
        assert_close(outcome(compiled, True)[0], outcome(outside(part), True)[0])


def test_training_is_the_same_whether_or_not_it_records():
    model = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Dropout(), nn.Linear(32, 1))

    @brushless.compile
    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    def train():
        torch.manual_seed(2)
        trained = copy.deepcopy(model)
        optimizer = torch.optim.SGD(trained.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            step(trained, optimizer, torch.randn(16, 32))
        return trained.state_dict()

    assert_close(train(), train(), rtol=0, atol=0)
    assert brushless.stats(step).uncompiled_calls == 0


def test_unwritten_memory_is_filled_and_eagers_errors_are_raised():
    def function(x, index):
        return torch.empty_like(x).isnan(), torch.empty(3, dtype=torch.int32), (x * 2).put_(index, x[:1])

    compiled = brushless.compile(function)
    torch._C._set_deterministic_algorithms(False)
    compiled(torch.ones(3), torch.tensor([1]))
    torch._C._set_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match="deterministic"):
        compiled(torch.ones(3), torch.tensor([1]))
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    for _ in range(3):
        with pytest.warns(UserWarning, match="deterministic"):
            assert_call_matches(compiled, function, lambda: (torch.ones(3), torch.tensor([1])))


def test_a_constant_tensor_sees_a_write_to_its_array():
    def function(x):
        table = torch.arange(4.0)
        table.numpy()[0] = 7
        return table + x

    compiled = brushless.compile(function)
    for _ in range(2):
        assert compiled(torch.ones(4)).tolist() == [8, 2, 3, 4]
