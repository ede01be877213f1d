#!/usr/bin/env python3
"""Run CPython's installed tests under brushless.compile, three times each, and under brushless.interpret.

A test counts if it passes three times in plain CPython and is not about its internals: marked cpython_only, or
calling _testinternalcapi.

Some distributions leave the tests out, conda's among them. CPYTHON_TESTS can then name the `test` folder of
another installation, best of the same minor version.
"""

import argparse
import gc
import importlib.util
import inspect
import os
import signal
import sys
import tempfile
import unittest
import warnings

import brushless
import test
import torch

if "CPYTHON_TESTS" in os.environ:
    test.__path__.insert(0, os.path.abspath(os.environ["CPYTHON_TESTS"]))

import test.support

MODULES = (
    """grammar exceptions generators coroutines with class descr patma scope super dict list set fstring""".split()
)
RUNS = 3
REQUIRED_SHARE = 0.99
SLOWDOWN_ALLOWED = 10
COUNTS = "+"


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


def run_from(cases, first, report, options):
    """In a child process: one line for each case, so that the parent knows where a crash happened."""
    errors = os.dup(2)
    quiet = os.open(os.devnull, os.O_WRONLY)
    os.dup2(quiet, 1)
    os.dup2(quiet, 2)
    for case in cases[first:]:
        signal.alarm(options.timeout)
        if not first_failure(case, lambda method: method, RUNS):
            os.write(report, COUNTS.encode())
            signal.alarm(SLOWDOWN_ALLOWED * options.timeout)
            for way, wrap, runs in (("compile", brushless.compile, RUNS), ("interpret", interpreted, 1)):
                if text := first_failure(case, wrap, runs):
                    os.write(report, f" {way}".encode())
                    if options.verbose:
                        os.write(errors, f"{case.id()}\n{text[-1500:]}\n".encode(errors="replace"))
        os.write(report, b"\n")


def outcomes(cases, options):
    """For each case that counts: how it failed, or an empty string."""
    done = 0
    while done < len(cases):
        read_end, write_end = os.pipe()
        sys.stdout.flush()
        child = os.fork()
        if child == 0:
            try:
                run_from(cases, done, write_end, options)
            finally:
                os._exit(0)
        os.close(write_end)
        with open(read_end) as report:
            *lines, unfinished = report.read().split("\n")
        status = os.waitpid(child, 0)[1]
        if done + len(lines) < len(cases):
            lines.append(unfinished and COUNTS + ("timeout" if status == signal.SIGALRM else "crash"))
        for line in lines:
            if line:
                yield cases[done], line.removeprefix(COUNTS).strip()
            done += 1


def probes_internals(case):
    method = getattr(type(case), case._testMethodName)
    names = method.__code__.co_names if inspect.isfunction(method) else ()
    used = [method.__globals__.get(name) for name in names]
    return any(inspect.isbuiltin(value) and value.__module__ == "_testinternalcapi" for value in used)


def load(module, pattern):
    with warnings.catch_warnings(action="ignore"):
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.test_{module}"))
    # A doctest has no method of its own to compile.
    cases = [case for case in cases_in(suite) if case._testMethodName != "runTest" and pattern in case.id()]
    return [case for case in cases if not probes_internals(case)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="names without test_; default: %(default)s")
    parser.add_argument("-k", default="", help="only tests whose id contains this")
    parser.add_argument("-v", "--verbose", action="store_true", help="show each failure")
    parser.add_argument("--timeout", type=int, default=30, help="seconds that CPython may take for a test")
    options = parser.parse_args()
    for module in options.modules:
        if importlib.util.find_spec(f"test.test_{module}") is None:
            parser.error(f"there is no test_{module} in {test.__path__[0]}; see --help")
    scratch = tempfile.TemporaryDirectory()
    os.chdir(scratch.name)
    test.support.cpython_only = unittest.skip("an implementation detail")
    test.support.use_resources = []
    # Uncompiled calls would pass every test. This also loads the compiler once, before the forks.
    double = brushless.compile(lambda tensor: tensor * 2)
    double(torch.ones(2))
    if brushless.stats(double).kernels == 0:
        sys.exit("brushless compiles nothing in this environment")
    gc.freeze()  # Many tests collect, and would walk all of torch each time.
    counted = failed = crashed = 0
    for module in options.modules:
        try:
            cases = load(module, options.k)
        except Exception as error:
            print(f"test_{module}: left out, since this Python cannot load it: {error!r}")
            continue
        results = list(outcomes(cases, options))
        problems = [(case, outcome) for case, outcome in results if outcome]
        print(f"test_{module}: {len(results) - len(problems)} of {len(results)}")
        for case, outcome in problems:
            print(f"    {case.id().removeprefix('test.')}: {outcome}")
        counted += len(results)
        failed += len(problems)
        crashed += sum(outcome == "crash" for _, outcome in problems)
    share = 1 - failed / max(counted, 1)
    print(f"{counted - failed} of {counted} tests pass ({share:.2%}), and {crashed} crashed")
    return 0 if counted and share >= REQUIRED_SHARE and not crashed else 1


if __name__ == "__main__":
    sys.exit(main())
