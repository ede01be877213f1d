"""Compiled autograd nodes against eager's."""

import copy
import functools
import gc
import logging
import subprocess
import sys
import weakref
from pathlib import Path

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import SCRATCH_BYTES, compile_and_compare, computed_by_torch, peak_bytes, randoms, tensors_of
from torch.utils.checkpoint import checkpoint


def leaves(*shapes):
    return randoms(*shapes, dtype=torch.float64, requires_grad=True)


def derivatives(function, inputs, order):
    torch.manual_seed(0)
    found = tensors_of(function(*inputs))
    for step in range(order):
        outputs = [tensor for tensor in found if tensor is not None and tensor.requires_grad]
        if not outputs:
            break
        seeds = [torch.randn(tensor.shape, dtype=tensor.dtype) for tensor in outputs]
        found = torch.autograd.grad(outputs, inputs, seeds, create_graph=step + 1 < order, allow_unused=True)
    return found


def passes_left_to_torch(caplog):
    return [record.args[0] for record in caplog.records if record.msg.startswith("torch runs a backward pass")]


def shared_work(x, weight):
    hidden = (x @ weight).sin()
    left, right = hidden.chunk(2, 1)
    gate = left.exp()
    return gate, gate * right, hidden.cos().mean()


def accumulate(x, weight):
    total = torch.zeros_like(x)
    total += x * weight[0]
    total *= weight[1]
    return total.relu_()


def write_a_slice(x, weight):
    y = x * 2
    y[1] = weight[0].sin()
    y[x.shape[0] - 1, ::2] = 0.5
    rows = x.new_zeros(x.shape)
    rows[..., 1:3] = y[None, :, :2] * weight[1, 1]
    rows[-2:, 0] = weight[2, 3].float()
    return y.tanh(), rows


def write_beside_a_view(x, weight):
    y = x * 2
    row = y[1]
    y[1] = weight[0].sin()
    row[2] = weight[1, 1]
    return y.tanh(), row.exp()


def write_beside_pieces(x, weight):
    y = x * 2
    left, _ = y.chunk(2, 1)
    total = left.sum()
    y[1] = weight[0].sin()
    return y.tanh(), total


def update_parts(x, weight):
    y = x.sin()
    y[0] += weight[1]
    y[1:, ::2] *= weight[2, :2].sum().detach()
    y[1, torch.tensor([3, 0])] = weight[3, :2]
    y[2] = y[3]
    y.view(-1)[3:7].sin_()
    square = x.new_zeros(4, 4)
    columns = square.t()
    square.diagonal().add_(y[0].detach() * weight[0])
    square.narrow(0, 1, 2).copy_(x[:2])
    return y * 2, square, columns


def pause_gradients(x, weight):
    with torch.no_grad():
        scale = weight.sum(0)
    return (x * scale).sin() + x.detach() @ weight


PROGRAMS = {
    "layer": lambda x, weight: F.gelu(F.linear(x[None], weight, weight[0])),
    "views": lambda x, weight: (x.t(), (x @ weight)[:, 1], x.reshape(-1), (x + 1).unbind(1), x.detach()),
    "norms": lambda x, weight: F.layer_norm(x, (4,), weight[0], weight[1]).softmax(-1).max(1),
    "loss": lambda x, weight: F.cross_entropy(F.embedding(x.argmax(1), weight) * x, x.argmin(1)),
    "sizes as numbers": lambda x, weight: (x * x.shape[0]).sin() / x.numel() + weight.mean(),
    "dropout": lambda x, weight: F.dropout(x @ weight, 0.5).sin(),
    "shared work": shared_work,
    "in place": accumulate,
    "slices": write_a_slice,
    "parts": update_parts,
    "views of written memory": write_beside_a_view,
    "pooling": lambda x, weight: F.max_pool2d((x @ weight).relu()[None], 2).sin() + (x + 1).relu_().sum(),
    "paused": pause_gradients,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_match(name, dynamic, caplog):
    function = PROGRAMS[name]
    compiled = compile_and_compare(function, leaves((5, 4), (4, 4)), dynamic=dynamic)
    inputs = leaves((7 if dynamic else 5, 4), (4, 4))()
    with caplog.at_level(logging.INFO, "brushless"):
        for order in (1, 2):
            torch.testing.assert_close(derivatives(compiled, inputs, order), derivatives(function, inputs, order))
    assert not passes_left_to_torch(caplog)
    assert brushless.stats(compiled).traces == 1


@pytest.mark.parametrize("function", [write_beside_pieces, lambda x, weight: torch.linalg.pinv(weight * 2).sum() * x])
def test_what_the_tape_cannot_take_runs_between_segments(function):
    compiled = compile_and_compare(function, leaves((5, 4), (4, 4)))
    inputs = leaves((5, 4), (4, 4))()
    torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: functools.partial(checkpoint, f, use_reentrant=False)])
