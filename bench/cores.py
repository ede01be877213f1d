"""Models how the workloads would scale on more cores. It is a model, and no measurement of such a machine.

Imagined cores claim each kernel's tasks as real ones would, and one thread runs and times the claims. Memory
bandwidth, and data that moves between caches, are not modelled.
"""

import argparse
import functools
import sys

import brushless
import torch
import workloads
from brushless._bench.core_model import model_cores

TARGET_WORKLOADS = ["bert_base", "minilm_batch", "resnet50"]
TARGET_CORES, TARGET_EFFICIENCY = 16, 0.75


def report(name, scaling, loss_count):
    print(
        f"{name}: {1e3 * scaling.seconds_on_one:.1f} ms on one core, {1e3 * scaling.seconds_on_many:.1f} ms modelled "
        f"on {scaling.core_count}, efficiency {scaling.efficiency:.0%}"
    )
    for kind, share in scaling.losses()[:loss_count]:
        print(f"    {share:5.1%} lost in {kind}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=TARGET_WORKLOADS, help="builders in bench/workloads.py")
    parser.add_argument("--cores", type=int, default=TARGET_CORES)
    parser.add_argument("--freeze", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--losses", type=int, default=3, help="how many kinds of step to blame")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if not callable(getattr(workloads, name, None))]:
        parser.error(f"bench/workloads.py has no {', '.join(unknown)}")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print("A model of many cores, from tasks that were timed on one.")
    missed = []
    for name in options.workloads:
        function, arguments = getattr(workloads, name)()
        call = functools.partial(brushless.compile(function, freeze=options.freeze), *arguments)
        scaling = model_cores(call, options.cores, options.repeats)
        report(name, scaling, options.losses)
        if name in TARGET_WORKLOADS and options.cores == TARGET_CORES and scaling.efficiency < TARGET_EFFICIENCY:
            missed.append(name)
    if missed:
        sys.exit(f"Below {TARGET_EFFICIENCY:.0%}: {', '.join(missed)}")


if __name__ == "__main__":
    main()
