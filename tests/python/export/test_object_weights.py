"""An object holds each weight once, or takes them all from a file."""

import platform
import struct
from pathlib import Path

import brushless
import pytest
import torch
from brushless._bench.exported import Refusal
from export_helpers import dynamic, lend_weights, load
from torch import nn

KEPT = Path(__file__).parents[1] / "kept"
INVALID_ARGUMENT, UNSUPPORTED, BAD_DATA = 2, 4, 7
X86 = ["x86-64-v2", "x86-64-v3", "x86-64-v4"] if platform.machine() == "x86_64" else None

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


def read(path):
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2048, 256)

    def forward(self, tokens):
        return self.table(tokens) @ self.table.weight.T / 256


@pytest.mark.parametrize(
    "build, draw, target",
    [
        (lambda: nn.Linear(512, 1024), lambda count: torch.randn(count, 512), None),
        (lambda: nn.Linear(512, 1024), lambda count: torch.randn(count, 512), X86),
        (Tied, lambda count: torch.randint(2048, (count,)), None),
        (lambda: nn.RNN(512, 512), lambda count: torch.randn(2, count, 512), None),
        (lambda: brushless.quantize(nn.Linear(2048, 2048), 4), lambda count: torch.randn(count, 2048), X86),
    ],
)
def test_each_weight_is_stored_once(tmp_path, build, draw, target):
    model, example = build(), draw(40)
    loaded = load(model, (dynamic(example, example.shape.index(40)),), tmp_path / "model", target=target)
    weights = sum(tensor.nbytes for tensor in model.state_dict().values())
    assert weights <= (tmp_path / "model.o").stat().st_size < 1.15 * weights
    for count in 1, 3, 70:
        x = draw(count)
        torch.testing.assert_close(loaded(x), torch.utils._pytree.tree_leaves(model(x)), atol=1e-4, rtol=1e-4)


def test_the_indices_of_argmax_are_not_stored(tmp_path):
    x = torch.randn(100_000)
    loaded = load(lambda x: (x.argmax(), x.view(1, -1).min(-1).indices), (x,), tmp_path / "model")
    assert (tmp_path / "model.o").stat().st_size < len(x)
    torch.testing.assert_close(loaded(x), [x.argmax(), x.argmin()[None]])


def network(seed, activation=nn.ReLU, sizes=(6, 8)):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(*sizes, bias=False), activation(), nn.Flatten(0), nn.LayerNorm(2 * sizes[1])).eval()


def write_weights(folder, model, width=6, **options):
    brushless.export(model, (torch.ones(2, width),), folder / "other", weight_file=True, **options)
    return read(folder / "other.weights")


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return load(network(0), (torch.ones(2, 6),), tmp_path_factory.mktemp("bare") / "model", weight_file=True)


def test_weights_of_the_same_model_can_be_swapped_in(bare, tmp_path):
    other, x = network(1), torch.randn(2, 6)
    # The first model's two vectors are constant, and these are even equal.
    other[3].bias.copy_(other[3].weight.normal_())
    weights = write_weights(tmp_path, other, system="windows", target=["x86-64-v2", "x86-64-v4"])
    assert len(weights) == bare.interface.weight_bytes
    lend_weights(bare, torch.cat([weights[:4], weights])[4:])
    torch.testing.assert_close(bare(x), [other(x)])


def test_objects_for_other_sizes_share_a_file(tmp_path):
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU())
    loaded = load(model, (dynamic(torch.ones(9, 6), 0),), tmp_path / "model", weight_file=True)
    lend_weights(loaded, write_weights(tmp_path, model))
    x = torch.randn(1, 6)
    torch.testing.assert_close(loaded(x), [model(x)])


def refusal(loaded, weights, x):
    lend_weights(loaded, weights)
    with pytest.raises(Refusal) as raised:
        loaded(x)
    return raised.value.status, raised.value.message


