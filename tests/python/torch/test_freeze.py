"""freeze=True: one packed copy of each weight, no kernel on constants, and no stale answer."""

import copy
import gc
import os
import pathlib
import re
import threading

import brushless
import pytest
import torch
from bridge_helpers import assert_call_matches, randoms
from brushless._report import _compiled_of
from brushless._steps import plans_of
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="older releases cannot report writes")
WIDTH = 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def copies():
    """Gives the store's growth since the test began, in weights of WIDTH by WIDTH."""
    gc.collect()
    before = brushless._native.frozen_bytes()
    return lambda: round((brushless._native.frozen_bytes() - before) / WEIGHT_BYTES)


def assert_follows(compiled, function, *arguments):
    for _ in range(2):
        assert_close(compiled(*arguments), function(*arguments), rtol=1e-4, atol=1e-4)


def assert_traces(compiled, count):
    stats = brushless.stats(compiled)
    assert (stats.traces, stats.host_ops, stats.uncompiled_calls) == (count, 0, 0), brushless.explain(compiled)


def with_statistics(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm.eval()


def fused_step(model):
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


def merge_adapter(model):
    model[0].weight.data += torch.randn(WIDTH, 2) @ torch.randn(2, WIDTH) / 10


def update_statistics(model):
    model.train()(torch.randn(8, WIDTH))
    model.eval()


halve = brushless.compile(lambda tensor: tensor.data.mul_(0.5))
WRITES = {
    "in place": lambda model: model[0].weight.mul_(0.5),
    "through data": lambda model: model[0].weight.data[3].normal_(),
    "new data": lambda model: setattr(model[0].weight, "data", model[0].weight.flip(0)),
    "new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(model[0].weight.flip(0))),
    "storage": lambda model: model[0].weight.untyped_storage().copy_(model[0].weight.flip(0).untyped_storage()),
    "numpy": lambda model: model[0].weight.detach().numpy().__imul__(0.5),
    "fused optimizer": fused_step,
    "merged adapter": merge_adapter,
    "buffer": lambda model: model[1].running_var.data.mul_(2),
    "running statistics": update_statistics,
    "compiled": lambda model: halve(model[0].weight),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_refreshes_the_copy_with_no_new_trace(write, copies):
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), with_statistics(nn.BatchNorm1d(WIDTH)))
    compiled, x = brushless.compile(model, freeze=True), torch.randn(9, WIDTH)
    for _ in range(3):
        assert_follows(compiled, model, x)
        assert copies() == 1
        WRITES[write](model)
    assert_traces(compiled, 1)


def test_a_mapped_weight_is_frozen_where_it_lies(tmp_path, copies):
    model, x = nn.Linear(WIDTH, WIDTH), torch.randn(9, WIDTH)
    torch.save(model.state_dict(), tmp_path / "weights")
    model.load_state_dict(torch.load(tmp_path / "weights", mmap=True), assign=True)
    compiled, address = brushless.compile(model, freeze=True), model.weight.data_ptr()
    for _ in range(2):
        assert_follows(compiled, model, x)
        assert copies() == 1
        model.weight.data.mul_(2)
    assert model.weight.data_ptr() == address


def test_a_weight_that_other_processes_can_write_is_not_kept(copies):
    model, x = nn.Linear(WIDTH, WIDTH), torch.randn(9, WIDTH)
    compiled = brushless.compile(model, freeze=True)
    assert_follows(compiled, model, x)
    unseen = model.share_memory().weight.detach().numpy()
    for _ in range(2):
        assert_follows(compiled, model, x)
        unseen *= 2
    assert_traces(compiled, 1)


def test_a_frozen_weight_can_be_cloned_lazily():
    model, x = nn.Linear(WIDTH, WIDTH), torch.randn(9, WIDTH)
    compiled = brushless.compile(model, freeze=True)
    assert_follows(compiled, model, x)
    clones, before = [torch._lazy_clone(model.weight.data) for _ in range(2)], model.weight.clone()
    assert {torch._C._data_address(each) for each in clones} == {torch._C._data_address(model.weight)}
    for _ in range(2):
        assert_follows(compiled, model, x)
        model.weight.data.mul_(0.5)
    assert all(torch.equal(clone, before) for clone in clones)
    assert_traces(compiled, 1)


