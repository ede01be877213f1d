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
from torch.testing import assert_close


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


def check_gradients(mesh):
    compiled = brushless.compile(lambda x: (x * 2).sin().sum().full_tensor())
    for _ in range(3):
        whole = torch.randn(4, 2)
        x = distribute_tensor(whole, mesh, [Shard(0)]).requires_grad_()
        compiled(x).backward()
        assert_close(x.grad.full_tensor(), (whole * 2).cos() * 2)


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
    for check in (check_local_work, check_collectives, check_gradients):
        check(device_mesh)
    check_data_parallel()
    dist.barrier()
    dist.destroy_process_group()
