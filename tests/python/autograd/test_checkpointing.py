"""Activation checkpointing inside a compiled function."""

import collections
import contextlib
import copy
import functools
import logging
import warnings

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import SCRATCH_BYTES, computed_by_torch, peak_bytes, randoms
from brushless import _steps
from test_gradients import PROGRAMS, derivatives, leaves, passes_left_to_torch
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

DRAWING = {"bernoulli_"}


def checkpointed(function):
    return lambda *inputs: checkpoint(function, *inputs, use_reentrant=False)


def nested(x, weight):
    return checkpointed(PROGRAMS["norms"])((x @ weight).cos(), weight)[0].exp()


def write_unseen(x, weight):
    y = x @ weight
    with torch.no_grad():
        y.clamp_(-1, 1)
    mask = torch.ones(4, dtype=x.dtype)
    z = (y + mask).sin()
    mask.zero_()
    return z * z.detach()


FUNCTIONS = {**PROGRAMS, "nested": nested, "unseen writes": write_unseen}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_backward_pass_recomputes_natively(name, dynamic, caplog):
    def function(x, weight):
        return checkpointed(FUNCTIONS[name])(x.tanh(), weight)

    compiled = brushless.compile(function, fullgraph=True, dynamic=dynamic)
    with caplog.at_level(logging.INFO, "brushless"):
        for rows, order in ((5, 1), (5, 1), (7 if dynamic else 5, 1), (5, 2)):
            inputs = leaves((rows, 4), (4, 4))()
            torch.testing.assert_close(derivatives(compiled, inputs, order), derivatives(function, inputs, order))
    assert not passes_left_to_torch(caplog)
    views = {"select", "t", "transpose", "unbind"}
    assert computed_by_torch(compiled, *inputs) <= views | (DRAWING if name == "dropout" else set())


def test_it_saves_as_much_memory_as_in_eager():
    def block(x, weight):
        for _ in range(6):
            x = (x @ weight / 8).tanh()
        return x

    def function(x, weight):
        for _ in range(6):
            x = checkpointed(block)(x, weight)
        return x.sum()

    inputs = randoms((4096, 64), (64, 64), requires_grad=True)()
    compiled = brushless.compile(function)
    theirs, first, _, cached = (
        peak_bytes(lambda each=each: torch.autograd.grad(each(*inputs), inputs)) for each in (function, *[compiled] * 3)
    )
    assert cached <= theirs + SCRATCH_BYTES
    # The debug setting runs the new program too.
    assert first <= 1.5 * theirs
    assert not computed_by_torch(compiled, *inputs)


class World:
    def __init__(self):
        self.calls, self.norm = 0, torch.nn.BatchNorm1d(4).double()

    def count(self, x, notes):
        self.calls += 1
        return x.sin()

    def note(self, x, notes):
        notes.append(x.sum().detach())
        return x.sin()

    def normalize(self, x, notes):
        return self.norm(x).sin()

    def drop(self, x, notes):
        return F.dropout(x).sin()

    def branch(self, x, notes):
        return x.exp().sin() if x.sum() > 0 else x.cos()


@pytest.mark.parametrize("name", ["count", "note", "normalize", "drop", "branch"])
def test_a_function_that_could_tell_runs_twice(name):
    def function(world, x):
        notes = []
        return checkpointed(getattr(world, name))(x * 2, notes).cos().sum(), notes

    def observe(each, world, seed):
        torch.manual_seed(seed)
        (x,) = leaves((5, 4))()
        result, notes = each(world, x)
        result.backward()
        return result, x.grad, notes, world.calls, world.norm.state_dict(), torch.get_rng_state()

    compiled, ours = brushless.compile(function), World()
    theirs = copy.deepcopy(ours)
    for seed in range(4):
        torch.testing.assert_close(observe(compiled, ours, seed), observe(function, theirs, seed))


def test_masks_that_eager_would_draw_anew_are_drawn_anew():
    def function(x):
        return checkpoint(lambda x: F.dropout(x).sin(), x, use_reentrant=False, preserve_rng_state=False)

    compiled, inputs = brushless.compile(function), leaves(50)()
    for _ in range(2):
        torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(function, inputs, 1))


