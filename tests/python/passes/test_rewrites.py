"""The graph passes: what they rewrite, what they leave alone, and that the results stay eager's."""

import functools
import math

import brushless
import pytest
import torch
from bridge_helpers import peak_bytes
from harness import assert_compiled
from torch.nn import functional

BATCH, HEADS, QUERIES, KEYS, WIDTH = 2, 3, 7, 300, 8


def kernels_of(compiled, *arguments):
    """The names of the steps of one call, which must give eager's result."""
    compiled(*arguments)
    results = []
    plans = brushless._native.time_plans(lambda: results.append(compiled(*arguments)))
    torch.testing.assert_close(results[0], compiled.__wrapped__(*arguments), equal_nan=True, atol=1e-5, rtol=1e-4)
    assert_compiled(compiled)
    return [name for notes, _ in plans.values() for name, *_ in notes]


def is_attention(compiled, *arguments):
    return any(name.startswith("attention") for name in kernels_of(compiled, *arguments))


def operands(queries=QUERIES, keys=KEYS):
    """One row is wholly hidden, and one key that is always hidden has scores that are not finite."""
    torch.manual_seed(0)
    query, key, value = (torch.randn(BATCH, n, HEADS, WIDTH).transpose(1, 2) for n in (queries, keys, keys))
    hidden = torch.rand(BATCH, 1, queries, keys) < 0.3
    hidden[0, 0, 1] = hidden[..., 2] = True
    key[1, 0, 2, 0] = math.inf
    return query, key, value, hidden


def bias(hidden, fill=-math.inf):
    return torch.zeros(hidden.shape).masked_fill(hidden, fill)


def fill_in_place(scores, hidden):
    scores *= 0.5
    return scores.masked_fill_(hidden, -math.inf)


SCORES = {
    "plain": lambda scores, hidden: scores,
    "added mask": lambda scores, hidden: bias(hidden) + scores * 0.3,
    "least mask": lambda scores, hidden: scores / math.sqrt(WIDTH) + bias(hidden, torch.finfo().min),
    "filled": lambda scores, hidden: (scores / 3).masked_fill(hidden, -math.inf),
    "filled with a number": lambda scores, hidden: (100 * scores).masked_fill(hidden, -1e9),
    "filled with zero": lambda scores, hidden: scores.masked_fill(hidden, 0),
    "filled, then scaled": lambda scores, hidden: scores.masked_fill(hidden, -2) / -3,
    "filled in place": fill_in_place,
    "where": lambda scores, hidden: torch.where(~hidden, scores, -math.inf),
    "scaled by a tensor": lambda scores, hidden: scores / hidden.float().mean(),
    "a scale for each head": lambda scores, hidden: scores * torch.arange(HEADS).view(HEADS, 1, 1),
    "masked, then scaled": lambda scores, hidden: (scores + bias(hidden)) * -0.5,
    "filled with NaN": lambda scores, hidden: scores.masked_fill(hidden, math.nan),
    "two masks": lambda scores, hidden: (scores + bias(hidden, -1)).masked_fill(hidden, -9),
    "a divisor": lambda scores, hidden: 2 / scores.exp(),
    "capped": lambda scores, hidden: (scores / 5).tanh() * 5 + bias(hidden),
    "used twice": lambda scores, hidden: torch.where(scores > 0, scores, scores * 0.2),
    "a turned bias": lambda scores, hidden: scores.abs() + bias(hidden, -1).mT.contiguous().mT,
    "too long to fuse": lambda scores, hidden: functools.reduce(lambda x, _: x.tanh() * x.cos(), range(8), scores),
}
OTHER_SCORES = {
    "reordered": lambda scores, hidden: scores.flip(-1),
    "standardized": lambda scores, hidden: scores - scores.mean(-1, keepdim=True),
}


@pytest.mark.parametrize("name", SCORES | OTHER_SCORES)
def test_attention_that_is_spelt_out(name):
    finish = (SCORES | OTHER_SCORES)[name]
    compiled = brushless.compile(lambda q, k, v, hidden: finish(q @ k.mT, hidden).softmax(-1) @ v)
    assert is_attention(compiled, *operands()) == (name in SCORES)


def test_attention_at_changing_sizes_and_with_merged_heads():
    def attend(query, key, value, hidden):
        scores = torch.bmm(query.flatten(0, 1), key.flatten(0, 1).mT).unflatten(0, query.shape[:2])
        return torch.bmm((scores + bias(hidden)).flatten(0, 1).softmax(-1), value.flatten(0, 1))

    compiled = brushless.compile(attend, dynamic=True)
    for sizes in (5, 9), (11, 270), (4, 6):
        assert is_attention(compiled, *operands(*sizes))
    assert brushless.stats(compiled).traces == 1


