"""Compares brushless with eager on seeded random programs, with views, writes, mixed dtypes and changing sizes.

The data are small whole numbers and the steps keep them exact, so that a comparison or a cast cannot turn a rounding
difference into a large one. Inexact functions come last. Every input ends at a protected page. Each program is compiled
twice: as it is for users, and with each result and temporary at a protected page as well.
"""

import argparse
import os
import random
import sys
import warnings
from unittest import mock

import brushless
import torch
from comparison import assert_same_call, attempt, before_protected_page, isolated, summary

DTYPES = ["float32"] * 5 + ["float64", "bfloat16", "float16", "int64", "int32", "int16", "bool"]
SIZES = [1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33]
LARGEST_VALUE, MOST_ELEMENTS, BATCH = 250, 20000, 50

# {x}, {y} and {z} are earlier values, {d} and {e} are axes of {x}, {k} is a small integer and {n} any small number.
VIEWS = """
{x}.transpose({d}, {e}) | {x}.movedim({d}, -1) | {x}.unsqueeze({d}) | {x}.squeeze({d}) | {x}.select({d}, {k})
{x}[{k}:] | {x}[:{k}] | {x}[..., ::2] | {x}[..., 1::3] | {x}[..., {k}:-1] | {x}.flatten() | {x}.flatten({d})
{x}.reshape(-1, {x}.shape[{d}]) | {x}.narrow({d}, 1, {x}.shape[{d}] - 1) | {x}.chunk(2, {d})[-1] | {x}.detach()
{x}.diagonal({k}, {d}, {e}) | {x}.unfold({d}, 2, 1) | {x}.unfold({d}, 2, 2) | {x}.expand(2, *{x}.shape)
{x}.expand_as({y}) | {x}.contiguous() | {x}.to(torch.{dtype}) | {x}.split(3, {d})[0]
"""
VALUES = """
{x} + {y} | {x} - {y} | {x} * {y} | {x} + {y} | {x} * {y} | {x} * {n} | {n} - {x} | {x} + {x}.shape[{d}] | -{x}
torch.add({x}, {y}, alpha={k}) | {x}.abs() | {x}.relu() | {x}.clamp(-2, {n}) | {x}.floor() | {x}.sign() | {x} // 3
{x} % 3 | {x} / 2 | {x} ** 2 | {x} > {y} | {x} == {n} | {x} <= {n} | ({x} > 0) & ({y} < 1) | {x}.clone()
torch.maximum({x}, {y}) | torch.where({x} > 0, {y}, {z}) | {x}.masked_fill({y} > 0, {k}) | torch.zeros_like({x})
{x}.sum({d}) | {x}.sum({d}, keepdim=True) | {x}.sum() | {x}.sum(({d}, {e})) | {x}.amax({d}, keepdim=True)
{x} - {x}.amin({d}, keepdim=True) | {x}.argmax({d}) | {x}.min({d}).indices | {x}.any({d}) | {x}.cumsum({d})
{x}.cummax({d}).values | {x}.sort({d}, descending=True).values | torch.cat([{x}, {y}], {d}) | {x}.flip({d})
torch.stack([{x}, {x} * 2], {d}) | {x}.roll({k}, {d}) | {x}.repeat(2, *[1] * {x}.dim()) | {x}.tril({k})
F.pad({x}, ({k}, 2), value=1) | {x} @ {y} | {x} @ {x}.mT | F.linear({x}, {y}) | torch.arange({x}.shape[{d}])
{x}.index_select({d}, {y}.long().flatten() % {x}.shape[{d}]) | {x}.gather({d}, {y}.long() % {x}.shape[{d}])
{x}[{y}.long() % len({x})] | {x}[..., {y}.long()] | {x}.scatter_add({d}, {x}.long() % {x}.shape[{d}], {x})
F.max_pool1d({x}, 3, 2, 1) | F.max_pool2d({x}, 2, ceil_mode=True) | F.conv1d({x}, {y}[..., :3], padding=1)
"""
WRITES = """
{x}.add_({y}) | {x}.mul_({n}) | {x}.sub_({y}.clone()) | {x}.copy_({y}) | {x}.fill_({k}) | {x}.relu_() | {x}.neg_()
{x}.clamp_(max={k}) | {x}.masked_fill_({y} > 0, {k}) | {x}[{k}] = {y} | {x}[..., {k}] = {n} | {x}[{x} > 1] = {k}
{x}[1:] = {x}[:-1].clone() | {x}[..., ::2] += 1 | {x}.copy_({x}.flip({d})) | {x}.copy_({x}.transpose({d}, {e}) * 2)
torch.add({y}.expand_as({x}), {z}.expand_as({x}), out={x}) | {x}.cumsum_({d})
{x}.index_fill_({d}, {y}.long().flatten() % {x}.shape[{d}], {k})
{x}.index_add_({d}, torch.arange({x}.shape[{d}]) // 2, {x}.clone()) | {x}[{y}.long() % len({x})] = {k}
{x}.scatter_({d}, {x}.argmax({d}, keepdim=True), {k}) | {x}.addmm_({y}, {z}) | {x}.copy_({x} - {x}.sum({d}, True))
"""
ENDINGS = """
{x}.softmax({d}) | {x}.log_softmax({d}) | F.layer_norm({x}, {x}.shape[-1:], eps=1) | {x}.mean({d}) | {x}.tanh()
F.gelu({x}) | F.silu({x}) | {x}.var({d}, correction=0) | ({x} / 64).exp() | {x}.norm(dim={d}) | {x}.sin() * {x}
"""


