"""Kernels under the limits and modes of the machine: its memory, its threads and its floating-point mode."""

import platform

import brushless
import pytest
import torch
from torch.nn import functional


def assert_native(compiled):
    stats = brushless.stats(compiled)
    assert stats.kernels > 0
    assert stats.uncompiled_calls == stats.host_ops == 0, brushless.explain(compiled)


@pytest.fixture
def restored_settings():
    threads = torch.get_num_threads()
    yield
    torch.set_flush_denormal(False)
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.ones(len(x), len(x)).sum() + x[0],
        lambda x: (x[:, None] * x).sum(),
        lambda x: (x[:, None] - x).abs().amin(1),
        lambda x: (x[:, None] + x)[0, :2] * 2,
        lambda x: (x[:, None] + x, x * 2)[1],
    ],
)
def test_tensor_too_large_to_allocate_raises(function):
    compiled = brushless.compile(function)
    for length in (5, 6, 7, 8):
        x = torch.rand(length)
        torch.testing.assert_close(compiled(x), function(x))
    assert_native(compiled)
    # Its square is more than an address space holds.
    with pytest.raises(RuntimeError, match="allocate"):
        compiled(torch.ones(1 << 23))


def test_view_needs_no_memory():
    compiled = brushless.compile(lambda x: x.expand(len(x), len(x))[1] * 2)
    for length in (5, 6, 7, 1 << 23):
        assert compiled(torch.ones(length)).sum() == 2 * length
    assert_native(compiled)


@pytest.mark.usefixtures("restored_settings")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clamp(min=1e-40) * 1e30,
        lambda x: x + torch.full((), 1e-20) * 1e-20,
        lambda x: x.double() + torch.full((), 1e-310, dtype=torch.float64) * 2,
        lambda x: x + torch.full((), 1e-40) * 1e30,
        lambda x: (x + 1e-39).bfloat16(),
    ],
)
def test_subnormal_constants_follow_the_mode_of_each_call(function):
    compiled, x = brushless.compile(function), torch.zeros(67)
    for flushes in (True, False, True):
        torch.set_flush_denormal(flushes)
        results = [compiled(x) for _ in range(3)]
        expected = function(x)
        torch.set_flush_denormal(False)
        for result in results:
            torch.testing.assert_close(result, expected, rtol=1e-6, atol=0)
    assert_native(compiled)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has a target that converts float16 by hand")
@pytest.mark.usefixtures("restored_settings")
def test_subnormal_float16_is_not_flushed(monkeypatch):
    monkeypatch.setenv("BRUSHLESS_TARGET", "sse4")
    compiled, x = brushless.compile(lambda x: x.float()), torch.arange(2048, dtype=torch.int16).view(torch.float16)
    torch.set_flush_denormal(True)
    for _ in range(3):
        assert torch.equal(compiled(x), x.float())
    assert_native(compiled)


@pytest.mark.usefixtures("restored_settings")
def test_every_thread_flushes_as_the_caller_does():
    torch.set_num_threads(2)
    compiled, x = brushless.compile(lambda x: x * 1e-20), torch.full((1 << 20,), 1e-20)
    for flushes in (False, True, False):
        torch.set_flush_denormal(flushes)
        result = [compiled(x) for _ in range(3)][-1]
        assert result.view(torch.int32).count_nonzero() == (0 if flushes else len(x))
    assert_native(compiled)


@pytest.mark.usefixtures("restored_settings")
def test_bits_do_not_depend_on_how_tasks_are_shared():
    def function(x, weight, image, filters, index):
        heads = x.view(1, 4, -1, 75)
        return (
            (x @ weight).sin().softmax(-1),
            x[:1] @ weight,
            x[:3] @ weight.t(),
            (x.t() * 1e6).contiguous().cos(),
            x.sum(),
            x.sum(0),
            x.cumsum(1),
            functional.layer_norm(x, (300,)),
            functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
            functional.conv2d(image, filters, padding=1),
            weight.index_add(0, index, x),
        )

    torch.manual_seed(0)
    arguments = [torch.randn(shape) for shape in [(701, 300), (300, 300), (2, 19, 45, 45), (37, 19, 3, 3)]]
    arguments.append(torch.randint(300, (701,)))
    compiled = brushless.compile(function)
    compiled(*arguments)
    expected = compiled(*arguments)
    for threads in (1, 2, 3, 7, 2):
        torch.set_num_threads(threads)
        compiled(*arguments)
        torch.testing.assert_close(compiled(*arguments), expected, rtol=0, atol=0)
    assert_native(compiled)