@pytest.mark.parametrize("has_statistics", [False, True])
@pytest.mark.parametrize("is_whole", [False, True])
def test_a_checkpoint_around_a_compiled_module(is_whole, has_statistics):
    norm = torch.nn.BatchNorm1d(4) if has_statistics else torch.nn.LayerNorm(4)
    plain = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.4), norm, torch.nn.GELU()).double()
    compiled = brushless.compile(copy.deepcopy(plain))

    def observe(module, seed):
        torch.manual_seed(seed)
        (x,) = leaves((5, 4))()
        result = checkpointed(module if is_whole else lambda x: module(x.sin()).sin())(x).sum()
        found = [torch.autograd.grad(result, [x, *module.parameters()], retain_graph=True) for _ in range(2)]
        assert torch._C._autograd._top_saved_tensors_default_hooks(True) is None
        return found, list(module.buffers()), torch.get_rng_state()

    for seed in range(3):
        torch.testing.assert_close(observe(compiled, seed), observe(plain, seed))
    assert ("addmm" not in computed_by_torch(observe, compiled, 0)) == (is_whole and not has_statistics)


def test_the_first_call_runs_again_down_the_same_branch():
    compiled = brushless.compile(checkpointed(lambda x: x.exp() if torch.compiler.is_compiling() else x.cos()))
    for _ in range(2):
        (x,) = leaves(3)()
        compiled(x).sum().backward()
        torch.testing.assert_close(x.grad, x.exp())


def test_an_error_leaves_no_hooks_behind():
    compiled = brushless.compile(checkpointed(lambda x, index: x.sin()[index]))
    for index in (9, 9, 0, 0, 9):
        (x,) = leaves(3)()
        try:
            compiled(x, torch.tensor([index])).sum().backward()
            assert x.grad.tolist() == pytest.approx([x[0].cos().item(), 0, 0])
        except IndexError:
            assert index == 9
        assert torch._C._autograd._top_saved_tensors_default_hooks(True) is None


def test_a_changed_argument_and_a_second_pass_raise():
    compiled = brushless.compile(checkpointed(lambda x: (x + 1).sin().sum()))
    for _ in range(2):
        (x,) = leaves(3)()
        result = compiled(x)
        result.backward()
        with pytest.raises(RuntimeError, match="second time"):
            result.backward()
        result = compiled(x)
        x.detach().add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.backward()


@pytest.mark.skip_sanitized
def test_a_hugging_face_model():
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    model = transformers.LlamaModel(transformers.LlamaConfig(vocab_size=50, use_cache=False, **sizes)).train()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    compiled, tokens, seed = brushless.compile(model, fullgraph=True), torch.randint(50, (3, 5)), torch.randn(3, 5, 16)

    def gradients(forward):
        return torch.autograd.grad(forward(tokens).last_hidden_state, list(model.parameters()), seed)

    for _ in range(2):
        torch.testing.assert_close(gradients(compiled), gradients(model), rtol=1e-4, atol=1e-4)
    assert not computed_by_torch(gradients, compiled), brushless.explain(compiled)


@pytest.mark.parametrize("name", ["drop", "count", "normalize", "branch"])
def test_a_reentrant_checkpoint_is_two_compiled_calls(name):
    def function(world, x, weight):
        for _ in range(2):
            x = checkpoint(lambda x: getattr(world, name)(x @ weight, None), x.cos(), use_reentrant=True)
        return x.sum()

    def observe(each, world, seed):
        torch.manual_seed(seed)
        inputs = leaves((5, 4), (4, 4))()
        each(world, *inputs).backward()
        return [each.grad for each in inputs], world.calls, world.norm.state_dict(), torch.get_rng_state()

    compiled, ours = brushless.compile(function, fullgraph=True), World()
    theirs = copy.deepcopy(ours)
    for seed in range(3):
        torch.testing.assert_close(observe(compiled, ours, seed), observe(function, theirs, seed))
    assert not {"mm", "sin", "cos"} & computed_by_torch(observe, compiled, ours, 0), brushless.explain(compiled)
    inputs = leaves((5, 4), (4, 4))()
    with pytest.raises(RuntimeError, match="use_reentrant=True"):
        torch.autograd.grad(compiled(ours, *inputs), inputs)


