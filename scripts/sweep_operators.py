"""Compares brushless with eager on PyTorch's OpInfo database: its samples and its error inputs.

Each sample is recorded on one draw of data and compared on another. An operator counts as native if torch computes
nothing in a cached call of any of its contiguous float32 samples.
"""

import argparse
import gc
import json
import logging
import random
import re
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import brushless
import torch
from comparison import (
    assert_same,
    assert_same_call,
    assert_same_zeros,
    attempt,
    excuse_rounding,
    is_plain,
    isolated,
    summary,
    tensors_in,
    torch_computations,
)
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

DTYPES = ["float32", "float64", "bfloat16", "complex64", "int64", "bool"]
# Fresh memory holds anything, and the singular vectors of a matrix of low rank swing with its last bits.
UNSPECIFIED = re.compile("empty|_lowrank")
# Given sizes that do not agree, eager reads or writes out of bounds, or grows a tensor by fresh memory.
UNCHECKED = re.compile("native_batch_norm|lu_unpack|resize_as")
# Given a mode that it does not know, eager returns fresh memory.
UNCHECKED_MODES = re.compile("grid_sampler")
# Given offsets that are negative or go down, eager reads out of bounds, or returns fresh memory.
UNCHECKED_OFFSETS = "nn.functional.embedding_bag"
# Given `out=` tensors in another layout, eager writes out of bounds.
NEEDS_OWN_LAYOUT = {"lu_unpack", "linalg.lu"}
NAN, INFINITY = float("nan"), float("inf")
# Values to put among a tensor's own, and their share.
TIES = [([0.0, -0.0, -0.0, 1.0, -1.0], 0.9)]
NANS = [([NAN], 0.03), ([NAN, 0.0, -0.0, 1.0], 0.3)]
INFINITIES = [([INFINITY], 0.03), ([INFINITY, -INFINITY], 0.05), ([NAN, INFINITY, -INFINITY, 0.0, -1.0], 0.3)]
# What a Python number among the arguments may change to.
OTHER_NUMBERS = {
    int: [0, 1, 2, 3, -1, -2, 7, 200, -200],
    float: [0.0, 0.5, 1.0, 2.0, -0.5, -1.0, 0.1, 3.0, 1e5, 1e39, NAN, INFINITY, -INFINITY],
}
STRAY_INDICES = [-1, -2, -1000, 5, 10, 1000]
# The differences that docs/operators.md lists.
EITHER_ZERO = re.compile(
    "max|min|clamp|mm|matmul|conv|(layer|group|batch|instance)_norm|linear|grid_|lerp|softshrink|fft|stft|linalg.lu|^lu|solve|inv|cholesky"
)
DIFFERS_ON_INFINITY = re.compile("(var|std)_mean|(layer|group|batch|instance)_norm|gelu")
DIFFERS_ON_NAN = re.compile("conv|attention|fft|stft|lu_solve")
# In place of a dtype, this names an operator's error inputs.
ERRORS = "errors"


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


