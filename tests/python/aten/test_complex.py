"""Complex tensors and Fourier transforms against eager."""

import brushless
import pytest
import torch
from comparison import assert_same, assert_same_call
from operator_helpers import arguments, assert_native, assert_native_at_any_size, compile_afresh
from torch import fft

WINDOW = torch.hann_window(6)


def rotate(x, table):
    return torch.view_as_real(torch.view_as_complex(x) * table[1:]).flatten(1)


def resynthesize(x):
    return torch.istft(torch.stft(x, 8, 1, 6, WINDOW, return_complex=True) * 2j, 8, 1, 6, WINDOW)


def write(z, x):
    z[1:].mul_(2j)
    z.real.add_(x)
    z[0] = 1 - 1j
    z[:, :2].conj().conj_physical_()
    return z.imag, z + 1


CASES = {
    "rotary": ("a52 z6", rotate),
    "arithmetic": (
        "zab zb ab",
        lambda z, w, x: (z * w.conj() - x, (2 - z) / w, (1j * x).exp(), z.abs(), z.angle(), z.log(), z**2, z.sgn()),
    ),
    "turned": ("zab", lambda z: (z.T.abs(), z.T.angle(), z[:, ::2].T.angle())),
    "coordinates": ("ab b", lambda x, y: (torch.polar(x, y), torch.complex(y, x), x.to(torch.complex128))),
    "views": ("zab a2", lambda z, x: (z.real, z[1:].imag, z.mH, z.conj().conj(), torch.view_as_complex(x[1:]))),
    "movement": (
        "zab ab i3",
        lambda z, x, i: (torch.cat([z, x]), z[i], z.mH.contiguous(), z.where(x > 0, 0), z.mean(0), torch.ones_like(z)),
    ),
    "joining": (
        "zab zab",
        lambda z, w: (torch.cat([z, w * 2], -1), torch.stack([z, w]), torch.stack([z, w.conj()], 2)),
    ),
    "products": ("zab zcb", lambda z, w: (z @ w.mH, torch.linalg.vector_norm(z, dim=1))),
    "writes": ("zab ab", write),
    "interleaving": ("ab ab", lambda x, y: (torch.stack([x, y.exp()], -1), torch.stack([x > 0, y > 0], -1))),
    "transforms": (
        "ac8 zac",
        lambda x, z: (fft.rfft(x), fft.irfft(z, 8), fft.ifft(z, dim=0), fft.ihfft(x), fft.irfft2(fft.rfft2(x))),
    ),
    "short_time": (
        "2b",
        resynthesize,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_one_trace_takes_any_size(name):
    assert_native_at_any_size(*CASES[name])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_that_are_views_of_another_dtype(mode):
    def function(z, x):
        made = z * 2
        return made.imag, made.conj(), torch.view_as_complex(x + 1), fft.ihfft(x), z.real[1:], z.conj()

    compiled = compile_afresh(function)
    with mode():
        for seed, start in enumerate([1, 2, 0]):

            def make(seed=seed, start=start):
                z, x = arguments("z9 a2", seed, dtype=torch.float64)
                return z[start : start + 4].conj(), x

            assert_same_call(compiled, function, make)
        assert_native(compiled, *make())


def test_an_odd_offset_raises_as_in_eager():
    def function(x):
        return torch.view_as_complex(x).abs()

    compiled, memory = compile_afresh(function), torch.randn(12)
    for start in 0, 2, 4, 1:
        assert_same_call(compiled, function, lambda start=start: [memory[start : start + 6].view(3, 2)])
        assert start == 1 or brushless.stats(compiled).traces == 1


def test_a_host_call_takes_and_gives_complex_tensors():
    def function(x):
        return (fft.rfft(x) * 1j)[:, 1:].tanh().real + 1

    compiled = compile_afresh(function)
    for _ in range(2):
        x = torch.randn(2, 600) / 100
        assert_same(compiled(x), function(x))
    statistics = brushless.stats(compiled)
    assert (statistics.traces, statistics.host_ops) == (1, 1)


def test_one_trace_transforms_any_length():
    """Among these are powers of two, other primes than the radices, and lengths that are padded."""

    def function(x):
        return fft.rfft(x), fft.irfft(x * (1 + 2j), x.shape[1], dim=1)

    compiled = compile_afresh(function, dynamic=True)
    for shape in (2, 6, 400), (3, 143, 7), (2, 4, 2048), (2, 262, 17), (5, 3, 1021):
        x = torch.randn(shape)
        for got, want in zip(compiled(x), function(x), strict=True):
            torch.testing.assert_close(got, want, rtol=0, atol=1e-6 * want.abs().max().item(), check_stride=True)
    assert_native(compiled, x)
    assert not compiled(x)[0][..., 0].imag.any()


def test_only_a_lone_long_complex_row_is_left_to_eager():
    def function(z):
        return fft.fft(z[0]), fft.fft(z), fft.rfft(z[0].real)

    compiled, z = compile_afresh(function, dynamic=True), torch.randn(2, 40_000, dtype=torch.complex64)
    compiled(z.flip(0))
    torch.testing.assert_close(compiled(z), function(z), rtol=0, atol=1e-3)
    assert brushless.stats(compiled).host_ops == 1


def test_istft_raises_where_the_windows_leave_a_gap():
    def function(z, window):
        return torch.istft(z, 8, 4, window=window)

    compiled, z = compile_afresh(function), torch.randn(5, 6, dtype=torch.complex64)
    for window in torch.ones(8), torch.ones(8), torch.tensor([0.0, 1, 1, 1] * 2):
        assert_same_call(compiled, function, lambda window=window: (z, window))
    assert_native(compiled, z, torch.ones(8))


def test_gradients_pass_through_complex_numbers():
    def function(x, weight, table):
        return rotate(x * weight, table).sum() + (table.real[:5] * weight[:, 0]).sum() + fft.rfft(weight).abs().sum()

    compiled = compile_afresh(function)
    for seed in range(3):
        x, weight, table = arguments("a52 52 z6", seed)
        weight.requires_grad_()
        assert_same(*(torch.autograd.grad(each(x, weight, table), weight) for each in (compiled, function)))


def test_a_complex_number_that_changes():
    def function(x, factor, angle):
        return x * factor + x * (1j * angle) + x * (2j / len(x))

    compiled = compile_afresh(function)
    for length, factor, angle in (3, 1j, 0.5), (3, 2j, 0.5), (3, 2j, 0.7), (3, 2j, 0.9), (4, 2j, 0.9), (5, 2j, 0.9):
        x = torch.randn(length)
        assert_same(compiled(x, factor, angle), function(x, factor, angle))


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_a_sum_reads_both_parts_in_one_kernel(dtype):
    z = torch.randint(-9, 9, (70, 83, 2)).to(dtype.to_real())
    z = torch.view_as_complex(z)
    for axis in 0, 1:
        compiled = compile_afresh(lambda z, axis=axis: (z * z).sum(axis))
        compiled(z.flip(0))
        assert torch.equal(compiled(z), (z * z).sum(axis))
        assert brushless.stats(compiled).kernels == 1
