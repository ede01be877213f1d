"""Sizes, strides and Python numbers that change between calls."""

import math

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import assert_call_matches
from harness import assert_compiled, like_eager, outcome, torch_work, vector


def matrix(rows, columns):
    return vector(rows * columns).view(rows, columns)


@like_eager(fullgraph=True, traces=3)
def test_changing_sizes_become_symbols(run):
    def work(x):
        rows, columns = x.shape
        return (x.sum(0) * rows).repeat(2)[1:], x.reshape(-1)[: rows + 1] + 1, rows * columns // 2, columns**0.5

    for rows in range(2, 14):
        run.once(work, matrix(rows, 3 + rows % 5))


@like_eager(fullgraph=True, traces=5)
def test_branches_hold_at_their_boundaries(run):
    def work(x):
        if len(x) >= 7:
            return x + 1
        return x + 2 if len(x) % 3 else x + 3

    for size in (9, 8, 7, 6, 5, 4, 3, 2, 7, 6, 30):
        run.once(work, vector(size))


@like_eager(fullgraph=True, traces=1)
def test_a_stride_that_is_dense_by_chance_fixes_no_size(run):
    def rotate_half(x):
        heads = x.view(1, -1, 7, 16).transpose(1, 2)
        return torch.cat([-heads[..., 8:], heads[..., :8]], -1)

    for length in (2, 5, 20):
        x = matrix(length, 112)
        brushless.mark_dynamic(x, 0)
        run.once(rotate_half, x)


@like_eager
def test_sizes_that_broadcast_vanish_or_disagree(run):
    def work(x, y):
        return (x + y).squeeze(), x.sum() * len(y)

    for sizes in ((3, 3), (4, 4), (5, 5), (5, 1), (1, 5), (5, 4), (0, 0), (0, 1), (1, 1), (2, 6), (6, 6)):
        run(work, *map(vector, sizes))


@like_eager(fullgraph=True)
def test_slices_clamp(run):
    def work(x):
        return x[:5] + 0, x[-4:] + 0, x[3:-2:2] + 0

    for size in (12, 11, 6, 5, 4, 3, 2, 40):
        run.once(work, vector(size))


@like_eager(fullgraph=True)
def test_layouts(run):
    def work(x):
        return x + 1, x.contiguous(), x.reshape(-1)

    for x in (matrix(3, 4), matrix(4, 3).T, matrix(6, 8)[::2, ::2], matrix(5, 4)[2:], vector().expand(3, 4)):
        run(work, x)


@like_eager(fullgraph=True, traces=3)
def test_changing_numbers_become_symbols(run):
    def work(x, count, rate):
        return x[:count] * (rate / 2 + 1) + count, torch.full((count,), 2.0)

    for count in range(2, 14):
        run.once(work, vector(20), count, count / 4)


@like_eager(traces=6)
def test_sizes_from_data(run):
    def work(x, limit):
        chosen = x[x < limit]
        count = (x < limit).sum().item()
        return chosen * 2, torch.nonzero(x < limit) + 1, x[:count] * count

    for limit in (4, 6, 3, 1, 2, *range(3, 14)):
        run.once(work, vector(12), torch.tensor(limit))


@like_eager
def test_size_that_overflows(run):
    def work(x, count):
        return x.expand(count, count, count, 4)[-1, -1, -1] + 1

    for count in (2, 3, 4, 2**21, 2**30, 5):
        run.once(work, vector(), count)


@pytest.mark.parametrize("dynamic, traces", [(True, 1), (None, 2), (False, 4)])
def test_dynamic_option(dynamic, traces):
    compiled = brushless.compile(lambda x: x * len(x), dynamic=dynamic)
    for size in (3, 4, 5, 6):
        torch.testing.assert_close(compiled(vector(size)), vector(size) * size)
    assert brushless.stats(compiled).traces == traces


def test_marked_dimension_needs_one_trace():
    compiled, first = brushless.compile(lambda x: x.sum(0) / len(x)), matrix(3, 4)
    brushless.mark_dynamic(first, -2)
    for x in (first, matrix(8, 4), matrix(2, 4)):
        torch.testing.assert_close(compiled(x), x.mean(0))
    assert not torch_work(compiled, matrix(50, 4))
    assert_compiled(compiled, traces=1)


