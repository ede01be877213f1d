"""A check on tensor data that can only raise is a step that can fail, and no graph break."""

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
