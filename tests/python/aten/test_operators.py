"""Lowering rules against eager: on awkward values, in other layouts and dtypes, and at other sizes."""

import random

import pytest
import torch
import torch.nn.functional as F
from comparison import assert_same_call
from operator_helpers import AWKWARD, INF, SIZES, arguments, assert_native, compile_afresh

SPECIAL = ["digamma", "erfinv", "ndtri", "erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e"]
BLENDS = ["bilinear", "bicubic"]
GRID_MODES = [("nearest", "reflection", True), ("bicubic", "reflection", False)]

# Each case has the shapes of its arguments, where a letter is a size that varies, and "i" first means int64 indices.
EXACT = {
    "arithmetic": ("ab b", lambda x, y: (x + y, x - y, x * y, x / y, 2 - x, -x, x.abs(), x**2, 1 / x.trunc())),
    "division": ("ab b", lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"))),
    "rounding": ("ab", lambda x: (x.round(), x.floor(), x.ceil(), x.frac(), x.sign(), x.signbit(), x.nan_to_num())),
    "comparisons": ("ab a1", lambda x, y: (x < y, x >= y, x == 0.5, x != y, x.isnan(), x.isinf(), x.logical_xor(y))),
    "bounds": ("ab b", lambda x, y: (x.relu(), x.clamp(-1, 2), x.clamp(min=y), x.maximum(y), x.fmin(y), F.relu6(x))),
    "selection": ("ab b", lambda x, y: (torch.where(x > 0, x, y), x.masked_fill(y > 0, -INF), x.tril(1), x.triu(-1))),
    "extremes": ("abc", lambda x: (x.amax(1), x.min(), *x.max(-1), x.argmin(), x.argmax(0), *x.cummax(1), x.any(2))),
    "sort": ("ac", lambda x: (*x.sort(), *x.sort(0, descending=True))),
    "search": ("ab 5", lambda x, y: (torch.bucketize(x.contiguous(), y, right=True), torch.isin(x, y))),
    "views": ("abc", lambda x: (x[1:, -2], x[..., -3::2] * 2, x.flatten(1), x.permute(2, 0, 1).squeeze(), *x.chunk(2))),
    "windows": ("abc", lambda x: (x.unfold(1, 2, 2) + 1, x.diagonal(1, 0, 2) + 1, x[:, :1].expand(-1, 3, -1) + 1)),
    "copies": (
        "ab cb",
        lambda x, y: (torch.cat([x, y]), torch.stack([x, x], 1), x.flip(1), x.roll(2, 0), x.repeat(2, 3)),
    ),
    "padding": ("2ab", lambda x: (F.pad(x, (2, -1, 0, 1)), F.pad(x, (2, 1), "reflect"), F.pad(x, (1, 3), "replicate"))),
    "factories": ("ab", lambda x: (torch.arange(1, len(x), 2), x.new_ones(len(x), 2), torch.full_like(x, len(x)))),
    "gather": ("ab icb", lambda x, i: (x[i], x[:, i[0]], x[i, i], x.gather(0, i), x.index_select(1, i[0]), x.take(i))),
    "kth": ("ab", lambda x: (*x.kthvalue(2), *x.kthvalue(1, 0, keepdim=True), *x.round().kthvalue(x.shape[1] // 2))),
    "exponents": ("ab", lambda x: (*x.frexp(), *(x * 1e-42).frexp(), *(x.double() * 1e-310).frexp())),
    "nonzero_static": ("abc", lambda x: (x > 2).nonzero_static(size=40, fill_value=-7)),
    "embedding": ("ab icd", lambda table, i: F.embedding(i, table)),
    "scatter": ("ab iab", lambda x, i: (x.scatter(1, i, 2), x.index_fill(0, i[0], -1), x.masked_scatter(i > 0, x))),
    "max_pool": (
        "23ab",
        lambda x: (*F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), F.max_pool2d(x, 2)),
    ),
    "adaptive_max_pool": ("23ab", lambda x: F.adaptive_max_pool2d(x, (3, 2), return_indices=True)),
    "nearest": ("23ab", lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, (7, 4)))),
    "write_through_views": ("ab b", lambda x, y: (x[1:].mul_(y), x.t()[0].fill_(2), x[:, ::2].neg_(), x + 1)),
    "write_between_columns": ("a6", lambda x: x[:, :3].add_(x[:, 3:])),
    "write_by_index": ("2ab 21b i1", lambda cache, row, i: cache.index_copy_(1, i, row) * 2),
    "write_under_mask": ("ab", lambda x: x.index_put_((x > 1,), torch.zeros((), dtype=x.dtype))),
    "out": ("ab ab", lambda x, y: torch.mul(x, 2, out=y)),
    "neutral": ("ab", lambda x: (x * 1, x.clone(), x.sum(0, keepdim=True), x.contiguous(), x.view_as(x))),
}
ROUNDED = {
    "functions": ("ab", lambda x: (x.exp(), x.log(), x.tanh(), x.rsqrt(), x.sin(), x.erf(), x.logaddexp(-x), 2**x)),
    "activations": ("ab", lambda x: (x.sigmoid(), F.silu(x), F.gelu(x, approximate="tanh"), F.elu(x), F.softplus(x))),
    "sums": ("abc", lambda x: (x.sum((0, 2)), x.mean(1), x.nansum(), x.cumsum(1), x.logsumexp(2), x.norm(dim=0))),
    "special": ("ab", lambda x: (x.digamma(), x.erfinv(), *(getattr(torch.special, name)(x) for name in SPECIAL[2:]))),
    "running_log_sum": ("ab", lambda x: x.logcumsumexp(1)),
    "distances": (
        "ab cb",
        lambda x, y: [(torch.cdist(x, y, p), F.pdist(x, p)) for p in (0, INF)],
    ),
    "softmax": ("ab", lambda x: (x.softmax(0), x.log_softmax(-1))),
    "average_pool": ("23ab", lambda x: (F.avg_pool2d(x, 3, 2, 1, True, False), F.adaptive_avg_pool2d(x, (3, 2)))),
}
# Where an infinity meets others, eager's answer depends on the order in which its kernel works.
FINITE = {
    "variance": ("abc", lambda x: (x.var(1), *torch.std_mean(x, (0, 2), correction=0))),
    "layer_norm": ("ab b b", lambda x, w, b: (F.layer_norm(x, x.shape[1:], w, b, 0.1), F.rms_norm(x, x.shape[1:], w))),
    "group_norm": ("a6b 6", lambda x, w: F.group_norm(x, 2, w, eps=0.1)),
    "batch_norm": ("a3bc 3 3 3", lambda x, m, v, w: F.batch_norm(x, m, v, w, training=True, eps=0.1)),
    "products": ("abc cd d", lambda x, w, b: (x @ w, F.linear(x, w.t(), b), x @ x.mT, w @ b, b @ b)),
    "convolution": ("a4bc 6233 6", lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2)),
    "convolution_1d": ("a4b 413", lambda x, w: F.conv1d(x, w, padding=2, groups=4)),
    "convolution_3d": ("12abc 32212", lambda x, w: F.conv3d(x, w)),
    "transposed": ("a4bc 4332 6", lambda x, w, b: F.conv_transpose2d(x, w, b, (2, 3), (1, 2), (1, 0), 2)),
    "columns": ("23ab", lambda x: F.fold(F.unfold(x, 2, padding=1), x.shape[2:], 2, padding=1)),
    "causal": ("a4b8 a2c8", lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)),
    "masked": ("a2b8 a2c8 bc", lambda q, k, m: F.scaled_dot_product_attention(q, k, k, m > 0.5)),
    "resampling": ("23ab", lambda x: (F.interpolate(x, (7, 4), mode="bilinear"), F.interpolate(x, 5, mode="bicubic"))),
    "antialiasing": ("23ab", lambda x: [F.interpolate(x, (7, 4), mode=mode, antialias=True) for mode in BLENDS]),
    "grid": ("23ab 2cd2", lambda x, grid: F.grid_sample(x, grid, align_corners=False)),
    "grid_modes": ("23ab 2cd2", lambda x, grid: [F.grid_sample(x, grid, *mode) for mode in GRID_MODES]),
    "bilinear": ("ab ac dbc", F.bilinear),
    "euclidean": ("ab cb", lambda x, y: torch.cdist(x, y, compute_mode="use_mm_for_euclid_dist")),
    "max_norm": ("ab icd", lambda table, i: F.embedding(i, table, max_norm=4.0)),
    "cross_entropy": ("ab ia b", lambda x, i, w: (F.cross_entropy(x, i, w.abs(), ignore_index=1), F.nll_loss(x, i))),
    "losses": ("ab ab", lambda x, y: (F.mse_loss(x, y), F.huber_loss(x, y), F.binary_cross_entropy_with_logits(x, y))),
    "accumulate": ("ab iab", lambda x, i: (x.scatter_add(0, i, x), x.scatter_reduce(1, i, x, "mean"))),
    "bags": (
        "ab icd cd",
        lambda x, i, w: (F.embedding_bag(i, x), F.embedding_bag(i, x, mode="sum", per_sample_weights=w)),
    ),
    "foreach": ("ab b", lambda x, y: torch._foreach_addcmul_([x, y], [x * 2, y * 2], [y + 1, y + 2], 0.5)),
}
CASES = EXACT | ROUNDED | FINITE


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_values_and_strides(name, channels_last):
    shapes, function = CASES[name]
    compiled = compile_afresh(function)
    compiled(*arguments(shapes, 0, channels_last=channels_last))
    settings = {"awkward": name not in FINITE, "channels_last": channels_last}
    slack = 0 if name in EXACT and name != "neutral" else 1
    assert_same_call(compiled, function, lambda: arguments(shapes, 1, **settings), slack)
    assert_native(compiled, *arguments(shapes, 2, channels_last=channels_last))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("name", CASES)
