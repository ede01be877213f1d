"""Recurrent layers are loops in the plan, so one trace serves every length and batch."""

import brushless
import pytest
import torch
from harness import assert_compiled, torch_work
from torch import nn
from torch.nn.utils import rnn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

LAYERS = {
    "lstm": lambda: nn.LSTM(4, 8, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(4, 8, batch_first=True, bidirectional=True),
    "tanh": lambda: nn.RNN(4, 8, bias=False),
    "relu": lambda: nn.RNN(4, 8, 2, nonlinearity="relu"),
    "projections": lambda: nn.LSTM(4, 8, proj_size=3, bias=False),
}
SHAPES = [(5, 3, 4), (7, 6, 4), (2, 2, 4), (33, 21, 4)]


def assert_same(got, wanted):
    assert_close(got, wanted, rtol=1e-4, atol=1e-4, check_stride=True)


def gradients(results, inputs, **options):
    loss = sum((each * each.detach().cos()).sum() for each in tree_leaves(results))
    return torch.autograd.grad(loss, inputs, **options)


@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_any_length_and_batch_take_two_traces(name):
    layer = LAYERS[name]()
    compiled = brushless.compile(layer, fullgraph=True)
    for shape in SHAPES:
        x = torch.randn(shape)
        assert_same(compiled(x), layer(x))
    assert_compiled(compiled, traces=2)
    assert not torch_work(compiled, x)


@pytest.mark.parametrize("name", LAYERS)
def test_gradients_are_native_at_any_length(name):
    layer = LAYERS[name]()
    compiled = brushless.compile(lambda x, state: layer(x, state), fullgraph=True, dynamic=True)
    for shape in SHAPES[:3]:
        x = torch.randn(shape, requires_grad=True)
        state = torch.utils._pytree.tree_map(lambda each: each.detach().requires_grad_(), layer(x)[1])
        inputs = [x, *tree_leaves(state), *layer.parameters()]
        assert_close(gradients(compiled(x, state), inputs), gradients(layer(x, state), inputs), rtol=1e-4, atol=1e-4)
    assert_compiled(compiled, traces=1)
    assert "aten::mm" not in torch_work(lambda: gradients(compiled(x, state), inputs))


@pytest.mark.parametrize(("name", "autocasts"), [("gru", True), ("tanh", False)])
def test_half_precision_is_native_at_any_length(name, autocasts):
    torch.manual_seed(0)
    dtype = torch.float32 if autocasts else torch.bfloat16
    layer = LAYERS[name]().to(dtype)
    function = torch.autocast("cpu", enabled=autocasts)(lambda x: layer(x))
    compiled = brushless.compile(function, fullgraph=True, dynamic=True)
    for shape in SHAPES[:3]:
        x = torch.randn(shape, dtype=dtype, requires_grad=True)
        inputs, got, wanted = [x, *layer.parameters()], compiled(x), function(x)
        assert_close(got, wanted, rtol=0, atol=2**-7, check_stride=True)
        # Rounding in other places than eager's would move most elements.
        assert ((got[0] - wanted[0]).abs() > 1e-5).float().mean() < 0.2
        for ours, theirs in zip(gradients(got, inputs), gradients(wanted, inputs), strict=True):
            assert (ours - theirs).norm() < 0.02 * theirs.norm()
    assert_compiled(compiled, traces=1)
    assert not {"aten::mm", "aten::addmm"} & torch_work(lambda: gradients(compiled(x), inputs))


@pytest.mark.parametrize("name", ["gru", "tanh", "projections"])
def test_second_derivatives_and_checkpoints(name):
    layer = LAYERS[name]().double()

    def function(x):
        return layer(x)[0], checkpoint(layer, x * 2, use_reentrant=False)[0]

    compiled, x = brushless.compile(function), torch.randn(4, 3, 4, dtype=torch.float64, requires_grad=True)
    inputs = [x, *layer.parameters()]
    wanted = gradients(gradients(function(x), inputs, create_graph=True), inputs)
    for _ in range(2):
        assert_close(gradients(gradients(compiled(x), inputs, create_graph=True), inputs), wanted)
        assert_close(gradients(compiled(x), inputs), gradients(function(x), inputs))
    assert_compiled(compiled)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dropout_between_layers_draws_eagers_masks(kind):
    layer = kind(4, 8, 3, dropout=0.5, batch_first=True)
    compiled = brushless.compile(layer, fullgraph=True)
    for seed, shape in enumerate(SHAPES):
        x, results = torch.randn(shape), []
        for function in (compiled, layer):
            torch.manual_seed(seed)
            results.append((function(x), torch.rand(1)))
        assert_same(*results)
    assert_compiled(compiled, traces=2)


@pytest.mark.parametrize("name", ["lstm", "gru", "projections"])
def test_packed_sequences(name):
    layer = LAYERS[name]()
    compiled = brushless.compile(layer, fullgraph=True, dynamic=True)
    for lengths in [3, 6, 1], [4, 4, 9, 2, 2], [7, 3], [5, 5, 5, 5]:
        packed = rnn.pack_sequence([torch.randn(length, 4) for length in lengths], enforce_sorted=False)
        got, wanted = [(output.data, state) for output, state in (compiled(packed), layer(packed))]
        assert_same(got, wanted)
        assert_close(*(gradients(each, list(layer.parameters())) for each in (got, wanted)), rtol=1e-4, atol=1e-4)
    assert not {"aten::addmm", "aten::mm", "aten::tanh"} & torch_work(compiled, packed)


@torch.no_grad()
def test_packing_and_padding_inside_the_call_take_any_length():
    layer = nn.GRU(4, 8)

    def function(x, lengths):
        return rnn.pad_packed_sequence(layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0])

    compiled = brushless.compile(function, fullgraph=True, dynamic=True)
    for length in range(5, 12):
        x, lengths = torch.randn(length, 3, 4), torch.tensor([length - 3, length, 2])
        assert_same(compiled(x, lengths), function(x, lengths))
    assert brushless.stats(compiled).traces == 1