def choices(table):
    return [entry for line in table.strip().splitlines() for entry in line.split(" | ")]


class Program:
    """Grows one step at a time. A step stays if eager accepts it on the first inputs."""

    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        pick = self.random.choice
        self.sizes = [pick(SIZES) for _ in range(3)]
        self.dynamic = pick([None, None, True])
        self.inputs = [self.describe_input() for _ in range(self.random.randint(1, 4))]
        self.names = [f"v{index}" for index in range(len(self.inputs))]
        self.lines = []
        self.values = self.replay()
        wanted = self.random.randint(3, 12)
        for _ in range(wanted * 8):
            if len(self.lines) < wanted:
                self.try_step(pick([VIEWS, VALUES, VALUES, WRITES]))
        made = self.names[len(self.inputs) :] or self.names
        results = [made[-1], *self.random.sample(self.names, min(2, len(self.names)))]
        results.append(self.fill(pick(choices(ENDINGS)), f"{pick(made)}.float()", 1))
        parameters = ", ".join(self.names[: len(self.inputs)])
        body = [*self.lines, f"return {', '.join(results)}"]
        self.source = f"def program({parameters}):\n" + "".join(f"    {line}\n" for line in body)

    def describe_input(self):
        axes = self.random.choice([[0, 1, 2], [0, 1, 2], [1, 2], [1, 2], [2, 1], [2, 2], [2], [0, 2], []])
        layout = self.random.choice(["plain"] * 4 + ["reversed", "stepped"])
        return axes, getattr(torch, self.random.choice(DTYPES)), layout

    def make_inputs(self, sizes, draw):
        generator = torch.Generator().manual_seed(self.seed * 8 + draw)
        tensors = []
        for axes, dtype, layout in self.inputs:
            shape = [sizes[axis] for axis in axes]
            tensor = torch.randint(-3, 4, [*shape, 2], generator=generator).to(dtype)[..., 0]
            if layout != "stepped":
                order = list(range(len(shape)))[:: -1 if layout == "reversed" else 1]
                tensor = tensor.permute(order).contiguous().permute(order)
            tensors.append(tensor)
        return tensors

    def replay(self):
        values = dict(
            zip(self.names, self.make_inputs(self.sizes, 0), strict=False), torch=torch, F=torch.nn.functional
        )
        exec("\n".join(self.lines), values)
        return values

    def fill(self, template, subject, rank):
        pick = self.random.choice
        axes = range(-1, max(rank, 1))
        others = {"y": pick(self.names), "z": pick(self.names), "dtype": pick(DTYPES)}
        numbers = {"d": pick(axes), "e": pick(axes), "k": pick([-2, -1, 0, 1, 2]), "n": pick([-1, 0, 1, 2, 0.5])}
        return template.format(x=subject, **others, **numbers)

    def try_step(self, table):
        subject = self.random.choice(self.names + self.names[-2:] * 2)
        line = self.fill(self.random.choice(choices(table)), subject, self.values[subject].dim())
        name = subject if table is WRITES else f"v{len(self.names)}"
        if table is not WRITES:
            line = f"{name} = {line}"
        failed = attempt(exec, line, self.values) is not None
        result = None if failed else self.values[name]
        if result is not None and result.numel() <= MOST_ELEMENTS and (result.double().abs() <= LARGEST_VALUE).all():
            self.lines.append(line)
            self.names += [] if table is WRITES else [name]
        elif table is WRITES:
            self.values = self.replay()

    def check(self):
        """Returns whether the program needed no help from torch."""
        namespace = {"torch": torch, "F": torch.nn.functional}
        programs = []
        # Two functions, since one would reuse its segments.
        for _ in range(2):
            exec(self.source, namespace)
            programs.append(namespace["program"])
        brushless.reset()
        runs = [self.sizes, self.sizes]
        if self.dynamic or self.random.random() < 0.25:
            grown = [size + 2 * (size > 1) for size in self.sizes]
            runs += [grown, grown, [self.random.choice([0, *SIZES]) for _ in self.sizes]]
        # The first stays alive, so that the second finds its kernels loaded.
        pair = [brushless.compile(program, dynamic=self.dynamic) for program in programs]
        native = self.compare(pair[0], namespace["program"], runs)
        with mock.patch.dict(os.environ, BRUSHLESS_FENCE="1"):
            assert self.compare(pair[1], namespace["program"], runs) == native
        return native

    def compare(self, compiled, program, runs):
        for draw, sizes in enumerate(runs):
            inputs = self.make_inputs(sizes, draw)
            assert_same_call(compiled, program, lambda: [*map(before_protected_page, inputs)])  # noqa: B023
            if draw == 1:
                statistics = brushless.stats(compiled)
                native = statistics.traces == 1 and statistics.host_ops == statistics.graph_breaks == 0
        return native


