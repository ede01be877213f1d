"""Each finding names the user's line, the thing, and what changed, in the user's words."""

import collections
import contextlib
import pathlib
import random
import re
import threading
import time
import types

import brushless
import numpy
import pytest
import torch
import torch.utils.checkpoint
from brushless._report import Finding
from harness import vector
from torch import nn
from wording import assert_readable

REASONS = pathlib.Path(__file__).parents[3] / "frontend/trace/reasons.h"
SCALE = 2
LOG = []


def findings_of(function, *calls, **options):
    compiled = brushless.compile(function, **options)
    for arguments in calls:
        with contextlib.suppress(LookupError):
            compiled(*arguments)
    findings = brushless.explain(compiled).findings
    assert_readable(findings)
    return findings


def changes(function, *calls, **options):
    return [finding.detail for finding in findings_of(function, *calls, **options) if finding.kind == "retrace"]


def box(**attributes):
    return types.SimpleNamespace(**attributes)


def after_a_break(x, items):
    for index, item in enumerate(items):
        brushless.graph_break()
        x = x + index if item == "a" else x
    return x


SAME = []
CHANGES = [
    (lambda x, mode: x + (mode == "a"), ["a"], ["b"], "mode changed from 'a'"),
    (lambda x, n: x + n, [1], [1.5], "n changed from 1"),
    (lambda x, config: x * config.on, [box(on=True)], [box(on=False)], "config.on changed from True"),
    (lambda x, config: x * hasattr(config, "on"), [box()], [box(on=1)], "config.on now exists"),
    (lambda x, table: x + table.get("k", x), [{"k": vector()}], [{}], "table['k'] no longer exists"),
    (lambda x, table: x + len([*table]), [{"k": 1}], [{"j": 1}], "table has other keys, or has them in another order"),
    (lambda x, pair: x * (pair[1] is None), [(1, None)], [(1, 2)], "pair[1] changed from None"),
    (lambda x, items: x + len(items), [[1]], [[1, 2]], "the length of items changed from 1"),
    (lambda x, items: x + len(items), [[1]], [(1,)], "the type of items changed from list"),
    (lambda x, items: x + bool(items), [[1]], [[]], "items is now empty"),
    (lambda x, a, b: x + (a is b), [[], []], [SAME, SAME], "a is now the same object as b"),
    (lambda x, a, b: x + (a is b), [SAME, SAME], [[], []], "b is no longer the same object as a"),
    (after_a_break, [["a", "a"]], [["a", "a"]], "index changed from 0"),
]


@pytest.mark.parametrize(("function", "before", "after", "expected"), CHANGES, ids=[row[-1] for row in CHANGES])
def test_a_retrace_says_what_changed(function, before, after, expected):
    assert expected in changes(function, [vector(), *before], [vector(), *after])


def test_globals_cells_and_modules_have_the_names_that_the_program_uses(monkeypatch):
    shift, x = 1, vector()

    class Model(nn.Module):
        def forward(self, features, bias):
            return features * SCALE + shift + bias * self.inner.training

    model = Model()
    model.inner = nn.Identity()
    compiled = brushless.compile(model)
    compiled(x, 3)
    monkeypatch.setitem(globals(), "SCALE", 3)
    compiled(x, 3)
    shift = 2
    compiled(x, 3)
    model.inner.eval()
    compiled(x, 3)
    compiled(x, True)
    *details, last = (finding.detail for finding in brushless.explain(compiled).findings)
    assert details == ["SCALE changed from 2", "shift changed from 1", "self.inner.training changed from True"]
    assert "bias" in last


def test_a_condition_on_sizes_names_them():
    def function(x, limit):
        return x + 1 if x.shape[0] < limit else x - 1

    calls = [(torch.ones(size), limit) for size, limit in [(3, 8), (4, 9), (12, 9)]]
    last = changes(function, *calls)[-1]
    assert "x.size(0)" in last and "limit" in last and last.endswith("no longer holds")


@contextlib.contextmanager
def another_thread():
    is_over = threading.Event()
    thread = threading.Thread(target=is_over.wait)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def test_shared_state_is_named():
    def function(x, state):
        x = x + state.jobs.popleft()
        state.calls += 1
        return x

    with another_thread():
        found = findings_of(function, (vector(), box(jobs=collections.deque([1]), calls=0)))
    first_line = function.__code__.co_firstlineno
    assert [(each.detail, each.line - first_line) for each in found] == [("state.jobs", 1), ("state.calls", 2)]


class Finalized:
    def __del__(self):
        pass


class Number(int):
    pass


def defines_class(x):
    class Inner:
        pass

    return x


def loops(x):
    for _ in range(140):
        x = x + 1
    return x


def idles(x):
    return x + sum(1 for _ in range(120_000))


def recurses(x, depth=260):
    return recurses(x, depth - 1) if depth else x + 1


def reports_progress(x, state):
    x = x @ x
    state["is_half_done"] = True
    return x + 1


def checkpoints(x):
    return torch.utils.checkpoint.checkpoint(lambda y: LOG.append(1) or y * 2, x, use_reentrant=False)


def writes_a_view(x, y):
    return x.add_(1) + y


