"""Dequantization that is written by hand moves into the product, however it is spelled."""

import brushless
import pytest
import torch
from bridge_helpers import compile_and_compare, computed_by_torch, peak_bytes

K, N, GROUP = 512, 640, 64


def by_groups(weights):
    return weights.view(N, -1, GROUP)


def arguments():
    """Scales with few digits, and small whole inputs, make every sum exact."""
    integers = torch.randint(-128, 128, (N, K), dtype=torch.int8)
    scales = torch.randint(1, 8, (N, K // GROUP, 1)) / 8
    zero_points = torch.randint(-128, 128, scales.shape, dtype=torch.int8)
    return torch.randint(-2, 3, (2, 3, K)).float(), integers, scales, zero_points


FUSED = {
    "cast": lambda x, q, s, z: x @ q.T.float(),
    "rows": lambda x, q, s, z: x @ (q.float() * s[:, 0]).T,
    "promoted": lambda x, q, s, z: x @ (s[0, 0] * q).T,
    "inputs": lambda x, q, s, z: x @ (q * s[:K, 0, 0]).T,
    "constants": lambda x, q, s, z: x @ ((q.view(torch.uint8).float() - 8) * 0.5).T,
    "repeated": lambda x, q, s, z: x @ (q * s[..., 0].repeat_interleave(GROUP, 1)).T,
    "integer difference": lambda x, q, s, z: x @ ((by_groups(q).int() - z.int()) * s).view(N, K).T,
    "float zero points": lambda x, q, s, z: x @ ((by_groups(q) - s * 8) * s).view(N, K).T,
    "rounded": lambda x, q, s, z: x @ (by_groups(q).bfloat16() * s.bfloat16()).view(N, K).T.float(),
    "inputs first": lambda x, q, s, z: x @ (q.view(-1, GROUP, N) * s.view(-1, 1, N)).view(K, N),
    "batch": lambda x, q, s, z: torch.bmm(x, (q * s[:, 0]).T.expand(2, K, N)),
    "wrapping difference": lambda x, q, s, z: x @ ((by_groups(q) - z) * s).view(N, K).T,
}
# In each, a step that the product would skip changes the weights.
LEFT_ALONE = {
    "rounded difference": lambda x, q, s, z: x @ ((q.bfloat16() - 301) * s[:, 0]).T,
    "mixed signs": lambda x, q, s, z: x @ ((q.view(torch.uint8).bfloat16() - z[:, 0].bfloat16()) * s[:, 0]).T,
    "truncated": lambda x, q, s, z: x @ (q * s[:, 0]).int().float().T,
    "groups of columns": lambda x, q, s, z: x @ (q.view(-1, GROUP) * s.view(-1, 1)).view(K, N),
}


@pytest.mark.parametrize("name", FUSED)
def test_no_float_weights_are_stored(name):
    compiled, given = compile_and_compare(FUSED[name], arguments), arguments()
    assert peak_bytes(lambda: compiled(*given)) < 2 * K * N


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_near_misses_keep_their_values(name):
    compile_and_compare(LEFT_ALONE[name], arguments)


NEEDS_UNSIGNED = pytest.mark.skipif(torch.__version__ < "2.12", reason="its _int_mm takes only signed bytes")


@NEEDS_UNSIGNED
@pytest.mark.parametrize(("offset", "factor"), [(128, 128), (127, 128), (128, 127)])
def test_only_a_whole_correction_cancels_the_unsigned_offset(offset, factor):
    def product(x, q, s, z):
        unsigned = (q[:3].int() + offset).to(torch.uint8)
        return torch._int_mm(unsigned, q.T) - q.T.sum(0, keepdim=True, dtype=torch.int32) * factor

    compile_and_compare(product, arguments)


LOOKUPS = {
    "rows": lambda q, s, z, indices: (q * s[:, 0])[indices],
    "groups": lambda q, s, z, indices: ((by_groups(q) - z.float()) * s).flatten(1)[indices.T],
    "transposed": lambda q, s, z, indices: (q * s[:, 0]).T.contiguous()[indices],
    "columns": lambda q, s, z, indices: (q * s[:, 0])[:, indices],
    "shifted": lambda q, s, z, indices: (q * s[:, 0]).roll(1, 0)[indices],
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_lookups_in_a_dequantized_table(name):
    compile_and_compare(LOOKUPS[name], lambda: (*arguments()[1:], torch.randint(-K, K, (3, 4))))


def test_a_column_has_the_same_bits_whatever_the_other_zero_points_are():
    compiled = brushless.compile(lambda x, q, s, z: x @ ((by_groups(q).float() - z) * s).view(N, K).T, fullgraph=True)
    x, (_, q, s, z) = torch.randn(1, K), arguments()
    compiled(x, q, s, z.zero_())
    symmetric = compiled(x, q, s, z)
    z[::2] = 1
    assert torch.equal(compiled(x, q, s, z)[:, 1::2], symmetric[:, 1::2])


def test_weights_of_symbolic_sizes():
    compiled = brushless.compile(lambda x, q, s: x @ (q * s).flatten(1).T, fullgraph=True, dynamic=True)
    for rows, columns, groups, size in (3, 700, 5, 96), (2, 33, 7, 10), (9, 900, 4, 128):
        x = torch.randint(-2, 3, (rows, groups * size)).float()
        q = torch.randint(-128, 128, (columns, groups, size), dtype=torch.int8)
        s = torch.randint(1, 8, (columns, groups, 1)) / 8
        assert torch.equal(compiled(x, q, s), compiled.__wrapped__(x, q, s))
    assert brushless.stats(compiled).traces == 1
    assert peak_bytes(lambda: compiled(x, q, s)) < q.numel()


@pytest.mark.parametrize("dtype", [torch.int8, pytest.param(torch.uint8, marks=NEEDS_UNSIGNED)])
def test_int_mm_is_exact_at_the_extremes(dtype):
    def extremes():
        a = torch.tensor([-128, 127, -1], dtype=torch.int8).view(dtype)[:, None].repeat(3, K)
        return a, torch.tensor([-128, 127], dtype=torch.int8)[:, None].repeat(9, K).T

    compiled = brushless.compile(torch._int_mm, fullgraph=True)
    a, b = extremes()
    compiled(a, b)
    assert torch.equal(compiled(a, b).long(), a.long() @ b.long())
    assert not computed_by_torch(compiled, a, b)
