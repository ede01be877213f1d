"""Code that was written for eager modules, or for torch.compile's wrapper, works on what compile() returns."""

import copy
import functools
import gc
import inspect
import pickle
import types
from unittest import mock

import brushless
import pytest
import torch
from harness import assert_compiled, torch_work
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x, scale=2.0):
        return self.norm(self.linear(x)).tanh() * scale

    def predict(self, x):
        return self.forward(x).argmax(1)


class Probe(nn.Module):
    def forward(self, x):
        return x + brushless.is_compiling()


class Doubled(nn.Module):
    def forward(self, weight):
        return weight * 2

    def right_inverse(self, weight):
        return weight / 2


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(3, 4)


def test_forward_is_compiled_and_skips_hooks_as_in_eager(x):
    model = Net().eval().requires_grad_(False)
    fast = brushless.compile(model, fullgraph=True)
    fast.register_forward_hook(lambda module, args, output: -output)
    for _ in range(2):
        assert_close(fast.forward(x), -model(x))
        assert_close(fast.predict(x), model.predict(x))
    assert_compiled(fast.forward, traces=1)
    assert torch_work(fast.forward, x) == set() != torch_work(model.forward, x)


def test_forward_has_the_modules_options(x):
    model = nn.Identity()
    model.forward = lambda x: x if x.sum() > 0 else -x
    with pytest.raises(brushless.Unsupported):
        brushless.compile(model, fullgraph=True).forward(x)


def test_forward_looks_like_the_plain_one():
    model = Net()
    fast = brushless.compile(model)
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert inspect.getfullargspec(fast.forward) == inspect.getfullargspec(model.forward)
    assert fast.forward.__code__ is Net.forward.__code__ and fast.forward == fast.forward
    assert inspect.signature(fast) == inspect.signature(model)
    assert type(fast).forward is Net.forward and fast.__class__ is Net


def wrap_whole(module):
    inner = module.forward
    module.forward = lambda x: inner(x) + 1


def wrap_and_bind(module):
    inner = module.forward.__func__
    module.forward = types.MethodType(lambda self, x: inner(self, x) + 1, module)


@pytest.mark.parametrize("patch", [wrap_whole, wrap_and_bind])
def test_forward_can_be_replaced_and_restored(x, patch):
    model = Net().eval()
    fast, expected = brushless.compile(model, fullgraph=True), model(x)
    fast(x)
    patch(fast)
    for call in (fast, fast.forward, model) * 2:
        assert_close(call(x), expected + 1)
    del fast.forward
    with mock.patch.object(fast, "forward", torch.neg):
        assert_close(fast(x), -x)
    assert_close([fast(x), fast.forward(x)], [expected] * 2)


def test_patching_forward_on_every_step_adds_no_layers(x):
    fast = brushless.compile(Net().eval())
    first = fast.forward
    for _ in range(30):
        original = fast.forward
        fast.forward = torch.neg
        assert_close(fast.forward(x), -x)
        fast.forward = original
        assert_close(fast(x), fast.forward(x))
    assert fast.forward == first
    assert_compiled(fast, traces=2)


def test_compiled_module_inside_compiled_code_is_no_break(x):
    model = Net().eval()

    def use(module, x):
        assert isinstance(module, Net) and module.__class__ is Net and not hasattr(module, "absent")
        module.scale = 3.0
        x = x + next(module.parameters()).sum() + len(list(module.modules()))
        return module(x) + module.forward(x) + module.linear(x) + module._orig_mod(x, module.scale)

    outer, fast = brushless.compile(use, fullgraph=True), brushless.compile(model)
    for _ in range(3):
        assert_close(outer(fast, x), use(fast, x))
    assert_compiled(outer, traces=2)


def test_disabled_module_is_a_module(x):
    inner = nn.Sequential(nn.Linear(4, 4), Probe())
    model = nn.Sequential(brushless.disable(inner), Probe())
    assert isinstance(model[0], nn.Sequential) and model[0]._orig_mod is inner
    assert list(model.state_dict()) == ["0.0.weight", "0.0.bias"]
    assert not model.eval()[0].training and not inner.training
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        fast = brushless.compile(twin)
        for _ in range(2):
            assert_close(fast(x), inner(x) + 1)
        assert brushless.stats(fast).graph_breaks == 1
    for call in (model[0], copy.copy(model[0]), lambda x: model[0].forward(x)):
        fast = brushless.compile(call)
        for _ in range(3):
            assert_close(fast(x), inner(x))


def test_decorated_class_stays_a_class(x):
    @brushless.disable
    class Inner(Probe):
        pass

    @brushless.compile
    class Outer(Probe):
        def forward(self, x):
            return super().forward(inner(x) * 2)

    inner, outer = Inner(), Outer()
    assert isinstance(inner, Inner) and isinstance(outer, Outer)
    for _ in range(2):
        assert_close(outer(x), x * 2 + 1)
    assert_compiled(outer, traces=1)
    assert_close(Probe()(x), x)


