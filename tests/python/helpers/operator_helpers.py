"""For tests of lowering rules. Shapes are words such as "ab 2b", where a letter is a size that varies."""

from functools import partial

import brushless
import torch
from comparison import assert_same_call, before_protected_page, torch_computations

NAN, INF = float("nan"), float("inf")
AWKWARD = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.0, 3.0, 7.0]
SIZES = {"a": 5, "b": 19, "c": 6, "d": 4}


def arguments(shapes, seed, sizes=SIZES, dtype=torch.float32, awkward=False, channels_last=False, indices=3):
    """A word that starts with "i" gives int64 indices, and one with "z" complex numbers."""
    generator = torch.Generator().manual_seed(seed)
    tensors = []
    for word in shapes.split():
        shape = [sizes.get(letter) if letter in sizes else int(letter) for letter in word.lstrip("iz")]
        tensor = torch.randn(shape, generator=generator)
        if awkward:
            special = torch.tensor(AWKWARD)[torch.randint(len(AWKWARD), shape, generator=generator)]
            tensor = torch.where(tensor.abs() > 1, special, tensor)
        tensor = torch.randint(indices, shape, generator=generator) if word[0] == "i" else tensor.to(dtype)
        if word[0] == "z":
            tensor = torch.complex(tensor, torch.randn(shape, generator=generator).to(dtype))
        if channels_last and len(shape) > 1 and word[-1] != "8":
            axis = 1 if len(shape) > 2 else 0
            tensor = tensor.movedim(axis, -1).contiguous().movedim(-1, axis)
        tensors.append(before_protected_page(tensor))
    return tensors


def compile_afresh(function, **options):
    brushless.reset()
    return brushless.compile(function, **options)


def assert_native(compiled, *inputs):
    statistics = brushless.stats(compiled)
    assert (statistics.traces, statistics.graph_breaks, statistics.host_ops) == (1, 0, 0), brushless.explain(compiled)
    assert not torch_computations(compiled, *inputs)


def assert_native_at_any_size(shapes, function, **settings):
    compiled = compile_afresh(function, dynamic=True)
    for seed, growth in enumerate([0, 2, 5]):
        sizes = {letter: size + growth for letter, size in SIZES.items()}
        assert_same_call(compiled, function, partial(arguments, shapes, seed, sizes, **settings))
    assert_native(compiled, *arguments(shapes, 0, **settings))
