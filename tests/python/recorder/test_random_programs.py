"""A quick share of scripts/sweep_python.py."""

import pytest
from random_programs.generator import generate
from random_programs.runner import compare


@pytest.mark.parametrize("first", range(0, 400, 50))
def test_programs_do_what_cpython_does(first):
    calls = traces = kernels = 0
    for seed in range(first, first + 50):
        program = generate(seed)
        difference, stats = compare(program)
        assert difference is None, f"seed {seed}\n{program}\n{difference}"
        calls += len(program.changes) - stats.uncompiled_calls
        traces += stats.traces
        kernels += stats.kernels > 0
    # Guards and effects are tested only by calls that hit the cache.
    assert kernels >= 35 and traces < 0.7 * calls
