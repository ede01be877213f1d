"""Quantized layers: close to the float ones, and compiled to what their own eager run gives."""

import copy
import math

import brushless
import numpy
import pytest
import torch
import transformers
from bridge_helpers import computed_by_torch
from torch import nn

ERRORS = {8: 0.02, 4: 0.12}
both_widths = pytest.mark.parametrize("bits", ERRORS)


def distance(got, wanted):
    return ((got.double() - wanted.double()).norm() / wanted.double().norm()).item()


def quantized(model, bits=8):
    return brushless.quantize(copy.deepcopy(model), bits)


def assert_native(compiled, *arguments):
    compiled(*arguments)
    assert not computed_by_torch(compiled, *arguments), brushless.explain(compiled)


@both_widths
@pytest.mark.parametrize(("inputs", "outputs"), [(256, 48), (100, 37), (17, 65), (7, 3)])
@torch.no_grad()
def test_any_width_and_any_number_of_rows(bits, inputs, outputs):
    exact = nn.Sequential(nn.Embedding(41, inputs), nn.Linear(inputs, outputs))
    model = quantized(exact, bits)
    compiled = brushless.compile(model, fullgraph=True, dynamic=True)
    assert distance(model(torch.arange(41)), exact(torch.arange(41))) < ERRORS[bits]
    for rows in 2, 3, 4, 5, 8, 33:
        indices = torch.randint(41, (rows,))
        assert distance(compiled(indices), model(indices)) < 1e-6
    assert_native(compiled, indices)
    assert compiled(indices[:0]).shape == (0, outputs)


@both_widths
@torch.no_grad()
def test_a_row_has_the_same_bits_in_any_batch(bits):
    layer = quantized(nn.Linear(1100, 40), bits)
    compiled, rows = brushless.compile(layer, dynamic=True), torch.randn(70, 1100)
    compiled(rows), compiled(rows[:1])
    alone = compiled(rows[:1])
    rows[1] *= 1e30
    rows[2, 9], rows[3, 1099], rows[4], rows[5] = math.nan, -math.inf, 0, 1e-42
    for run in compiled, layer:
        result = run(rows)
        assert result[2:4].isnan().all() and result[[0, 1]].isfinite().all()
        assert torch.equal(result[4:6], layer.bias.expand(2, -1))
    assert all(torch.equal(compiled(rows[:count])[:1], alone) for count in (2, 4, 5, 70))


@both_widths
@pytest.mark.parametrize("width", [8, 33])
def test_rows_that_share_their_scales_keep_their_own_precision(bits, width):
    exact = nn.Sequential(nn.Embedding(201, width, padding_idx=5), nn.Linear(width, 201, bias=False))
    exact[0].weight.data *= 2.0 ** torch.randint(-6, 6, (201, 1))
    exact[1].weight = exact[0].weight
    model, indices = quantized(exact, bits), torch.arange(201)
    assert model[0].weight_quantized.folding.rows > 1
    errors = (model[0](indices) - exact[0].weight).norm(dim=1)
    assert (errors <= 3 * ERRORS[bits] * exact[0].weight.norm(dim=1)).all() and errors[5] == 0
    rows, compiled = torch.randn(64, width, requires_grad=True), brushless.compile(model[1], fullgraph=True)
    for run in model[1], compiled, compiled:
        result = run(rows)
        assert ((result - exact[1](rows)).norm(dim=0) <= 3 * ERRORS[bits] * exact[1](rows).norm(dim=0)).all()
        assert distance(torch.autograd.grad(result.sum(), rows)[0][0], model[1].weight.sum(0)) < 1e-5
    for index in -1, 201:
        with pytest.raises(IndexError, match="index out of range"):
            model[0](torch.tensor([index]))


@torch.no_grad()
def test_an_outlier_spares_its_neighbours():
    exact, rows = nn.Linear(256, 256, bias=False), torch.randn(8, 256)
    exact.weight[:, 7], rows[:, 7] = 0, 30
    assert distance(quantized(exact)(rows), exact(rows)) < 0.03


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_half_precision_models(dtype):
    exact = nn.Sequential(nn.Embedding(20, 64), nn.Linear(64, 32)).to(dtype)
    model, indices = quantized(exact), torch.arange(20)
    compiled = brushless.compile(model, fullgraph=True)
    assert_native(compiled, indices)
    torch.testing.assert_close(compiled(indices), model(indices))
    assert model(indices).dtype == model[1].weight.dtype == dtype
    assert distance(model(indices), exact(indices)) < 0.03
    assert compiled.float()(indices).dtype == torch.float32