@torch.library.custom_op("findings::note", mutates_args=())
def note(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


# The reason, a program that meets it, its calls, and what the detail must hold.
X = torch.ones(4)
SCRIPTS = torch.jit.CompilationUnit("def negate(x):\n    return -x\n")
PROGRAMS = [
    ("NO_LOWERING", lambda x: torch.linalg.qr(x), [[torch.eye(2)]], "qr"),
    ("RANDOM_OPERATOR", lambda x: x + torch.rand(4), [[X]], "rand"),
    ("DATA_DEPENDENT", lambda x: x.nonzero(), [[X]], "nonzero"),
    ("IRREVERSIBLE_OPERATOR", lambda x: note(x), [[X]], "note"),
    ("OPAQUE_OPERATOR", lambda x: x.resize_(8), [[X.clone()]], "resize_"),
    ("OPAQUE_TENSOR", lambda x: x + x, [[X.to_sparse()]], "x"),
    ("OVERLAPPING_INPUTS", writes_a_view, [[X[:3], X[1:]]], ""),
    ("SCRIPTED", lambda x, scripted: scripted(x), [[X, SCRIPTS.negate]], "scripted"),
    ("FORWARD_MODE", lambda x: torch.func.jvp(torch.sin, (x + 1,), (x,)), [[X]], "jvp"),
    ("EXCEPTION", lambda x: x[9], [[X]], "Tensor.__getitem__"),
    ("UNRECORDED", lambda x: (x + 1, repr(object())), [[X]], "object.__repr__"),
    ("RANDOM_DRAW", lambda x: x + random.randint(1, 9), [[X]], "randint"),
    ("CHECKPOINT", checkpoints, [[X.clone().requires_grad_()]], "side effects"),
    ("CONTROL_FLOW", lambda x: torch.cond(x[0] > 0, torch.rand_like, torch.cos, (x,)), [[X]], "rand_like draws"),
    ("SHARED_CALL", lambda x, jobs: x + jobs.pop(), [[X, [1]]], "jobs"),
    ("SHARED_STATE", lambda x, stop: (x + 1) * stop.is_set(), [[X, threading.Event()]], "stop"),
    ("OUTPUT", lambda x: print(x + 1), [[X]], "print"),
    ("FINALIZER", lambda x: (x + 1, Finalized()), [[X]], "Finalized"),
    ("LONG_LOOP", loops, [[X]], ""),
    ("CHANGING_LOOP", lambda x: sum(x), [[vector(size)] for size in (2, 3, 4)], ""),
    ("LONG_WORK", reports_progress, [[torch.ones(900, 900), {}]], ""),
    ("UNKNOWN_CALL", lambda x: x + time.time(), [[X]], "time.time"),
    ("UNKNOWN_CALL", lambda x: x + len(str(Number(1))), [[X]], "Number()"),
    ("UNKNOWN_OBJECT", lambda x, view: x + view.nbytes, [[X, memoryview(b"")]], "memoryview.nbytes"),
    ("NUMPY", lambda x, table: x + table.sum(), [[X, numpy.ones(2)]], "table"),
    ("UNKNOWN_INSTRUCTION", defines_class, [[X]], "a class definition"),
    ("DISABLED", lambda x, off: off(x), [[X, brushless.disable(loops)]], "loops"),
    ("REQUESTED", lambda x: brushless.graph_break(), [[X]], ""),
    ("TENSOR_BRANCH", lambda x: x if x.sum() > 0 else -x, [[X]], "Tensor.__bool__"),
    ("TENSOR_ESCAPE", lambda x: x.numpy(), [[X]], "numpy"),
    ("NO_TENSOR_WORK", idles, [[X]], ""),
    ("KEEPS_MISSING", lambda x, kind: x + (kind is int), [[X, type("Kind", (), {})] for _ in range(40)], "kind"),
    ("TOO_DEEP", recurses, [[X]], ""),
]
# A call alone cannot bring these about: they take a fault of ours, a setting of the thread, or a GPU.
OTHER_REASONS = {"REPLAY_MISMATCH", "COMPILER_FAILURE", "DETERMINISTIC", "FOREIGN_TRANSFORM", "TRACE_FUNCTION"}
OTHER_REASONS |= {"FOREIGN_DEVICE"}


def reason_table():
    text = re.sub(r"\s*\\\n\s*", " ", REASONS.read_text())
    return dict(re.findall(r'X\((\w+), \w+,\s+"([^"]*)"', text))


@pytest.mark.parametrize(("reason", "function", "calls", "thing"), PROGRAMS, ids=[row[0] for row in PROGRAMS])
def test_each_reason_names_its_line_and_its_thing(reason, function, calls, thing):
    with another_thread():
        found = findings_of(function, *calls)
    words = reason_table()[reason]
    assert any(each.reason == words and thing in each.detail and each.file == __file__ for each in found), found


def test_every_reason_is_met_above_and_reads_well():
    table = reason_table()
    assert set(table) == {row[0] for row in PROGRAMS} | OTHER_REASONS | {"GUARD_FAILED"}
    assert_readable(Finding("split", words, "", "", __file__, 1, 1) for words in table.values())


def test_the_line_is_the_callers_of_the_standard_library():
    found = findings_of(lambda x: x + random.randrange(3), [X])
    assert found and all(each.file == __file__ for each in found)


def test_a_function_of_numpy_goes_by_its_own_name():
    def function(x):
        return x + numpy.random.rand() + numpy.trim_zeros([1, 0])[0]

    assert {each.detail for each in findings_of(function, [X])} >= {"RandomState.rand", "trim_zeros"}


def test_the_line_of_a_retrace_is_not_torchs():
    model = nn.Tanh()
    model.forward = brushless.compile(model.forward)
    model(X), model(X.double())
    (found,) = brushless.explain(model.forward).findings
    assert found.file == __file__
