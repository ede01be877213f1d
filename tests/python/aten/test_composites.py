"""Operators that torch builds from others stay native while their sizes change."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from brushless._torch.restated import scaled_size
from brushless._torch.tables import count_lower
from comparison import assert_same_call
from harness import run_python
from operator_helpers import assert_native_at_any_size, compile_afresh


def stacks(x):
    image = x.permute(0, 3, 1, 2)
    return [torch.stack([image + 1, image + 2], axis) for axis in range(5)]


CASES = {
    "by_factor": (
        "23ab",
        lambda x: (
            torch.nn.Upsample(scale_factor=2)(x),
            F.interpolate(x, scale_factor=(1.5, 2 / 3), mode="bilinear"),
            F.interpolate(x[0], scale_factor=2**0.5, mode="nearest-exact"),
        ),
    ),
    "by_size": ("23ab", lambda x: F.interpolate(x, (x.shape[2] + 20, 3), mode="bilinear", align_corners=True)),
    "stack": ("2ab3", stacks),
    "pooling": ("2ab", lambda x: (F.max_pool1d(x, 3, 2), F.max_pool1d(x.mT, 2), F.adaptive_avg_pool2d(x, (None, 1)))),
    "gradient": (
        "ab",
        lambda x: (
            torch.gradient(x, spacing=2.0),
            torch.gradient(x, spacing=[x[0].exp().cumsum(0)], dim=1, edge_order=2),
        ),
    ),
    "weighted_loss": ("a6 a6 6", lambda x, target, weight: F.cross_entropy(x, target, weight, label_smoothing=0.1)),
    "windows": (
        "b",
        lambda x: [
            window(len(x), periodic, dtype=dtype)
            for window in (torch.hann_window, torch.hamming_window, torch.blackman_window, torch.bartlett_window)
            for periodic, dtype in ((True, None), (False, torch.float64))
        ],
    ),
    "diagonal": ("ab", lambda x: ((x @ x.T).fill_diagonal_(-2), (x + 1).T.fill_diagonal_(len(x)))),
    "matrix_norms": (
        "abc",
        lambda x: (
            [torch.linalg.matrix_norm(x, order) for order in (1, -1, torch.inf, -torch.inf, "fro")],
            [torch.linalg.norm(x, 1, (2, 0), True), torch.linalg.norm(x[0], ord=torch.inf), torch.linalg.norm(x, 1, 1)],
        ),
    ),
    "frequencies": ("b", lambda x: (torch.fft.fftfreq(len(x), 0.1), torch.fft.rfftfreq(len(x)))),
    "triangles": (
        "ab",
        lambda x: (torch.triu_indices(len(x), len(x), 1), torch.tril_indices(*x.shape, 2, dtype=torch.int32)),
    ),
    "affine_grid": (
        "a23 a34 cb",
        lambda plane, space, x: (
            F.affine_grid(plane, [len(plane), 1, *x.shape], False),
            F.affine_grid(space, [len(plane), 1, 2, *x.shape], True),
        ),
    ),
    "padded_sequences": ("a3 b3 c3", lambda *rows: torch.nn.utils.rnn.pad_sequence(rows, padding_value=-1)),
    "counting_in_floats": ("b", lambda x: (torch.arange(0.0, len(x), 2), torch.arange(len(x) - 1, -1, -1.0))),
    "long_window": ("2ab", lambda x: (F.avg_pool1d(x, 100, ceil_mode=True), F.max_pool1d(x, 99, 1, 49))),
    "batched_products": ("cab b4 b 1bd", lambda x, w, v, y: (x @ w, x @ v, x @ y, v @ y, w.T @ y, x[:, None] @ y)),
    "layers_on_sequences": ("cab 4b 4", lambda x, w, bias: (F.linear(x, w), F.linear(x.transpose(0, 1), w, bias))),
    "kron": ("ab b", torch.kron),
    "chunks": ("6b", lambda x: [part + 1 for part in x.unsafe_chunk(3)]),
    "chain": ("ab b2 2", lambda *factors: torch.linalg.multi_dot(factors)),
}


@pytest.mark.parametrize("name", CASES)
def test_one_trace_takes_any_size(name):
    if name == "weighted_loss" and torch.__version__ < "2.13":
        pytest.skip("this release asks for constant sizes")
    assert_native_at_any_size(*CASES[name])


@pytest.mark.parametrize("factor", [2.0, 0.5, 0.7, 0.1, 1 / 3, 2 / 3, 1.15, 2**0.5, 22050 / 16000, 0.999999999])
def test_a_scaled_size_rounds_as_in_floats(factor):
    for size in [*range(1, 200), 10**6, 3 * 2**30]:
        assert scaled_size(size, factor) == int(size * factor)


def test_a_triangle_is_counted_at_every_offset():
    for rows, columns, offset in itertools.product((1, 2, 5), (1, 3, 5), range(-6, 7)):
        assert count_lower(rows, columns, offset) == torch.tril_indices(rows, columns, offset).shape[1]


def test_a_warning_that_torch_issues_once_leaves_the_call_native():
    run_python("""
        import warnings, brushless, torch
        compiled = brushless.compile(lambda x, w: torch.conv1d(x, w, padding="same"))
        with warnings.catch_warnings(record=True) as issued:
            warnings.simplefilter("always")
            for _ in range(3):
                compiled(torch.ones(1, 2, 9), torch.ones(3, 2, 2))
        assert len(issued) == 1 and brushless.stats(compiled).host_ops == 0
    """)


def test_a_norm_takes_its_order_and_axes_as_eager_does():
    def function(x, order, axis):
        lone = torch.linalg.vector_norm(x[..., None], order, 2)
        return lone, torch.linalg.norm(x[0], order), torch.linalg.matrix_norm(x, 1, (axis, 0))

    compiled = compile_afresh(function, dynamic=True)
    for order, axis in (3.0, 1), (1e39, -1), (3.0, 3), (3.0, -2):
        for x in torch.randn(3, 4) * 9, torch.randn(3, 4) * 9, torch.zeros(3, 4):
            assert_same_call(compiled, function, lambda given=(x, order, axis): given)