@torch.no_grad()
def test_autocast_changes_no_integer():
    model, indices = quantized(nn.Sequential(nn.Embedding(20, 64), nn.Linear(64, 32))), torch.arange(20)
    wanted = model(indices)
    with torch.autocast("cpu"):
        assert torch.equal(model(indices), wanted)


@pytest.mark.parametrize("index", [-1, 20])
def test_an_index_out_of_range_raises(index):
    compiled = brushless.compile(quantized(nn.Embedding(20, 64)))
    assert_native(compiled, torch.tensor([19]))
    with pytest.raises(IndexError, match="index out of range"):
        compiled(torch.tensor([index]))


def test_a_wrong_input_raises():
    layer = quantized(nn.Linear(32, 8))
    with pytest.raises(RuntimeError, match=r"with 32 inputs was given a tensor of \[2, 31\]"):
        layer(torch.randn(2, 31))
    with pytest.raises(RuntimeError, match="must be floats"):
        layer(torch.ones(2, 32, dtype=torch.int64))


@both_widths
def test_gradients_reach_the_input_and_the_bias(bits):
    layer = quantized(nn.Linear(70, 20), bits)
    compiled = brushless.compile(layer, fullgraph=True)
    rows, gradient = torch.randn(2, 3, 70, requires_grad=True), torch.randn(2, 3, 20)
    for run in layer, compiled, compiled:
        got = torch.autograd.grad(run(rows), (rows, layer.bias), gradient)
        torch.testing.assert_close(got, (gradient @ layer.weight, gradient.sum((0, 1))))
    assert_native(compiled, rows)


@both_widths
@torch.no_grad()
def test_frozen_weights_are_never_stale(bits):
    first, second = (quantized(nn.Linear(64, 32), bits) for _ in range(2))
    compiled, rows = brushless.compile(first, freeze=True), torch.randn(6, 64)
    assert_native(compiled, rows)
    first.load_state_dict(second.state_dict())
    torch.testing.assert_close(compiled(rows), second(rows))