def test_recurrent_cells_are_native(wrap):
    @wrap
    def function(x, weight):
        hidden, cell = torch.lstm_cell(x, (x.sin(), x.cos()), weight.repeat(4, 1), weight.t().repeat(4, 1) / 2)
        return torch.gru_cell(cell, hidden, torch.cat([weight, -weight, weight.t()]), weight.repeat(3, 1))

    compiled, inputs = compile_and_compare(function, leaves((5, 4), (4, 4))), leaves((5, 4), (4, 4))()
    for order in (1, 2):
        torch.testing.assert_close(derivatives(compiled, inputs, order), derivatives(function, inputs, order))
    assert not computed_by_torch(lambda: torch.autograd.grad(compiled(*inputs), inputs, inputs[0]))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("convolve", "options"),
    [
        (F.conv2d, {"padding": 1}),
        (F.conv2d, {"stride": (2, 3), "padding": (0, 4), "dilation": (2, 1)}),
        (F.conv_transpose2d, {"stride": 2, "padding": 1, "output_padding": 1}),
    ],
)
def test_gradients_of_convolutions(convolve, options, dynamic):
    def function(image, filters):
        return convolve(image, filters, **options)

    compiled = compile_and_compare(function, leaves((2, 17, 9, 8), (17, 17, 3, 2)), dynamic=dynamic)
    for shape in ((2, 17, 9, 8), (3, 17, 10, 12))[: 1 + dynamic]:
        inputs = leaves(shape, (17, 17, 3, 2))()
        torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("convolve", "image", "filters", "options"),
    [
        (F.conv2d, (3, 6, 9, 8), (6, 1, 3, 2), {"groups": 6, "padding": 1}),
        (F.conv2d, (3, 6, 9, 8), (12, 1, 3, 2), {"groups": 6, "stride": (2, 3), "dilation": (2, 1)}),
        (F.conv2d, (3, 6, 9, 8), (4, 3, 3, 2), {"groups": 2, "stride": (1, 2), "padding": (2, 0)}),
        (F.conv2d, (2, 4, 45, 39), (6, 2, 20, 17), {"groups": 2, "stride": (20, 18), "padding": 1}),
        (F.conv3d, (2, 3, 7, 8, 9), (3, 1, 2, 3, 2), {"groups": 3, "stride": 3, "dilation": 2}),
        (F.conv_transpose2d, (2, 4, 2, 2), (4, 3, 9, 8), {"padding": 1}),
        (F.conv2d, (2, 5, 2, 3), (50, 5, 3, 2), {"padding": (1, 0)}),
        (F.conv2d, (2, 5, 5, 4), (50, 5, 3, 2), {"stride": 2, "padding": (1, 0), "dilation": (1, 2)}),
        (F.conv_transpose1d, (2, 30, 3), (30, 5, 4), {"stride": 2, "padding": 1, "output_padding": 1}),
        (F.conv_transpose1d, (2, 4, 5), (4, 3, 700), {"groups": 2, "stride": 300, "padding": 9, "output_padding": 40}),
        (
            F.conv_transpose2d,
            (2, 4, 5, 3),
            (4, 1, 3, 2),
            {"groups": 4, "stride": 4, "dilation": 5, "output_padding": 4},
        ),
    ],
)
def test_groups_and_long_strides_of_convolutions(convolve, image, filters, options, dynamic, caplog):
    def function(image, filters):
        return convolve(image, filters, **options)

    caplog.set_level(logging.INFO, "brushless")
    compiled = compile_and_compare(function, leaves(image, filters), dynamic=dynamic)
    for shape in (image, (5, image[1], *(size + 3 for size in image[2:])))[: 1 + dynamic]:
        inputs = leaves(shape, filters)()
        torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))
    assert "torch runs" not in caplog.text


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: F.conv2d(x, w, padding=7, groups=8), [(2, 8, 64, 64), (8, 1, 15, 15)]),
        (lambda x, w: F.conv2d(x, w, padding=7, groups=2), [(2, 8, 64, 64), (8, 4, 15, 15)]),
        (lambda x, w: F.conv2d(x, w, stride=32), [(2, 3, 224, 224), (96, 3, 32, 32)]),
        (lambda x, w: F.conv2d(x, w, padding=500, dilation=500), [(1, 8, 16, 16), (8, 8, 3, 3)]),
        (lambda x: torch.stack([x[:, step].sin() for step in range(100)]), [(16, 100, 128)]),
        (lambda x: sum(F.embedding(torch.arange(9) // 2 + step, x).sin() for step in range(40)), [(2000, 128)]),
        (lambda x: sum(x[torch.arange(9) // 2 + step].sin() for step in range(40)), [(2000, 128)]),
        (lambda x: sum(x[step : step + 3].sin() for step in range(60)), [(64, 4096)]),
        (lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True), [(1, 2, 3000, 16)] * 2),
    ],
)
def test_no_pass_takes_many_times_the_memory_of_its_tensors(function, shapes):
    compiled = brushless.compile(function)
    inputs = randoms(*shapes, requires_grad=True)()
    expected = derivatives(function, inputs, 1)
    for _ in range(2):
        torch.testing.assert_close(derivatives(compiled, inputs, 1), expected, rtol=1e-3, atol=1e-2)
    bound = 8 * sum(tensor.nbytes for tensor in inputs) + 4 * SCRATCH_BYTES
    assert peak_bytes(lambda: derivatives(compiled, inputs, 1)) < bound


def test_torch_computes_nothing():
    compiled = compile_and_compare(lambda x, w: (x @ w).tanh().sum(), leaves((5, 4), (4, 4)))
    inputs, seed = leaves((5, 4), (4, 4))(), torch.ones((), dtype=torch.float64)
    for _ in range(2):
        computed = computed_by_torch(lambda: torch.autograd.grad(compiled(*inputs), inputs, seed))
    assert not computed


@pytest.mark.parametrize("dropout", [F.dropout, F.dropout1d, F.alpha_dropout])
def test_masks_and_the_generator_are_those_of_eager(dropout):
    def function(x):
        return dropout(x, 0.1, True), dropout(x.t(), 0.75, True)

    compiled = brushless.compile(function, dynamic=True)
    # The generator has 624 words at a time, and an element takes two.
    for words_before, rows in ((0, 5), (0, 156), (0, 78), (1, 156), (623, 1000), (622, 2)):
        x, found = torch.randn(rows, 2), []
        for each in (compiled, function):
            torch.manual_seed(rows)
            torch.empty(words_before, dtype=torch.uint8).random_()
            found.append((each(x), torch.get_rng_state()))
        torch.testing.assert_close(*found)


def test_gradcheck():
    compiled = compile_and_compare(shared_work, leaves((2, 4), (4, 2)))
    assert torch.autograd.gradcheck(compiled, leaves((2, 4), (4, 2))())
    assert torch.autograd.gradgradcheck(compiled, leaves((2, 4), (4, 2))())


def test_a_sparse_gradient_stays_sparse():
    compiled = compile_and_compare(lambda w: F.embedding(torch.arange(2), w, sparse=True) * 2, leaves((3, 2)))
    (weight,) = leaves((3, 2))()
    compiled(weight).sum().backward()
    assert weight.grad.is_sparse and weight.grad.to_dense().tolist() == [[2, 2], [2, 2], [0, 0]]


def test_independent_results_have_graphs_of_their_own():
    compiled = compile_and_compare(
        lambda a, b: (a.sin(), b.sqrt()), lambda: (*leaves(3)(), torch.ones(3).requires_grad_())
    )
    a, b = leaves(3)()[0], torch.zeros(3, requires_grad=True)
    first, second = compiled(a, b)
    first.sum().backward()
    assert b.grad is None
    second.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        first.sum().backward()


def test_a_result_that_feeds_another_can_be_hooked():
    def function(x):
        hidden = x.sin()
        view = hidden.t()
        return hidden, view, (view * view).sum()

    def observe(each, x):
        hidden, view, loss = each(x)
        view.register_hook(lambda gradient: gradient * 3)
        return torch.autograd.grad(loss, (view, hidden, x))

    compiled = compile_and_compare(function, leaves((2, 3)))
    (x,) = leaves((2, 3))()
    torch.testing.assert_close(observe(compiled, x), observe(function, x))


def test_only_what_eager_saves_is_protected():
    compiled = compile_and_compare(lambda x, y: ((x + 1).exp(), y.sin()), leaves(3, 3))
    x, y = leaves(3, 3)()
    expected = (x + 1).exp().detach()
    first, second = compiled(x, y)
    with torch.no_grad():
        x.add_(5), y.add_(5)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x, retain_graph=True)[0], expected)
    first.add_(1)
    for result in (first, second):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def outcomes_of(function, steps):
    """What each of some backward passes through one result gives, or how its error begins."""
    torch.manual_seed(0)
    inputs = leaves((3, 3), (3, 3))()
    result, outcomes = function(*inputs), []
    for step in steps:
        if isinstance(step, int):
            inputs[step].detach().add_(1)
            continue
        try:
            gradients = torch.autograd.grad(
                result, [inputs[int(digit)] for digit in step.rstrip("+")], None, None, "+" in step
            )
            outcomes.append([gradient.detach().round(decimals=9).tolist() for gradient in gradients])
        except RuntimeError as error:
            # A pass that fails in eager has freed some of the graph, so later ones may fail for another reason.
            outcomes.append(str(error)[:90] if str not in map(type, outcomes) else None)
    return outcomes


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a.sin() + b.cos().exp()).sum(),
        lambda a, b: (a * 2 + b).sum(),
        lambda a, b: (a + b).sum(),
        lambda a, b: ((a + 1).sin() @ b).sum(),
        lambda a, b: (a.exp().add_(1) + b.sin()).sum(),
    ],
)
def test_each_part_of_a_graph_is_checked_and_freed_by_itself(function):
    compiled = compile_and_compare(function, leaves((3, 3), (3, 3)))
    for steps in (["0", "1", "0", "1", "01"], ["01", "01"], ["1", "0+", "0", "0+"], [0, "1", "0"], [1, "0+", "1+"]):
        assert outcomes_of(compiled, steps) == outcomes_of(function, steps), steps