def test_other_sizes_give_eagers_result_or_error(name):
    shapes, function = CASES[name]
    compiled = compile_afresh(function, dynamic=True)
    compiled(*arguments(shapes, 0))
    choose = random.Random(name).choice
    for seed in range(5):
        sizes = {letter: choose([2, 3, 4, 7, 18] if seed < 3 else [0, 1, 2, 3]) for letter in SIZES}
        assert_same_call(compiled, function, lambda seed=seed, sizes=sizes: arguments(shapes, seed, sizes))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_round_where_eager_does(dtype):
    def function(x, y):
        return (x + 0.1) * y - x, x * 0.1, x / 0.3, x > 0.1, x.lerp(y, 0.3), x.addcmul(x, y, value=0.1), (x * y).float()

    compiled = compile_afresh(function)
    for seed in range(2):
        assert_same_call(compiled, function, lambda seed=seed: arguments("a8 a8", seed, dtype=dtype), slack=0)
    assert_native(compiled, *arguments("a8 a8", 0, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_compound_operators_on_halves_round_each_step_that_eager_does(dtype):
    def function(x, y, chance):
        each = {"reduction": "none"}
        return (
            *(x.log_softmax(0), x.log_softmax(1), chance.logit(), x * 50 // y, F.soft_margin_loss(x, y, **each)),
            *(F.huber_loss(x, y, delta=1.3, **each), F.smooth_l1_loss(x, y, beta=1.3, **each)),
            F.binary_cross_entropy(chance, chance.flip(0), y, **each),
            F.binary_cross_entropy_with_logits(x, chance, y, pos_weight=y, **each),
        )

    compiled = compile_afresh(function)
    for _ in range(2):
        inputs = [each.to(dtype) for each in (torch.randn(16, 64), torch.randn(16, 64), torch.rand(16, 64))]
        # A transcendental's last bit can tip a rounding. A step that is not rounded changes one element in five.
        for got, want in zip(compiled(*inputs), function(*inputs), strict=True):
            assert (got != want).sum() <= 2
    assert_native(compiled, *inputs)


DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float64]


@pytest.mark.parametrize("left", DTYPES)
def test_promotion(left):
    def function(x, *others):
        return [x * 3, x * 0.5, x + True, x.sum(), *(x * y for y in others), *(x + y[0] for y in others)]

    def make(step):
        return [(torch.arange(7) * step).to(dtype) for dtype in [left, *DTYPES]]

    compiled = compile_afresh(function)
    for step in (1, 20):
        assert_same_call(compiled, function, lambda step=step: make(step), slack=0)
    assert_native(compiled, *make(1))


def test_integers_wrap_and_round_as_in_eager():
    def function(x, y):
        return x // y, x % y, x.fmod(y), x * x, -x, x.abs(), x**3, x << y, x >> y, ~x & y, x**y

    values = torch.tensor([-128, 127, -9, 9, 0, -1, 1], dtype=torch.int8).repeat(5)
    divisors = torch.tensor([2, -4, 7, 9, 3], dtype=torch.int8).repeat(7)
    compiled = compile_afresh(function)
    compiled(torch.ones_like(values), torch.ones_like(values))
    assert_same_call(compiled, function, lambda: (values, divisors), slack=0)
    assert_native(compiled, values, divisors)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(values, divisors - 2)


@pytest.mark.parametrize("bad", [-20, 19, 2**40])
@pytest.mark.parametrize("name", [name for name, (shapes, _) in CASES.items() if " i" in shapes])
def test_index_out_of_range_raises_and_writes_nothing(name, bad):
    shapes, function = CASES[name]

    def make():
        tensors = arguments(shapes, 1)
        next(tensor for tensor in tensors if tensor.dtype == torch.int64).view(-1)[0] = bad
        return [tensor.clone() for tensor in tensors]

    compiled = compile_afresh(function)
    compiled(*arguments(shapes, 0))
    (_, got), _ = assert_same_call(compiled, function, make)
    assert isinstance(got, IndexError | RuntimeError)


@pytest.mark.parametrize(
    "function",
    [lambda x: x[1:].add_(x[:-1]), lambda x: x[:1].expand(3, -1).add_(1), lambda x: x[:, 1:].add_(x[:, :-1])],
)
def test_overlapping_writes_are_left_to_eager(function):
    compiled = compile_afresh(function)
    for seed in range(3):
        assert_same_call(compiled, function, lambda seed=seed: arguments("ab", seed), slack=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, out: torch.ops.aten.gelu.out(x, out=out),
        lambda x, out: torch.narrow_copy(x, 1, 0, 3, out=out),
        lambda x, out: F.avg_pool3d(x, 1, out=out),
    ],
)
def test_an_out_tensor_whose_strides_eager_ignores(function):
    compiled = compile_afresh(function)
    for seed in range(2):
        assert_same_call(compiled, function, lambda seed=seed: (*arguments("2345", seed), torch.zeros(2, 3, 5, 4).mT))


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_are_within_their_documented_error(name):
    function = getattr(torch.special, name)
    every_binade = torch.randint(-(2**31), 2**31, [100_000], dtype=torch.int32).view(torch.float32)
    x = torch.cat([every_binade, torch.randn(50_000) * 8, torch.rand(50_000), 1 - 2 ** -torch.linspace(1, 24, 999)])
    # Further out, eager's float32 results overflow early, and so do ours.
    x = x[x.abs() < 88] if name in ("i0", "i1") else x
    compiled = compile_afresh(function)
    compiled(torch.ones_like(x))
    got, exact = compiled(x), function(x.double())
    assert_native(compiled, x)
    rounded = exact.float()
    finite = rounded.isfinite()
    torch.testing.assert_close(got[~finite], rounded[~finite], equal_nan=True)
    unit = rounded.abs().nextafter(torch.tensor(INF)) - rounded.abs()
    assert ((got - exact).abs() / unit)[finite].max() <= (2 if name in ("i0", "i1") else 0.6)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("settings", [{"mode": "sum"}, {"mode": "mean"}, {"mode": "mean", "padding_idx": 1}])
def test_bags_of_any_lengths(settings, gradients):
    bags = torch.nn.EmbeddingBag(9, 19, **settings)
    compiled = compile_afresh(bags, dynamic=True)
    with torch.set_grad_enabled(gradients):
        for count, starts in [(7, [0, 2, 5]), (12, [0, 0, 3, 3, 11]), (6, [0, 1, 6, 6])]:
            inputs = torch.randint(9, [count]), torch.tensor(starts)
            (_, got), (_, want) = assert_same_call(compiled, bags, lambda inputs=inputs: inputs)
            if gradients:
                torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), bags.weight) for y in (got, want)))
        assert_native(compiled, *inputs)
        for starts in ([1, 2, 3], [0, 2, 7]):
            (_, got), _ = assert_same_call(compiled, bags, lambda starts=starts: (inputs[0], torch.tensor(starts)))
            assert isinstance(got, RuntimeError)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN])
