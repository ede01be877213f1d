"""One rank's side of the distributed tests. test_wrappers.py starts two."""

import copy
import os
import sys

import brushless
import torch
import torch.distributed as dist
from bridge_helpers import computed_by_torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

# These releases ask a DTensor for its sizes as plain numbers.
WANTS_CONSTANTS = torch.__version__ < "2.13"


def check_local_work(mesh):
    compiled = brushless.compile(lambda x: (x * 2).tanh(), fullgraph=True)
    for placement in (Shard(0), Shard(1), Replicate()) * 2:
        whole = torch.randn(4, 4)
        x = distribute_tensor(whole, mesh, [placement])
        result = compiled(x)
        assert result.placements == (placement,)
        assert_close(result.full_tensor(), (whole * 2).tanh())
    assert brushless.stats(compiled).traces == 3
    assert not computed_by_torch(compiled, x)


def check_collectives(mesh):
    def function(local):
        summed = DTensor.from_local(local + 1, mesh, [Partial()]).redistribute(mesh, [Replicate()])
        return summed.to_local() * 2

    compiled = brushless.compile(function, fullgraph=True)
    for _ in range(3):
        parts = torch.randn(2, 5)
        assert_close(compiled(parts[dist.get_rank()]), (parts + 1).sum(0) * 2)


def check_changing_sizes(mesh):
    whole = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4)).requires_grad_(False)
    split = parallelize_module(copy.deepcopy(whole), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    compiled = brushless.compile(lambda x: split(x) + x, fullgraph=True)
    for length in range(3, 12):
        x = torch.randn(2, length, 4)
        assert_close(compiled(x), whole(x) + x)
    assert WANTS_CONSTANTS or (brushless.stats(compiled).traces <= 3 and not products_by_torch(compiled, x))

    def reshaped(x):
        flat = (x * 2).view(-1, 4).add_(1)
        return flat.view(x.shape[0], x.shape[1], 2, 2).transpose(1, 3) * flat._spec.shape[0]

    # The slice is local only up to six rows.
    for function in (lambda x: x[:6].sum(2)), reshaped:
        compiled = brushless.compile(function, fullgraph=True)
        for rows, length in (4, 3), (6, 5), (4, 7), (8, 4), (10, 3), (12, 5):
            x = distribute_tensor(torch.randn(rows, length, 4), mesh, [Shard(0)])
            ours, theirs = compiled(x), function(x)
            assert ours._spec == theirs._spec
            assert_close(ours.to_local(), theirs.to_local())
    assert WANTS_CONSTANTS or brushless.stats(compiled).traces == 2, brushless.explain(compiled)

    compiled = brushless.compile(lambda x: (x * 2).t().tanh(), fullgraph=True)
    for rows in 4, 6, 8, 10, 7, 5, 12:
        whole = torch.randn(rows, 3)
        assert_close(compiled(distribute_tensor(whole, mesh, [Shard(0)])).full_tensor(), (whole * 2).t().tanh())
    assert WANTS_CONSTANTS or brushless.stats(compiled).traces <= 4, brushless.explain(compiled)


def products_by_torch(function, *arguments):
    """The legacy profiler cannot follow a collective to another thread."""
    with torch.profiler.profile() as profile:
        function(*arguments)
    return {event.name for event in profile.events()} & {"aten::mm", "aten::addmm", "aten::bmm"}


def assert_same_shards(ours, theirs):
    assert [(each.placements, each.shape) for each in ours] == [(each.placements, each.shape) for each in theirs]
    assert_close([each.to_local() for each in ours], [each.to_local() for each in theirs])


def check_training(mesh):
    layers = torch.nn.LayerNorm(4), torch.nn.Linear(4, 8), torch.nn.GELU(), torch.nn.Linear(8, 4)
    whole = torch.nn.Sequential(*layers, *copy.deepcopy(layers[1:]))
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel(), "4": ColwiseParallel(), "6": RowwiseParallel()}
    ours, theirs = (parallelize_module(copy.deepcopy(whole), mesh, plan) for _ in range(2))
    compiled = brushless.compile(ours, fullgraph=True)

    def step(model, x):
        model.zero_grad()
        (model(x) + x).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad

    for length in (3, 3, 3, 5, 6, 7):
        x = torch.randn(2, length, 4)
        step(compiled, x), step(theirs, x)
        assert_close(ours[0].weight.grad, theirs[0].weight.grad)
        assert_same_shards(*([each.grad for each in model.parameters()][2:] for model in (ours, theirs)))
    assert WANTS_CONSTANTS or not products_by_torch(step, compiled, x), brushless.explain(compiled)


def check_gradients(mesh):
    def block(x, weight):
        hidden = (x @ weight).tanh()
        return hidden, hidden.t(), (hidden * hidden.sin()).sum(1)

    def derivatives(function, inputs, placement, order):
        torch.manual_seed(0)
        found = function(*inputs)
        for step in range(order):
            seeds = [distribute_tensor(torch.randn(each.shape), mesh, [placement]) for each in found]
            found = torch.autograd.grad(found, inputs, seeds, create_graph=step + 1 < order)
        return found

    def make_inputs(rows):
        pairs = ((rows, Shard(0)), (4, Replicate()))
        return [distribute_tensor(torch.randn(count, 4), mesh, [how]).requires_grad_() for count, how in pairs]

    def outcome(function, written):
        inputs = make_inputs(4)
        results = function(*inputs)
        with torch.no_grad():
            (*inputs, *results)[written].mul_(2)
        try:
            results[2].sum().backward()
        except RuntimeError as error:
            return str(error)[:60]

    for function in (block, lambda *inputs: checkpoint(block, *inputs, use_reentrant=False)):
        compiled = brushless.compile(function, fullgraph=True)
        # Five rows are uneven, and a seed that is sharded across a result's own shards takes a collective.
        for rows, placement, order in (
            *[(4, Replicate(), 1)] * 2,
            *[(4, Shard(0), 1), (4, Replicate(), 2)],
            *[(rows, Replicate(), 1) for rows in (6, 8, 5, 5, 4)],
        ):
            inputs = make_inputs(rows)
            assert_same_shards(*(derivatives(each, inputs, placement, order) for each in (compiled, function)))
        assert not products_by_torch(derivatives, compiled, inputs, Replicate(), 1), brushless.explain(compiled)
        hidden, view, _ = compiled(*inputs)
        assert view._base is hidden
    compiled = brushless.compile(block)
    for written in (4, 0, 1, 2, 3, 4):
        assert outcome(compiled, written) == outcome(block, written)


def check_data_parallel():
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    compiled = brushless.compile(copy.deepcopy(model))
    around = torch.nn.parallel.DistributedDataParallel(compiled)
    inside = brushless.compile(torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model)))
    for _ in range(3):
        batch = torch.randn(2, 3, 4)
        model(batch).mean().backward()
        for parallel in (around, inside):
            parallel(batch[dist.get_rank()]).mean().backward()
            assert_close([each.grad for each in parallel.parameters()], [each.grad for each in model.parameters()])
    assert brushless.stats(compiled).kernels > 0


if __name__ == "__main__":
    dist.init_process_group("gloo", init_method=sys.argv[-1], rank=int(os.environ["RANK"]), world_size=2)
    torch.manual_seed(0)
    device_mesh = init_device_mesh("cpu", (2,))
    for check in (check_local_work, check_collectives, check_changing_sizes, check_training, check_gradients):
        check(device_mesh)
    check_data_parallel()
    dist.barrier()
    dist.destroy_process_group()
