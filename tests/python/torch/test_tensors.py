"""Tensors that enter and leave a segment: aliasing, layouts, guards, host calls and splits."""

import gc
import subprocess
import sys
import warnings
import weakref

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import assert_call_matches, compile_and_compare, computed_by_torch, peak_bytes, randoms


class Marked(torch.Tensor):
    pass


def write_rows(x):
    x[0] = 1
    x[1:, 2] += 2
    return x.mul_(2)


def write_through_data(x):
    x.data.add_(1)
    return x + 1


def write_then_view(x):
    y = x * 2
    row = y[1]
    y.add_(1)
    return row, y


def swap_data(x):
    before = x[0]
    x.data = x.t() * 2
    return before, x + 1


ALIASING = {
    "views of an input": lambda x: (x, x.t(), x[1:], x.T, x.reshape(-1), x.expand(2, 5, 4), x + 1),
    "detached": lambda x: (x.detach(), x.data, (x + 1).detach()),
    "a view of a hidden result": lambda x: (x * 2)[:, 1],
    "views of one result": lambda x: (x + 1).unbind(1),
    "the same result twice": lambda x: [x + 1] * 2,
    "equal results": lambda x: (x + 1, x + 1, x * 1, x.clone()),
    "a view made inside a call": lambda x: F.linear(x.view(1, 5, 4), x, x[:, 0]),
    "a layout changed in place": lambda x: (x + 1).t_().unsqueeze_(0),
    "a subclass": lambda x: (x + 1).as_subclass(Marked),
    "writes": write_rows,
    "a write through data": write_through_data,
    "a write after a view": write_then_view,
    "swapped data": swap_data,
    "nothing": lambda x: (x[:0] + 1, x.sum()),
}


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ALIASING)
def test_results_alias_as_in_eager(name, grad_mode):
    with grad_mode():
        compiled = compile_and_compare(ALIASING[name], randoms((5, 4)))
        assert brushless.stats(compiled).kernels > 0
        assert computed_by_torch(compiled, torch.randn(5, 4)) <= {"_has_compatible_shallow_copy_type"}


def test_views_follow_the_offset_of_each_input():
    def function(x):
        return x[1:], x * 2

    compiled = brushless.compile(function, fullgraph=True)
    for start in range(4):
        assert_call_matches(compiled, function, lambda start=start: (torch.randn(9)[start : start + 4],))
    assert brushless.stats(compiled).traces == 1


def test_results_can_be_resized():
    compiled = compile_and_compare(lambda x: x + 1, randoms(3))
    assert compiled(torch.zeros(3)).resize_(100)[:3].tolist() == [1, 1, 1]