def test_a_lazy_clone_and_its_original_stay_apart():
    model, x = nn.Linear(WIDTH, WIDTH), torch.randn(9, WIDTH)
    clone, before = torch._lazy_clone(model.weight.data), model.weight.clone()
    compiled = brushless.compile(model, freeze=True)
    for _ in range(2):
        assert_follows(compiled, model, x)
        halve(model.weight)
    assert torch.equal(clone, before)


def test_traces_and_functions_share_one_copy_until_the_last_is_gone(copies):
    layer = nn.Linear(WIDTH, WIDTH)
    first = brushless.compile(layer, freeze=True, dynamic=False)
    second = brushless.compile(lambda x: layer(x).relu(), freeze=True)
    for shape in [(9,), (40,), (3, 7)]:
        first(torch.randn(*shape, WIDTH))
    second(torch.randn(16, WIDTH))
    assert (brushless.stats(first).traces, copies()) == (3, 1)
    del first
    gc.collect()
    assert copies() == 1
    brushless.reset()
    assert copies() == 0


def test_the_compilers_code_is_not_resident_beside_large_new_weights():
    def resident_code():
        mapping = rf" r-xp .*{re.escape(os.path.basename(brushless._native.__file__))}\n(?:.*\n)*?Rss: +(\d+)"
        return int(re.search(mapping, pathlib.Path("/proc/self/smaps").read_text())[1])

    layer, x = nn.Linear(2048, 4096), torch.randn(9, 2048)
    compiled = brushless.compile(layer, freeze=True)
    assert_follows(brushless.compile(layer), layer, x)
    before = resident_code()
    assert_follows(compiled, layer, x)
    assert resident_code() < before


def test_one_trace_serves_many_weights_and_drops_each_copy_with_its_source(copies):
    compiled = brushless.compile(lambda x, weight: x @ weight.tanh(), freeze=True)
    weights, x = [nn.Parameter(torch.randn(WIDTH, WIDTH)) for _ in range(3)], torch.randn(9, WIDTH)
    while weights:
        for index in range(len(weights)):
            assert_close(compiled(x, weights[index]), x @ weights[index].tanh(), rtol=1e-4, atol=1e-4)
        assert copies() == len(weights)
        weights.pop()
    assert copies() == 0
    assert_traces(compiled, 1)


def test_a_parameter_is_told_from_a_dead_one_at_its_address():
    compiled = brushless.compile(lambda x, weight: x @ weight.exp(), freeze=True)
    memory, x = bytearray(64), torch.ones(2, 4)
    for value in range(4):
        torch.frombuffer(memory, dtype=torch.float32).fill_(value)
        weight = nn.Parameter(torch.frombuffer(memory, dtype=torch.float32).view(4, 4), requires_grad=False)
        assert_follows(compiled, lambda x, weight: x @ weight.exp(), x, weight)
        del weight
    assert_traces(compiled, 1)


@pytest.mark.parametrize("rows", range(1, 6))
@pytest.mark.parametrize("width", [37, 300])
def test_one_weight_meets_few_rows_and_many(rows, width):
    layer = nn.Linear(width, width + 3)

    def both(few, many):
        return layer(few), layer(many), layer(few + 1)

    compiled = brushless.compile(both, freeze=True)
    for seed in range(2):
        assert_call_matches(compiled, both, randoms((rows, width), (9, width)), seed)
    assert_traces(compiled, 1)


class Computed(nn.Linear):
    def __init__(self, weight_of):
        super().__init__(48, 48)
        self.weight_of = weight_of
        self.down, self.up = nn.Parameter(torch.randn(2, 48)), nn.Parameter(torch.randn(48, 2))
        self.register_buffer("order", torch.randperm(48))

    def forward(self, x):
        return nn.functional.linear(x, self.weight_of(self), self.bias)