@pytest.mark.parametrize("settings", [{"bias": False, "batch_first": True}, {"num_layers": 2, "bidirectional": True}])
@torch.no_grad()
def test_recurrent_layers_carry_their_state(kind, settings):
    layer = kind(8, 19, **settings)

    def function(x):
        return layer(x * 2, layer(x)[1])

    compiled = compile_afresh(function)
    for seed in range(2):
        assert_same_call(compiled, function, lambda seed=seed: arguments("a38", seed))
    assert_native(compiled, *arguments("a38", 0))


def test_a_negative_divisor_gives_no_negative_zero():
    compiled = compile_afresh(lambda x: F.avg_pool2d(x, 2, divisor_override=-2))
    for _ in range(2):
        assert not compiled(torch.zeros(1, 4, 4)).signbit().any()
    assert not F.avg_pool2d(torch.zeros(1, 4, 4), 2, divisor_override=-2).signbit().any()
    assert_native(compiled, torch.zeros(1, 4, 4))


def test_a_long_sort_orders_ties_as_eager_does():
    compiled = compile_afresh(torch.sort)
    for seed in range(2):
        assert_same_call(compiled, torch.sort, lambda seed=seed: arguments("iab", seed), slack=0)


def test_a_number_that_stops_fitting_raises():
    def function(x, count, level):
        return x.to(torch.uint8).fill_(count), torch.full_like(x, level, dtype=torch.float16)

    compiled = compile_afresh(function)
    for count, level in [(1, 0.5), (2, 1.5), (3, 2.5), (255, INF), (256, 1.5), (3, 1e6), (4, 3.5)]:
        assert_same_call(compiled, function, lambda count=count, level=level: (torch.ones(3), count, level), slack=0)


