"""NumPy's scalars, its functions of numbers and sizes, and arrays that are given to torch."""

import math
import types
import warnings

import brushless
import numpy as np
import pytest
import torch
from bridge_helpers import compile_and_compare, computed_by_torch, randoms
from harness import outcome, vector
from torch.nn import functional
from torch.testing import assert_close


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, torch.Tensor | np.ndarray):
        assert_close(ours, theirs)
    else:
        assert repr(ours) == repr(theirs)


def splits_of(compiled):
    return [each for each in brushless.explain(compiled).findings if each.kind != "retrace"]


def table_of_positions(x):
    table = np.zeros((x.shape[0], 4), dtype=np.float32)
    angles = np.arange(len(table))[:, None] / np.power(100, np.arange(2) / 2)
    table[:, 0::2], table[:, 1::2] = np.sin(angles), np.cos(angles)
    mask = np.triu(np.ones(table.shape), k=1).astype("uint8")
    total = x + torch.tensor(table) + torch.FloatTensor(table.T).T + torch.from_numpy(mask)
    return total[:, np.argsort([2, 0, 1, 3])] * sum(np.arange(3)) + np.finfo(float).eps


def test_an_array_of_constants_is_a_constant():
    compiled = compile_and_compare(table_of_positions, randoms((3, 4)))
    assert not splits_of(compiled) and not computed_by_torch(compiled, torch.ones(3, 4))


def test_functions_of_sizes_stay_symbolic():
    def function(x):
        length = x.shape[1]
        padded = functional.pad(x, [int(np.ceil(length / 3)), np.floor(length / 2).astype(int)])
        scaled = (
            np.sqrt(length) * x.view(-1, np.prod(x.shape[1:])) / (2 * np.sqrt(length) ** 2 + np.minimum(length, 99))
        )
        return padded, scaled * math.sqrt(np.prod(x.shape)), np.int64(length) - 1, np.sqrt(length) > 1

    compiled = brushless.compile(function, fullgraph=True)
    for length in range(5, 25):
        x = torch.randn(2, length)
        assert_same(compiled(x), function(x))
    assert brushless.stats(compiled).traces == 2 and not splits_of(compiled)


@pytest.mark.parametrize("kind", [np.float64, np.float32, np.int64, np.int32])
def test_a_scalar_that_changes_is_a_symbol_and_keeps_its_type(kind):
    def function(x, settings):
        return x * settings.gain, torch.tensor([settings.gain, kind(1)]), settings.gain

    compiled = brushless.compile(function, fullgraph=True)
    for gain in [*map(kind, range(2, 22)), 3, 0.5]:
        settings = types.SimpleNamespace(gain=gain)
        assert_same(compiled(vector(), settings), function(vector(), settings))
    assert brushless.stats(compiled).traces <= 6


@pytest.mark.parametrize(
    "make", [lambda rows: rows > 1, np.int32, lambda rows: rows[::-1], lambda rows: rows[:0], lambda rows: rows[1, ...]]
)
def test_an_index_that_is_no_plain_array_of_int64(make):
    def function(x, index):
        return x[index] * 2, x[1:, index], x[index, 0]

    compiled, x = brushless.compile(function), torch.randn(3, 3)
    for rows in [0, 2, 1], [2, 1, 2], [1, 0, 0]:
        index = make(np.array(rows))
        assert_same(outcome(compiled, x, index), outcome(function, x, index))


def test_arithmetic_is_numpys_at_its_edges():
    def function(x, left, right):
        results = left + right, left * right, left / right, left // right, 3 % right, left < right, -left
        return x + 1, results, np.sqrt(left), np.ceil(left), np.maximum(left, right), right**2

    def noted(each, *numbers):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return each(vector(), *numbers), [str(warning.message) for warning in caught]

    for kind, large in (np.float64, 1e300), (np.int64, 2**62):
        compiled = brushless.compile(function, fullgraph=True)
        for numbers in (3, 2), (5, 7), (9.5, 4), (-0.5, 2), (-3, 0), (large, large), (0, 0), (8, 3):
            assert_same(noted(compiled, *map(kind, numbers)), noted(function, *map(kind, numbers)))
        brushless.reset()


def test_a_setting_for_errors_is_obeyed():
    compiled = brushless.compile(lambda x: x + np.log(0.0), fullgraph=True)
    with np.errstate(all="ignore"):
        assert compiled(vector()).isinf().all() and compiled(vector()).isinf().all()
    with np.errstate(all="raise"):
        assert type(outcome(compiled, vector())) is FloatingPointError