@pytest.mark.parametrize("change", [lambda data: data * 2, lambda data: data.t(), lambda data: data[:1].expand(3, 3)])
def test_new_data_reaches_the_backward_pass_only_where_it_does_in_eager(change):
    def function(x, weight):
        return (F.linear(x, weight) * weight).sum()

    def observe(each):
        torch.manual_seed(0)
        x, weight = leaves((3, 3), (3, 3))()
        result = each(x, weight)
        weight.data = change(weight.data)
        return torch.autograd.grad(result, (x, weight))

    torch.testing.assert_close(observe(compile_and_compare(function, leaves((3, 3), (3, 3)))), observe(function))


def test_new_data_for_a_result_reaches_the_backward_pass_only_where_it_does_in_eager():
    def function(x):
        hidden, mask = x.exp(), x.detach().cos()
        return hidden, mask, (hidden.sin() * mask + hidden.t().cos() * mask.t()).sum()

    def observe(each):
        hidden, mask, loss = each(x)
        hidden.data, mask.data = hidden.data * 2, mask.data * 3
        return torch.autograd.grad(loss, x)

    (x,) = leaves((3, 3))()
    torch.testing.assert_close(observe(compile_and_compare(function, leaves((3, 3)))), observe(function))


def write_an_input_unseen(x, scale):
    result = x * scale
    scale.data[1:].mul_(2)
    return result


