#!/usr/bin/env python3
"""Compare seeded random Python programs with CPython, and print each that differs, cut down to what matters."""

import argparse
import dataclasses
import logging
import os
import pathlib
import signal
import sys
import traceback

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "tests" / "python" / "helpers"))
os.environ.setdefault("BRUSHLESS_DEBUG", "1")

import brushless  # noqa: E402
import torch  # noqa: E402
from random_programs.generator import generate  # noqa: E402
from random_programs.runner import compare  # noqa: E402

SECONDS_FOR_A_PROGRAM = 5  # Of CPU time.


def first_failure(programs):
    """The index of the first program that fails and why, or None. A child runs them, since they may crash."""
    reader, writer = os.pipe()
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        for program in programs:
            os.write(writer, b"\0")
            signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_PROGRAM)
            try:
                difference, _ = compare(program)
            except SyntaxError:
                continue
            except Exception:
                difference = traceback.format_exc()
            if difference:
                os.write(writer, difference.encode())
                os._exit(1)
        os._exit(0)
    os.close(writer)
    with open(reader) as stream:
        report = stream.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return (report.count("\0") - 1, report.strip("\0") or f"ended with status {status}") if status else None


def smaller(program):
    """The program with fewer calls, without a statement, or with a block in place of its statement."""
    lines, changes = program.lines, program.changes
    for start, end in ((len(changes) // 2, len(changes)), (1, len(changes) // 2)):
        if end > start > 0:
            yield dataclasses.replace(program, changes=changes[:start] + changes[end:])
    margins = [len(line) - len(line.lstrip()) for line in lines] + [0]
    for start in range(3, len(lines)):
        end = next(index for index in range(start + 1, len(margins)) if margins[index] <= margins[start])
        yield dataclasses.replace(program, lines=lines[:start] + lines[end:])
        if end > start + 1:
            body = tuple(line[4:] for line in lines[start + 1 : end])
            yield dataclasses.replace(program, lines=lines[:start] + body + lines[end:])
    for index in range(len(changes)):
        yield dataclasses.replace(program, changes=changes[:index] + changes[index + 1 :])


def shrink(program, difference):
    while failure := first_failure(candidates := list(smaller(program))):
        program, difference = candidates[failure[0]], failure[1]
    return program, difference


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many programs to run")
    parser.add_argument("--failures", type=int, default=10, help="stop after this many")
    parser.add_argument("--no-shrink", action="store_true", help="print failing programs as they were generated")
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.getLogger("brushless").setLevel(logging.ERROR)
    # Children inherit what the first compiled call sets up.
    brushless.compile(lambda tensor: tensor * 2)(torch.ones(4))
    seed, end, failures = options.first, options.first + options.count, 0
    while seed < end and failures < options.failures:
        programs = [generate(number) for number in range(seed, min(seed + 200, end))]
        failure = first_failure(programs)
        seed += failure[0] + 1 if failure else len(programs)
        if failure:
            failures += 1
            found = programs[failure[0]], failure[1]
            print(f"== seed {seed - 1}", *(found if options.no_shrink else shrink(*found)), sep="\n")
    print(f"{seed - options.first} programs, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