SIZES = {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODERS = {
    "llama": transformers.LlamaConfig(**SIZES, intermediate_size=96, tie_word_embeddings=True),
    "gpt2": transformers.GPT2Config(**SIZES, bos_token_id=0, eos_token_id=0),
    # Its layers compute `input @ weight.T`.
    "falcon": transformers.FalconConfig(**SIZES),
    # Its embedding is a subclass with a forward of its own.
    "gemma": transformers.GemmaConfig(**SIZES, intermediate_size=96, num_key_value_heads=1, head_dim=32),
}


@pytest.mark.parametrize("name", DECODERS)
@torch.no_grad()
def test_decoders_are_quantized_whole_and_stay_tied(name):
    exact = transformers.AutoModelForCausalLM.from_config(DECODERS[name]).eval()
    model, tokens = quantized(exact), torch.randint(100, (2, 9))
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert not [key for key, value in model.named_parameters() if value.is_floating_point() and value.dim() > 1]
    compiled = brushless.compile(model, fullgraph=True)
    assert_native(compiled, tokens)
    assert distance(compiled(tokens).logits, model(tokens).logits) < 0.004
    assert distance(compiled(tokens).logits, exact(tokens).logits) < 0.03


@pytest.mark.parametrize(("width", "key_width", "shares_input"), [(64, 64, True), (40, 40, False), (64, 48, False)])
@torch.no_grad()
def test_attention_multiplies_the_integers(width, key_width, shares_input, monkeypatch):
    exact = nn.MultiheadAttention(width, 2, kdim=key_width, vdim=key_width, batch_first=True).eval()
    nn.init.normal_(exact.in_proj_bias)
    layer, query = quantized(exact), torch.randn(2, 5, width)
    keys = query if shares_input else torch.randn(2, 7, key_width)
    assert all(tensor.dim() == 1 or tensor.dtype == torch.int32 for tensor in layer.state_dict().values())
    monkeypatch.delattr(type(layer.out_proj.weight_quantized), "floats")
    compiled = brushless.compile(layer, fullgraph=True)
    assert_native(compiled, query, keys, keys)
    for run in layer, compiled:
        assert max(map(distance, run(query, keys, keys), exact(query, keys, keys))) < ERRORS[8]


@torch.no_grad()
def test_a_transformer_leaves_its_fast_path():
    exact, rows = nn.Transformer(64, 2, 1, 1, 96, batch_first=True).eval(), torch.randn(2, 5, 64)
    compiled = brushless.compile(quantized(exact), fullgraph=True)
    assert_native(compiled, rows, rows + 1)
    assert distance(compiled(rows, rows + 1), exact(rows, rows + 1)) < ERRORS[8]


@torch.no_grad()
def test_code_that_reads_a_weight_gets_its_values():
    """T5 asks for the dtype of one."""
    config = transformers.T5Config(vocab_size=100, d_model=64, d_kv=32, d_ff=96, num_layers=1, num_heads=2)
    exact, tokens = transformers.T5EncoderModel(config).eval(), torch.randint(100, (2, 9))
    compiled = brushless.compile(quantized(exact), fullgraph=True)
    assert_native(compiled, tokens)
    assert distance(compiled(tokens)[0], exact(tokens)[0]) < 0.04


@torch.no_grad()
def test_code_that_goes_around_torch_function_gets_the_values_too():
    layer, x = brushless.quantize(nn.Linear(96, 20).requires_grad_(False)), torch.randn(3, 96)
    floats = layer.weight.clone()

    def read(x):
        return torch.asarray(layer.weight, copy=True) + torch.as_tensor(layer.weight, dtype=torch.float64) + x[0]

    compiled = brushless.compile(read)
    for function in read, compiled, compiled:
        torch.testing.assert_close(function(x), 2 * floats.double() + x[0])
    jagged = torch.nested.nested_tensor([x[:1], x[1:]], layout=torch.jagged)
    torch.testing.assert_close(layer(jagged).values(), x @ floats.T + layer.bias)
    with torch._C.DisableTorchFunction(), pytest.raises(RuntimeError, match="mul_ would write"):
        layer.weight.mul_(2)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_code_that_takes_the_storage_of_a_weight_is_refused(mode):
    layer = brushless.quantize(nn.Linear(96, 20))

    def assign(other, source):
        other.data = source

    with mode():
        other = torch.zeros(20, 96)
        for function in assign, brushless.compile(assign):
            for source in layer.weight, layer.weight.data, layer.weight.T:
                with pytest.raises(RuntimeError, match="incompatible tensor type"):
                    function(other, source)
        assert not other.any()
        with pytest.raises(RuntimeError, match="Cannot access data pointer"):
            torch.utils.dlpack.to_dlpack(layer.weight)
        assign(other, layer.weight.clone())
        assert other.equal(layer.weight)


def test_no_write_through_a_view_or_an_array_is_lost():
    weight = brushless.quantize(nn.Linear(96, 20)).weight
    for view in weight.movedim(0, 1), weight.ravel(), weight.expand(1, 20, 96), weight.tensor_split(2)[0]:
        with pytest.raises(RuntimeError, match="zero_ would write"):
            view.zero_()
    with pytest.raises(RuntimeError, match="mul_ would write"):
        torch.ops.aten.mul_.Scalar(weight, 2)
    with pytest.raises(RuntimeError, match="relu_ would write"):
        torch.relu_(input=weight)
    for array in weight.numpy(), weight[0].numpy(), numpy.asarray(weight):
        with pytest.raises(ValueError, match="read-only"):
            array.fill(0)
    assert numpy.asarray(weight, float).flags.writeable and numpy.array(weight).flags.writeable


def test_forward_derivatives_are_refused():
    layer, x = brushless.quantize(nn.Linear(96, 20)), torch.randn(3, 96)
    with torch.autograd.forward_ad.dual_level():
        layer(x)
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            layer(torch.autograd.forward_ad.make_dual(x, x))


def test_module_type_leaves_the_integers():
    layer, x = brushless.quantize(nn.Linear(12, 200)), torch.randn(3, 12)
    expected = layer(x)
    assert layer.type(torch.float32)(x).equal(expected)


def test_a_weight_is_indexed_sliced_and_multiplied_natively():
    def use(weight, indices, rows):
        return weight[indices], weight[2:5].sum(0), torch.matmul(rows, weight.t())

    exact, arguments = nn.Embedding(20, 64), (torch.tensor([3, -1]), torch.randn(2, 64))
    layer, compiled = quantized(exact), brushless.compile(use, fullgraph=True)
    assert_native(compiled, layer.weight, *arguments)
    got = compiled(layer.weight, *arguments)
    assert max(map(distance, got, use(exact.weight, *arguments))) < 0.02
    torch.testing.assert_close(got[2], nn.functional.linear(arguments[1], layer.weight))
