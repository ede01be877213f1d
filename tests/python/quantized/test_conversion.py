"""What brushless.quantize takes, leaves and refuses."""

import copy
import math
import weakref

import brushless
import pytest
import torch
from brushless._quantized import conversion
from torch import nn


def network():
    return nn.Sequential(nn.Embedding(30, 64), nn.Sequential(nn.Linear(64, 64), nn.ReLU()), nn.Linear(64, 30))


def quantized_names(model):
    return [name for name, module in model.named_modules() if hasattr(module, "weight_quantized")]


def test_it_works_in_place_and_keeps_hooks():
    layer, seen = nn.Linear(64, 8), []
    layer.register_forward_hook(lambda module, inputs, output: seen.append(module))
    assert brushless.quantize(layer) is layer and type(layer) is nn.Linear
    layer(torch.randn(64))
    assert seen == [layer] and "bits=8" in repr(layer)


@pytest.mark.parametrize(("skip", "names"), [((), ["0", "1.0", "2"]), (["1"], ["0", "2"]), ("1.0", ["0", "2"])])
def test_named_layers_are_left_out(skip, names):
    assert quantized_names(brushless.quantize(network(), skip=skip)) == names


def test_a_weight_that_is_tied_to_a_float_one_stays_float():
    model = network()
    model[2].weight = model[0].weight
    assert quantized_names(brushless.quantize(model, skip=["2"])) == ["1.0"]
    assert model[2].weight is model[0].weight


def test_layers_whose_weight_is_written_or_computed_stay_float():
    model = nn.Sequential(nn.Embedding(9, 8, max_norm=1), nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)))
    assert quantized_names(brushless.quantize(model)) == []


def test_widths_can_be_mixed():
    model = brushless.quantize(network(), 4, skip=["2"])
    with pytest.raises(ValueError, match="0.weight_quantized has 4 bits already"):
        brushless.quantize(model, 8)
    brushless.quantize(model, 8, skip=["0", "1"])
    assert [model.get_submodule(name).weight_quantized.bits for name in quantized_names(model)] == [4, 4, 8]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing_that_is_stored(dtype):
    model = network().to(dtype)
    expected = brushless.quantize(copy.deepcopy(model)).state_dict()
    with torch.autocast("cpu", dtype=torch.float16 if dtype is torch.bfloat16 else torch.bfloat16):
        brushless.quantize(model)
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def spoil(value):
    return lambda model: model[2].weight.data[5, 6].fill_(value)


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (id, {"bits": 5}, ValueError, "bits=8 or bits=4, not bits=5"),
        (id, {"bits": 8.0}, ValueError, "not bits=8.0"),
        (id, {"skip": ["head"]}, ValueError, "cannot skip 'head'"),
        (spoil(math.nan), {}, ValueError, "finite weights .* that of 2 holds nan"),
        (spoil(-math.inf), {}, ValueError, "that of 2 holds inf"),
        (lambda model: model[2].double(), {}, TypeError, "the weight of 2 is torch.float64"),
    ],
)
def test_a_refusal_leaves_the_model_as_it_was(change, options, error, message):
    model = network()
    change(model)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(error, match=message):
        brushless.quantize(model, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, equal_nan=True)


def test_other_things_than_built_modules_are_refused():
    with pytest.raises(TypeError, match="needs a module, not function"):
        brushless.quantize(network)
    with pytest.raises(TypeError, match="UninitializedParameter"):
        brushless.quantize(nn.LazyLinear(8))


@pytest.mark.parametrize(
    "ask",
    [
        lambda model: model.requires_grad_(),
        lambda model: model[2].weight.requires_grad_(),
        lambda model: setattr(model[2].weight, "requires_grad", True),
        lambda model: torch.autograd.grad(model(torch.arange(3)).sum(), model[2].weight),
    ],
)
def test_a_quantized_weight_has_no_gradient(ask):
    model = brushless.quantize(network())
    with pytest.raises(RuntimeError, match="a quantized weight has no gradient"):
        ask(model)
    assert not model.requires_grad_(False)[2].weight.requires_grad_(False).requires_grad


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.data.add_(1),
        lambda weight: weight.__setitem__(0, 1),
        lambda weight: weight.__imul__(2),
        lambda weight: setattr(weight, "data", torch.zeros(8, 64)),
        lambda weight: torch.ones(8, 64, out=weight),
        lambda weight: weight[0].zero_(),
        lambda weight: weight.data.t()[:3].mul_(2),
        lambda weight: torch._foreach_zero_([weight]),
        nn.init.zeros_,
        nn.init.normal_,
    ],
)
def test_a_write_is_refused_and_not_lost(write):
    with pytest.raises(RuntimeError, match="would write to a quantized weight"):
        write(brushless.quantize(nn.Linear(64, 8)).weight)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("size", [0, 1e-30, 1e30])
def test_weights_of_any_size_keep_their_precision(bits, size):
    layer = nn.Linear(96, 16).requires_grad_(False)
    layer.weight[0] = 0.1
    wanted = layer.weight.mul_(size).double()
    error = (brushless.quantize(layer, bits).weight.double() - wanted).norm()
    assert error <= wanted.norm() * (0.006 if bits == 8 else 0.07)


def test_each_float_weight_is_freed_before_the_next_is_read(monkeypatch):
    model, alive, encode = network(), [], conversion.encode
    weights = [weakref.ref(parameter) for parameter in model.parameters() if parameter.dim() == 2]

    def counting(*arguments):
        alive.append(sum(weight() is not None for weight in weights))
        return encode(*arguments)

    monkeypatch.setattr(conversion, "encode", counting)
    brushless.quantize(model)
    assert list(dict.fromkeys(alive)) == [3, 2, 1] and not any(weight() is not None for weight in weights)


def test_only_a_large_model_shows_progress(monkeypatch, capsys):
    brushless.quantize(network())
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(conversion, "_FEWEST_WEIGHTS_FOR_PROGRESS", 1000)
    brushless.quantize(network())
    assert [line.split()[-1] for line in capsys.readouterr().err.splitlines()] == ["24%", "75%", "100%"]
