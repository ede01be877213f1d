"""Plans beside torch's own threads: after fork, when idle, and on a model of many cores."""

import os
import subprocess
import sys
import textwrap

import brushless
import pytest
import torch
from brushless._bench.core_model import model_cores

needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one CPU starts no threads")

PROGRAM = """
    import os, signal, time
    import brushless, torch

    def thread_count():
        return len(os.listdir("/proc/self/task"))

    def other_threads_nanoseconds():
        others = (task for task in os.listdir("/proc/self/task") if int(task) != os.getpid())
        return sum(int(open(f"/proc/self/task/{task}/schedstat").read().split()[0]) for task in others)

    def in_child(function):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(0 if function() else 1)
        return os.waitpid(child, 0)[1] == 0

    def is_right():
        return torch.equal(compiled(x), expected)

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    compiled, x, large = brushless.compile(torch.nn.Linear(512, 512)), torch.randn(8, 512), torch.ones(1 << 20)
    compiled(x)
    before, expected = thread_count(), compiled(x)
    assert thread_count() <= before, "one thread was asked for"

    torch.set_num_threads(2)
    large.exp()
    assert in_child(is_right), "the child inherits a team that eager started"
    assert is_right()
    assert in_child(lambda: is_right() and large.exp().sum() > 0 and is_right()), "the team is ended for a fork"

    large.exp(), is_right(), time.sleep(0.3), is_right()
    start = other_threads_nanoseconds()
    for _ in range(10):
        assert is_right()
        time.sleep(0.02)
    assert other_threads_nanoseconds() - start < 20e6, "threads spin between requests"
"""


@needs_two_cpus
@pytest.mark.skip_sanitized
def test_threads_obey_torch_survive_fork_and_sleep():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    subprocess.run([sys.executable, "-c", textwrap.dedent(PROGRAM)], env=environment, check=True, timeout=120)


def test_the_model_of_many_cores_computes_the_result_and_shares_only_what_has_tasks():
    compiled = brushless.compile(lambda x, y: ((x @ x).relu(), y.cumsum(0)))
    x, y, results = torch.randn(768, 768), torch.randn(1 << 20), []
    scaling = model_cores(lambda: results.append(compiled(x, y)), 8, repeats=3)
    torch.testing.assert_close(results[-1], compiled(x, y), rtol=0, atol=0)
    speedups = {step.name: step.seconds_on_one / step.seconds_on_many for step in scaling.steps}
    assert max(speedups.values()) > 2 > next(speedup for name, speedup in speedups.items() if "scan" in name)
    with pytest.raises(ValueError, match="cannot model 1000 cores"):
        model_cores(lambda: compiled(x, y), 1000)