PRODUCTS = [torch.ops.aten.mm.default]


def keep_products(context, operator, *args, **kwargs):
    is_wide = operator in PRODUCTS and args[1].shape[1] > 1
    return CheckpointPolicy.MUST_SAVE if is_wide else CheckpointPolicy.PREFER_RECOMPUTE


def selective(function, policy):
    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    return lambda *inputs: checkpoint(function, *inputs, use_reentrant=False, context_fn=contexts)


def dropping_block(x, weight):
    return F.dropout((x @ weight).sin(), 0.3).exp()


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize(("policy", "products"), [([], 4), (PRODUCTS, 3), (keep_products, 3)])
def test_a_selective_checkpoint_stores_what_its_policy_says(policy, products, is_inside):
    plain = selective(dropping_block, policy)
    compiled = brushless.compile(plain if is_inside else dropping_block, fullgraph=True)
    ours, inputs = compiled if is_inside else selective(compiled, policy), leaves((32, 32), (32, 32))()

    def gradients(function):
        torch.manual_seed(0)
        return torch.autograd.grad(function(*inputs).sum(), inputs), torch.get_rng_state()

    for _ in range(3):
        torch.testing.assert_close(gradients(ours), gradients(plain))
    assert not {"mm", "sin", "cos"} & computed_by_torch(gradients, ours), brushless.explain(compiled)
    plans = _steps.plans_of([], lambda: gradients(ours))
    assert sum(step.name.startswith("product") for plan in plans for step in plan.steps) == products
    assert torch._C._len_torch_dispatch_stack() == 0


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_policy_or_a_context_with_side_effects_is_left_to_torch(is_inside):
    notes, inputs = [], leaves((5, 4), (4, 4))()

    def policy(context, operator, *args, **kwargs):
        notes.append(operator)
        return False

    @contextlib.contextmanager
    def noting(text):
        notes.append(text)
        yield

    def in_contexts(function):
        return lambda *inputs: checkpoint(
            function, *inputs, use_reentrant=False, context_fn=lambda: (noting("first"), noting("again"))
        )

    def observe(function):
        notes.clear()
        return derivatives(function, inputs, 1), notes[:]

    for wrap in (functools.partial(selective, policy=policy), in_contexts):
        ours = brushless.compile(wrap(dropping_block)) if is_inside else wrap(brushless.compile(dropping_block))
        for _ in range(2):
            (got, our_notes), (wanted, their_notes) = observe(ours), observe(wrap(dropping_block))
            torch.testing.assert_close(got, wanted)
            assert our_notes == their_notes != []


def test_a_checkpoint_under_autocast_saves_only_what_the_program_does():
    layer = torch.nn.Linear(8, 8)

    def function(x):
        with torch.autocast("cpu"):
            return checkpoint(lambda x: layer(x).sin(), x, use_reentrant=False)

    compiled, inputs = brushless.compile(function), randoms((3, 8), requires_grad=True)()
    for _ in range(2):
        with torch.autocast("cpu"):
            results = [each(*inputs) for each in (compiled, function)]
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in results))


@pytest.mark.parametrize(("count", "is_native"), [(1, True), (1000, False)])
def test_a_few_random_numbers_are_stored(count, is_native):
    def block(x, weight):
        kept = x.new_empty(x.shape[0], count).bernoulli_(0.6).mean(1, keepdim=True)
        return x + (x @ weight).sin() * kept * torch.rand(4)

    function, inputs = checkpointed(block), leaves((5, 4), (4, 4))()
    compiled = brushless.compile(function)
    for _ in range(2):
        ours = derivatives(compiled, inputs, 1), torch.get_rng_state()
        torch.testing.assert_close(ours, (derivatives(function, inputs, 1), torch.get_rng_state()))
    assert ("mm" not in computed_by_torch(derivatives, compiled, inputs, 1)) == is_native


def set_by_attribute(x):
    leaf = torch.zeros(x.shape, dtype=x.dtype)
    leaf.requires_grad = True
    return leaf


