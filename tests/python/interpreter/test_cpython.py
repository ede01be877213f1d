"""A quick share of CPython's own tests. scripts/cpython_suite.py runs the rest."""

import importlib.util
import os
import pathlib
import subprocess
import sys

import pytest

SCRIPT = pathlib.Path(__file__).parents[3] / "scripts" / "cpython_suite.py"
HAS_TESTS = "CPYTHON_TESTS" in os.environ or importlib.util.find_spec("test.test_grammar") is not None


@pytest.mark.skipif(not HAS_TESTS, reason="CPython's tests are not installed")
def test_cpythons_tests_all_pass():
    modules = "grammar generators coroutines with class patma scope super yield_from raise operator".split()
    run = subprocess.run([sys.executable, SCRIPT, "--verbose", *modules], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "(100.00%), and 0 crashed" in run.stdout, run.stdout + run.stderr