def write_a_saved_operand_unseen(x, scale):
    hidden = x.exp()
    result = hidden.sin().cos()
    hidden.data.mul_(2)
    return result


def update_saved_statistics(x, scale):
    variance = x.exp()
    result = variance.sin().cos()
    with torch.no_grad():
        F.batch_norm(scale.outer(scale), scale * 0, variance, training=True)
    return result


def save_new_data(x, scale):
    scale.data = scale * 2
    return x * scale


def replace_what_a_saved_view_lies_in(x, scale):
    result = x[1:] * scale[:2]
    scale.data = scale * 2
    return result


def replace_a_saved_tensor(x, scale):
    factor = scale + 1
    result = x * factor
    factor.data = scale * 2
    return result


@pytest.mark.parametrize("writes_later", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        write_an_input_unseen,
        write_a_saved_operand_unseen,
        update_saved_statistics,
        save_new_data,
        replace_what_a_saved_view_lies_in,
        replace_a_saved_tensor,
        lambda x, scale: x.sin() * scale.data,
        lambda x, scale: (x.sin() * scale.data[:], scale.add_(1))[0],
    ],
)
def test_writes_that_autograd_cannot_see(function, writes_later):
    def make_arguments():
        return *leaves(3)(), torch.randn(3, dtype=torch.float64)

    def observe(each):
        torch.manual_seed(0)
        x, scale = make_arguments()
        result = each(x, scale).sum()
        if writes_later:
            scale.add_(1)
        try:
            return torch.autograd.grad(result, x)[0].round(decimals=9).tolist()
        except RuntimeError as error:
            return str(error)[:90]

    compiled = compile_and_compare(function, make_arguments)
    assert observe(compiled) == observe(function)
    assert brushless.stats(compiled).kernels > 0