VARIANTS = {
    "dtype": lambda x: x.double(),
    "rank": lambda x: x[None],
    "high rank": lambda x: x.view(1, 1, 2, 2, 2, 2, 1),
    "transposed": lambda x: x.t(),
    "expanded": lambda x: x[:1].expand(4, 4),
    "negative bit": lambda x: x._neg_view(),
    "complex": lambda x: torch.complex(x, x).conj(),
    "requires grad": lambda x: x.requires_grad_(),
    "parameter": lambda x: torch.nn.Parameter(x),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_another_kind_of_input_misses(name):
    def function(x):
        return x * 2 + 1

    compiled = compile_and_compare(function, randoms((4, 4)))
    for seed in range(3):
        assert_call_matches(compiled, function, lambda: (VARIANTS[name](torch.randn(4, 4)),), seed)


def test_tensors_without_plain_memory_stay_eager():
    compiled = compile_and_compare(lambda x: x * 2, randoms(4))
    for _ in range(2):
        assert compiled(torch.ones(4, device="meta")).is_meta
        assert compiled(torch.ones(4).to_sparse()).to_dense().tolist() == [2] * 4


def test_misaligned_weights_are_native():
    def make_arguments():
        weight = torch.frombuffer(bytearray(4 * 37 * 35 + 1), dtype=torch.float32, offset=1).view(37, 35)
        return torch.randn(9, 35), weight.copy_(torch.randn(37, 35))

    compiled = compile_and_compare(lambda x, w: (x @ w.t(), w[x.argmax(1)], w.mul_(2).sum(0)), make_arguments)
    assert not computed_by_torch(compiled, *make_arguments())


def test_a_write_leaves_a_lazy_copy_alone():
    compiled = compile_and_compare(lambda x: x.add_(1), randoms(4))
    original = torch.zeros(4)
    assert compiled(original._lazy_clone()).tolist() == [1] * 4
    assert original.tolist() == [0] * 4


def test_overlapping_inputs_see_each_others_writes():
    def function(target, source):
        target.add_(1)
        return source * 2

    def windows(first, second):
        base = torch.randn(12)
        return base[first : first + 4], base[second : second + 4]

    compiled = brushless.compile(function, fullgraph=True)
    for places in [(0, 4), (0, 4), (0, 2), (3, 0), (1, 1), (8, 0)] * 2:
        assert_call_matches(compiled, function, lambda places=places: windows(*places))


def test_writes_that_eager_refuses_are_refused():
    compiled = compile_and_compare(lambda x: x.add_(1), randoms(4))
    with torch.inference_mode():
        inference = torch.zeros(4)
    for tensor in (inference, torch.zeros(1).expand(4), torch.zeros(4, requires_grad=True)):
        with pytest.raises(RuntimeError):
            compiled(tensor)


def test_an_input_reshaped_in_place_is_reshaped_on_every_call():
    compile_and_compare(lambda x: x.unsqueeze_(0) * 2, randoms((2, 3)))


def test_metadata_is_symbolic():
    def function(x):
        y = x.t() * 2
        return y, x.shape, y.stride(), len(x), x.numel(), x.nbytes, x.shape.numel(), y.is_contiguous(), x.size(-1)

    compiled = brushless.compile(function, dynamic=True, fullgraph=True)
    for shape in [(3, 4), (5, 2), (7, 7)]:
        assert_call_matches(compiled, function, randoms(shape))
    assert brushless.stats(compiled).traces == 1


def batch_statistics(x):
    mean, variance = x[0].abs(), x[1].abs()
    return F.batch_norm(x, mean, variance, training=True), mean, variance


HOSTED = {
    "no rule": lambda x: torch.igamma(x.exp(), x.abs()) + 1,
    "strided operand": lambda x: torch.igamma(x.exp().t()[1:], x[:, 0].abs()) + 1,
    "several results": lambda x: torch.linalg.qr(x[:4] * 2)[1] + 1,
    "random": lambda x: F.dropout(x * 2, 0.5) + torch.randn_like(x) + torch.rand(x.shape),
    "random in place": lambda x: (x[1].uniform_(), (x * 2).normal_()),
    "out": lambda x: torch.igamma(x.exp(), x.abs(), out=x),
}


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", HOSTED)
def test_host_calls(name, grad_mode):
    with grad_mode():
        statistics = brushless.stats(compile_and_compare(HOSTED[name], randoms((5, 4))))
    assert statistics.host_ops > 0 and statistics.kernels > 0


def test_host_calls_take_changing_sizes_and_numbers():
    def function(x, scale):
        return torch.randn(x.shape[0], 3) + x.clone().normal_(0, scale)

    compiled = brushless.compile(function, fullgraph=True)
    for rows in range(2, 9):
        assert_call_matches(compiled, function, lambda rows=rows: (torch.randn(rows, 3), rows / 7))
    assert brushless.stats(compiled).traces == 2


def test_running_statistics_are_written():
    compile_and_compare(batch_statistics, randoms((5, 4)))


def test_a_failure_leaves_eagers_writes_and_random_numbers():
    def function(x, index):
        x.add_(torch.rand(4))
        return x[index]

    def outcome(each):
        torch.manual_seed(0)
        x = torch.zeros(4)
        with pytest.raises(IndexError):
            each(x, torch.tensor([9]))
        return x, x._version, torch.get_rng_state()

    compiled = compile_and_compare(function, lambda: (torch.randn(4), torch.tensor([1])))
    torch.testing.assert_close(outcome(compiled), outcome(function))


@pytest.mark.parametrize(
    "function",
    [
        lambda table, rows: F.embedding(rows, table, max_norm=0.5) * 2,
        lambda table, rows: table[5].normal_() + rows[0],
        lambda table, rows: table[5].erfinv_() + rows[0],
    ],
)
def test_a_write_by_torch_copies_nothing(function):
    def make_arguments():
        return torch.rand(4096, 64), torch.tensor([3, 7])

    compiled, arguments = compile_and_compare(function, make_arguments), make_arguments()
    assert peak_bytes(lambda: compiled(*arguments)) < arguments[0].nbytes / 10
    assert brushless.stats(compiled).kernels > 0


def test_one_hot_checks_its_classes():
    compiled = compile_and_compare(lambda x: F.one_hot(x, 3), lambda: (torch.randint(3, (4,)),))
    for bad in (-1, 3):
        with pytest.raises(RuntimeError):
            compiled(torch.tensor([0, 1, 2, bad]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0].exp(),
        lambda x: x[: (x > 0).sum()] * 2,
        lambda x: x * x.max().item(),
        lambda x: x + torch.equal(x[:1] > 0, x[1:2] > 0),
        lambda x: torch.tensor([x[0], x[1]]) * 2,
        lambda x: x.unique() + 1,
        lambda x: torch.tensor_split(x * 2, (x[:1] > 0).long() + 1),
    ],
)
def test_data_is_never_baked_in(function):
    compiled = brushless.compile(function, fullgraph=True)
    for seed in range(8):
        assert_call_matches(compiled, function, randoms(9), seed)
    assert brushless.stats(compiled).kernels > 0