@pytest.mark.parametrize(
    "function",
    [torch.pow, lambda x, n: x.add(x, alpha=n), lambda x, n: x.sub(x, alpha=n), lambda x, n: F.threshold(x, 1, n)],
)
def test_a_number_that_overflows_a_half_raises(function):
    compiled = compile_afresh(function)
    for number in (1.5, 2.5, 0.5, 70000.0):
        (_, got), _ = assert_same_call(compiled, function, lambda n=number: (torch.tensor(AWKWARD).half(), n))
    assert isinstance(got, RuntimeError)


@pytest.mark.parametrize("function", [torch.quantile, torch.nanquantile])
def test_a_quantile_out_of_range_raises(function):
    compiled = compile_afresh(function)
    for share in (0.5, 1.0):
        assert_same_call(compiled, function, lambda share=share: (torch.arange(5.0), torch.tensor([share])))
    if torch.__version__ >= "2.13":  # Older ones read the share to test its range.
        assert_native(compiled, torch.arange(5.0), torch.tensor([0.25]))
    for share in (1.01, -0.01):
        with pytest.raises(RuntimeError, match="must be in the range"):
            compiled(torch.arange(5.0), torch.tensor([share]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_deviation_of_equal_elements_is_zero_and_of_extreme_ones_is_finite(dtype):
    def function(x):
        return x.std(1)

    x = (
        torch.cat([torch.rand(40, 1).expand(40, 37), torch.randn(2, 37) * torch.tensor([[1e25], [1e-25]])]).to(dtype)
        / 3
    )
    compiled = compile_afresh(function)
    compiled(torch.ones_like(x))
    torch.testing.assert_close(compiled(x), function(x), rtol=1e-6, atol=0)
    assert_native(compiled, x)


@pytest.mark.parametrize("make", [lambda x, n: x.expand(n, n, n, 4), lambda x, n: x.new_ones(n, n, n, 4)])
def test_an_element_count_that_overflows_raises(make):
    def function(x, n):
        return make(x, n)[-1, -1, -1] + 1

    compiled = compile_afresh(function)
    for n in (2, 3, 4, 2**21):
        (_, got), _ = assert_same_call(compiled, function, lambda n=n: (torch.ones(4), n))
    assert isinstance(got, RuntimeError)


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("layer", ["lstm", "encoder", "attention"])
def test_fused_layers(layer, gradients):
    torch.manual_seed(0)
    module, call = {
        "lstm": (torch.nn.LSTM(8, 5, 2, bidirectional=True), lambda x, hidden: module(x)[0]),
        "encoder": (
            torch.nn.TransformerEncoderLayer(8, 2, 12, batch_first=True),
            lambda x, hidden: module(x, src_key_padding_mask=hidden),
        ),
        "attention": (
            torch.nn.MultiheadAttention(8, 2, batch_first=True),
            lambda x, hidden: module(x, x, x, hidden)[1],
        ),
    }[layer]
    module.eval()
    compiled = compile_afresh(call)
    with torch.set_grad_enabled(gradients):
        for length in (5, 3, 2):
            x, hidden = torch.randn(3, 5, 8, requires_grad=gradients), (torch.arange(5) >= length).repeat(3, 1)
            got, want = compiled(x, hidden), call(x, hidden)
            torch.testing.assert_close(got, want)
            if gradients:
                torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), x) for each in (got, want)))
        if not gradients:
            assert_native(compiled, x, hidden)