def test_a_smooth_loss_with_no_smooth_part():
    def function(x):
        return torch.ops.aten.smooth_l1_loss(x, x.detach().relu(), 1, 0.0)

    compiled, inputs = compile_and_compare(function, leaves(8)), leaves(8)()
    torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_backward_pass_in_another_mode(mode):
    def observe(each):
        result = each(*inputs).sum()
        with mode():
            return torch.autograd.grad(result, inputs)

    function, inputs = PROGRAMS["layer"], leaves((5, 4), (4, 4))()
    torch.testing.assert_close(observe(compile_and_compare(function, leaves((5, 4), (4, 4)))), observe(function))


def test_gradients_can_be_vmapped():
    def function(x):
        return (x @ x).tanh().sum(0)

    def derivatives(each, create_graph):
        result = each(x)

        def row_of(seed):
            return torch.autograd.grad(result, x, seed, retain_graph=True, create_graph=create_graph)[0]

        jacobian = torch.vmap(row_of)(torch.eye(3, dtype=x.dtype))
        return jacobian, torch.autograd.grad(jacobian.sin().sum(), x) if create_graph else ()

    compiled, (x,) = compile_and_compare(function, leaves((3, 3))), leaves((3, 3))()
    for create_graph in (False, True):
        torch.testing.assert_close(derivatives(compiled, create_graph), derivatives(function, create_graph))


def test_a_gradient_is_summed_in_its_grad_dtype():
    def function(weight):
        return (weight * 256 + weight).sum()

    compiled = brushless.compile(function)
    for dtype in (torch.bfloat16, torch.float32, torch.bfloat16, torch.float32):
        weight = torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
        weight.grad_dtype = dtype
        compiled(weight).backward()
        torch.testing.assert_close(weight.grad, torch.full((3,), 257, dtype=dtype), rtol=0, atol=0)
    assert brushless.stats(compiled).traces == 1


