#!/usr/bin/env python3
"""Run programs that pass the limits of docs/python.md, and time their first two compiled calls against eager."""

import argparse
import sys
import time

import brushless
import torch

TRIPS = 1_000_000
MOST_RATIO = 2
# Beyond that, the first call may take this long to record, and the second is within the noise.
SECONDS_ALLOWED = 1, 0.02


def tensor_work_in_every_trip(x):
    for _ in range(TRIPS):
        x = x + 1
    return x


def changing_number_in_every_trip(x):
    for trip in range(TRIPS):
        x = torch.maximum(x, x * 0 + trip)
    return x


def branch_on_data_in_every_trip(x):
    while x[0] < TRIPS:
        x = x + 1
    return x


def tensor_work_in_few_trips(x):
    for trip in range(TRIPS):
        if trip % 1000 == 0:
            x = x + 1
    return x


def tensor_work_now_and_then(x):
    total = 0
    for trip in range(TRIPS):
        total = (total * 31 + trip) % 1009
        if trip % 20 == 0:
            x = x + 1
    return x + total


def no_tensor_work_in_any_trip(x):
    total = 0
    for trip in range(TRIPS):
        total += trip % 3
    return x + total


def nested_loops(x):
    for _ in range(100):
        for _ in range(100):
            for _ in range(TRIPS // 10_000):
                x = x + 1
    return x


def deep_recursion(x, depth=900):
    return deep_recursion(x + 1, depth - 1) if depth else x


def large_graph(x, depth=15):
    return large_graph(large_graph(x + 1, depth - 1), depth - 1) if depth else x


def many_positions(x, depth=13):
    brushless.graph_break()
    return many_positions(many_positions(x + 1, depth - 1), depth - 1) if depth else x


def many_segments_at_one_position(x):
    for number in range(20_000):
        brushless.graph_break()
        (x,) = {str(number): x + 1}.values()
    return x


PROGRAMS = [
    tensor_work_in_every_trip,
    changing_number_in_every_trip,
    branch_on_data_in_every_trip,
    tensor_work_in_few_trips,
    tensor_work_now_and_then,
    no_tensor_work_in_any_trip,
    nested_loops,
    deep_recursion,
    large_graph,
    many_positions,
    many_segments_at_one_position,
]


def timed(function):
    """Processor time, which other work on the machine disturbs least."""
    start = time.process_time()
    result = function(torch.zeros(2))
    return result, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the programs with this in their name")
    text = parser.parse_args().k
    chosen = [program for program in PROGRAMS if text in program.__name__]
    if not chosen:
        parser.error(f"no program has {text!r} in its name")
    torch.set_num_threads(1)
    timed(brushless.compile(torch.exp))
    has_failed = False
    print(f"{'':32} {'eager':>8} {'first':>8} {'second':>8}")
    for program in chosen:
        compiled = brushless.compile(program)
        (expected, eager), *runs = map(timed, (program, compiled, compiled))
        is_right = all(torch.equal(result, expected) for result, _ in runs)
        is_quick = all(
            run[1] <= MOST_RATIO * eager + allowed for run, allowed in zip(runs, SECONDS_ALLOWED, strict=True)
        )
        has_failed |= not (is_right and is_quick)
        figures = " ".join(f"{seconds:7.3f}s" for seconds in (eager, *(seconds for _, seconds in runs)))
        print(
            f"{program.__name__:32} {figures}  {'WRONG' if not is_right else 'ok' if is_quick else 'SLOW'}", flush=True
        )
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
