"""Attention whose memory grows with its length, and not with the square."""

import functools

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import SCRATCH_BYTES, compile_and_compare, computed_by_torch, peak_bytes, randoms
from test_gradients import derivatives, leaves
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


def test_what_torch_refuses_of_long_attention_still_raises():
    compiled = brushless.compile(F.scaled_dot_product_attention)
    inputs = make_inputs(512, 512)
    for options in ({"attn_mask": torch.ones(3, 512)}, {"attn_mask": torch.ones(512, 512), "is_causal": True}):
        with pytest.raises(RuntimeError):
            compiled(*inputs, dropout_p=0.1, **options)
    with pytest.raises(TypeError, match="scaled_dot_product_attention"):
        compiled(*inputs, dropout_p=0.1, window=3)