@pytest.mark.skip_sanitized
def test_positions_past_two_to_the_31():
    def function(x, index):
        return x[-2:] + 1, x[index], x.view(2, -1)[1, -5:].sum()

    # Pages that are never touched cost no memory.
    large = torch.empty(2**31 + 64, dtype=torch.uint8)
    index = torch.tensor([2**31 + 60, -1])
    compiled = compile_afresh(function)
    for value in range(3):
        large[-8:] = torch.arange(8) + value
        torch.testing.assert_close(compiled(large, index), function(large, index))
    assert_native(compiled, large, index)


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: F.avg_pool2d(x, 30000, ceil_mode=True),
        lambda x: F.avg_pool2d(x, (30001, 3), (2, 1), (15000, 1)),
        lambda x: F.avg_pool2d(x, 30000, 4, 14998, ceil_mode=True, count_include_pad=False),
        lambda x: F.max_pool2d(x, 30000, ceil_mode=True),
        lambda x: F.max_pool2d(x, (3, 30001), (1, 3), (1, 15000)),
        lambda x: F.max_pool2d(x, 10000, 30000, 4999, 2, ceil_mode=True),
    ],
)
def test_a_window_far_larger_than_the_image_costs_no_more_than_the_image(pool):
    def with_gradient(x):
        x = x.detach().requires_grad_()
        pooled = pool(x)
        return pooled.detach(), *torch.autograd.grad(pooled.square().sum(), x)

    compiled = compile_afresh(with_gradient)
    for seed in range(2):
        assert_same_call(compiled, with_gradient, lambda seed=seed: arguments("2ab9", seed))
    forward = compile_afresh(pool)
    forward(*arguments("2ab9", 0))
    assert_native(forward, *arguments("2ab9", 1))