def writes_through_tensor(x):
    array = np.zeros(4, dtype=np.float32)
    torch.from_numpy(array[:]).add_(x)
    return x * array.sum()


def writes_through_array(x):
    array = np.zeros(4, dtype=np.float32)
    tensor = torch.as_tensor(array)
    array += 1
    return x + tensor


def writes_while_iterating(x):
    array = np.ones(3)
    for item in array:
        array[2] = 5
        x = x * item
    return x


def returns_array(x):
    array = np.ones(4)
    return x + torch.tensor(array), array


def writes_through_view_of_tensor(x):
    tensor = torch.zeros(4)
    array = tensor.numpy()
    array += 1
    result = x + tensor
    tensor += x
    return result + array[0]


@pytest.mark.parametrize(
    "function",
    [writes_through_view_of_tensor, writes_through_tensor, writes_through_array, writes_while_iterating, returns_array],
)
def test_an_array_that_is_shared_is_no_constant(function):
    compiled = brushless.compile(function)
    for start in range(5):
        result = compiled(vector(start=start))
        assert_same(result, function(vector(start=start)))
        if function is returns_array:
            result[1].fill(9)


def test_an_array_from_outside_is_read_and_written_in_place():
    def function(x, array, order):
        first, second = torch.from_numpy(array), torch.from_numpy(array)
        copies = torch.tensor(array), torch.Tensor(array), torch.as_tensor(array, dtype=torch.float16)
        return x[order] + first, first is second, copies, len(array) + array.shape[0]

    compiled = brushless.compile(function, fullgraph=True)
    for length in range(3, 23):
        arguments = vector(length), np.random.rand(length), np.random.permutation(length)
        assert_same(compiled(*arguments), function(*arguments))
    assert brushless.stats(compiled).traces == 2 and not splits_of(compiled)
    assert not computed_by_torch(compiled, *arguments)

    doubling, array = brushless.compile(lambda array: torch.from_numpy(array).mul_(2), fullgraph=True), np.ones(6)
    for _ in range(3):
        assert doubling(array[::2]).data_ptr() == array.ctypes.data
    assert array.tolist() == [8, 1] * 3
    for refused in array[::-1], np.array(["a"]), array.astype(">f8"):
        assert repr(outcome(doubling, refused)) == repr(outcome(torch.from_numpy, refused))


def test_a_stored_array_is_a_constant_until_it_changes():
    settings = types.SimpleNamespace(anchors=np.array([[1.0, 2], [3, 4]]))

    def function(x):
        return x * settings.anchors[1, 0] + torch.tensor(settings.anchors / 2).flatten() + settings.anchors.sum()

    compiled = compile_and_compare(function, randoms((4,)))
    assert not splits_of(compiled) and not computed_by_torch(compiled, vector())
    compiled = brushless.compile(function)
    for change in range(30):
        settings.anchors[1, 0] = change
        assert_same(compiled(vector()), function(vector()))
    report = brushless.explain(compiled)
    assert report.stats.traces <= 5 and "the contents of settings.anchors changed" in str(report)
    assert str(report).replace("\n", "").isprintable() and "\\x" not in str(report)


@pytest.mark.parametrize(
    "write",
    [
        lambda array: array.__iadd__(1),
        lambda array: np.add(array, 1, out=array),
        lambda array: array[1:].__iadd__(1),
        lambda array: torch.from_numpy(np.asarray(array)).add_(1),
        lambda array: torch.from_numpy(array).add_(1),
    ],
)
def test_a_write_to_a_stored_array_is_made_and_seen(write):
    table = np.zeros(3)

    def function(x):
        write(table)
        return x + table.sum()

    compiled, want = brushless.compile(function), function(vector())
    written = table.copy()
    for _ in range(4):
        table.fill(0)
        assert_same((compiled(vector()), table), (want, written))


def test_scipys_pure_functions_are_constants():
    special, fft = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.fft")

    def function(x):
        return x * special.gamma(2.5) * special.comb(5, 2) + fft.next_fast_len(len(x) + 7) + np.linalg.norm([3, 4])

    assert not splits_of(compile_and_compare(function, randoms((4,))))


def test_a_tensor_of_constants_tells_its_numpy_dtype():
    def function(x):
        return x.clamp(min=float(np.finfo(torch.tensor(0, dtype=x.dtype).numpy().dtype).min))

    assert not splits_of(compile_and_compare(function, randoms((4,))))