def test_a_write_to_a_leaf_raises():
    compiled = brushless.compile(lambda x: x.mul_(2).sin())
    for requires_grad in (False, False, True, True):
        x = torch.ones(3, requires_grad=requires_grad)
        if requires_grad:
            with pytest.raises(RuntimeError, match="a leaf Variable that requires grad"):
                compiled(x)
        else:
            compiled(x)
        assert x.tolist() == [1 if requires_grad else 2] * 3


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("activation", "share"), [(torch.tanh, 1), (F.gelu, 0.7)])
def test_a_backward_pass_frees_as_it_goes(activation, share, dynamic):
    def function(x, *weights):
        for weight in weights:
            x = activation(x @ weight / 16)
        return x.sum()

    inputs = randoms(*[(384, 384)] * 9, requires_grad=True)()
    compiled = brushless.compile(function, dynamic=dynamic)
    for _ in range(2):
        torch.autograd.grad(compiled(*inputs), inputs)
    ours, theirs = (peak_bytes(lambda f=f: torch.autograd.grad(f(*inputs), inputs)) for f in (compiled, function))
    assert ours <= share * theirs + SCRATCH_BYTES


def test_only_the_signs_of_a_relu_before_pooling_are_stored():
    def function(x):
        return F.max_pool2d((x + 1).relu(), 2).sum()

    compiled, (x,) = brushless.compile(function), randoms((4, 8, 128, 128), requires_grad=True)()
    x.detach()[0, 0, 0, 0] = torch.nan
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(function(x), x))
    assert sum(buffer.nbytes for buffer in compiled(x).grad_fn.run.buffers) == x.nbytes / 2


@pytest.mark.parametrize(("rank", "dynamic"), [(1, False), (2, False), (2, True), (3, False)])
def test_images_are_saved_with_their_channels_last(rank, dynamic, caplog):
    convolve, pool = getattr(F, f"conv{rank}d"), getattr(F, f"max_pool{rank}d")

    def function(x, first, second):
        y = pool(F.batch_norm(convolve(x, first), None, None, training=True).relu(), 3, 2, 1)
        z = checkpoint(lambda y: convolve(y, second, padding=1).tanh(), y, use_reentrant=False)
        return (z[:, 1:].flatten(1).sin() * y[:, 1:].flatten(1)).sum(1)

    def by_torch(function, inputs):
        result = function(*inputs)
        return torch.autograd.grad(result, inputs, torch.eye(3, dtype=result.dtype), is_grads_batched=True)

    caplog.set_level(logging.INFO, "brushless")
    compiled = brushless.compile(function, fullgraph=True, dynamic=dynamic)
    for side in (7, 7, 7 + 2 * dynamic):
        inputs = leaves((3, 2, *[side] * rank), (8, 2, *[2] * rank), (8, 8, *[3] * rank))()
        torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))
    assert not passes_left_to_torch(caplog)
    assert any(each.dim() > 2 and each.stride(1) == 1 for each in compiled(*inputs).grad_fn.run.buffers)
    torch.testing.assert_close(by_torch(compiled, inputs), by_torch(function, inputs))
    if rank == 2 and not dynamic:
        torch.testing.assert_close(derivatives(compiled, inputs, 2), derivatives(function, inputs, 2))


def test_a_saved_tensor_overwritten_inside_raises():
    compiled = compile_and_compare(lambda x: x.exp().add_(1), leaves(3))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        compiled(*leaves(3)()).sum().backward()


def test_a_piece_that_needed_no_gradient_cannot_be_given_one():
    compiled = compile_and_compare(lambda x: (x * 2).unbind(), randoms((2, 3)))
    with pytest.raises(RuntimeError, match="multiple views"):
        compiled(torch.ones(2, 3))[0].add_(torch.ones(3, requires_grad=True))


