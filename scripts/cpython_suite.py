#!/usr/bin/env python3
"""Run CPython's installed tests under brushless.compile, three times each, and under brushless.interpret.

A test counts if it passes three times in plain CPython and is not marked cpython_only.
"""

import argparse
import importlib
import io
import os
import signal
import sys
import tempfile
import unittest
import warnings

import brushless
import test.support

MODULES = (
    """grammar exceptions generators coroutines with class descr patma scope super dict list set fstring""".split()
)
RUNS = 3
REQUIRED_SHARE = 0.99
SECONDS_FOR_A_TEST = 120


def cases_in(suite):
    for item in suite:
        yield from cases_in(item) if isinstance(item, unittest.TestSuite) else [item]


def first_failure(case, wrap, runs):
    """Run the test with its method wrapped. Returns None, or the text of the failure."""
    name = case._testMethodName
    method = getattr(type(case), name)
    wrapped = wrap(method)
    for _ in range(runs):
        fresh = type(case)(name)
        setattr(fresh, name, wrapped.__get__(fresh))
        result = unittest.TestResult()
        unittest.TestSuite([fresh]).run(result)
        problems = result.errors + result.failures
        if problems or result.skipped or result.expectedFailures:
            return problems[0][1] if problems else "skipped"
    return None


def interpreted(method):
    return lambda case: brushless.interpret(method, case)


def check(case):
    """One letter for each way that failed, or None if the test does not count."""
    if first_failure(case, lambda method: method, RUNS):
        return None, ""
    failures = {"c": first_failure(case, brushless.compile, RUNS), "i": first_failure(case, interpreted, 1)}
    return "".join(way for way, text in failures.items() if text), "".join(filter(None, failures.values()))


def run_from(cases, first, report, verbose):
    """In a child process: report one line for each case, so that the parent knows where a crash happened."""
    os.chdir(tempfile.mkdtemp())
    errors = os.dup(2)
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    for case in cases[first:]:
        signal.alarm(SECONDS_FOR_A_TEST)
        failed, text = check(case)
        if failed and verbose:
            os.write(errors, f"{case.id()}\n{text[-1500:]}\n".encode(errors="replace"))
        os.write(report, b"-\n" if failed is None else f"{failed}\n".encode())


def outcomes(cases, verbose):
    done = 0
    while done < len(cases):
        read_end, write_end = os.pipe()
        sys.stdout.flush()
        child = os.fork()
        if child == 0:
            try:
                run_from(cases, done, write_end, verbose)
            finally:
                os._exit(0)
        os.close(write_end)
        with io.open(read_end) as lines:  # noqa: UP020 - some of the tests replace open
            for line in lines:
                yield cases[done], line.strip()
                done += 1
        os.waitpid(child, 0)
        if done < len(cases):
            yield cases[done], "crash"
            done += 1


def load(module, pattern):
    with warnings.catch_warnings(action="ignore"):
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.test_{module}"))
    # A doctest has no method of its own to compile.
    return [case for case in cases_in(suite) if case._testMethodName != "runTest" and pattern in case.id()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="names without test_; default: %(default)s")
    parser.add_argument("-k", default="", help="only tests whose id contains this")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each failure")
    options = parser.parse_args()
    test.support.cpython_only = unittest.skip("an implementation detail")
    test.support.use_resources = []
    brushless.compile(lambda: None)()  # Loads torch once, before the forks.
    counted = failed = crashed = 0
    for module in options.modules:
        results = [pair for pair in outcomes(load(module, options.k), options.verbose) if pair[1] != "-"]
        problems = [(case, outcome) for case, outcome in results if outcome]
        print(f"test_{module}: {len(results) - len(problems)} of {len(results)}")
        for case, outcome in problems:
            ways = {"c": "compile", "i": "interpret", "ci": "compile and interpret"}.get(outcome, outcome)
            print(f"    {case.id().removeprefix('test.')}: {ways}")
        counted += len(results)
        failed += len(problems)
        crashed += sum(outcome == "crash" for _, outcome in problems)
    share = 1 - failed / max(counted, 1)
    print(f"{counted - failed} of {counted} tests pass ({share:.2%}), and {crashed} crashed")
    return 0 if counted and share >= REQUIRED_SHARE and not crashed else 1


if __name__ == "__main__":
    sys.exit(main())