@pytest.mark.parametrize("through_plain", [False, True])
def test_outermost_module_can_be_parametrized_after_compiling(x, through_plain):
    model = nn.Linear(4, 4, bias=False)
    fast = brushless.compile(model)
    fast(x)
    changed = model if through_plain else fast
    parametrize.register_parametrization(changed, "weight", Doubled())
    fast.weight = torch.eye(4)
    assert_close(model.parametrizations.weight.original, torch.eye(4) / 2)
    assert parametrize.type_before_parametrizations(fast) is nn.Linear
    for call in (fast, fast.forward, model, copy.deepcopy(fast)) * 2:
        assert_close(call(x), x @ fast.weight)
    parametrize.remove_parametrizations(changed, "weight", leave_parametrized=False)
    assert type(model) is nn.Linear and isinstance(fast.weight, nn.Parameter)
    assert_close(pickle.loads(pickle.dumps(fast))(x), x / 2)
    assert_close(fast(x), x / 2)
    assert_compiled(fast)


def test_methods_follow_a_new_class(x):
    class Other(Net):
        def predict(self, x):
            return self(x).argmin(1)

    model = Net().eval()
    fast = brushless.compile(model)
    fast.__class__ = Other
    assert type(model) is Other
    assert_close(fast.predict(x), model(x).argmin(1))
    assert_compiled(fast)


def test_slots_are_shared(x):
    class Slotted(nn.Linear):
        __slots__ = ("scale",)

        def forward(self, x):
            return super().forward(x) * self.scale

    model = Slotted(4, 4)
    model.scale = 2
    fast = brushless.compile(model)
    fast.scale += 1
    parametrize.register_parametrization(fast, "weight", Doubled())
    assert_close(fast(x), nn.functional.linear(x, fast.weight, fast.bias) * 3)


def test_lazy_module_becomes_its_class(x):
    fast = brushless.compile(nn.LazyLinear(2))
    for _ in range(3):
        assert_close(fast(x), nn.functional.linear(x, fast.weight, fast.bias))
    assert fast.__class__ is nn.Linear and list(fast.state_dict()) == ["weight", "bias"]


def test_edited_graph_module_runs_its_new_code(x):
    fast = brushless.compile(torch.fx.symbolic_trace(lambda x: torch.sin(x)))
    fast(x)
    (node,) = fast.graph.find_nodes(op="call_function", target=torch.sin)
    node.target = torch.cos
    fast.recompile()
    assert_close([fast(x), fast.forward(x)], [x.cos()] * 2)


@pytest.mark.parametrize("nest", [lambda module: module, nn.Sequential])
def test_checkpoint_of_torch_compiles_wrapper_loads(nest):
    donor, wrapper = Net(), nn.Module()
    wrapper._orig_mod = donor
    saved = nest(wrapper).state_dict()
    keys = list(saved)
    fast = brushless.compile(Net())
    nest(fast).load_state_dict(saved)
    assert_close(fast.state_dict(), donor.state_dict())
    assert list(saved) == keys


def test_loading_hook_survives_a_copy():
    fast, seen = brushless.compile(Net()), []
    fast.register_load_state_dict_pre_hook(lambda module, *rest: seen.append(module))
    twin = copy.deepcopy(fast)
    gc.collect()
    twin.load_state_dict(fast.state_dict())
    assert seen == [twin._orig_mod]


def test_data_parallel_can_replicate():
    fast = brushless.compile(nn.Linear(4, 2))
    assert fast._replicate_for_data_parallel().out_features == 2


def test_framework_may_still_apply_torch_compile(x):
    model = Net().eval()
    assert_close(torch.compile(brushless.compile(model), backend="eager")(x), model(x))


def test_orig_mod_does_not_become_a_child():
    fast = brushless.compile(Net())
    fast._orig_mod = fast._orig_mod
    with pytest.raises(AttributeError, match="_orig_mod"):
        fast._orig_mod = Net()
    assert list(fast.state_dict()) == list(Net().state_dict())


def test_training_with_modes_hooks_and_an_average_agrees_with_eager(x):
    def train(wrap):
        torch.manual_seed(0)
        model = wrap(Net())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        average, seen = torch.optim.swa_utils.AveragedModel(model), []
        for step in range(6):
            if step == 2:
                hook = model.linear.register_full_backward_hook(lambda module, ins, outs: seen.append(outs[0]))
            if step == 4:
                hook.remove()
            optimizer.zero_grad()
            model.train()(x.clone().requires_grad_())[0].sum().backward()
            optimizer.step()
            average.update_parameters(model)
            with torch.no_grad():
                seen.extend([model.eval()(x), average.eval()(x)])
        return seen, model.state_dict()

    assert_close(train(brushless.compile), train(lambda model: model), atol=1e-4, rtol=1e-4)


def test_every_kind_of_member_can_be_compiled(x):
    def scale(self, x, factor):
        return x * factor

    class Members:
        as_property = property(brushless.compile(lambda self: x * 2))
        cached = functools.cached_property(brushless.compile(lambda self: x * 2))
        of_class = brushless.compile(classmethod(lambda cls, x: x * 2))
        in_class = classmethod(brushless.compile(lambda cls, x: x * 2))
        static = brushless.compile(staticmethod(lambda x: x * 2))
        partial = functools.partialmethod(brushless.compile(scale), factor=2)
        decorated = torch.no_grad()(brushless.compile(torch.no_grad()(lambda self, x: x * 2)))

    for members in (Members(), Members()):
        results = [getattr(members, name)(x) for name in ("of_class", "in_class", "static", "partial", "decorated")]
        assert_close([members.as_property, members.cached, *results], [x * 2] * 7)
