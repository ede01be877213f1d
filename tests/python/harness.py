"""Ways to hold a compiled function against eager."""

import os
import subprocess
import sys
import textwrap

import brushless
import torch
from random_programs.runner import Describer

# A cached call may ask torch for memory and for views of it.
NOT_COMPUTING = ("empty", "as_strided", "view", "alias", "detach")


def vector(size=4, start=1):
    """Whole numbers, so that results are exact."""
    return torch.arange(start, start + size, dtype=torch.float32)


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def torch_work(function, *args, **kwargs):
    """The operators with which torch computes something during one call."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function(*args, **kwargs)
    names = {event.name for event in profile.events() if event.name.startswith("aten::")}
    return {name for name in names if not any(word in name for word in NOT_COMPUTING)}


def assert_compiled(function, traces=None):
    stats = brushless.stats(function)
    assert stats.kernels > 0 and stats.uncompiled_calls == 0, brushless.explain(function)
    assert traces is None or stats.traces <= traces, brushless.explain(function)


def run_python(source, **environment):
    """Runs a script in a new process, and returns what it prints."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Trial:
    """Calls functions, and notes the outcome, the arguments and the watched objects after each call."""

    def __init__(self, wrap):
        self.wrap = wrap
        self.ballast = vector()
        self.wrapped = {}
        self.watched = []
        self.notes = []

    def watch(self, value):
        self.watched.append(value)
        return value

    def once(self, function, *args):
        if function not in self.wrapped:
            # Code with no tensor work would be left to CPython.
            self.wrapped[function] = self.wrap(lambda tensor, *args: (tensor * 2, function(*args)))
        result = outcome(self.wrapped[function], self.ballast, *args)
        result = result if isinstance(result, Exception) else result[1]
        stack = torch.overrides._get_current_function_mode_stack()
        with torch._C.DisableTorchFunction():
            self.notes.append(Describer()((result, args, self.watched, stack, torch.is_grad_enabled())))
        return result

    def __call__(self, function, *args):
        """The first call records, the second may make a number symbolic, and the third is cached."""
        return [self.once(function, *args) for _ in range(3)][-1]


def like_eager(scenario=None, *, fullgraph=False, traces=None):
    """Makes a test of a scenario, which takes a Trial. It runs plain and compiled, and the notes must agree."""
    if scenario is None:
        return lambda scenario: like_eager(scenario, fullgraph=fullgraph, traces=traces)

    def test():
        plain = Trial(lambda function: function)
        compiled = Trial(lambda function: brushless.compile(function, fullgraph=fullgraph))
        for trial in (plain, compiled):
            torch.manual_seed(0)
            scenario(trial)
        assert plain.notes
        for number, (ours, theirs) in enumerate(zip(compiled.notes, plain.notes, strict=True)):
            assert ours == theirs, f"call {number}\n{ours}\n{theirs}"
        for function in compiled.wrapped.values():
            assert_compiled(function, traces)

    return test
