"""Checks seeded matmuls, convolutions and attentions against eager's values, and times them against eager.

A layer fails if it differs from eager, does not run natively, or runs at less than 0.9 times eager's speed.
"""

import argparse
import dataclasses
import functools
import math
import random
import re
import statistics
import sys
import time
from collections.abc import Callable

import brushless
import comparison
import torch
from torch import nn
from torch.nn import functional

LEAST_SPEEDUP = 0.9
# Larger shapes are drawn again, so that a layer takes milliseconds.
MOST_MULTIPLY_ADDS = 4e8
TURNS = 5
TURN_SECONDS = 0.003
# A layer that seems slow is timed this often, since a disturbance should not fail it.
ATTEMPTS = 3
ROWS = (1, 2, 3, 4, 7, 8, 16, 31, 64, 100, 128, 197, 512, 1500)
WIDTHS = (1, 3, 10, 17, 32, 64, 100, 128, 256, 384, 768, 1000, 1536, 3072)
CHANNELS = (1, 3, 8, 16, 24, 32, 64, 96, 128, 256, 512)


@dataclasses.dataclass(frozen=True)
class Layer:
    name: str
    # Returns the function or module, and its arguments.
    build: Callable[[], tuple]
    multiply_adds: float = 0
    # The axis of the first argument whose size is symbolic.
    symbolic_axis: int | None = None


def shape_text(shape):
    return "x".join(map(str, shape))


def matmul(rows, depth, columns, form="AB", batch=(), symbolic=False):
    """`form` has a t after each operand that lies transposed in memory."""

    def operand(height, width, is_transposed):
        return torch.randn(*batch, width, height).mT if is_transposed else torch.randn(*batch, height, width)

    def build():
        return (lambda left, right: left @ right), (
            operand(rows, depth, "At" in form),
            operand(depth, columns, "Bt" in form),
        )

    name = f"matmul {form} {shape_text((*batch, rows, depth))} by {columns}{' symbolic' * symbolic}"
    return Layer(name, build, math.prod((*batch, rows, depth, columns)), len(batch) if symbolic else None)


def linear(rows, depth, columns, symbolic=False):
    def build():
        return nn.Linear(depth, columns), (torch.randn(rows, depth),)

    name = f"linear {rows}x{depth} by {columns}{' symbolic' * symbolic}"
    return Layer(name, build, rows * depth * columns, 0 if symbolic else None)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def convolution(shape, filters, size, transposed=False, last=False, dtype=torch.float32, **settings):
    kind = f"Conv{'Transpose' * transposed}{len(shape) - 2}d"

    def build():
        module = getattr(nn, kind)(shape[1], filters, size, dtype=dtype, **settings)
        values = torch.randn(shape, dtype=dtype)
        if last:
            return module.to(memory_format=torch.channels_last), (channels_last(values),)
        return module, (values,)

    words = [f"{key}={value}" for key, value in settings.items() if value != (0 if key == "padding" else 1)]
    name = f"{kind}({', '.join(map(str, [shape[1], filters, size, *words]))}) on {shape_text(shape)}"
    name += " channels last" * last + f" {dtype}" * (dtype != torch.float32)
    taps = (size / (1 if transposed else settings.get("stride", 1))) ** (len(shape) - 2)
    return Layer(name, build, math.prod(shape) * filters * taps / settings.get("groups", 1))


def attention(batch, heads, queries, keys, width, form="plain"):
    def attend(query, key, value, mask=None):
        if form == "written out":
            return torch.softmax(query @ key.mT * width**-0.5, -1) @ value
        return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=form == "causal")

    def build():
        operands = [torch.randn(batch, length, heads, width).transpose(1, 2) for length in (queries, keys, keys)]
        return attend, (*operands, *[torch.randn(batch, 1, queries, keys)] * (form == "masked"))

    name = f"attention {form} {shape_text((batch, heads, queries, width))} on {keys} keys"
    return Layer(name, build, 2 * batch * heads * queries * keys * width)


def group_norm(shape, groups):
    def build():
        return nn.GroupNorm(groups, shape[1]), (channels_last(torch.randn(shape)),)

    return Layer(f"GroupNorm({groups}) on {shape_text(shape)} channels last", build)


def transposing_copy(shape, dtype):
    def build():
        return (lambda values: values.mT.contiguous()), (torch.randn(shape, dtype=dtype),)

    return Layer(f"transposing copy of {shape_text(shape)} {dtype}", build)


# Shapes that are hard for a tiled kernel.
HARD_LAYERS = (
    convolution((4, 1024, 64, 64), 1, 1),
    convolution((4, 1024, 4, 4), 128, 7, transposed=True),
    convolution((1, 960, 7, 7), 960, 3, padding=1, groups=960),
    convolution((8, 384, 14, 14), 384, 3, padding=1, groups=384),
    convolution((1, 128, 56, 56), 128, 3, padding=1, groups=32),
    convolution((4, 64, 28, 28), 64, 3, padding=1, groups=32, last=True),
    convolution((1, 128, 56, 56), 64, 3, padding=1, groups=32, last=True),
    convolution((1, 96, 56, 56), 96, 7, padding=3, groups=96),
    convolution((1, 64, 28, 28), 64, 3, padding=1, dtype=torch.bfloat16),
    *(convolution((1, 128, 33, 33), 128, 3, padding=rate, dilation=rate, last=True) for rate in (6, 12, 36)),
    matmul(512, 512, 512, "AtB"),
    matmul(384, 1024, 1536, "AtB"),
    matmul(64, 8192, 64, "AtB"),
    *(linear(rows, 768, 3072, symbolic) for rows in (2, 4) for symbolic in (False, True)),
    group_norm((2, 320, 32, 32), 32),
    transposing_copy((1024, 1024), torch.bfloat16),
    transposing_copy((16, 197, 64), torch.float16),
)


