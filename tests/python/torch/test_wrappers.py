"""Wrapper subclasses, and DTensor on two ranks."""

import os
import subprocess
import sys
from pathlib import Path

import brushless
import pytest
import torch
from bridge_helpers import computed_by_torch
from torch.utils._pytree import tree_leaves, tree_map_only


class Scaled(torch.Tensor):
    """Stands for `values * options["factor"]`. Its results have the factor of the first such operand."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, options):
        return torch.Tensor._make_wrapper_subclass(cls, values.shape, values.stride(), dtype=values.dtype)

    def __init__(self, values, options):
        self.values, self.options = values, options

    def __tensor_flatten__(self):
        return ["values"], self.options

    @classmethod
    def __tensor_unflatten__(cls, tensors, options, sizes, strides):
        return cls(tensors["values"], options)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        first = next(leaf for leaf in tree_leaves(args) if isinstance(leaf, cls))
        if func is torch.ops.aten.mul_.Scalar or func is torch.ops.aten.mul_.Tensor:
            first.values.mul_(args[1])
            return first
        result = func(*tree_map_only(cls, lambda each: each.values * each.options["factor"], args), **(kwargs or {}))
        return cls(result / first.options["factor"], dict(first.options))


@brushless.declare_pure
class Pure(Scaled):
    pass


def contents(tensor):
    return (type(tensor), tensor.options, contents(tensor.values)) if isinstance(tensor, Scaled) else tensor.tolist()


def wrap(rows=3, factor=2.0):
    return Pure(torch.arange(rows * 2.0).view(rows, 2), {"factor": factor})


def test_work_below_a_pure_wrapper_is_native_at_any_size():
    def function(x, bias):
        return (x + bias).relu().sum(1)

    compiled = brushless.compile(function, fullgraph=True, dynamic=True)
    for rows in (3, 5, 8):
        assert contents(compiled(wrap(rows), torch.ones(2))) == contents(function(wrap(rows), torch.ones(2)))
    assert brushless.stats(compiled).traces == 1
    assert not computed_by_torch(compiled, wrap(), torch.ones(2))


def test_metadata_is_guarded_even_when_it_changes_in_place():
    compiled = brushless.compile(lambda x: x + 1, fullgraph=True)
    x = wrap()
    for factor in (2.0, 2.0, 4.0, 4, 2.0):
        x.options["factor"] = factor
        result = compiled(x)
        assert contents(result) == contents(x + 1) and type(result.options["factor"]) is type(factor)
        result.options["factor"] = 8.0


def test_wrappers_nest_and_are_made_and_opened_inside():
    def function(x, factor):
        nested = Pure(Pure(x * 2, {"factor": factor}), {"factor": 4.0}) + 1
        return nested, nested.values.values - 1

    compiled = brushless.compile(function, fullgraph=True)
    for step, factor in enumerate((2.0, 2.0, 8.0, 0.5, 2.0)):
        x = torch.full((3,), float(step))
        assert [*map(contents, compiled(x, factor))] == [*map(contents, function(x, factor))]
    assert brushless.stats(compiled).kernels > 0


def test_a_write_reaches_the_inner_tensor():
    compiled = brushless.compile(lambda x: x.mul_(2), fullgraph=True)
    ours, theirs = wrap(), wrap()
    for _ in range(3):
        assert compiled(ours) is ours
        assert (contents(ours), ours._version) == (contents(theirs.mul_(2)), theirs._version)
    assert not computed_by_torch(compiled, ours)


def test_purity_is_not_inherited():
    seen = []

    class Counting(Pure):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_dispatch__(func, types, args, kwargs)

    compiled = brushless.compile(lambda x, y: x + y.exp(), fullgraph=True)
    for _ in range(3):
        assert compiled(Counting(torch.ones(2), {"factor": 2.0}), torch.zeros(2)).values.tolist() == [1.5, 1.5]
    assert seen == [torch.ops.aten.add.Tensor] * 3
    assert brushless.stats(compiled).kernels > 0


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("script", ["examples/tensor_parallel.py", "tests/python/torch/two_ranks.py"])
def test_on_two_ranks(script, tmp_path):
    command = [sys.executable, Path(__file__).parents[3] / script, "--init-method", (tmp_path / "store").as_uri()]
    environment = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    ranks = [subprocess.Popen(command, env=environment | {"RANK": str(rank)}) for rank in range(2)]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
