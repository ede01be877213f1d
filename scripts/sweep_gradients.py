"""Compares the gradients of seeded random programs with eager's.

The programs mix views, writes in place, `detach`, `data`, `no_grad` and `checkpoint`, and return several of their
tensors. The caller then hooks some results, overwrites others, and runs backward from a few: to the first or the second
order, or to one input at a time.
"""

import argparse
import random
import sys

import brushless
import torch
from torch.utils.checkpoint import checkpoint

SIZE = 4
# Each takes two square tensors, and gives one.
STEPS = [
    "{a} * {b}",
    "{a} + {b}",
    "{a} @ {b} / 4",
    "{a}.sin()",
    "{a}.tanh()",
    "{a}.softmax(1)",
    "torch.nn.functional.gelu({a} + 1) @ {b}",
    "({made} - 1).cos().t() * ({b} + 1).sin()",
    "{a}.clone()",
    "{a} * {a}.shape[0] / 5",
    "torch.where({a} > 0.1, {a}, {b})",
    "torch.nn.functional.linear({a}[None], {b}, {b}[0])[0]",
    "torch.nn.functional.dropout({a}, 0.5)",
    "torch.cat([{a}[:1], {b}[1:]])",
    "{a}.max(1, keepdim=True).values + {b}",
    "torch.zeros_like({a})",
    "{a}.t()",
    "{a}.view_as({a})",
    "{a}.reshape(-1).view({a}.shape)",
    "torch.stack([{a}, {b}]).unbind()[1]",
    "{a}.detach()",
    "without_gradients({a}, {b})",
    "({a} * 2).mul_({b})",
    "({a} + 1).t().relu_()",
    "({a} - 1).t_()",
    "{made}.add_({b}.cos())",
    "{made}.sigmoid_()",
    "write_row({made}, {b})",
    "add_to_row({made}, {b})",
    "({made}[1:, 1:].mul_({b}[:-1, 1:].cos()), {a})[1]",
    "{made}.diagonal().copy_({b}[0] + 1).expand_as({a}) + 0",
    "{a}.data * {b}",
    "({made}.data.mul_(0.5), {b})[1]",
    "set_data(w, {made}.detach().cos())",
]
# They are native only under `checkpoint`.
LEAF_STEPS = [
    "{a}.detach().requires_grad_()",
    "{a}.detach().cos().requires_grad_().t() * {b}",
    "torch.nn.Parameter({b}.t()) @ {a}",
    "torch.ones_like({a}, requires_grad=True) * {a}",
]


def without_gradients(a, b):
    with torch.no_grad():
        return a * b


def write_row(target, source):
    target[1] = source[0].sin()
    return target


def add_to_row(target, source):
    target[-1] += source[0].sin()
    return target


def set_data(target, source):
    target.data = source
    return target * 1


def checkpointed(dice):
    """Three steps under `checkpoint`. Nothing writes what they save, since eager would not notice."""
    body = "a"
    for step in dice.choices([step for step in STEPS if "{made}" not in step] + LEAF_STEPS, k=3):
        body = f"(lambda a: {step.format(a='a', b='b')})({body})"
    return f"checkpoint(lambda a, b: {body} + 0, {{a}} + 0, {{b}} + 0, use_reentrant=False)"


def generate(dice):
    names, lines = ["x", "y", "z", "w"], ["def program(x, y, z):", "    w = x * 0.5"]
    for number in range(dice.randint(2, 9)):
        step = dice.choice(STEPS) if dice.random() < 0.9 else checkpointed(dice)
        step = step.format(a=dice.choice(names[-4:]), b=dice.choice(names), made=dice.choice(names[3:]))
        names.append(f"t{number}")
        lines.append(f"    {names[-1]} = {step}")
    lines.append(f"    return [{', '.join([*dice.sample(names[3:-1], dice.randint(0, 2)), names[-1]])}]")
    return "\n".join(lines)


def observe(program, seed, size):
    """All that the caller learns from one call and its backward pass, or the kind of its error."""
    dice = random.Random(seed)
    torch.manual_seed(seed)
    x, y, z = (torch.randn(size, size, dtype=torch.float64, requires_grad=number < 2) for number in range(3))
    seen = []
    try:
        results = program(x, y * 1, z)
        seen.append([(result.detach().clone(), result.requires_grad, result.is_leaf) for result in results])
        live = [result for result in results if result.grad_fn is not None]
        for result in live:
            if dice.random() < 0.3:
                result.register_hook(lambda gradient: None if gradient is None else gradient * 3)
        if dice.random() < 0.2:
            dice.choice([*results, z]).detach().mul_(1)
        loss = sum((result * torch.randn(size, size)).sum() for result in dice.sample(live, (len(live) + 1) // 2))
        if live and dice.random() < 0.25:
            first = torch.autograd.grad(loss, (x, y), create_graph=True, materialize_grads=True)
            (loss + sum(gradient.square().sum() for gradient in first)).backward()
            seen.append([*first, x.grad, y.grad])
        elif live and dice.random() < 0.25:
            for tensor in dice.sample((x, y), 2):
                seen.append(torch.autograd.grad(loss, tensor, allow_unused=True))
        elif live:
            for result in live:
                result.retain_grad()
            loss.backward()
            seen.append([tensor.grad for tensor in (x, y, *live)])
    except RuntimeError as error:
        seen.append([ord(letter) for letter in str(error)[:30]])
    return seen


def check(seed):
    """Returns whether any of the program ran natively."""
    dice = random.Random(seed)
    source, dynamic = generate(dice), dice.random() < 0.3
    namespace = {
        "torch": torch,
        "checkpoint": checkpoint,
        "without_gradients": without_gradients,
        "write_row": write_row,
        "add_to_row": add_to_row,
        "set_data": set_data,
    }
    exec(source, namespace)
    program = namespace["program"]
    compiled = brushless.compile(program, dynamic=dynamic, fullgraph=True)
    for call in range(5):
        arguments = seed * 5 + call, SIZE + call * dynamic
        try:
            torch.testing.assert_close(observe(compiled, *arguments), observe(program, *arguments))
        except (AssertionError, TypeError, ValueError) as error:
            raise AssertionError(f"seed {seed}, call {call}: {error}\n{source}") from error
    return brushless.stats(compiled).kernels > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    wrong = native = 0
    for seed in range(options.first, options.first + options.count):
        try:
            native += check(seed)
        except AssertionError as error:
            wrong += 1
            print(f"WRONG {error}", flush=True)
        brushless.reset()
    print(f"{options.count} programs, {native} with kernels, {wrong} wrong")
    return 1 if wrong or not native else 0


if __name__ == "__main__":
    sys.exit(main())