def check_all(seeds):
    return sum(Program(seed).check() for seed in seeds)


def check_batch(seeds):
    """Returns how many programs were native, and how many wrong."""
    try:
        return isolated(check_all, seeds), 0
    except ChildProcessError as error:
        if len(seeds) == 1:
            print(f"WRONG seed {seeds[0]}: {summary(str(error).rpartition('Error: ')[2])}")
            print(Program(seeds[0]).source, flush=True)
            return 0, 1
    halves = check_batch(seeds[: len(seeds) // 2]), check_batch(seeds[len(seeds) // 2 :])
    return halves[0][0] + halves[1][0], max(halves[0][1] + halves[1][1], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10000)
    parser.add_argument("--least-native", type=float, default=0, help="fail below this share of native programs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # Loads what every child would otherwise load for itself.
    assert_same_call(brushless.compile(torch.neg), torch.neg, lambda: [torch.ones(1)])
    seeds = range(options.first, options.first + options.count)
    outcomes = [check_batch(seeds[start : start + BATCH]) for start in range(0, len(seeds), BATCH)]
    native, wrong = map(sum, zip(*outcomes, strict=True))
    print(f"{len(seeds)} programs, {wrong} wrong, {native} with no host call or graph break")
    return 1 if wrong or native < options.least_native * len(seeds) else 0


if __name__ == "__main__":
    sys.exit(main())
