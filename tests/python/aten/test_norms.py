"""Norm layers and variances are as accurate as eager's where the mean is large beside the deviation."""

import brushless
import pytest
import torch
import torch.nn.functional as F

EPSILON = 1e-12
# Each takes a [batch, 6, length] input and a weight for each channel.
NORMS = {
    "layer": lambda x, weight: F.layer_norm(x, x.shape[1:], weight[:, None].expand(x.shape[1:]), eps=EPSILON),
    "group": lambda x, weight: F.group_norm(x, 2, weight, eps=EPSILON),
    # A convolution puts the channels last.
    "group_of_last_channels": lambda x, weight: F.group_norm(
        F.conv1d(x, torch.eye(6, dtype=x.dtype)[..., None]), 2, weight, eps=EPSILON
    ),
    # With a length that divides into runs.
    "group_of_last_channels_in_runs": lambda x, weight: NORMS["group_of_last_channels"](x[..., 1:], weight),
    "instance": lambda x, weight: F.instance_norm(x, weight=weight, eps=EPSILON),
    "batch": lambda x, weight: F.batch_norm(x, None, None, weight, training=True, eps=EPSILON),
    "strided_batch": lambda x, weight: F.batch_norm(x[..., 1:], None, None, weight, training=True, eps=EPSILON),
    "rms": lambda x, weight: F.rms_norm(x, x.shape[2:], eps=EPSILON) * weight[:, None],
    "var": lambda x, weight: x.var(2) * weight,
    "std": lambda x, weight: x.std((0, 2)) * weight,
    "var_mean": lambda x, weight: (x - torch.var_mean(x, 2, keepdim=True)[1]) * weight[:, None],
}
# An offset, and the deviation around it.
LEVELS = {
    torch.float16: [(0.7, 0), (1013, 0), (1013, 4)],
    torch.bfloat16: [(0.7, 0), (101325.3, 0), (1013, 16)],
    torch.float32: [(0.7, 0), (101325.3, 0), (-3.3e15, 0), (1e30, 0), (1e36, 0), (101325.3, 0.1), (1013, 1)],
    torch.float64: [(0.7, 0), (101325.3, 0), (-3.3e100, 0), (1e14 / 3, 0.1), (1e9, 1)],
}


def with_gradients(function, x, weight):
    inputs = x.detach().requires_grad_(), weight.detach().requires_grad_()
    result = function(*inputs)
    direction = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(x.dtype)
    return result.detach(), *torch.autograd.grad(result, inputs, direction)


def errors(ours, eagers, exact):
    """The norms of our error, of eager's and of the exact result, over the elements that eager can represent."""
    counts = exact.to(eagers.dtype).isfinite() & eagers.isfinite()
    return torch.stack([each.where(counts, 0).norm() for each in (ours - exact, eagers - exact, exact)])


def assert_native(compiled):
    stats = brushless.stats(compiled)
    assert stats.kernels > 0 and (stats.traces, stats.host_ops, stats.uncompiled_calls) == (1, 0, 0), stats


@pytest.mark.parametrize(
    ("dtype", "dynamic"), [*((dtype, False) for dtype in LEVELS), (torch.float32, True), (torch.float64, True)], ids=str
)
@pytest.mark.parametrize("name", NORMS)
def test_error_is_no_larger_than_eagers(name, dtype, dynamic):
    function = NORMS[name]
    brushless.reset()
    compiled = brushless.compile(function, dynamic=dynamic)
    weight = torch.linspace(1, 2, 6).to(dtype)
    with_gradients(compiled, torch.randn(5, 6, 97, dtype=dtype), weight)
    for offset, deviation in LEVELS[dtype]:
        # Either side can be lucky with one offset, so the errors are added up over several.
        totals = 0
        for factor in torch.linspace(1, 2, 6).tolist():
            noise = torch.randn(5, 6, 331 if dynamic else 97, dtype=torch.float64)
            x = (noise * deviation + offset * factor).to(dtype)
            # This subtraction is exact, and changes no result but that of RMS norm.
            centred = x.double() - (0 if name == "rms" else x[0, 0, 0].double())
            exact = with_gradients(function, centred, weight.double())
            ours, eagers = with_gradients(compiled, x, weight), with_gradients(function, x, weight)
            totals += torch.stack(list(map(errors, ours, eagers, exact)))
            if deviation == 0 and name != "rms":
                assert not ours[0][eagers[0].isfinite()].any(), offset * factor
        our_errors, eager_errors, sizes = totals.t()
        # torch's gradient of a variance subtracts a plain mean, whose last bits depend on the order of the sum.
        margins = torch.tensor([1.5, 5 if name in ("var", "std") else 1.5, 1.5])
        assert (our_errors <= margins * eager_errors + 4 * torch.finfo(dtype).eps * sizes).all(), (offset, deviation)
    assert_native(compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_infinities_and_nans_reach_only_their_own_statistics(dtype):
    def function(x, mean, variance):
        batch = F.batch_norm(x.t().contiguous(), mean, variance, training=True)
        return F.layer_norm(x, x.shape[1:]), batch, x.var(1), mean, variance

    compiled = brushless.compile(function)
    x = torch.randn(8, 37, dtype=dtype)
    compiled(x, *(torch.ones(8, dtype=dtype) for _ in range(2)))
    x[0, 0], x[1, 20], x[2, 36], x[3], x[4, :2] = torch.inf, -torch.inf, torch.nan, torch.inf, x.new_tensor([1, -1]) / 0
    got, want = (f(x, *(torch.ones(8, dtype=dtype) for _ in range(2))) for f in (compiled, function))
    torch.testing.assert_close(got, want, equal_nan=True)
    assert_native(compiled)


def test_the_largest_equal_elements_have_a_finite_mean():
    compiled = brushless.compile(lambda x: torch.var_mean(x, 1))
    compiled(torch.ones(2, 37, dtype=torch.float64))
    x = torch.full((2, 37), 1.1e308, dtype=torch.float64)
    torch.testing.assert_close(compiled(x), torch.var_mean(x, 1), rtol=0, atol=0)
    assert_native(compiled)
