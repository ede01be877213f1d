"""Compares brushless with eager on PyTorch's OpInfo database: its samples and its error inputs.

Each sample is recorded on one draw of data and compared on another. An operator counts as native if torch computes
nothing in a cached call of any of its contiguous float32 samples.
"""

import argparse
import copy
import random
import re
import sys
import warnings
from functools import partial

import brushless
import torch
from comparison import (
    assert_same,
    assert_same_call,
    attempt,
    is_plain,
    isolated,
    summary,
    tensors_in,
    torch_computations,
)
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

DTYPES = ["float32", "float64", "bfloat16", "int64", "bool"]
# Fresh memory holds anything, and the singular vectors of a matrix of low rank swing with its last bits.
UNSPECIFIED = re.compile("empty|_lowrank")
# Given sizes that do not agree, eager reads out of bounds.
UNCHECKED = re.compile("native_batch_norm")


def spread_out(items, count):
    items = list(items)
    if not count or len(items) <= count:
        return items
    return [items[index * len(items) // count] for index in range(count)]


def draw(operator, dtype, seed, options):
    torch.manual_seed(seed)
    samples = operator.sample_inputs("cpu", dtype, requires_grad=options.gradients, set_seed=False)
    return spread_out(samples, options.samples)


def arguments_of(sample):
    return sample.input, sample.args, sample.kwargs


def with_data_from(arguments, donor):
    """The same call, with the donor's tensors wherever they fit."""
    (leaves, structure), (others, other_structure) = tree_flatten(arguments), tree_flatten(donor)
    if structure != other_structure:
        return arguments
    pairs = list(zip(leaves, others, strict=True))
    if any(is_plain(own) and not (is_plain(other) and own.shape == other.shape) for own, other in pairs):
        return arguments
    return tree_unflatten([other if is_plain(own) else own for own, other in pairs], structure)


def duplicate(arguments):
    """Copies whole storages, so that strides and offsets stay."""

    def copy_leaf(leaf):
        if not isinstance(leaf, torch.Tensor):
            return leaf
        copied = copy.deepcopy(leaf.detach()) if is_plain(leaf) else leaf.detach().clone()
        return copied.requires_grad_(leaf.requires_grad)

    return tree_map(copy_leaf, arguments)


def resized(arguments, choose):
    """The same call with other sizes, which eager may refuse. Sizes that were equal mostly stay so."""
    replacements = {}

    def resize(leaf):
        if not is_plain(leaf):
            return leaf
        for axis, size in enumerate(leaf.shape):
            other = choose([size, size, size + 1, size + 2, size * 2, 2, 3])
            other = replacements.setdefault(size, other) if choose(range(8)) else other
            if size > 1:
                leaf = leaf.index_select(axis, torch.arange(other) % size)
        return leaf

    return tree_map(resize, arguments)


def as_function(operation):
    def call(first, rest, keywords):
        return operation(first, *rest, **keywords)

    return call


def gradients(arguments, result):
    inputs = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]
    outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
    seeds = [torch.rand(tensor.shape).to(tensor.dtype) for tensor in outputs]
    found = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True) if outputs else ()
    return [each.contiguous() if is_plain(each) else each for each in found]


def check_sample(operator, operation, recorded, compared, options):
    """Returns the compiled function, with the sample cached."""
    brushless.reset()
    function = as_function(operation)
    compiled = brushless.compile(function, dynamic=options.dynamic or None)
    slack = None if operator.has_nondeterministic_output or UNSPECIFIED.search(operator.name) else options.slack
    attempt(compiled, *duplicate(recorded))
    ours, theirs = assert_same_call(compiled, function, partial(duplicate, compared), slack)
    if options.gradients:
        assert_same(attempt(gradients, *ours), attempt(gradients, *theirs), slack)
    statistics = brushless.stats(compiled)
    if options.dynamic and statistics.host_ops == statistics.graph_breaks == 0 and not UNCHECKED.search(operator.name):
        choose = random.Random(str([tensor.shape for tensor in tensors_in(recorded)])).choice
        for _ in range(4):
            assert_same_call(compiled, function, partial(duplicate, resized(compared, choose)), slack)
    return compiled