def draw_matmul(choose):
    rows, form = choose(ROWS), choose(("AB", "ABt", "AtB", "AtBt", "linear"))
    symbolic = rows > 1 and choose((False, False, True))
    if form == "linear":
        return linear(rows, choose(WIDTHS), choose(WIDTHS), symbolic)
    return matmul(rows, choose(WIDTHS), choose(WIDTHS), form, choose(((), (), (), (12,))), symbolic)


def draw_convolution(choose):
    kind = choose(("plain", "plain", "grouped", "depthwise", "transposed", "dilated"))
    plane = choose(((choose((50, 400, 3000)),), *[(choose((7, 14, 28, 33, 56, 112)),) * 2] * 2))
    channels, filters, groups = choose(CHANNELS), choose(CHANNELS), 1
    if kind == "grouped":
        groups = choose((2, 4, 8, 32))
        channels, filters = (groups * choose((2, 4, 8, 16, 32)) for _ in range(2))
    if kind == "depthwise":
        filters = groups = channels
    size = choose({"transposed": (2, 3, 4), "plain": (1, 1, 3, 3, 5, 7)}.get(kind, (3, 3, 5, 7)))
    dilation = choose((2, 4)) if kind == "dilated" else 1
    return convolution(
        (choose((1, 1, 4)), channels, *plane),
        filters,
        size,
        transposed=kind == "transposed",
        last=len(plane) == 2 and choose((False, True)),
        stride=choose((1, 1, 2)),
        padding=dilation * ((size - 1) // 2),
        dilation=dilation,
        groups=groups,
    )


def draw_attention(choose):
    form, keys = choose(("plain", "causal", "masked", "written out")), choose((7, 32, 77, 128, 197, 512, 1500))
    queries = keys if form == "causal" else choose((1, 16, keys, keys))
    return attention(choose((1, 1, 4)), choose((1, 4, 12)), queries, keys, choose((16, 32, 64, 80, 128)), form)


def seeded_layer(seed):
    choose = random.Random(seed).choice
    draw = (draw_matmul, draw_convolution, draw_matmul, draw_convolution, draw_attention)[seed % 5]
    while (layer := draw(choose)).multiply_adds > MOST_MULTIPLY_ADDS:
        pass
    return layer


def prepare(layer, freeze=False):
    """The eager and the compiled call. Raises AssertionError unless the second is native and agrees."""
    torch.manual_seed(0)
    function, arguments = layer.build()
    if layer.symbolic_axis is not None:
        brushless.mark_dynamic(arguments[0], layer.symbolic_axis)
    compiled = brushless.compile(function, freeze=freeze)
    compiled(*arguments)
    comparison.assert_same(compiled(*arguments), function(*arguments))
    stats = brushless.stats(compiled)
    assert stats.kernels > 0 and stats.host_ops == stats.graph_breaks == stats.uncompiled_calls == 0, stats
    return functools.partial(function, *arguments), functools.partial(compiled, *arguments)


def time_turn(call, clock):
    # Untimed: fills the caches, and outlasts the other engine's spinning threads.
    count, began = 0, clock()
    while clock() - began < TURN_SECONDS:
        call()
        count += 1
    began = clock()
    for _ in range(count):
        call()
    return (clock() - began) / count


def best_times(calls, clock):
    turns = []
    for _ in range(ATTEMPTS):
        turns += [[time_turn(call, clock) for call in calls] for _ in range(TURNS)]
        eager, ours = map(min, zip(*turns, strict=True))
        if eager / ours >= LEAST_SPEEDUP:
            break
    return eager, ours


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", dest="pattern", default="", help="only layers whose name matches this regular expression")
    parser.add_argument("--count", type=int, default=100, help="how many seeded layers follow the hard ones")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--freeze", action="store_true", help="compile with freeze=True")
    parser.add_argument("--cpu-time", action="store_true", help="one thread and processor time, for a busy machine")
    return parser.parse_args()


def main():
    options = parse_options()
    if options.cpu_time:
        torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    layers = [*HARD_LAYERS, *map(seeded_layer, range(options.seed, options.seed + options.count))]
    layers = [layer for layer in layers if re.search(options.pattern, layer.name)]
    if not layers:
        sys.exit(f"no layer's name matches {options.pattern!r}")
    speedups, failures = [], []
    print("speed-up   eager µs  brushless µs  GFLOP/s  layer")
    for layer in layers:
        try:
            calls = prepare(layer, options.freeze)
        except AssertionError as error:
            line, passes = f"WRONG OR NOT NATIVE  {layer.name}: {error}", False
        else:
            eager, ours = best_times(calls, time.process_time if options.cpu_time else time.perf_counter)
            speedups.append(eager / ours)
            rate = 2e-9 * layer.multiply_adds / ours
            line = f"{eager / ours:7.2f}× {eager * 1e6:10.1f} {ours * 1e6:13.1f} {rate:8.1f}  {layer.name}"
            passes = eager / ours >= LEAST_SPEEDUP
        print(line, flush=True)
        if not passes:
            failures.append(line)
    if speedups:
        print(f"\nThe geometric mean is {statistics.geometric_mean(speedups):.2f}×.")
    print(f"{len(failures)} of {len(layers)} layers fail.", *failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