def depthwise():
    return nn.Conv2d(16, 16, 3, groups=16)


# A model, a plain one that needs as many kernels, and the shape of their input.
LINEAR = lambda: nn.Linear(48, 48), (9, 48)
FOLDED = {
    "weight norm": (lambda: parametrizations.weight_norm(nn.Linear(48, 48)), *LINEAR),
    "adapter": (lambda: Computed(lambda self: self.weight + self.up @ self.down * 0.1), *LINEAR),
    "casts": (lambda: Computed(lambda self: self.weight.half().float()), *LINEAR),
    "re-layout": (lambda: Computed(lambda self: self.weight.view(4, 12, 48).transpose(0, 1).flatten(0, 1)), *LINEAR),
    "indexed": (lambda: Computed(lambda self: self.weight[self.order]), *LINEAR),
    "masked": (lambda: Computed(lambda self: self.weight * torch.ones(48, 48).tril().cumsum(0)), *LINEAR),
    "batch norm": (
        lambda: nn.Sequential(depthwise(), with_statistics(nn.BatchNorm2d(16))),
        depthwise,
        (1, 16, 8, 8),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", FOLDED)
def test_no_kernel_runs_on_constants_alone(kind, dynamic):
    make_model, make_plain, shape = FOLDED[kind]
    model, x = make_model(), torch.randn(shape)
    compiled, plain = (brushless.compile(each, freeze=True, dynamic=dynamic) for each in (model, make_plain()))
    for _ in range(2):
        assert_follows(compiled, model, x)
        for parameter in model.parameters():
            parameter.data.normal_()
    plain(x)
    assert_traces(compiled, 1)
    (plan,) = plans_of(_compiled_of(compiled), None)
    assert len(plan.steps) == brushless.stats(plain).kernels, [step.name for step in plan.steps]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("groups", [1, 2])
def test_transposed_filters_take_no_step_to_lay_out(stride, groups):
    model, x = nn.ConvTranspose2d(24, 40, 4, stride, groups=groups), torch.randn(1, 24, 12, 12)
    frozen, plain = brushless.compile(model, freeze=True), brushless.compile(model)
    for _ in range(2):
        assert_follows(frozen, model, x)
        model.weight.data.normal_()
    plain(x)
    assert brushless.stats(plain).kernels == brushless.stats(frozen).kernels == (2 if stride == 1 else 6)


def test_a_folded_check_still_raises():
    model, x = Computed(lambda self: self.weight[self.order]), torch.randn(9, 48)
    compiled = brushless.compile(model, freeze=True)
    assert_follows(compiled, model, x)
    model.order.data[5] = 1 << 40
    with pytest.raises(IndexError):
        compiled(x)
    model.order.data[5] = 0
    assert_follows(compiled, model, x)


def test_two_names_for_one_weight_share_what_is_folded():
    first, second = nn.Parameter(torch.randn(48, 48)), nn.Parameter(torch.empty(0))
    second.data = first.data

    def function(x):
        left, right = first.tanh(), second.tanh()
        return x @ left, x @ right.T

    assert_follows(brushless.compile(function, freeze=True), function, torch.randn(9, 48))


def test_a_run_keeps_its_copy_while_another_thread_replaces_the_weight():
    model, x = nn.Linear(WIDTH, WIDTH), torch.randn(200, WIDTH)
    weights = [model.weight.clone(), model.weight.flip(0)]
    expected = [nn.functional.linear(x, weight, model.bias) for weight in weights]
    compiled, done = brushless.compile(model, freeze=True), threading.Event()
    compiled(x)

    def replace():
        while not done.wait(1e-4):
            weights.reverse()
            model.weight.data = copy.deepcopy(weights[0])

    thread = threading.Thread(target=replace)
    thread.start()
    try:
        for _ in range(100):
            result = compiled(x)
            assert any(torch.allclose(result, each, atol=1e-4) for each in expected)
    finally:
        done.set()
        thread.join()
