"""Races a Llama that torchao has quantized, in each config, against its float32 self. brushless compiles them all."""

import argparse
import copy
import sys

import torch
import workloads
from brushless._bench import agreement, ratios, tables, timing
from brushless._bench.engines import Brushless
from brushless._bench.records import TOLERANCES_BY_BITS, Measurement
from brushless._bench.session import ENGINE_SECONDS, ROUNDS
from brushless._spec import Program
from brushless._text import duration
from torchao import quantization

GROUPS = quantization.PerGroup(32)
FLOAT32 = "float32"
CONFIGS = {
    "int8 weights": quantization.Int8WeightOnlyConfig(),
    "int8 weights in groups of 32": quantization.Int8WeightOnlyConfig(granularity=GROUPS),
    "int8 weights and activations": quantization.Int8DynamicActivationInt8WeightConfig(),
    "int4 weights in groups of 32": quantization.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=GROUPS),
    "the same, and int8 activations": quantization.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4, weight_granularity=GROUPS
    ),
}
TARGET_SPEEDUPS = {"smollm_decode": 2, "smollm_prompt": 1}


def start(name, program):
    """Calls it until it is back at its first step, which ran in eager."""
    engine = Brushless(program, fullgraph=True)
    first, *_, last = (engine.call() for _ in range(getattr(program.caller, "steps", 1) + 1))
    difference, agrees = agreement.compare([last], [first], TOLERANCES_BY_BITS[8][0])
    if not agrees or engine.facts()["host_ops"] or engine.facts()["uncompiled_calls"]:
        sys.exit(f"{name} differs from eager by {difference:.0e}, with {engine.facts()}")
    return engine


def race(workload, dtype):
    program = Program(*getattr(workloads, workload)())
    programs = {FLOAT32: program} | {name: copy.deepcopy(program) for name in CONFIGS}
    for name, config in CONFIGS.items():
        quantization.quantize_(programs[name].target.to(dtype), config)
    measurements = {name: Measurement() for name in programs}
    timing.race({name: start(name, each) for name, each in programs.items()}, measurements, ROUNDS, ENGINE_SECONDS)
    return measurements


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=TARGET_SPEEDUPS, default=list(TARGET_SPEEDUPS))
    parser.add_argument("--bfloat16", action="store_true", help="quantize a bfloat16 copy of the model")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    header, rows, missed = ["config"], {name: [name] for name in (FLOAT32, *CONFIGS)}, []
    for workload in options.workloads:
        measurements = race(workload, torch.bfloat16 if options.bfloat16 else torch.float32)
        header += [workload, "speed-up"]
        for name, measurement in measurements.items():
            speedup = ratios.of_turns(measurements[FLOAT32].turns, measurement.turns) if name in CONFIGS else None
            rows[name] += [duration(measurement.seconds), tables.figure(speedup)]
            if speedup and speedup.high < TARGET_SPEEDUPS[workload]:
                missed.append(f"{workload} with {name}")
    print(tables.table(header, list(rows.values())))
    if missed:
        sys.exit(f"Below the target: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