def test_a_score_function_reads_what_was_there_before_a_write():
    def attend(query, key, value, table):
        scores = (query @ key.mT).tanh() * table[0]
        table[0] += 1
        return scores.softmax(-1) @ value

    compiled = brushless.compile(attend, dynamic=True)
    for sizes in (5, 9), (11, 270), (110, 7):
        arguments, table = operands(*sizes)[:3], torch.rand(2, *sizes)
        torch.testing.assert_close(compiled(*arguments, table.clone()), attend(*arguments, table), equal_nan=True)
    assert brushless.stats(compiled).traces == 1


def test_torchs_own_fallback_keeps_zeros_for_a_hidden_row():
    compiled = brushless.compile(lambda q, k, v, hidden: functional.scaled_dot_product_attention(q, k, v, ~hidden))
    assert is_attention(compiled, *(operand[0] for operand in operands()))


@pytest.mark.parametrize("kept", range(3))
def test_scores_that_are_used_elsewhere_stay(kept):
    def attend(query, key, value, hidden):
        stages = [query @ key.mT]
        stages.append(stages[-1] + bias(hidden))
        stages.append(stages[-1].softmax(-1))
        return stages[-1] @ value, stages[kept]

    assert not is_attention(brushless.compile(attend), *operands())


def test_softmax_over_the_queries_is_no_attention():
    assert not is_attention(brushless.compile(lambda q, k, v, _: (q @ k.mT).softmax(-2) @ v), *operands(9, 9))


def test_weights_that_backward_needs_stay():
    inputs = [torch.randn(4, 5, 8, requires_grad=True) for _ in range(3)]
    compiled = brushless.compile(lambda q, k, v: (q @ k.mT).softmax(-1) @ v)
    assert not is_attention(compiled, *inputs)
    gradients = [torch.autograd.grad(f(*inputs).square().sum(), inputs) for f in (compiled, compiled.__wrapped__)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def repeat_heads(x):
    batch, heads, length, width = x.shape
    return x[:, :, None].expand(batch, heads, 4, length, width).reshape(batch, heads * 4, length, width)


GROUPED = {
    "flag": lambda q, k, v, mask: functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True),
    "causal": lambda q, k, v, _: functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True),
    "repeated": lambda q, k, v, mask: functional.scaled_dot_product_attention(
        q, repeat_heads(k), repeat_heads(v), mask
    ),
    "spelt out": lambda q, k, v, mask: (q @ repeat_heads(k).mT + mask).softmax(-1) @ repeat_heads(v),
}


@pytest.mark.parametrize("queries, mask_heads", [(1, 1), (1, 12), (5, 1)])
@pytest.mark.parametrize("name", GROUPED)
def test_grouped_heads_are_not_copied(name, queries, mask_heads):
    shapes = (2, 12, queries, 8), (2, 3, 20, 8), (2, 3, 20, 8), (2, mask_heads, queries, 20)
    (kernel,) = kernels_of(brushless.compile(GROUPED[name]), *map(torch.randn, shapes))
    assert kernel.startswith("attention")


@pytest.mark.parametrize("dynamic, finish", [(True, torch.tanh), (False, lambda x: functional.pad(x, (1, 1)))])
def test_passes_over_chunks_hold_few_chunks(dynamic, finish):
    def normalize(chunks, table):
        total = 0
        for _ in range(3):
            total = sum((finish(chunk @ table) - total).square().mean() for chunk in chunks) / len(chunks)
        return total

    chunk_bytes = 256 * 2048 * 4
    arguments = [torch.randn(256, 4) for _ in range(24)], torch.randn(4, 2048)
    compiled = brushless.compile(normalize, dynamic=dynamic)
    kernels_of(compiled, *arguments)
    assert peak_bytes(lambda: compiled(*arguments)) < 12 * chunk_bytes


def test_a_value_that_the_program_holds_is_computed_once():
    def hold(chunks, table):
        products = [chunk @ table for chunk in chunks]
        peak = sum(product.amax() for product in products)
        return sum((product - peak).mean() for product in products)

    names = kernels_of(brushless.compile(hold), [torch.randn(256, 4) for _ in range(24)], torch.randn(4, 2048))
    assert sum(not name.startswith("loops") for name in names) == 24
