"""One sample of each common operator. One that fails becomes a host call, and the rest stay native."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from brushless._self_test.trial import Check, Trial

_ROWS, _IMAGE, _HEADS = (3, 8), (2, 4, 6, 6), (2, 2, 5, 8)


def _order(x: torch.Tensor) -> torch.Tensor:
    """Indices below 3, in the shape of `x`."""
    return (x > -0.5).long() + (x > 0.5)


def _pointwise(*names: str) -> Callable[[torch.Tensor], Any]:
    functions = [getattr(F, name, None) or getattr(torch, name) for name in names]
    return lambda x: [function(x) for function in functions]


def _run(function: Callable[..., Any], shapes: tuple[tuple[int, ...], ...], trial: Trial) -> None:
    with torch.no_grad():
        trial.run(function, *shapes)


def _sample(names: str, function: Callable[..., Any] | None, *shapes: tuple[int, ...]) -> Check:
    """The names are those of torch's C functions, and of the aten operators below them."""
    scenario = functools.partial(_run, function or _pointwise(*names.split()), shapes or (_ROWS,))
    return Check(names.split()[0], tuple(f"operator {name}" for name in names.split()), scenario)


# A sample uses only its own operators and earlier ones, so that the blame falls on the right one.
CHECKS = [
    _sample("add sub rsub", lambda x, y: (torch.add(x, y, alpha=2), x - y, 1 - x), _ROWS, (8,)),
    _sample("mul div", lambda x, y: (x * y, x / y, torch.div(x, 0.3, rounding_mode="floor")), _ROWS, (3, 1)),
    _sample("_to_copy", lambda x: (x.long(), x.bfloat16(), x.half(), x.double(), x.bool())),
    _sample("gt le eq where", lambda x, y: (torch.where(x > y, x, 0.5), x <= y, x == y), _ROWS, _ROWS),
    _sample("pow remainder fmod", lambda x: (x**2, 2**x, x % 0.7, x.fmod(0.7))),
    _sample("clamp maximum minimum", lambda x: (x.clamp(-1, 0.5), x.log().maximum(x), x.minimum(x * x))),
    _sample("exp log sqrt rsqrt reciprocal", None),
    _sample("sin cos erf abs neg sign round floor", None),
    _sample("relu silu sigmoid tanh", None),
    _sample("gelu", lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"))),
    _sample("softplus elu leaky_relu hardswish hardtanh mish", None),
    _sample("sum mean", lambda x: (x.sum(), x.sum(0), (x > 0).sum(1), x.mean(1, keepdim=True))),
    _sample("var std", lambda x: (x.var(1), x.std(0, correction=0))),
    _sample("max amax argmax any all", lambda x: (*x.max(1), x.amax(0), x.argmax(), (x > 1).any(1), (x > -1).all(0))),
    _sample("cumsum", lambda x: x.cumsum(1)),
    _sample("linalg_vector_norm", lambda x: torch.linalg.vector_norm(x, dim=1)),
    _sample("softmax _softmax log_softmax _log_softmax", lambda x: (x.softmax(1), x.log_softmax(0))),
    _sample("sort topk", lambda x: (*x.sort(1, descending=True), *x.topk(2))),
    _sample("arange full linspace", lambda x: (torch.arange(1, 9, 3), torch.full((2,), 1.5), torch.linspace(0, 1, 5))),
    _sample("cat stack", lambda x, y: (torch.cat([x, y], 1), torch.stack([x, y], 1)), _ROWS, _ROWS),
    _sample("flip roll repeat tril", lambda x: (x.flip(1), x.roll(2, 1), x.repeat(2, 1), x.tril(1))),
    _sample("pad constant_pad_nd reflection_pad2d", lambda x: (F.pad(x, (1, 2)), F.pad(x, [1] * 4, "reflect")), _IMAGE),
    _sample("masked_fill", lambda x: x.masked_fill(x > 0, -2.0)),
    _sample("index index_select", lambda x: (x[_order(x)], x.index_select(1, _order(x[0])))),
    _sample("gather take_along_dim", lambda x: (x.gather(1, _order(x)), x.take_along_dim(_order(x), 0))),
    _sample(
        "scatter_add index_put", lambda x: (x.scatter_add(0, _order(x), x), x.index_put((_order(x[:, 0]),), x, True))
    ),
    _sample("embedding", lambda x: F.embedding(_order(x), x)),
    _sample("one_hot", lambda x: F.one_hot(_order(x), 4)),
    _sample("matmul mm bmm", lambda x, y: (x @ y, x[0] @ y[0]), (2, 5, 8), (2, 8, 7)),
    _sample("linear addmm", F.linear, (2, 3, 8), (5, 8), (5,)),
    _sample("conv2d convolution", lambda x, w, b: F.conv2d(x, w, b, 2, 1, groups=2), _IMAGE, (8, 2, 3, 3), (8,)),
    _sample("max_pool2d max_pool2d_with_indices", lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True), _IMAGE),
    _sample(
        "avg_pool2d _adaptive_avg_pool2d", lambda x: (F.avg_pool2d(x, 3, 2, 1), F.adaptive_avg_pool2d(x, 4)), _IMAGE
    ),
    _sample("upsample_nearest2d", lambda x: F.interpolate(x, scale_factor=1.5), _IMAGE),
    _sample("upsample_bilinear2d", lambda x: F.interpolate(x, (7, 4), mode="bilinear"), _IMAGE),
    _sample("layer_norm native_layer_norm", lambda x, w, b: F.layer_norm(x, (8,), w, b), _ROWS, (8,), (8,)),
    _sample("rms_norm _fused_rms_norm", lambda x, w: F.rms_norm(x, (8,), w), _ROWS, (8,)),
    _sample("group_norm native_group_norm", lambda x, w: F.group_norm(x, 2, w), _IMAGE, (4,)),
    _sample(
        "batch_norm native_batch_norm",
        lambda x, mean, variance: (
            F.batch_norm(x, mean, variance.exp()),
            F.batch_norm(x, mean, variance, training=True),
        ),
        *(_IMAGE, (4,), (4,)),
    ),
    _sample(
        "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu",
        lambda q, k, v: [
            F.scaled_dot_product_attention(q, k, v, mask, 0, mask is None) for mask in (None, q[..., :5] > 1)
        ],
        *(_HEADS, _HEADS, _HEADS),
    ),
    _sample(
        "cross_entropy_loss nll_loss_forward",
        lambda x: (F.cross_entropy(x, _order(x[:, 0]), label_smoothing=0.1), F.nll_loss(x, _order(x[:, 1]))),
    ),
    _sample("mse_loss", F.mse_loss, _ROWS, _ROWS),
    _sample("fft_rfft _fft_r2c", torch.fft.rfft),
    _sample("stft", lambda x, window: torch.stft(x, 8, 4, window=window, return_complex=True), (2, 32), (8,)),
    _sample(
        "lstm gru",
        lambda x, h, w, u: (
            *torch.lstm(x, [h, h], [w, u], False, 1, 0.0, False, False, False),
            *torch.gru(x, h, [w[:12], u[:12]], False, 1, 0.0, False, False, False),
        ),
        *((5, 2, 3), (1, 2, 4), (16, 3), (16, 4)),
    ),
]
