"""Attention whose memory grows with its length, and not with the square."""

import functools
from typing import NamedTuple

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import SCRATCH_BYTES, compile_and_compare, computed_by_torch, peak_bytes, randoms, tensors_of
from comparison import assert_same
from test_gradients import derivatives, leaves
from torch import nn
from torch.utils.checkpoint import checkpoint


def attend(query, key, value, mask=None, **options):
    return F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True, **options)


def make_inputs(queries, keys, key_heads=2, **options):
    return randoms((2, 2, queries, 8), *[(2, key_heads, keys, 8)] * 2, requires_grad=True, **options)()


def observe(function, inputs, *rest):
    torch.manual_seed(0)
    # An odd word, so that elements straddle the generator's blocks.
    torch.empty(1, dtype=torch.uint8).random_()
    result = function(*inputs, *rest)
    return result, torch.autograd.grad(result, inputs, inputs[0].detach().to(result.dtype)), torch.get_rng_state()


def test_the_forward_pass_holds_no_scores():
    compiled = compile_and_compare(attend, leaves(*[(1, 2, 1000, 8)] * 3))
    inputs = leaves(*[(1, 2, 1000, 8)] * 3)()
    assert peak_bytes(lambda: compiled(*inputs)) < 2 * inputs[0].nbytes + 2 * SCRATCH_BYTES


@pytest.mark.parametrize("dropout_p", [0.0, 0.3])
@pytest.mark.parametrize(("is_causal", "key_heads", "mask_dtype"), [(True, 1, None), (False, 2, torch.bool)])
def test_a_pass_holds_a_block_of_scores(is_causal, key_heads, mask_dtype, dropout_p):
    function = functools.partial(attend, is_causal=is_causal, dropout_p=dropout_p)
    compiled = brushless.compile(function, dynamic=is_causal, fullgraph=True)
    for queries, keys in ((20, 30), (530, 601), (530, 601), (640, 777))[not is_causal : 3 + is_causal]:
        inputs, mask = make_inputs(queries, keys, key_heads), None
        if mask_dtype is not None:
            mask = torch.rand(2, 1, 1, keys) < torch.tensor([0.7, 0]).view(2, 1, 1, 1)
        torch.testing.assert_close(
            observe(compiled, inputs, mask), observe(function, inputs, mask), rtol=1e-4, atol=1e-4
        )
    assert computed_by_torch(observe, compiled, inputs, mask) <= {"random_", "to"}
    assert brushless.stats(compiled).traces == 1 + is_causal
    assert peak_bytes(lambda: observe(compiled, inputs, mask)) < 4 * queries * keys * 4 * 0.75


@pytest.mark.skip_sanitized
def test_memory_with_dropout_grows_with_the_length_from_the_first_call():
    def peaks(length):
        compiled, inputs = brushless.compile(functools.partial(attend, dropout_p=0.1)), make_inputs(length, length)
        return [peak_bytes(lambda: observe(compiled, inputs)) for _ in range(2)]

    assert all(long < 2.2 * short for short, long in zip(peaks(600), peaks(1200), strict=True))


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("way", ["checkpoint", "autocast", "second derivative", "failing step"])
def test_dropout_keeps_the_masks_of_eager(way):
    def plain(*inputs):
        with torch.autocast("cpu", enabled=way == "autocast"):
            return attend(*inputs, mask, dropout_p=0.2, scale=0.3)

    def function(*inputs):
        result = checkpoint(plain, *inputs, use_reentrant=False) if way == "checkpoint" else plain(*inputs)
        try:
            return result + result.float()[index]
        except IndexError:
            return result

    compiled, mask = brushless.compile(function), torch.randn(512, 520)
    tolerance = 0.05 if way == "autocast" else 1e-3
    for position in (0, 1, 5 if way == "failing step" else 0):
        inputs, index = make_inputs(512, 520), torch.tensor([position])
        ours, theirs = (
            derivatives(each, inputs, 2) if way == "second derivative" else observe(each, inputs)
            for each in (compiled, function)
        )
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    index = torch.tensor([0])
    assert "bmm" not in computed_by_torch(observe, compiled, inputs), brushless.explain(compiled)


def differentiate(function, inputs, order=1):
    torch.manual_seed(0)
    results, sources = function(*inputs), [each for each in inputs if each is not None and each.requires_grad]
    found = [tensors_of(results)]
    for left in reversed(range(order)):
        seeds = [each.detach() for each in found[-1]]
        found.append(torch.autograd.grad(found[-1], sources, seeds, create_graph=left > 0))
    return results, [each.detach().contiguous() for each in found[-1]], torch.get_rng_state()


