"""A compiled MLP whose weights are split across processes.

    torchrun --nproc-per-node 2 examples/tensor_parallel.py

Each rank runs its share of the two matmuls as native kernels. torch.distributed sums the shares.
"""

import argparse
import copy
import os

import brushless
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--init-method", default="env://", help="how the ranks find each other")
    options = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start this with torchrun")
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", init_method=options.init_method, rank=rank, world_size=world_size)

    torch.manual_seed(0)  # Every rank draws the same weights and inputs.
    whole = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    split = parallelize_module(copy.deepcopy(whole), init_device_mesh("cpu", (world_size,)), plan)
    block = brushless.compile(lambda x: x + split(x), fullgraph=True)

    with torch.no_grad():
        for _ in range(5):
            x = torch.randn(32, 256)
            torch.testing.assert_close(block(x), x + whole(x), rtol=1e-4, atol=1e-4)
    print(f"rank {rank} of {world_size} matches the whole model: {brushless.stats(block)}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
