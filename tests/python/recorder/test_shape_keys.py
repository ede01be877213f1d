"""Sizes stay symbolic through caches, dicts and sets that they are keys of."""

import collections
import functools

import brushless
import pytest
import torch
from bridge_helpers import computed_by_torch
from harness import outcome
from torch.testing import assert_close

LENGTHS = [*range(3, 25), *range(24, 2, -1)]


def with_function_cache(typed=False):
    @functools.lru_cache(maxsize=16, typed=typed)
    def noise(shape, dtype):
        return torch.randn(shape, dtype=dtype)

    return lambda x: x + noise(tuple(x.shape) if typed else x.shape, dtype=x.dtype), noise.cache_info


def with_dict():
    table = {}

    def noise(key):
        if key not in table:
            table[key] = torch.randn(key[0])
        return table[key]

    return lambda x: x + noise((x.shape[1], "a")) + noise((x.shape[1] // 2, "a")).sum(), lambda: list(table)


def with_set_and_order():
    seen, recent = set(), collections.OrderedDict()

    def function(x):
        is_new = x.shape not in seen
        if is_new:
            seen.add(x.shape)
        recent[x.shape] = None
        recent.move_to_end(x.shape)
        return x + is_new

    return function, lambda: (sorted(seen), repr(recent))


@pytest.mark.parametrize(
    "make", [with_function_cache, lambda: with_function_cache(True), with_dict, with_set_and_order]
)
def test_a_cache_is_filled_and_read_as_in_eager_from_a_few_traces(make):
    (function, state), (plain, plain_state) = make(), make()
    compiled = brushless.compile(function, fullgraph=True)
    for length in LENGTHS:
        results = []
        for each in compiled, plain:
            torch.manual_seed(length)
            results.append(each(torch.ones(2, length)))
        assert_close(*results)
        assert state() == plain_state()
    assert brushless.stats(compiled).traces <= 8, brushless.explain(compiled)
    assert not computed_by_torch(compiled, torch.ones(2, 3))


def test_einops_takes_any_length_from_two_traces():
    einops = pytest.importorskip("einops")

    def function(x):
        pairs = einops.rearrange(x, "batch (time two) -> batch two time", two=2).softmax(-1)
        return x + einops.repeat(einops.reduce(pairs, "batch two time -> batch", "max"), "b -> b t", t=x.shape[1])

    function(torch.ones(2, 2))
    compiled = brushless.compile(function, fullgraph=True)
    for length in range(4, 44, 2):
        x = torch.randn(2, length)
        assert_close(compiled(x), function(x))
    report = brushless.explain(compiled)
    assert report.stats.traces == 2 and {each.kind for each in report.findings} == {"retrace"}, report
    assert repr(outcome(compiled, torch.ones(2, 7))) == repr(outcome(function, torch.ones(2, 7)))