def copy_leaf(leaf):
    """Copies the whole storage, so that strides and offsets stay."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    if not is_plain(leaf):
        return leaf.detach().clone().requires_grad_(leaf.requires_grad)
    copied = leaf.new_empty(0).set_(leaf.untyped_storage().clone(), leaf.storage_offset(), leaf.shape, leaf.stride())
    torch._C._set_conj(copied, leaf.is_conj())
    torch._C._set_neg(copied, leaf.is_neg())
    return copied.data.requires_grad_(leaf.requires_grad)


def copier(arguments):
    """A function that makes a new copy of the arguments in each call."""
    leaves, structure = tree_flatten(arguments)
    return lambda: tree_unflatten(map(copy_leaf, leaves), structure)


def with_stray_index(arguments, choose):
    """The same call, with one integer changed to what may be out of range."""
    arguments = copier(arguments)()
    tensor = choose(integers_in(arguments))
    tensor[tuple(choose(range(size)) for size in tensor.shape)] = choose(STRAY_INDICES)
    return arguments


def integers_in(arguments):
    return [tensor for tensor in tensors_in(arguments) if tensor.dtype in (torch.int32, torch.int64) and tensor.numel()]


def with_awkward_values(arguments, values, share):
    arguments = copier(arguments)()
    for tensor in tensors_in(arguments):
        if tensor.is_floating_point():
            memory = tensor.new_empty(0).set_(tensor.untyped_storage())
            drawn = memory.new_tensor(values)[torch.randint(len(values), memory.shape)]
            memory.copy_(drawn.where(torch.rand(memory.shape) < share, memory))
    return arguments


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


def with_other_number(arguments, choose):
    """Yields the same call as one of its Python numbers changes: first a little, which makes it a symbol."""
    leaves, structure = tree_flatten(arguments)
    places = [place for place, leaf in enumerate(leaves) if type(leaf) in OTHER_NUMBERS]
    if not places:
        return
    place = choose(places)
    number = leaves[place]
    nearby = number + 1 if type(number) is int else number * 0.75 + 0.125
    for other in [number, nearby, number, *(choose(OTHER_NUMBERS[type(number)]) for _ in range(6))]:
        leaves[place] = other
        yield tree_unflatten(leaves, structure)


def as_function(operation):
    def call(first, rest, keywords):
        return operation(first, *rest, **keywords)

    return call


def with_out(operator, arguments):
    """The same call into `out=` tensors whose axes lie in reverse, or None if eager refuses the plain call."""
    first, rest, keywords = arguments
    result = attempt(as_function(operator.op), *copier(arguments)())
    results = result if isinstance(result, tuple | list) else [result]
    if not results or not all(map(is_plain, results)):
        return None
    out = [each.new_zeros(each.shape[::-1]).permute([*range(each.dim())][::-1]) for each in results]
    if operator.name in NEEDS_OWN_LAYOUT:
        out = [torch.zeros_like(each) for each in results]
    return first, rest, keywords | {"out": tuple(out) if results is result else out[0]}


def gradients(arguments, result, like=None):
    """The seeds are rounded to the dtypes of `like`, another such result."""
    inputs = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]
    outputs, models = ([tensor for tensor in tensors_in(each) if tensor.requires_grad] for each in (result, like))
    pairs = zip(outputs, models or outputs, strict=True)
    seeds = [torch.rand(tensor.shape).to(model.dtype).to(tensor.dtype) for tensor, model in pairs]
    found = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True) if outputs else ()
    return [each.contiguous() if is_plain(each) else each for each in found]


def in_float64(leaf):
    if not is_plain(leaf) or not leaf.is_floating_point():
        return leaf
    return leaf.detach().double().requires_grad_(leaf.requires_grad)


def check_gradients(function, ours, theirs, slack):
    """Returns whether eager's own gradients were too inexact to compare with, so that its float64 ones decided."""
    got, want = attempt(gradients, *ours), attempt(gradients, *theirs)
    failure = attempt(assert_same, got, want, slack)
    if failure is None:
        return False
    assert_same(got, want, None)
    wide = tree_map(in_float64, theirs[0])
    exact = attempt(gradients, wide, attempt(function, *wide), theirs[1])
    if isinstance(exact, Exception):
        raise failure
    assert_same([excuse_rounding(*each, slack) for each in zip(got, want, exact, strict=True)], want, slack)
    return True


def note_torch_work(compiled, arguments, outcome):
    computed = torch_computations(compiled, *arguments)
    outcome["computed"] = sorted({*(outcome["computed"] or ()), *computed})
    if computed:
        outcome["reasons"] += [each.detail or each.reason for each in brushless.explain(compiled).findings]


def check_sample(operator, operation, recorded, compared, options, outcome, is_measured):
    """Returns the compiled function, with the sample cached."""
    function = as_function(operation)
    compiled = brushless.compile(function, dynamic=options.dynamic or None)
    is_random = getattr(operator, "has_nondeterministic_output", False)  # torch 2.10 does not say.
    slack = None if is_random or UNSPECIFIED.search(operator.name) else options.slack
    first = copier(recorded)()
    result = attempt(compiled, *first)
    if options.gradients:
        attempt(gradients, first, result)
    ours, theirs = assert_same_call(compiled, function, copier(compared), slack)
    if options.gradients:
        outcome["by_float64"] += check_gradients(function, ours, theirs, slack)
    if is_measured and (options.verbose or not outcome["computed"]):
        note_torch_work(compiled, copier(recorded)(), outcome)
    statistics = brushless.stats(compiled)
    if statistics.host_ops or statistics.graph_breaks or not statistics.native_ops or UNCHECKED.search(operator.name):
        return compiled
    choose = random.Random(str([tensor.shape for tensor in tensors_in(recorded)])).choice
    for _ in range(4 if options.dynamic and operator.name != UNCHECKED_OFFSETS else 0):
        assert_same_call(compiled, function, copier(resized(compared, choose)), slack)
    if options.numbers and not UNCHECKED_MODES.search(operator.name):
        # A function of its own, since one that has raised may keep a split.
        changing = brushless.compile(as_function(operation))
        for arguments in with_other_number(compared, choose):
            assert_same_call(changing, function, copier(arguments), slack)
    if options.awkward and slack is not None:
        check_awkward_values(
            operator.full_name, partial(assert_same_call, compiled, function, slack=slack), compared, choose
        )
    return compiled


