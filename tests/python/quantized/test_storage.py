"""Quantized weights as they are stored."""

import copy
import pathlib
import pickle

import brushless
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

KEPT = pathlib.Path(__file__).parents[1] / "kept"


def kept_network():
    """Both widths, each with a partial panel and a partial group, and folded rows with doublings and without."""
    widths = [70, 100, 3, 93, 18, 65]
    model = nn.Sequential(nn.Embedding(19, 70), *map(nn.Linear, widths, widths[1:]))
    brushless.quantize(model, 8, skip=["2", "5"])
    return brushless.quantize(model, 4, skip=["0", "1", "3", "4"]).requires_grad_(False)


def test_format_1_is_read():
    tensors = safetensors.torch.load_file(KEPT / "quantized-1.safetensors")
    indices, wanted = tensors.pop("input"), tensors.pop("output")
    with torch.device("meta"):
        model = kept_network()
    model.load_state_dict(tensors, assign=True)
    compiled = brushless.compile(model, fullgraph=True)
    for run in model, compiled, compiled, torch.load(KEPT / "quantized-1.pt", weights_only=False):
        torch.testing.assert_close(run(indices), wanted, rtol=0, atol=5e-3)


@pytest.mark.parametrize("bits", [8, 4])
def test_storage_is_at_most_one_and_a_half_bits_more(bits):
    for width in range(1, 300):
        stored = brushless.quantize(nn.Linear(width, 1100 // width + 3, bias=False, device="meta"), bits).state_dict()
        del stored["weight_quantized.format"]
        assert all(type(tensor) is torch.Tensor for tensor in stored.values())
        assert sum(tensor.nbytes for tensor in stored.values()) * 8 <= (bits + 1.5) * width * (1100 // width + 3)


@pytest.mark.parametrize("bits", [8, 4])
def test_the_same_weights_always_give_the_same_integers(bits):
    layer, stored = nn.Linear(512, 64), []
    brushless.reset()
    for _ in range(2):
        stored.append(brushless.quantize(copy.deepcopy(layer), bits).weight_quantized.blocks)
    assert torch.equal(*stored)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_whole_tied_and_separate(duplicate):
    model, indices = nn.Sequential(nn.Embedding(20, 64), nn.Linear(64, 20)), torch.arange(20)
    model[1].weight = model[0].weight
    twin = duplicate(brushless.quantize(model))
    wanted = model(indices)
    model[0].weight_quantized.blocks.zero_()
    assert torch.equal(twin(indices), wanted) and twin[0].weight is twin[1].weight
    twin[0].weight_quantized.blocks.zero_()
    assert torch.equal(twin(indices), model(indices))


def test_a_tied_model_loads_without_its_float_weights(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, tie_word_embeddings=True, **sizes)
    saved = brushless.quantize(transformers.LlamaForCausalLM(config), 4)
    saved.save_pretrained(tmp_path)

    def on_meta(module, name, parameter):
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"))

    with nn.modules.module.register_module_parameter_registration_hook(on_meta):
        model = transformers.LlamaForCausalLM(config)
    brushless.quantize(model, 4)
    tokens = torch.randint(50, (1, 5))
    with pytest.raises(RuntimeError, match="weights are on meta"):
        model.lm_head(torch.randn(64))
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "model.safetensors"), assign=True, strict=False)
    assert torch.equal(model(tokens).logits, saved(tokens).logits)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("format", lambda tensor: tensor + torch.tensor([1, 0, 0, 0]), "format 2, .* upgrade brushless"),
        (
            "format",
            lambda tensor: tensor - torch.tensor([0, 0, 1, 0]),
            r"are \[8, 63, 1\], and the layer's are \[8, 64, 1",
        ),
        ("format", lambda tensor: tensor[:0], "`format` that goes with it is missing"),
        ("blocks", lambda tensor: tensor.half(), "converted from torch.int32 to torch.float16"),
    ],
)
def test_foreign_weights_are_refused(key, change, message):
    layer, other = (brushless.quantize(nn.Linear(64, 8, bias=False)) for _ in range(2))
    before, tensors = copy.deepcopy(layer.state_dict()), other.state_dict()
    tensors[f"weight_quantized.{key}"] = change(tensors[f"weight_quantized.{key}"])
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(tensors, strict=False)
    torch.testing.assert_close(layer.state_dict(), before)


def test_a_newer_pickle_is_refused():
    layer = brushless.quantize(nn.Linear(64, 8))
    layer.weight_quantized.version = 2
    with pytest.raises(pickle.UnpicklingError, match="upgrade brushless"):
        pickle.loads(pickle.dumps(layer))