def test_marking_a_missing_dimension_names_it_and_the_rank():
    error = outcome(brushless.mark_dynamic, matrix(2, 2), 5)
    assert isinstance(error, IndexError) and "dimension 5" in str(error) and "rank 2" in str(error)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "key",
    [
        lambda i: i,
        lambda i: (slice(1, None, 2), i),
        lambda i: (None, i, None, 3),
        lambda i: (2, ..., i, None),
        lambda i: (i, ..., i, i),
    ],
)
def test_an_index_that_changes_is_a_symbol(key, sign):
    def function(x, index):
        x[key(index)] = x[key(index)] * 2
        x[key(index)] += 1
        return x[key(index)]

    compiled = brushless.compile(function, fullgraph=True)
    for index in range(2, 8):
        assert_call_matches(compiled, function, lambda index=index: (torch.randn(9, 9, 9), sign * index))
    statistics = brushless.stats(compiled)
    assert (statistics.traces, statistics.host_ops) == (2, 0), brushless.explain(compiled)
    with pytest.raises(IndexError):
        compiled(torch.randn(9, 9, 9), sign * 10)


def test_the_gradient_of_an_index_that_changes():
    def function(x, index):
        result = x * 2
        result[:, index] = x[index].sin()
        return result[..., index]

    compiled = brushless.compile(function)
    x = torch.randn(9, 9, requires_grad=True)
    for index in range(-9, 9):
        ours, theirs = (torch.autograd.grad(each(x, index).square().sum(), x) for each in (compiled, function))
        torch.testing.assert_close(ours, theirs)
    assert brushless.stats(compiled).traces <= 6, brushless.explain(compiled)


FROM_SIZES = {
    "a whole window's maximum": lambda x: F.max_pool2d(x.round(), x.shape[2:]),
    "a whole row's maximum": lambda x: F.max_pool1d(x[0], x.size(3)),
    "a whole window's mean": lambda x: F.avg_pool2d(x, kernel_size=(x.size(2), x.size(3)), stride=1),
    "linspace": lambda x: x * torch.linspace(-1, 0.5, steps=x.size(3), dtype=x.dtype),
    "linspace to a size": lambda x: x * torch.linspace(0, x.size(3) - 1, x.size(3)),
    "each row's mean": lambda x: F.avg_pool2d(x, (1, x.size(3))),
    "one_hot": lambda x: F.one_hot(x.argmax(3), x.size(3)) * x,
}


@pytest.mark.parametrize("name", FROM_SIZES)
def test_arguments_that_torch_takes_as_constants_stay_symbolic(name):
    compiled = brushless.compile(FROM_SIZES[name], fullgraph=True)
    for size in range(3, 9):
        x = torch.randn(2, 2, size + 1, size, requires_grad=True)
        results = [(result, torch.autograd.grad(result.sum(), x)) for result in (compiled(x), FROM_SIZES[name](x))]
        torch.testing.assert_close(*results)
    assert_compiled(compiled, traces=2)
    assert brushless.stats(compiled).host_ops == 0


def test_other_windows_and_bad_classes_are_as_in_eager():
    for function in (
        lambda x: F.avg_pool2d(x, x.shape[2:], divisor_override=2),
        lambda x: F.avg_pool2d(x, x.shape[2:], 1, 1),
        lambda x: F.avg_pool2d(x, x.shape[2:], x.size(3) - 3),
        lambda x: F.max_pool2d(x, x.size(3)),
        lambda x: F.max_pool2d(x, (1, x.size(3)), 2),
        lambda x: F.max_pool2d(x, (x.size(2), 1)),
        lambda x: F.one_hot(x.long(), x.size(3)),
    ):
        compiled = brushless.compile(function, dynamic=True)
        for rows, columns in (4, 4), (9, 4), (3, 3), (6, 6), (7, 5), (4, 2):
            x = torch.arange(rows * columns).view(1, 1, rows, columns) % 4.0
            assert repr(outcome(compiled, x)) == repr(outcome(function, x))


@like_eager(fullgraph=True, traces=3)
def test_padding_to_a_stride_or_a_window_stays_symbolic(run):
    def work(x):
        for _ in range(4):
            size = x.size(1)
            extra = max((math.ceil(size / 2) - 1) * 2 + 3 - size, 0)
            x = F.pad(x, (extra // 2, extra - extra // 2)).unfold(1, 3, 2).amax(2)
        windows = F.pad(x, (0, (7 - x.size(1) % 7) % 7)).view(2, -1, 7)
        return windows + int(size / 3), x[:, : math.floor(x.size(1) / 2)] + 1

    for size in range(200, 500, 23):
        run.once(work, matrix(2, size))


@like_eager
def test_rounded_quotients_of_any_sign(run):
    def work(x, top, bottom):
        quotient = (len(x) + top) / bottom
        return [x.new_ones(40 + rounded(quotient)).cumsum(0) for rounded in (int, math.floor, math.ceil)]

    for size, top, bottom in (3, 2, 2), (4, 5, 3), (5, 6, 4), (6, -13, 2), (7, 2, -4), (5, -5, 3), (4, 4, 0):
        run.once(work, vector(size), top, bottom)