@torch.no_grad()
def test_counts_that_are_no_packing_go_to_eager():
    layer = nn.GRU(4, 8)

    def function(rows, counts):
        return torch.gru(rows, counts, torch.zeros(1, 3, 8), layer._flat_weights, True, 1, 0.0, False, False)

    compiled, rows = brushless.compile(function), torch.randn(7, 4)
    for counts in [3, 2, 2], [3, 3, 1], [3, 2, 1]:
        assert_same(compiled(rows, torch.tensor(counts)), function(rows, torch.tensor(counts)))
    with pytest.raises(RuntimeError, match="exceeds dimension size"):
        compiled(rows, torch.tensor([3, 3, 3]))


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@torch.no_grad()
def test_cells_take_any_batch(kind):
    cell = kind(4, 8)
    compiled = brushless.compile(lambda x: cell(x, cell(x)), fullgraph=True)
    for batch in (3, 5, 2, 40):
        x = torch.randn(batch, 4)
        assert_same(compiled(x), cell(x, cell(x)))
    assert_compiled(compiled, traces=2)
    assert not torch_work(compiled, x)


@pytest.mark.parametrize("shape", [(1, 3, 4), (5, 4), (5, 1, 4)])
@torch.no_grad()
def test_one_step_or_one_sequence(shape):
    layer, x = nn.LSTM(4, 8, bidirectional=True), torch.randn(shape)
    compiled = brushless.compile(layer, fullgraph=True, freeze=True)
    for _ in range(2):
        assert_same(compiled(x), layer(x))
    assert not torch_work(compiled, x)


@torch.no_grad()
def test_a_state_of_another_batch_raises_eagers_error():
    weights = nn.GRU(4, 8)._flat_weights
    compiled = brushless.compile(lambda x, h: torch.gru(x, h, weights, True, 1, 0.0, False, False, False), dynamic=True)
    compiled(torch.randn(5, 3, 4), torch.randn(1, 3, 8))
    with pytest.raises(RuntimeError, match="must match"):
        compiled(torch.randn(5, 3, 4), torch.randn(1, 2, 8))


def test_a_layer_after_a_split_adds_none_and_sees_a_new_weight():
    layer = nn.GRU(3, 4, 3, bidirectional=True).requires_grad_(False)

    def function(x):
        return layer(x * x.max().item())[0]

    compiled, x = brushless.compile(function), torch.rand(5, 2, 3)
    for _ in range(3):
        torch.testing.assert_close(compiled(x), function(x))
    assert [finding.detail for finding in brushless.explain(compiled).findings] == ["item"]
    layer._parameters["bias_ih_l0"] = nn.Parameter(torch.ones(12), requires_grad=False)
    torch.testing.assert_close(compiled(x), function(x))
