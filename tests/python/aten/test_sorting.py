"""Sorts and selections against eager, whose order among equal elements depends on each step of its algorithm."""

import brushless
import pytest
import torch
from harness import assert_compiled, torch_work

NAN, INF = float("nan"), float("inf")


def rows(length, dtype=torch.float32):
    """Distinct, tied, constant, ordered, masked and awkward elements, and an order that makes quicksort give up."""
    ramp = torch.arange(length, dtype=torch.float32)
    awkward = torch.tensor([NAN, -NAN, INF, -INF, 0.0, -0.0, 1e-45, 1.0, -1.0])
    kinds = [torch.randn(length) * 50, torch.randint(-2, 3, (length,)), torch.randint(0, length // 4 + 1, (length,))]
    kinds += [ramp * 0, ramp // 3, -ramp, torch.minimum(ramp, length - ramp), adversary(length), -adversary(length)]
    if dtype.is_floating_point:
        kinds += [awkward[torch.randint(0, len(awkward), (length,))], kinds[0].masked_fill(kinds[0] < 80, -INF)]
    return torch.stack([kind.to(dtype) for kind in kinds])


def adversary(length):
    """Each median of three is among the least that are left, so partitions run out and heaps take over."""
    items, values, given = list(range(length)), [None] * length, 0
    for first in range(0, length - 4, 2):
        middle = first + (length - first) // 2
        values[items[first + 1]], values[items[middle]] = given, given + 1
        items[first], items[middle] = items[middle], items[first]
        given += 2
        if given > 60:
            break
    return torch.tensor([100 + index % 7 if value is None else value for index, value in enumerate(values)])


def assert_same_bits(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == wanted.dtype and result.stride() == wanted.stride()
        torch.testing.assert_close(result, wanted, rtol=0, atol=0, equal_nan=True)


def sorts(x, k):
    return (
        *x.sort(),
        *x.sort(descending=True),
        x.argsort(stable=True, descending=True),
        *x.topk(k),
        *x.topk(k, largest=False, sorted=False),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8])
def test_ties_and_nans_are_in_eagers_order_at_any_length(dtype):
    compiled = brushless.compile(sorts, fullgraph=True, dynamic=True)
    for length, k in (40, 3), (41, 4), (5, 5), (16, 2), (17, 16), (127, 2), (128, 2), (700, 10), (700, 300), (3000, 46):
        x = rows(length, dtype)
        assert_same_bits(compiled(x, k), sorts(x, k))
    assert_compiled(compiled, traces=2)
    assert not torch_work(compiled, x, k)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.t().sort(0),
        lambda x: x.t().contiguous().topk(5, 0),
        lambda x: x.view(-1, 4, 25)[:, ::2].topk(1, largest=False),
        lambda x: x[:, :1].expand(-1, 50).sort(),
        lambda x: (x > 0).sort(),
        lambda x: x.int()[1].sort(),
        lambda x: (*x[0, 0].topk(1), *x[0, 0].sort(), *x[:, :1].topk(1), *x.topk(0), *x[:0].topk(2)),
        lambda x: torch.topk(x, 3, out=(x.new_empty(len(x), 3), x.new_empty(len(x), 3, dtype=torch.int64))),
    ],
)
def test_other_axes_layouts_and_sizes(function):
    compiled = brushless.compile(function, fullgraph=True)
    for _ in range(2):
        x = rows(100)
        assert_same_bits(compiled(x), function(x))
    assert not torch_work(compiled, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_medians(dtype):
    def medians(x):
        return *x.median(1), *x.median(0, keepdim=True), x.median(), x[:3].median()

    compiled = brushless.compile(medians, fullgraph=True, dynamic=True)
    for length in 40, 7, 501:
        x = rows(length, dtype)
        assert_same_bits(compiled(x), medians(x))
    assert not torch_work(compiled, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_membership_among_many_candidates(dtype):
    def find(x):
        numbers = torch.arange(x.shape[1] // 2)
        return torch.isin(x, x[-1]), torch.isin(x[0], x[1:3], invert=True), torch.isin(numbers, x[0].long())

    compiled = brushless.compile(find, fullgraph=True, dynamic=True)
    for length in 70, 127, 200:
        x = rows(length, dtype)[:-1]
        assert_same_bits(compiled(x), find(x))
    assert_compiled(compiled, traces=1)
    assert not torch_work(compiled, x)


def test_a_count_that_is_out_of_range_raises_as_in_eager():
    compiled = brushless.compile(lambda x, k: x.topk(k).indices)
    x = torch.randn(9)
    for k in 2, 3, 9, 0, 1:
        assert torch.equal(compiled(x, k), x.topk(k).indices)
    for k in 10, -1:
        with pytest.raises(RuntimeError, match="out of range"):
            compiled(x, k)


def test_a_long_vector_of_integers_keeps_eagers_order():
    compiled = brushless.compile(lambda x: x.sort().indices, dynamic=True)
    for length in 100, 32767, 32768, 32768:
        x = torch.randint(0, 9, (length,))
        assert torch.equal(compiled(x), x.sort().indices)


def test_gradients_reach_the_chosen_elements():
    def step(x):
        return torch.autograd.grad((x.topk(3).values * 2).sum() + x.sort().values[:, 5].sum(), x)

    compiled = brushless.compile(step)
    for _ in range(3):
        x = torch.randint(0, 5, (3, 40)).float().requires_grad_()
        assert_same_bits(compiled(x), step(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("bins, least, most", [(8, 0, 7), (60, 0, 59), (7, -0.3, 1.1), (1, 2, 3)])
def test_histograms_put_the_edges_where_eager_does(dtype, bins, least, most):
    compiled = brushless.compile(lambda x: x.histc(bins, least, most), fullgraph=True)
    edges = torch.linspace(least, most, bins + 1, dtype=dtype)
    x = torch.cat([edges, edges.nextafter(edges - 1), edges.nextafter(edges + 1), edges.round(), edges * INF])
    for _ in range(2):
        assert torch.equal(compiled(x), x.histc(bins, least, most))
    assert not torch_work(compiled, x)