def assert_native(compiled, inputs, order=1):
    assert not computed_by_torch(differentiate, compiled, inputs, order) & {"bmm", "mm", "_softmax", "bernoulli_"}
    assert brushless.stats(compiled).graph_breaks == 0


class Form(NamedTuple):
    """The batch axes of the query, the key and the value, and the rest of a call for which torch holds all scores."""

    batches: tuple
    value_width: int = 4
    mask: tuple | None = None  # A size of -1 is the length.
    mask_dtype: torch.dtype | None = None
    dtype: torch.dtype = torch.float32
    options: tuple = ()

    def inputs(self, length):
        shapes = [(*batch, length, width) for batch, width in zip(self.batches, (4, 4, self.value_width), strict=True)]
        inputs = [torch.randn(shape, dtype=self.dtype, requires_grad=True) for shape in shapes]
        if self.mask is None:
            return inputs
        mask = torch.randn([length if size == -1 else size for size in self.mask])
        if self.mask_dtype == torch.bool:
            return [*inputs, mask > 0]
        return [*inputs, mask.to(self.mask_dtype or self.dtype).requires_grad_()]


GROUPED, DROPOUT = ("enable_gqa", True), ("dropout_p", 0.2)
FORMS = {
    "three axes": Form(([4], [4], [4]), options=(("is_causal", True), ("scale", -0.3))),
    "broadcast batches": Form(([2, 1, 2], [1, 1], [2, 1]), 4, (2, 1, 1, 1, -1), torch.bool, options=(DROPOUT,)),
    "wider values": Form(([1, 4], [1, 4], [1, 4]), value_width=7, dtype=torch.float64),
    "unequal groups": Form(([1, 4], [1, 2], [1, 1]), dtype=torch.float16, options=(GROUPED,)),
    "a bias for each key": Form(([4], [2], [2]), 4, (4, 1, -1), torch.float32, torch.bfloat16, (GROUPED, DROPOUT)),
    "a bias for each score": Form(([2, 2], [2, 2], [2, 2]), mask=(-1, -1)),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if "bias" in name else pytest.mark.skip_sanitized) for name in FORMS]
)
def test_every_form_holds_a_block_of_scores(name):
    form = FORMS[name]
    function = functools.partial(F.scaled_dot_product_attention, **dict(form.options))
    compiled, inputs = brushless.compile(function, dynamic=True), form.inputs(513)
    expected = differentiate(function, inputs)
    for _ in range(2):
        assert_same(differentiate(compiled, inputs), expected)
    assert_native(compiled, inputs)

    def peak_beside_mask(inputs):
        # Its copy, its gradient, and the blocks that this is made from.
        return peak_bytes(lambda: differentiate(compiled, inputs)) - 3 * sum(each.nbytes for each in inputs[3:])

    assert peak_beside_mask(form.inputs(1026)) < 2.2 * peak_beside_mask(inputs)
    assert brushless.stats(compiled).traces == 1


@pytest.mark.skip_sanitized
@pytest.mark.parametrize(("dropout_p", "order"), [(1.0, 1), (0.2, 2)])
def test_one_matrix_with_a_bias(dropout_p, order):
    function = functools.partial(F.scaled_dot_product_attention, dropout_p=dropout_p)
    compiled, inputs = brushless.compile(function), Form(([], [], []), 3, (-1,)).inputs(1024)
    expected = differentiate(function, inputs, order)
    for _ in range(2):
        assert_same(differentiate(compiled, inputs, order), expected)
    assert_native(compiled, inputs, order)


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("has_bias", [False, True])
def test_layers_share_what_their_masks_are_made_from(has_bias):
    def peak(layer_count):
        def function(x, bias):
            positions = torch.arange(x.shape[2])
            is_seen, bias = positions[:, None] >= positions, bias[positions[:, None] - positions]
            for _ in range(layer_count):
                x = attend(x, x, x, torch.where(is_seen, bias, -1e9) if has_bias else is_seen)
            return x

        compiled, inputs = (
            brushless.compile(function),
            [*leaves((1, 1, 1024, 4))(), torch.randn(2048, requires_grad=has_bias)],
        )
        differentiate(compiled, inputs)
        assert_same(differentiate(compiled, inputs), differentiate(function, inputs))
        return peak_bytes(lambda: differentiate(compiled, inputs))

    assert peak(4) - peak(3) < 1024 * 1024