def test_literals_are_new_each_time_and_follow_their_numbers():
    def function(x, number):
        return torch.tensor([1.0, 2.0]).add_(x), torch.tensor(number) * x, torch.tensor([number, 1]), x[[1, 0]]

    compiled = brushless.compile(function, fullgraph=True)
    for step in range(6):
        assert_call_matches(compiled, function, lambda step=step: (torch.randn(2), step + 0.5))
    assert brushless.stats(compiled).traces == 2


def test_a_custom_operator_runs_once_for_each_call():
    calls = []
    with torch.library._scoped_library("brushless_test", "DEF") as library:
        library.define("count(Tensor x) -> Tensor")
        library.impl("count", lambda x: calls.append(1) or x + len(calls), "CPU")
        compiled = brushless.compile(lambda x: torch.ops.brushless_test.count(x * 2) * 3, fullgraph=True)
        assert [compiled(torch.zeros(())).item() for _ in range(3)] == [3, 6, 9]


def test_a_warning_is_issued_once_for_each_call():
    compiled = brushless.compile(lambda x: x[:1].var() + x)
    filters = list(warnings.filters)
    for _ in range(3):
        with pytest.warns(UserWarning, match="degrees of freedom") as caught:
            compiled(torch.ones(3))
        assert len(caught) == 1
    assert warnings.filters == filters


def test_thread_state_at_each_line_decides_the_results():
    def function(x, weight):
        with torch.inference_mode():
            frozen = x + 1
        with torch.no_grad():
            view = weight[0]
        with torch.autocast("cpu"):
            narrow = x.round() @ torch.eye(4)
        return frozen, view, narrow, x * 2

    compile_and_compare(function, lambda: (torch.randn(4), torch.randn(4, 4, requires_grad=True)))


def test_data_is_set_in_the_order_of_the_program():
    def pass_along(first, second, third):
        total = second.sum()
        first.data = second
        second.data = third
        return total

    compile_and_compare(pass_along, randoms(3, 3, 3))


@pytest.mark.parametrize("is_input", [True, False])
def test_data_is_set_to_a_view_that_has_a_gradient(is_input):
    def function(x, last):
        hidden, last = x * 2, last if is_input else last + 1
        last.data = hidden[-1]
        return hidden.sum(), last

    def make():
        return torch.randn(3, 4, requires_grad=True), torch.zeros(4)

    assert "mul" not in computed_by_torch(compile_and_compare(function, make), *make())


def test_a_view_of_a_parameter_that_was_just_written_takes_a_gradient():
    @torch.no_grad()
    def update(weight):
        return weight.add_(1)[0]

    compiled = brushless.compile(update, fullgraph=True)
    for function in update, compiled, compiled:
        weight = torch.nn.Parameter(torch.zeros(2, 2))
        assert (function(weight) * 2).tolist() == [2, 2] and weight._version == 1


def test_a_view_of_new_data_has_the_tensor_as_its_base():
    def function(x):
        x.data = x * 2
        return x[1:]

    x = torch.ones(3)
    assert compile_and_compare(function, randoms(3))(x)._base is x


def test_a_changing_number_that_overflows_raises():
    compiled = brushless.compile(lambda end: torch.linspace(0, end, 4))
    for end in (1.5, 2.5, 3.5):
        torch.testing.assert_close(compiled(end), torch.linspace(0, end, 4))
    assert brushless.stats(compiled).traces == 2
    with pytest.raises(RuntimeError, match="without overflow"):
        compiled(1e39)


def test_no_tensor_is_retained():
    compiled = brushless.compile(lambda x: torch.igamma(x.exp(), x.abs())[1:])
    for _ in range(3):
        x = torch.randn(4)
        references = [weakref.ref(x), weakref.ref(compiled(x))]
        del x
        gc.collect()
        assert [reference() for reference in references] == [None, None]


def test_compiling_imports_neither_dynamo_nor_sympy():
    program = """
import sys, torch, brushless
f = brushless.compile(lambda x, w: torch.nn.functional.linear(x, w).softmax(-1)[1:].sum(), dynamic=True)
with torch.inference_mode(), torch.device("cpu"):
    f(torch.ones(3, 4), torch.ones(5, 4))
for rows in (3, 4, 5):
    f(torch.ones(rows, 4), torch.ones(5, 4, requires_grad=True)).backward()
assert brushless.stats(f).kernels and not {"sympy", "torch._dynamo"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_view_of_an_inference_tensor_cannot_be_written(is_inside):
    compiled = brushless.compile(lambda x: x[0])
    with torch.inference_mode():
        x = torch.ones(3, 2)
    for _ in range(3):
        with torch.inference_mode(is_inside):
            row = compiled(x)
        with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
            row.zero_()


def test_one_call_writes_two_views_of_one_base():
    def function(x, y):
        torch._foreach_mul_([x, y], 2.0)

    def halves():
        return torch.randn(8).chunk(2)

    compiled = brushless.compile(function)
    for make_arguments in [halves, halves, randoms(4, 4), halves]:
        assert_call_matches(compiled, function, make_arguments)
