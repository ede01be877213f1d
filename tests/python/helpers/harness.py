"""Ways to hold a compiled function against eager."""

import contextlib
import dis
import inspect
import os
import subprocess
import sys
import textwrap

import brushless
import torch
from random_programs.runner import Describer

# A cached call may ask torch for memory and for views of it.
NOT_COMPUTING = ("empty", "as_strided", "view", "alias", "detach")
MOST_REPEATS = 6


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


@contextlib.contextmanager
def code_run_by_cpython(seen):
    """Adds to `seen` the code of each frame that CPython runs. A profiler is not told of compiled frames."""

    def note(frame, event, _):
        # A frame that CPython took over half way only returns. From 3.12 on, a compiled `raise` also reports a return.
        if event == "call" or event == "return" and "RETURN" in dis.opname[frame.f_code.co_code[frame.f_lasti]]:
            seen.add(frame.f_code)

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


def code_of(subject):
    subject = inspect.unwrap(subject.forward if isinstance(subject, torch.nn.Module) else subject)
    return getattr(subject, "__code__", None)


class Trial:
    """Calls functions, and notes the outcome, the arguments and the watched objects after each call."""

    def __init__(self):
        self.ballast = vector()
        self.watched = []
        self.notes = []

    def watch(self, value):
        self.watched.append(value)
        return value

    def once(self, function, *args):
        result = outcome(self.call, function, *args)
        stack = torch.overrides._get_current_function_mode_stack()
        with torch._C.DisableTorchFunction():
            self.notes.append(Describer()((result, args, self.watched, stack, torch.is_grad_enabled())))
        return result


class CompiledTrial(Trial):
    """Also notes how often it repeated each call, and in which ways the functions were not compiled."""

    def __init__(self, fullgraph):
        super().__init__()
        self.fullgraph = fullgraph
        self.compiled = {}
        self.repeats = []
        self.shortfalls = set()
        self.seen = None

    def call(self, function, *args):
        if function not in self.compiled:
            # With tensor work, the guards are native code from the start. This kernel proves nothing about `function`.
            self.compiled[function] = brushless.compile(
                lambda tensor, *args: (tensor * 2, function(*args)), fullgraph=self.fullgraph
            )
        with contextlib.nullcontext() if self.seen is None else code_run_by_cpython(self.seen):
            return self.compiled[function](self.ballast, *args)[1]

    def __call__(self, function, *args):
        """The first call records, and the second may make a number symbolic. Repeats it until one is cached."""
        self.once(function, *args)
        self.once(function, *args)
        self.repeats.append(2)
        while True:
            traces, self.seen = brushless.stats(self.compiled[function]).traces, set()
            result = self.once(function, *args)
            seen, self.seen = self.seen, None
            self.repeats[-1] += 1
            if brushless.stats(self.compiled[function]).traces == traces:
                break
            if self.repeats[-1] == MOST_REPEATS:
                self.shortfalls.add("never cached")
                break
        if code_of(function) in seen:
            self.shortfalls.add("run by CPython")
        return result


class PlainTrial(Trial):
    def __init__(self, repeats):
        super().__init__()
        self.repeats = iter(repeats)

    def call(self, function, *args):
        return (self.ballast * 2, function(*args))[1]

    def __call__(self, function, *args):
        return [self.once(function, *args) for _ in range(next(self.repeats))][-1]


def like_eager(scenario=None, *, fullgraph=False, traces=None, expect=()):
    """Makes a test of a scenario, which takes a Trial. It runs compiled and plain, and the notes must agree.

    The scenario's functions must compile whole, except in exactly the ways that `expect` lists: "graph break",
    "host call", "fallback", "never cached" and "run by CPython".
    """
    if scenario is None:
        return lambda scenario: like_eager(scenario, fullgraph=fullgraph, traces=traces, expect=expect)

    def test():
        compiled = CompiledTrial(fullgraph)
        plain = PlainTrial(compiled.repeats)
        for trial in (compiled, plain):
            torch.manual_seed(0)
            scenario(trial)
        assert plain.notes
        for number, (ours, theirs) in enumerate(zip(compiled.notes, plain.notes, strict=True)):
            assert ours == theirs, f"call {number}\n{ours}\n{theirs}"
        reports = [brushless.explain(function) for function in compiled.compiled.values()]
        kinds = {finding.kind for report in reports for finding in report.findings} - {"split", "retrace"}
        shortfalls = sorted(kinds | compiled.shortfalls)
        assert shortfalls == sorted(expect), f"expect={shortfalls}\n" + "\n".join(map(str, reports))
        for function in compiled.compiled.values():
            assert_compiled(function, traces)

    return test