def check_errors(operator, options):
    for case in spread_out(operator.error_inputs("cpu"), options.samples):
        brushless.reset()
        function = as_function(operator.op)
        compiled = brushless.compile(function)
        arguments = arguments_of(case.sample_input)
        want = attempt(function, *arguments)
        for _ in range(2 if isinstance(want, Exception) else 0):
            assert_same(attempt(compiled, *arguments), want)


def sweep(operator, options):
    """Returns the number of comparisons, the faults, and what torch computed (None without float32 samples)."""
    count, faults, computed = 0, [], None
    for name in options.dtypes:
        dtype = getattr(torch, name)
        if not operator.supports_dtype(dtype, "cpu"):
            continue
        pairs = zip(draw(operator, dtype, 1, options), draw(operator, dtype, 2, options), strict=False)
        for index, pair in enumerate(pairs):
            forms = [("contiguous", operator.op, pair)]
            if not operator.name.startswith("sparse."):
                forms.append(("strided", operator.op, [sample.noncontiguous() for sample in pair]))
            if operator.inplace_variant and not options.gradients and index % 2 == 0:
                forms.append(("in place", operator.inplace_variant, pair))
            for form, operation, (first, second) in forms:
                recorded = arguments_of(first)
                compared = with_data_from(recorded, arguments_of(second))
                count += 1
                try:
                    compiled = check_sample(operator, operation, recorded, compared, options)
                except AssertionError as error:
                    faults.append(f"{name}, {form}, {summary(first.summary())}: {summary(error)}")
                    continue
                if (name, form) == ("float32", "contiguous"):
                    computed = (computed or set()) | torch_computations(compiled, *duplicate(recorded))
    if operator.error_inputs_func is not None:
        try:
            check_errors(operator, options)
        except AssertionError as error:
            faults.append(f"error input: {summary(error)}")
    return count, faults, computed


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only operators whose name matches this pattern")
    parser.add_argument("--every", type=int, default=1, help="only every n-th operator")
    parser.add_argument("--samples", type=int, default=0, help="at most this many samples for each dtype")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--dynamic", action="store_true", help="make sizes symbolic, and compare at other sizes too")
    parser.add_argument("--gradients", action="store_true", help="compare gradients too, for the float dtypes")
    parser.add_argument("--slack", type=float, default=1, help="scale the tolerances")
    parser.add_argument("--least-native", type=float, default=0, help="fail below this share of native operators")
    parser.add_argument("-v", "--verbose", action="store_true", help="name what torch computed")
    options = parser.parse_args()
    if options.gradients:
        options.dtypes = [name for name in options.dtypes if "float" in name]
    return options


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # Loads what every child would otherwise load for itself.
    torch_computations(brushless.compile(lambda x: x + 1), torch.ones(1))
    assert_same(torch.ones(1), torch.ones(1))
    operators = [each for each in op_db if re.search(options.match, each.full_name) and each.supported_dtypes("cpu")]
    operators = [each for each in operators if not each.name.startswith("jiterator")]
    operators = [each for each in operators if each.supports_autograd or not options.gradients][:: options.every]
    comparisons = wrong = native = measured = 0
    for operator in operators:
        try:
            count, faults, computed = isolated(sweep, operator, options)
        except ChildProcessError as error:
            count, faults, computed = 0, [summary(error)], None
        comparisons += count
        wrong += bool(faults)
        measured += computed is not None
        native += computed == set()
        for fault in faults[:2]:
            print(f"WRONG {operator.full_name} ({len(faults)}): {fault}", flush=True)
        if computed and options.verbose:
            print(f"torch {operator.full_name}: {' '.join(sorted(computed)[:6])}", flush=True)
    share = native / max(measured, 1)
    print(f"{len(operators)} operators, {comparisons} comparisons, {wrong} operators wrong")
    print(f"{native} of {measured} float32 operators native ({share:.1%})")
    return 1 if wrong or not comparisons or share < options.least_native else 0


if __name__ == "__main__":
    sys.exit(main())