def test_a_wrong_file_gets_a_status(bare, tmp_path):
    x, good = torch.ones(2, 6), write_weights(tmp_path, network(0))
    for length in 0, 7, 47, 48, len(good) - 1:
        message = f"the weight file is cut short: it has {length} of its {len(good)} bytes"
        assert refusal(bare, good[:length].clone(), x) == (INVALID_ARGUMENT, message)
    assert refusal(bare, torch.zeros_like(good), x) == (INVALID_ARGUMENT, "the weights are no weight file of brushless")
    newer = good.clone()
    newer[8] = 2
    assert refusal(bare, newer, x) == (UNSUPPORTED, "the weight file has format 2, and the object reads format 1")
    turned = network(0)
    turned[0].weight.data = turned[0].weight.T.contiguous().T
    for model, width in (network(0, nn.Tanh), 6), (network(0, sizes=(7, 8)), 7), (turned, 6):
        weights = write_weights(tmp_path, model, width)
        assert refusal(bare, weights, x) == (INVALID_ARGUMENT, "the weight file belongs to another model")
    bare.context.weights = None
    with pytest.raises(Refusal, match="needs its weight file"):
        bare(x)


def test_an_object_that_holds_its_weights_takes_no_file(tmp_path):
    loaded = load(network(0), (torch.ones(2, 6),), tmp_path / "model")
    assert "holds its weights" in refusal(loaded, write_weights(tmp_path, network(1)), torch.ones(2, 6))[1]


def test_damaged_indices_in_a_file_are_caught(tmp_path):
    order = torch.tensor([2, 0, 1])
    loaded = load(lambda x: x[order], (torch.ones(3),), tmp_path / "model", weight_file=True)
    weights = read(tmp_path / "model.weights")
    weights[-2] = 0x7F
    assert refusal(loaded, weights, torch.ones(3))[0] == BAD_DATA


def kept_function(scale, shift):
    return lambda x: x * scale + shift


def lend_kept_file(loaded, name):
    weights = read(KEPT / name)
    assert struct.unpack_from("<8sQQ", weights.numpy()) == (b"BLWEIGHT", 1, len(weights))
    # As another release reads it, whose graphs may differ.
    weights[32:48] += 1
    lend_weights(loaded, weights)


def test_a_file_of_the_first_format_is_taken(tmp_path):
    function = kept_function(torch.zeros(2, 3), torch.zeros(3, dtype=torch.int16))
    loaded = load(function, (torch.ones(2, 3),), tmp_path / "model", weight_file=True)
    lend_kept_file(loaded, "model-1.weights")
    torch.testing.assert_close(loaded(torch.full((2, 3), 2.0)), [torch.tensor([[7.0, 10, 13], [13, 16, 19]])])


class KeptLayers(nn.Module):
    """Many of its tensors have one shape, so only their order in the file tells them apart."""

    def __init__(self, scale):
        super().__init__()
        self.table, self.filter, self.norm = nn.Embedding(4, 4), nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)
        self.encoder, self.gru = nn.TransformerEncoderLayer(4, 2, 4), nn.GRU(4, 4)
        self.register_buffer("hidden", torch.empty(1, 4))
        for index, tensor in enumerate(self.eval().state_dict().values()):
            tensor.copy_((torch.arange(tensor.numel()).view_as(tensor) + 17 * index).sin() * scale)
        self.norm.running_var.abs_()

    def forward(self, tokens):
        x = self.norm(self.filter(self.table(tokens)[..., None]))[..., 0]
        x, self.hidden = self.gru(self.encoder(x), self.hidden)
        return x @ self.table.weight.T


def test_layers_keep_their_order_in_a_file_of_the_first_format(tmp_path):
    tokens = torch.tensor([3, 0, 2])
    loaded = load(KeptLayers(0.5), (tokens,), tmp_path / "model", weight_file=True)
    lend_kept_file(loaded, "layers-1.weights")
    loaded.reset()
    torch.testing.assert_close(loaded(tokens), [KeptLayers(1)(tokens)])