def check_awkward_values(name, compare, arguments, choose):
    kinds = (
        TIES if DIFFERS_ON_NAN.search(name) else TIES + NANS + ([] if DIFFERS_ON_INFINITY.search(name) else INFINITIES)
    )
    for values, share in kinds:
        ours, theirs = compare(copier(with_awkward_values(arguments, values, share)))
        if not EITHER_ZERO.search(name):
            assert_same_zeros(ours, theirs)
    for _ in range(4 if integers_in(arguments) and name != UNCHECKED_OFFSETS else 0):
        compare(copier(with_stray_index(arguments, choose)))


def check_error(operator, case):
    function = as_function(operator.op)
    compiled = brushless.compile(function)
    arguments = arguments_of(case.sample_input)
    want = attempt(function, *arguments)
    for _ in range(2 if isinstance(want, Exception) else 0):
        assert_same(attempt(compiled, *arguments), want)


def forms_of(operator, index, pair, options):
    """Yields each way to call a sample: its name, the operation, the arguments to record and those to compare."""

    def calls(samples):
        recorded, other = map(arguments_of, samples)
        return recorded, with_data_from(recorded, other)

    plain = calls(pair)
    yield "contiguous", operator.op, *plain
    if not operator.name.startswith("sparse."):
        yield "strided", operator.op, *calls([sample.noncontiguous() for sample in pair])
    if options.gradients or not options.writes:
        return
    if operator.inplace_variant and index % 2 == 0:
        yield "in place", operator.inplace_variant, *plain
    if operator.supports_out and index % 3 == 0 and all(into := [with_out(operator, each) for each in plain]):
        yield "out", operator.op, *into


def new_outcome(*faults):
    """`by_kernels` counts the samples that were lowered and traced once. `computed` is None unless it was measured."""
    return {"comparisons": 0, "by_kernels": 0, "by_float64": 0, "faults": [*faults], "computed": None, "reasons": []}


def sweep(operator, name, options):
    """Checks the samples of one dtype, or the error inputs."""
    outcome = new_outcome()

    def compare(label, sample, check):
        outcome["comparisons"] += 1
        try:
            return check()
        except AssertionError as error:
            outcome["faults"].append(f"{label}, {summary(sample.summary())}: {summary(error)}")

    if name == ERRORS:
        for case in spread_out(operator.error_inputs("cpu"), options.samples):
            compare("error input", case.sample_input, partial(check_error, operator, case))
        return outcome
    dtype = getattr(torch, name)
    # While a compiled function lives, later samples share its kernels.
    alive = []
    pairs = zip(draw(operator, dtype, 1, options), draw(operator, dtype, 2, options), strict=False)
    for index, pair in enumerate(pairs):
        for form, operation, recorded, compared in forms_of(operator, index, pair, options):
            is_measured = (name, form) == (options.measured, "contiguous")
            check = partial(check_sample, operator, operation, recorded, compared, options, outcome, is_measured)
            compiled = compare(form, pair[0], check)
            if compiled is None:
                continue
            alive.append(compiled)
            statistics = brushless.stats(compiled)
            outcome["by_kernels"] += statistics.traces == 1 and statistics.native_ops > 0
    return outcome


class Journal:
    """A line of JSON for each operator and dtype that was swept. Of two lines for one, the later counts."""

    def __init__(self, path, options):
        self.path = path
        names = ["samples", "dynamic", "numbers", "gradients", "awkward", "writes", "slack", "measured"]
        self.settings = {name: getattr(options, name) for name in names}
        path.touch()

    def read(self):
        rows = [json.loads(line) for line in self.path.read_text().splitlines()]
        return {(row["operator"], row["dtype"]): row for row in rows if row["settings"] == self.settings}

    def write(self, key, outcome):
        with self.path.open("a") as file:
            print(json.dumps({"operator": key[0], "dtype": key[1], **outcome, "settings": self.settings}), file=file)


def sweep_in_child(jobs, journal, options):
    for key, operator in jobs.items():
        # This line stands if the process dies.
        journal.write(key, new_outcome("it did not finish"))
        start = time.process_time()
        outcome = sweep(operator, key[1], options)
        journal.write(key, outcome | {"seconds": round(time.process_time() - start, 2)})