@pytest.mark.skip_sanitized
def test_operands_that_eager_does_not_save_may_be_written():
    def function(query, key, value, mask):
        key = key * 2
        return F.scaled_dot_product_attention(query, key, value, mask) + key.zero_()

    def observe_after_a_write(each):
        torch.manual_seed(0)
        inputs, mask = leaves(*[(4, 512, 4)] * 3)(), torch.randn(512)
        result = each(*inputs, mask)
        mask.zero_()
        return torch.autograd.grad(result, inputs, result.detach())

    compiled = brushless.compile(function)
    for _ in range(2):
        torch.testing.assert_close(observe_after_a_write(compiled), observe_after_a_write(function))


@pytest.mark.skip_sanitized
def test_a_scale_from_a_symbolic_width_keeps_attention_native():
    def function(query):
        return attend(query, query, query, scale=query.shape[-1] ** -0.5)

    compiled = brushless.compile(function, dynamic=True)
    for length, width in ((5, 4), (6, 4), (6, 8), (7, 8)):
        inputs = leaves((3, length, width))()
        assert_same(differentiate(compiled, inputs), differentiate(function, inputs))
    assert_native(compiled, inputs)


def attention_layer(dropout, need_weights=True, **options):
    layer = nn.MultiheadAttention(8, 2, dropout, batch_first=True)
    return lambda x, padding: layer(x, x, x, padding, need_weights, **options)


def padded_batch(length, kept=0.8):
    return torch.randn(2, length, 8, requires_grad=True), torch.arange(length) >= torch.tensor([[1], [kept]]) * length


@pytest.mark.parametrize(
    ("dropout", "need_weights"),
    [(0.0, True), pytest.param(0.2, False, marks=pytest.mark.skip_sanitized)],
)
def test_a_layer_whose_weights_are_dropped_holds_no_scores(dropout, need_weights):
    layer = attention_layer(dropout, need_weights)

    def function(*inputs):
        return layer(*inputs)[0]

    compiled = brushless.compile(function, dynamic=True)
    short, long = padded_batch(520), padded_batch(1040)
    for inputs in (short, long):
        assert_same(differentiate(compiled, inputs), differentiate(function, inputs))
    assert_native(compiled, short)
    assert peak_bytes(lambda: differentiate(compiled, long)) < 2.2 * peak_bytes(lambda: differentiate(compiled, short))


@pytest.mark.skip_sanitized
@pytest.mark.parametrize(("dropout", "averages"), [(0.2, True), (0.0, False)])
def test_a_layer_gives_eagers_weights(dropout, averages):
    function = attention_layer(dropout, average_attn_weights=averages)
    compiled = brushless.compile(function)
    # A sequence that is all padding gives NaN.
    for kept in (0, 0.8, 0):
        inputs = padded_batch(520, kept)
        assert_same(differentiate(compiled, inputs), differentiate(function, inputs))
    assert_native(compiled, inputs)


@pytest.mark.skip_sanitized
def test_a_patched_step_of_a_layer_sees_the_scores(monkeypatch):
    seen, compiled, inputs = [], brushless.compile(attention_layer(0.0)), padded_batch(520)
    compiled(*inputs)
    monkeypatch.setattr(F, "softmax", lambda scores, dim: seen.append(scores.shape) or scores.softmax(dim))
    for _ in range(2):
        compiled(*inputs)
    assert seen == [(4, 520, 520)] * 2


def test_what_torch_refuses_of_long_attention_still_raises():
    compiled = brushless.compile(F.scaled_dot_product_attention)
    inputs = make_inputs(512, 512)
    for options in ({"attn_mask": torch.ones(3, 512)}, {"attn_mask": torch.ones(512, 512), "is_causal": True}):
        with pytest.raises(RuntimeError):
            compiled(*inputs, dropout_p=0.1, **options)
    for shapes in ([(3, 512, 8), (2, 512, 8), (2, 512, 8)], [(4, 512, 8), (4, 512, 8), (4, 513, 8)]):
        with pytest.raises(RuntimeError):
            compiled(*leaves(*shapes)())
    with pytest.raises(TypeError, match="scaled_dot_product_attention"):
        compiled(*inputs, dropout_p=0.1, window=3)
