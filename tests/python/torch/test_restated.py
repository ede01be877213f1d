"""What the recorder restates of torch does what torch does, and is not used on a release that is not known."""

import brushless
import pytest
import torch
from bridge_helpers import compile_and_compare, computed_by_torch, randoms
from brushless._polyfills import modes
from harness import outcome
from torch import nn
from torch.autograd import Function
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def function_of(forward, setup_context=None):
    members = {"forward": forward, "backward": lambda ctx, gradient, *rest: gradient, "setup_context": setup_context}
    return type("Custom", (Function,), {name: staticmethod(each) for name, each in members.items() if each})


def dirty(ctx, x):
    ctx.mark_dirty(x)
    x.data.add_(1)
    return x


def declares_dtype(ctx, x):
    if hasattr(ctx, "set_output_grad_dtype"):
        ctx.set_output_grad_dtype(torch.float32)
    return x * 2


def reads_context(ctx, x):
    return x * 2, ctx.to_save, ctx.dirty_tensors, ctx.non_differentiable, ctx.saved_tensors, ctx.needs_input_grad


def notes_inputs(ctx, inputs, output):
    output.add_(len(inputs) * inputs[1] + len(ctx.needs_input_grad))


Round = function_of(lambda ctx, x: x.round())
Dirty = function_of(dirty)
DirtyAndDropped = function_of(lambda ctx, x: dirty(ctx, x) * 2)
Aliases = function_of(lambda ctx, x: (x, x[1:], None))
Scale = function_of(lambda x, factor=2.0: x * factor, notes_inputs)
DeclaresDtype = function_of(declares_dtype)
ReadsContext = function_of(reads_context)

APPLICATIONS = {
    "by position": lambda x: Round.apply(x),
    "by keyword": lambda x: Round.apply(x=x),
    "an unknown keyword": lambda x: Round.apply(x, y=x),
    "dirty": lambda x: Dirty.apply(x),
    "dirty and not returned": lambda x: DirtyAndDropped.apply(x),
    "aliases": lambda x: Aliases.apply(x),
    "a default": lambda x: Scale.apply(x),
    "a default by keyword": lambda x: Scale.apply(factor=3.0, x=x),
    "a gradient's dtype": lambda x: DeclaresDtype.apply(x),
    "the context": lambda x: ReadsContext.apply(x),
}


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("is_enabled", [False, True])
@pytest.mark.parametrize("name", APPLICATIONS)
def test_function_apply(name, requires_grad, is_enabled):
    def function(x):
        return x + 1, APPLICATIONS[name](x)

    def describe(value, x):
        if not isinstance(value, torch.Tensor):
            return value
        return value.tolist(), value.requires_grad, value._is_view(), value._version, value is x

    def observe(each):
        x = torch.arange(3.0, requires_grad=requires_grad).clone()
        with torch.set_grad_enabled(is_enabled):
            result = outcome(each, x)
        if isinstance(result, Exception):
            return type(result), str(result), x._version
        return [describe(value, x) for value in torch.utils._pytree.tree_leaves((x, result))]

    compiled = brushless.compile(function)
    assert [observe(compiled) for _ in range(3)] == [observe(function)] * 3
    assert brushless.stats(compiled).kernels > 0


@pytest.mark.parametrize("with_indices", [False, True])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda a, b, c: [[a, b]],
        lambda a, b, c: [[a, b], [b, None], []],
        lambda a, b, c: [[c, c], [a, b]],
        lambda a, b, c: [[a, c], [a, c]],
        lambda a, b, c: [[a, b], [c, c]],
        lambda a, b, c: [[a, b], [a]],
        lambda a, b, c: [[None, a]],
        lambda a, b, c: [[]],
    ],
)
def test_grouping_tensors(arrange, with_indices):
    def function(a, b, c):
        return a + 1, torch._C._group_tensors_by_device_and_dtype(arrange(a, b, c), with_indices)

    compiled, tensors = brushless.compile(function), (torch.ones(1), torch.zeros(2), torch.ones(3).double())
    assert [repr(outcome(compiled, *tensors)) for _ in range(2)] == [repr(outcome(function, *tensors))] * 2
    assert brushless.stats(compiled).kernels > 0


def test_a_silent_range_has_all_that_torchs_has():
    real = torch.autograd.profiler.record_function("name", "arguments")
    silent = object.__new__(type(real))
    modes.make_silent_range(None, silent, "name", "arguments")
    assert vars(real).items() <= vars(silent).items()


@pytest.mark.parametrize("is_enabled", [False, True])
@pytest.mark.parametrize("options", [{}, {"determinism_check": "none"}, {"determinism_check": "other"}, {"other": 1}])
def test_the_options_of_a_checkpoint(options, is_enabled):
    def function(x):
        return checkpoint(lambda x: x * 2, x + 1, use_reentrant=False, **options).detach()

    compiled, x = brushless.compile(function), torch.ones(2, requires_grad=True)
    with torch.set_grad_enabled(is_enabled):
        assert [repr(outcome(compiled, x)) for _ in range(2)] == [repr(outcome(function, x))] * 2


def test_a_usual_application_is_no_split():
    assert brushless.stats(compile_and_compare(lambda x: Scale.apply(Round.apply(x)), randoms(3))).host_ops == 0


def test_hooks_get_the_modules_that_are_listed():
    model, seen = brushless.compile(nn.Sequential(brushless.compile(nn.Linear(2, 2)), nn.Tanh())), []
    listed = list(model.named_modules())
    for _, module in listed:
        module.register_forward_hook(lambda module, inputs, output: seen.append(module))
    results = [model(torch.ones(2)) for _ in range(3)]
    assert [next(name for name, each in listed if each is module) for module in seen] == ["0", "1", ""] * 3
    assert_close(results[0], results[2])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("mask_check", [True, False])
@torch.no_grad()
def test_an_encoder_gives_what_eager_gives_for_padding(mask_check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1, nn.LayerNorm(8), mask_check=mask_check).eval()
    encoder.norm.bias.uniform_()
    compiled, x = brushless.compile(encoder, fullgraph=True), torch.randn(2, 3, 8)
    for rows in ("001", "000"), ("011", "111"), ("010", "001"), ("111", "111"), ("001", "011"):
        mask = torch.tensor([[digit == "1" for digit in row] for row in rows])
        source = x.masked_fill(mask[..., None], torch.nan) if rows[0] == "011" else x
        ours, theirs = (outcome(each, source, src_key_padding_mask=mask) for each in (compiled, encoder))
        if isinstance(theirs, Exception):
            assert repr(ours) == repr(theirs)
        else:
            assert_close(ours, theirs)
    assert not computed_by_torch(lambda: compiled(x, src_key_padding_mask=mask))
    seen = []
    encoder.layers[0].register_forward_pre_hook(lambda layer, args: seen.append(args[0].is_nested))
    assert_close(compiled(x, src_key_padding_mask=mask), encoder(x, src_key_padding_mask=mask))
    assert seen == [True, True]
