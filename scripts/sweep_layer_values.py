"""Compares large seeded convolutions and linear layers with eager, in every way that they can be compiled.

Many kernels serve only sizes that the reference evaluator is too slow for. Each layer here has random neighbours,
a random layout and a random dtype, and may be frozen, symbolic or differentiated.
"""

import argparse
import math
import random
import sys

import brushless
import torch
from sweep_layers import channels_last
from torch import nn
from torch.nn import functional

MOST_MULTIPLY_ADDS = 4e8
MOST_ELEMENTS = 3e6
# Of the largest result.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 3e-4, torch.bfloat16: 4e-2, torch.float16: 1e-2}
CHANNELS = (1, 3, 4, 12, 16, 20, 32, 48, 64, 64, 64, 80, 96, 128, 128, 192, 256, 320, 512, 1024)
WIDTHS = (1, 3, 10, 16, 32, 48, 64, 96, 100, 128, 192, 256, 384, 512, 768, 1000, 1536, 3072)
ROWS = (1, 2, 3, 4, 5, 7, 16, 31, 32, 48, 64, 96, 128, 197, 512, 600, 2048, 5000)
# By the rank of the image.
SIDES = {1: (20, 128, 333, 1000, 4000), 2: (2, 4, 8, 13, 20, 32, 41, 64, 96, 160), 3: (4, 8, 16, 21)}
TAPS = {1: (1, 2, 3, 3, 5, 7, 11, 31, 70), 2: (1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 9), 3: (1, 2, 3, 3, 5)}
# None has a kink, at which rounding would change a gradient.
EPILOGUES = (
    lambda result: result,
    functional.gelu,
    lambda result: functional.silu(result) + result,
    lambda result: result.flip(-1) * 2,
    lambda result: result.movedim(1, -1).contiguous(),
    lambda result: torch.cat([result, result.tanh()], 1),
)


def draw_convolution(choose):
    """The layers, the shape of their input and its axes that may change. None if they are too large."""
    rank, is_transposed = choose((1, 1, 2, 2, 2, 2, 3)), choose((False, False, False, True))
    channels, filters, groups = choose(CHANNELS), choose(CHANNELS), choose((1, 1, 1, 1, 2, 3, 16, 64))
    if groups > 1:
        channels, filters = (groups * choose((1, 1, 2, 4, 6, 8, 16, 48, 64)) for _ in range(2))
    window = [choose(TAPS[rank])] * rank
    window[0] = choose((window[0], window[0], 1, 2, 3))
    stride, dilation = choose((1, 1, 1, 2, 2, 4)), choose((1, 1, 1, 1, 2, 6, 16))
    padding = choose(([dilation * (taps // 2) for taps in window],) * 2 + (0, 1))
    shape = [choose((1, 1, 2, 8, 32)), channels, *[choose(SIDES[rank])] * rank]
    weights, pixels = channels * filters * math.prod(window) / groups, math.prod(shape) / channels
    results = pixels * filters * (stride**rank if is_transposed else 1)
    if max(weights, math.prod(shape), results) > MOST_ELEMENTS or weights * pixels > MOST_MULTIPLY_ADDS:
        return None
    kind = getattr(nn, f"Conv{'Transpose' * is_transposed}{rank}d")
    layer = kind(channels, filters, window, stride, padding, dilation=dilation, groups=groups)
    if rank == 2 and choose((False, False, True)):
        layer.to(memory_format=torch.channels_last)
    norm = getattr(nn, f"BatchNorm{rank}d")(filters).eval()
    norm.running_var.uniform_(0.5, 2)
    # Within a network, a result stays in the kernels' own layout.
    reader = [nn.Softsign(), getattr(nn, f"Conv{rank}d")(filters, 20, 1)]
    return [layer, *choose(([], [norm])), *choose(([], reader, reader))], shape, [0, *range(2, len(shape))]


def draw_linear(choose):
    shape, hidden, width = [*choose(((), (), (3,))), choose(ROWS), choose(WIDTHS)], choose(WIDTHS), choose(WIDTHS)
    weights, rows = hidden * (shape[-1] + width), math.prod(shape[:-1])
    if max(weights, rows * max(shape[-1], hidden, width)) > MOST_ELEMENTS or weights * rows > MOST_MULTIPLY_ADDS:
        return None
    layer = nn.Linear(shape[-1], hidden)
    if choose((False, False, True)):
        layer.weight = nn.Parameter(channels_last(layer.weight.detach()[None])[0])
    return [layer, *choose(([], [nn.GELU(), nn.Linear(hidden, width)]))], shape, range(len(shape) - 1)


def results_of(function, values, parameters):
    result = function(values)
    if not result.requires_grad:
        return [result]
    seeds = torch.randn(result.shape, generator=torch.Generator().manual_seed(0), dtype=result.dtype)
    return [result, *torch.autograd.grad(result, [values, *parameters], seeds)]


def check(seed):
    """Returns whether the layer ran natively, or None if eager refuses it."""
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    while (drawn := choose((draw_convolution, draw_convolution, draw_linear))(choose)) is None:
        pass
    layers, shape, free_axes = drawn
    dtype, epilogue = choose((*TOLERANCES, *[torch.float32] * 6)), choose(EPILOGUES)
    model, is_last, is_symbolic = nn.Sequential(*layers).to(dtype), choose((False, True)), choose((False, False, True))
    mode = choose(("live", "frozen", "frozen", "training" if dtype.itemsize > 2 else "live"))

    def function(values):
        return epilogue(model(values))

    compiled = brushless.compile(function, freeze=mode == "frozen", dynamic=is_symbolic or None)
    for call in range(4 if is_symbolic else 2):
        if call > 1:
            shape[choose(free_axes)] += choose((1, 2, 7))
        values = torch.randn(shape, dtype=dtype)
        values = (channels_last(values) if is_last else values).requires_grad_(mode == "training")
        with torch.set_grad_enabled(mode == "training"):
            try:
                wanted = results_of(function, values, model.parameters())
            except RuntimeError:
                return None
            for got, want in zip(results_of(compiled, values, model.parameters()), wanted, strict=True):
                bound = TOLERANCES[dtype] * (0.05 + want.abs().max().item()) if want.numel() > 0 else 0
                setting = f"{mode} {layers} on {shape} {dtype}{' channels last' * is_last}"
                torch.testing.assert_close(got, want, rtol=0, atol=bound, msg=f"{setting}: {{}}".format)
    stats = brushless.stats(compiled)
    return stats.kernels > 0 and stats.host_ops == stats.graph_breaks == stats.uncompiled_calls == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    outcomes, wrong = [], 0
    for seed in range(options.seed, options.seed + options.count):
        try:
            outcomes.append(check(seed))
        except AssertionError as error:
            wrong += 1
            print(f"WRONG seed {seed}: {error}", flush=True)
    native, other = outcomes.count(True), outcomes.count(False)
    print(f"{wrong} wrong, {native} right and native, {other} left to torch, {outcomes.count(None)} refused by eager.")
    return 1 if wrong or native < 9 * other or native == 0 else 0


if __name__ == "__main__":
    sys.exit(main())
