"""A check on tensor data that can only raise is a step that can fail, and no graph break."""

import math

import brushless
import pytest
import torch
from bridge_helpers import compile_and_compare, computed_by_torch, randoms
from harness import outcome, vector
from torch import distributions, nn
from torch.testing import assert_close


def asserts(x):
    if not (x.min() > -50 and x.max() < 50):
        raise AssertionError("out of range")
    return x + 1


def shows_the_data(x):
    if (x > 50).any() or x.isnan().any().item():
        raise ValueError(f"bad values: {x.tolist()}")
    return x + 1


def raises_after_else(x):
    if not bool(x.sum() > 50):
        return x + 1
    raise OverflowError(x.sum().item())


def counts(x):
    if (x > 50).sum():
        raise KeyError
    return x + 1


@pytest.mark.parametrize("function", [asserts, shows_the_data, raises_after_else, counts])
@pytest.mark.parametrize("starts", [(1, 2, 60, 3, 70, 4), (60, 1, 60, 2)])
def test_a_check_is_native_and_raises_eagers_error(function, starts):
    compiled = brushless.compile(function, fullgraph=True)
    for start in starts:
        assert repr(outcome(compiled, vector(start=start))) == repr(outcome(function, vector(start=start)))
    assert not computed_by_torch(compiled, vector())
    assert (brushless.stats(compiled).graph_breaks, brushless.stats(compiled).host_ops) == (0, 0)


def test_what_comes_before_a_failed_check_happens_once_and_what_follows_does_not():
    def function(x, total, log):
        total += x
        log.append(torch.rand(2))
        if x[0] > 50:
            raise ValueError
        total *= 2
        log.append(None)

    seen = []
    for each in brushless.compile(function, fullgraph=True), function:
        torch.manual_seed(0)
        total, log = torch.zeros(300_000), []
        errors = [type(outcome(each, torch.full_like(total, value), total, log)) for value in (1, 2, 60, 3)]
        seen.append((errors, total, log))
    assert seen[0][0] == seen[1][0]
    assert_close(seen[0][1:], seen[1][1:])


def test_a_check_that_keeps_failing_becomes_a_branch():
    def function(x):
        try:
            return asserts(x * 2)
        except AssertionError:
            pass
        return x - 1

    compiled = brushless.compile(function)
    for start in [1, 60] * 12:
        assert torch.equal(compiled(vector(start=start)), function(vector(start=start)))
    assert brushless.stats(compiled).graph_breaks > 0
    assert computed_by_torch(compiled, vector(start=60)) <= {"is_nonzero", "item", "_local_scalar_dense"}


def test_a_branch_that_can_return_either_way_is_still_a_break():
    def function(x, is_strict):
        if x.sum() > 0 and is_strict:
            raise ValueError
        return x + 1

    assert type(outcome(brushless.compile(function, fullgraph=True), vector(), False)) is brushless.Unsupported


def test_distributions_validate_natively(monkeypatch):
    # torch.compile turns validation off for the whole process.
    monkeypatch.setattr(distributions.Distribution, "_validate_args", True)

    def function(logits, scale):
        choice, amount = distributions.Categorical(logits=logits), distributions.Normal(logits, scale.exp() - 1e-3)
        return choice.log_prob(choice.sample()) + choice.entropy(), amount.log_prob(amount.rsample())

    compiled = compile_and_compare(function, randoms((3, 4), (3, 4)))
    assert {each.kind for each in brushless.explain(compiled).findings} == {"host call"}
    for bad in (torch.full((3, 4), torch.nan), torch.ones(3, 4)), (torch.ones(3, 4), torch.full((3, 4), -99.0)):
        error = outcome(compiled, *bad)
        assert type(error) is ValueError and str(error) == str(outcome(function, *bad))


@torch.no_grad()
def test_an_encoder_takes_a_causal_mask_to_stay_causal():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0), 1, enable_nested_tensor=False)
    compiled, x = brushless.compile(encoder, fullgraph=True), torch.randn(5, 2, 8)
    causal = nn.Transformer.generate_square_subsequent_mask(5)
    for mask in causal, causal, causal.T.contiguous(), causal:
        assert_close(compiled(x, mask), encoder(x, mask))
    assert not computed_by_torch(compiled, x, causal)


def test_a_multivariate_normal_validates_its_covariance_natively():
    def function(x, covariance):
        return distributions.MultivariateNormal(x, covariance).log_prob(x * 2)

    compiled, x = brushless.compile(function, fullgraph=True), vector()
    for scale in 1, 2, 3:
        assert_close(compiled(x, torch.eye(4) * scale), function(x, torch.eye(4) * scale))
    assert not computed_by_torch(compiled, x, torch.eye(4))
    for refused in torch.ones(4, 4).triu(), -torch.eye(4):
        assert repr(outcome(compiled, x, refused)) == repr(outcome(function, x, refused))


def test_the_divergence_of_two_normals_takes_any_batch():
    def function(x, y):
        first = distributions.MultivariateNormal(x, torch.eye(3) * 2)
        return distributions.kl_divergence(first, distributions.MultivariateNormal(y, torch.eye(3)))

    compiled = brushless.compile(function, fullgraph=True)
    for batch in range(4, 9):
        x, y = torch.randn(2, batch, 3), torch.randn(batch, 3)
        assert_close(compiled(x, y), function(x, y))
    assert brushless.stats(compiled).traces == 2
    assert repr(outcome(compiled, x, y[1:])) == repr(outcome(function, x, y[1:]))


def test_python_may_read_a_tensor_of_constants():
    def function(x):
        sizes = torch.tensor(x.shape)
        sizes[0] += 1
        scale = math.sqrt(sizes.sum()) if (sizes > 1).all() else 0
        return x.sum(torch.arange(1, x.dim()).tolist()) / scale, x.view(-1, sizes[1:].prod()) * sizes[0].item()

    compiled = compile_and_compare(function, randoms((2, 3, 4)))
    assert not brushless.explain(compiled).findings and not computed_by_torch(compiled, torch.ones(2, 3, 4))
    for shape in (1, 5, 2), (3, 1, 2), (4, 6, 7), (5, 2, 3):
        x = torch.randn(shape)
        assert_close(compiled(x), function(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, number: torch.zeros(4).copy_(x),
        lambda x, number: torch.tensor([number]),
        lambda x, number: torch.arange(9.0)[number : number + 1],
        lambda x, number: torch.ones(number),
        lambda x, number: torch.rand(1),
    ],
)
def test_a_tensor_that_can_differ_is_read_on_every_call(make):
    def function(x, number):
        return x * make(x, number).sum().item()

    compiled = brushless.compile(function)
    for number in range(2, 8):
        torch.manual_seed(number)
        want = function(vector(start=number), number)
        torch.manual_seed(number)
        assert_close(compiled(vector(start=number), number), want)


def test_a_buffer_that_is_a_flag_is_guarded():
    class Lazy(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("is_ready", torch.tensor([0.0]))

        def forward(self, x, resets):
            if resets:
                self.is_ready.zero_()
            if not self.is_ready:
                self.is_ready.fill_(1)
                return x * 2
            return x + 1

    model = Lazy()
    compiled = brushless.compile(model)
    for flag in 0, 1, 0, 0, 1, -0.0, torch.nan:
        model.is_ready.fill_(flag)
        assert_close(compiled(vector(), False), vector() + 1 if flag else vector() * 2)
    assert (brushless.stats(compiled).traces, brushless.stats(compiled).graph_breaks) == (2, 0)
    for _ in range(3):
        assert_close(compiled(vector(), True), vector() * 2)