def sweep_all(jobs, journal, options):
    """A child process takes the jobs in order. If it dies, another goes on after the job that it died in."""
    while jobs:
        length = journal.path.stat().st_size
        try:
            return isolated(sweep_in_child, jobs, journal, options)
        except ChildProcessError as error:
            last = json.loads(journal.path.read_bytes()[length:].splitlines()[-1])
            key = last["operator"], last["dtype"]
            journal.write(key, last | {"faults": [summary(str(error)[-400:])]})
            jobs = dict([*jobs.items()][[*jobs].index(key) + 1 :])


def list_jobs(options):
    operators = [each for each in database.op_db if re.search(options.match, each.full_name)]
    operators = [each for each in operators if each.supported_dtypes("cpu") and not each.name.startswith("jiterator")]
    operators = [each for each in operators if each.supports_autograd or not options.gradients][:: options.every]
    return {
        (each.full_name, name): each
        for name in options.dtypes
        for each in operators
        if (each.error_inputs_func if name == ERRORS else each.supports_dtype(getattr(torch, name), "cpu"))
    }


def report(rows, options):
    for row in rows:
        for fault in row["faults"][:2]:
            print(f"WRONG {row['operator']}, {row['dtype']} ({len(row['faults'])}): {fault}")
        if row.get("by_float64"):
            print(f"{row['operator']}, {row['dtype']}: {row['by_float64']} gradients are more exact than eager's")
        if row["computed"] and options.verbose:
            print(f"torch {row['operator']}: {'; '.join(dict.fromkeys(row['reasons'])) or ' '.join(row['computed'])}")
    comparisons = sum(row["comparisons"] for row in rows)
    wrong = {row["operator"] for row in rows if row["faults"]}
    measured = [row["computed"] for row in rows if row["computed"] is not None]
    share = measured.count([]) / max(len(measured), 1)
    print(f"{len({row['operator'] for row in rows})} operators, {comparisons} comparisons, {len(wrong)} wrong")
    print(f"{sum(row['by_kernels'] for row in rows)} of the comparisons ran lowered operators from the cache")
    print(f"{measured.count([])} of {len(measured)} {options.measured} operators native ({share:.1%})")
    return 1 if wrong or not comparisons or share < options.least_native else 0


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", "--match", default="", help="only operators whose name matches this pattern")
    parser.add_argument("--every", type=int, default=1, help="only every n-th operator")
    parser.add_argument("--samples", type=int, default=0, help="at most this many samples for each dtype")
    parser.add_argument("--dtypes", nargs="+", default=[*DTYPES, ERRORS], help=f"'{ERRORS}' is the error inputs")
    parser.add_argument("--writes", action="store_true", help="compare the in-place and out= forms too")
    parser.add_argument("--dynamic", action="store_true", help="make sizes symbolic, and compare at other sizes too")
    parser.add_argument("--numbers", action="store_true", help="change the Python numbers among the arguments too")
    parser.add_argument(
        "--awkward", action="store_true", help="compare on NaN, infinities, zeros, ties and bad indices"
    )
    parser.add_argument("--gradients", action="store_true", help="compare gradients too, for the float dtypes")
    parser.add_argument("--slack", type=float, default=1, help="scale the tolerances")
    parser.add_argument("--measured", default="float32", help="the dtype in which native operators are counted")
    parser.add_argument("--least-native", type=float, default=0, help="fail below this share of native operators")
    parser.add_argument("--results", type=Path, help="keep results in this file, and skip what has passed there")
    parser.add_argument("--again", action="store_true", help="skip nothing")
    parser.add_argument("-v", "--verbose", action="store_true", help="say why torch computed anything")
    options = parser.parse_args()
    if options.gradients:
        options.dtypes = [name for name in options.dtypes if "float" in name]
    return options


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    logging.getLogger("brushless").setLevel(logging.ERROR)
    torch.set_num_threads(1)
    # The database reseeds around random operators, which breaks the graph. Here each call starts from one seed anyway.
    database.wrapper_set_seed = lambda operation, *arguments, **keywords: operation(*arguments, **keywords)
    # Loads what every child would otherwise load for itself, and keeps the collector from walking over it.
    torch_computations(brushless.compile(lambda x: x + 1), torch.ones(1))
    assert_same(torch.ones(1), torch.ones(1))
    gc.freeze()
    jobs = list_jobs(options)
    with tempfile.TemporaryDirectory() as folder:
        journal = Journal(options.results or Path(folder) / "results", options)
        passed = {key for key, row in journal.read().items() if not row["faults"] and not options.again}
        sweep_all({key: operator for key, operator in jobs.items() if key not in passed}, journal, options)
        rows = journal.read()
    return report([rows[key] for key in jobs], options)


if __name__ == "__main__":
    sys.exit(main())