def test_random_programs():
    script = Path(__file__).parents[3] / "scripts" / "sweep_gradients.py"
    subprocess.run([sys.executable, script, "--count", "65"], check=True)


def test_checkpointing_and_saved_tensor_hooks_see_eager():
    def function(x):
        return (x * 2).sin().exp()

    def packed(each, x):
        shapes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(t.shape) or t, lambda t: t):
            each(x)
        return shapes

    compiled = compile_and_compare(function, leaves(3))
    inputs = leaves(3)()
    assert packed(compiled, *inputs) == packed(function, *inputs)
    recomputed = derivatives(lambda x: checkpoint(compiled, x, use_reentrant=False), inputs, 1)
    torch.testing.assert_close(recomputed, derivatives(function, inputs, 1))


def test_a_custom_function_keeps_its_backward():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    compiled = brushless.compile(lambda x: Reverse.apply(x * 2) * 3)
    for _ in range(3):
        (x,) = leaves(2)()
        compiled(x).sum().backward()
        assert x.grad.tolist() == [-6, -6]


def test_a_graph_dies_with_its_results():
    compiled = compile_and_compare(lambda x: (x * 2).exp(), leaves(3))
    gc.disable()
    try:
        x = leaves(3)()[0] + 1
        result = compiled(x)
        x += result
        references = [weakref.ref(x), weakref.ref(result.untyped_storage())]
        del x, result
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


MODELS = {
    "mlp": lambda: torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2)),
    "convolutions": lambda: torch.nn.Sequential(
        torch.nn.Unflatten(1, (1, 4)),
        torch.nn.Conv2d(1, 3, 3, padding=1, bias=False),
        torch.nn.BatchNorm2d(3),
        torch.nn.ReLU(inplace=True),
        torch.nn.MaxPool2d(2),
    ),
    "transformer": lambda: torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_follows_eager(name):
    def train(model, forward):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        for _ in range(20):
            optimizer.zero_grad()
            forward(torch.randn(3, 4, 8, dtype=torch.float64)).sin().mean().backward()
            optimizer.step()
        return model.state_dict()

    theirs = MODELS[name]().double()
    ours = copy.deepcopy(theirs)
    compiled = brushless.compile(ours, fullgraph=True)
    torch.testing.assert_close(train(ours, compiled), train(theirs, theirs))
    statistics = brushless.stats(compiled)
    assert statistics.kernels > 0 and (statistics.traces, statistics.uncompiled_calls) == (1, 0)


@pytest.mark.skip_sanitized
def test_torch_computes_nothing_in_a_bert_step():
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    compiled, tokens, seed = brushless.compile(model, fullgraph=True), torch.randint(50, (3, 5)), torch.randn(3, 16)

    def gradients(forward):
        return torch.autograd.grad(forward(tokens).pooler_output, list(model.parameters()), seed)

    for _ in range(2):
        torch.testing.assert_close(gradients(compiled), gradients(model), rtol=1e-4, atol=1e-4)
    assert not computed_by_torch(gradients, compiled)


def test_an_input_that_was_viewed_with_gradients_off():
    compiled = brushless.compile(lambda x, y: (x * y).sum())
    for _ in range(3):
        x, y = leaves(3, 3)()
        with torch.no_grad():
            view = y[:]
        gradients = torch.autograd.grad(compiled(x, view), (x, y), allow_unused=True)
        torch.testing.assert_close(gradients, (y, None))


def test_a_filters_gradient_is_not_copied_under_channels_last_images():
    layer, images = torch.nn.Conv2d(4, 6, 3), torch.randn(2, 4, 7, 7).to(memory_format=torch.channels_last)
    compiled, seed = brushless.compile(layer), torch.randn(2, 6, 5, 5)

    def step(model):
        layer.zero_grad()
        model(images).backward(seed)
        return layer.weight.grad

    step(compiled)
    torch.testing.assert_close(step(compiled), step(layer), check_stride=True)
    assert not computed_by_torch(step, compiled)