def set_under_a_view(x):
    leaf = torch.ones_like(x)
    view = leaf[:]
    leaf.requires_grad_()
    return leaf if view.requires_grad else x


def set_and_written(x):
    leaf = set_by_attribute(x)
    with torch.no_grad():
        return leaf.add_(2)


LEAF_MAKERS = {
    "attribute": (set_by_attribute, True),
    "method": (lambda x: x.sin().detach().requires_grad_(), True),
    "factory": (lambda x: torch.randn_like(x, requires_grad=True), True),
    "parameter": (lambda x: torch.nn.Parameter(x.t().t()), True),
    "view": (lambda x: torch.ones_like(x)[:].requires_grad_(), False),
    "base": (set_under_a_view, False),
    "written": (set_and_written, False),
}


@pytest.mark.parametrize(("name", "is_returned"), [("attribute", False), *((name, True) for name in LEAF_MAKERS)])
def test_a_function_that_makes_a_leaf(name, is_returned):
    make, is_native = LEAF_MAKERS[name]

    def block(x, weight):
        leaf = make(x)
        return F.dropout((x + leaf) @ weight).sin() * leaf, leaf

    def function(x, weight):
        y, leaf = checkpointed(block)(x, weight)
        return checkpointed(torch.mul)(y, leaf).sum(), [leaf] if is_returned else []

    def observe(each, rows):
        torch.manual_seed(rows)
        inputs = leaves((rows, 4), (4, 4))()
        loss, made = each(*inputs)
        loss.backward()
        kinds = [(leaf.is_leaf, type(leaf) is torch.Tensor, leaf.stride()) for leaf in made]
        return loss, made, kinds, [leaf.grad for leaf in (*inputs, *made)], torch.get_rng_state()

    compiled = brushless.compile(function, dynamic=True)
    for rows in (5, 5, 7):
        torch.testing.assert_close(observe(compiled, rows), observe(function, rows))
    assert ("mm" not in computed_by_torch(observe, compiled, 7)) == is_native, brushless.explain(compiled)


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict, list, set, collections.deque])
def test_clearing_an_empty_cache_is_no_side_effect(kind):
    cache, inputs = kind(), leaves((5, 4), (4, 4))()

    def block(x, weight):
        cache.clear()
        return dropping_block(x, weight)

    compiled = brushless.compile(checkpointed(block))
    for _ in range(2):
        torch.testing.assert_close(derivatives(compiled, inputs, 1), derivatives(checkpointed(block), inputs, 1))
    assert "mm" not in computed_by_torch(derivatives, compiled, inputs, 1), brushless.explain(compiled)
    for _ in range(2):
        cache.__init__({"key": 1})
        compiled(*inputs)
        assert not cache


def test_an_empty_list_that_is_filled_under_another_name_is_cleared():
    @brushless.compile
    def function(x, filled, cleared):
        filled.append(1)
        cleared.clear()
        return x + len(filled)

    for is_same in (False, False, True, True, False):
        filled = []
        assert function(torch.zeros(()), filled, filled if is_same else []) == len(filled) == (not is_same)


@pytest.mark.skip_sanitized
def test_t5_with_dora_and_dropout():
    import peft
    import transformers

    config = transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    config.decoder_start_token_id = 0
    model = transformers.T5ForConditionalGeneration(config)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    adapter = peft.LoraConfig(r=2, target_modules=["v"], lora_dropout=0.1, init_lora_weights=False, use_dora=True)
    model, tokens = peft.get_peft_model(model, adapter).train(), torch.randint(20, (2, 5))
    compiled, trained = brushless.compile(model), [each for each in model.parameters() if each.requires_grad]

    def gradients(forward):
        torch.manual_seed(0)
        return torch.autograd.grad(forward(input_ids=tokens, labels=tokens, use_cache=False).loss, trained)

    for _ in range(2):
        torch.testing.assert_close(gradients(compiled), gradients(model), rtol=1e-4, atol=1e-4)
    assert computed_by_torch(gradients, compiled) <= {"ones_like", "fill_", "add", "add_"}, brushless.explain(compiled)
