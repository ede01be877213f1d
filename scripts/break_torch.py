"""Breaks each thing that brushless relies on in torch or CPython, one at a time, in a forked process.

A case passes if the probes or the self-test turn off the right part, one warning names it, and the self-test's programs
and those of optional_surface.py still give eager's results. Run it with .venv/bin/python. It needs a C compiler.
"""

import argparse
import builtins
import ctypes
import functools
import gc
import importlib
import logging
import operator
import os
import subprocess
import sys
import tempfile
import traceback
import types
from importlib.machinery import SourceFileLoader
from warnings import catch_warnings, simplefilter

import brushless
import torch
from brushless import _cpython, _native, _self_test
from brushless._self_test import CALLS, runner, scenarios
from brushless._self_test.outcome import Outcome
from brushless._self_test.trial import Trial
from optional_surface import CHECKS as OPTIONAL_CHECKS

# Preloaded, it hides the symbol that HIDDEN_SYMBOL names.
HIDER = """
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
void *dlsym(void *library, const char *name) {
    const char *hidden = getenv("HIDDEN_SYMBOL");
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return hidden != NULL && strcmp(name, hidden) == 0 ? NULL : real(library, name);
}
"""
kept = []


def find(path):
    module, _, names = path.partition(":")
    *owners, name = names.split(".")
    return functools.reduce(getattr, owners, importlib.import_module(module)), name


def only_for_torch(name, value):
    """For the hook that calls this. torch's own code goes on finding the value, as it would under a new name."""
    if not sys._getframe(2).f_globals.get("__name__", "").startswith("torch"):
        raise AttributeError(name)
    return value


class RenamedMember:
    def __init__(self, name, member):
        self.name, self.member = name, member

    def __get__(self, instance, owner):
        member = only_for_torch(self.name, self.member)
        return member.__get__(instance, owner) if hasattr(member, "__get__") else member


def rename(path):
    owner, name = find(path)
    value, kind = getattr(owner, name), type(owner)
    if isinstance(owner, type) or name not in getattr(owner, "__dict__", ()):
        for holder in (owner if isinstance(owner, type) else kind).__mro__:
            if name in vars(holder):
                # Even a C class can be changed so.
                gc.get_referents(vars(holder))[0][name] = RenamedMember(name, vars(holder)[name])
                ctypes.pythonapi.PyType_Modified(ctypes.py_object(holder))
        return

    def look_up(self, wanted):
        if wanted == name:
            return only_for_torch(name, value)
        return getattr(kind, "__getattr__", object.__getattribute__)(self, wanted)

    # The module's own code finds it there.
    setattr(builtins, name, vars(owner).pop(name))
    owner.__class__ = type(kind.__name__, (kind,), {"__getattr__": look_up, "__module__": kind.__module__})


def change_code(module, change, is_loaded):
    """Changes each code object of a module, as the probe reads it, and if `is_loaded` also in its live functions."""

    def changed(code):
        constants = (changed(each) if isinstance(each, types.CodeType) else each for each in code.co_consts)
        return change(code.replace(co_consts=tuple(constants)))

    read = SourceFileLoader.get_code
    SourceFileLoader.get_code = lambda self, name: changed(read(self, name)) if name == module else read(self, name)
    for function in gc.get_objects() if is_loaded else ():
        if type(function) is types.FunctionType and function.__globals__.get("__name__") == module:
            function.__code__ = changed(function.__code__)


def rename_function(path):
    module, _, name = path.partition(":")
    change_code(module, lambda code: code.replace(co_qualname="renamed") if code.co_qualname == name else code, True)


def rename_attribute(path):
    module, _, name = path.partition(":")
    importlib.import_module(module)

    def change(code):
        return code.replace(co_names=tuple("renamed" if each == name else each for each in code.co_names))

    change_code(module, change, False)


def wrap(path, change):
    """Replaces a function with `change(function, ...)`."""
    owner, name = find(path)
    setattr(owner, name, functools.partial(change, getattr(owner, name)))


def rewrite(path, change):
    """The same for Python that has a rule, which goes on matching it."""
    owner, name = find(path)
    original = getattr(owner, name)

    def rewritten(*args, **kwargs):
        return change(original, *args, **kwargs)

    module, _, name_of_code = path.partition(":")
    code = rewritten.__code__.replace(co_qualname=name_of_code)
    function = types.FunctionType(code, vars(sys.modules[module]), closure=rewritten.__closure__)
    setattr(owner, name, function)
    return function


def replace_kernel(name, kernel):
    """As a new release would, and not through torch.library, which is watched."""
    kept.append(torch._C._dispatch_library("IMPL", "aten", "CPU", __file__, 0))
    kept[-1].impl(name, "CPU", kernel, False)


def doubled(function, *args, **kwargs):
    return function(*args, **kwargs) * 2


def crash(*args):
    ctypes.string_at(0)


def add_a_switch():
    switch = [False]
    torch._C._get_sharp_softmax, torch._C._set_sharp_softmax = lambda: switch[0], lambda on: switch.insert(0, on)
    replace_kernel("_softmax", lambda x, axis, _: (x * (1 + switch[0])).log_softmax(axis).exp())


def need_a_mark(enter, marker):
    marker.mark = 1
    return enter(marker)


def change_ranges():
    rewrite("torch.autograd.profiler:record_function.__enter__", need_a_mark)
    torch.autograd.profiler.record_function.__exit__ = lambda marker, *exception: marker.mark and None


def misread(name, change):
    """Makes torch's public API disagree with the layout."""
    return lambda: wrap(f"brushless._torch.probes:{name}", lambda sample, *args: change(sample(*args)))


def misdescribe(index):
    def change(samples):
        rows = samples()
        name, subject, fields = rows[index]
        return [*rows[:index], (name, subject, (*fields[:-1], -5)), *rows[index + 1 :]]

    wrap("brushless._cpython:samples", change)


LAYOUTS = {
    "its thread-local state": misread("sample_states", lambda states: ((flags ^ 1, modes) for flags, modes in states)),
    "the layout of a tensor": misread("sample_tensors", lambda rows: [(*row[:5], 99, *row[6:]) for row in rows]),
    "the flags of a tensor": misread("sample_kinds", lambda kinds: (kinds[0], *kinds[:1], *kinds[2:])),
    "the numbers of its dtypes": misread("sample_dtype", lambda tensor: torch.empty(1)),
    "its saved-tensor hooks": misread("sample_hooks", lambda states: (not each for each in states)),
    "its node creation hooks": misread("sample_node_hooks", lambda states: iter([True])),
    "the layout of a storage": misread("sample_lazy_clone", lambda clone: torch.empty(3)),
}

# Changes that every probe passes, with the part that must notice. Where torch's side is C++, our side is changed.
BEHAVIOURS = {
    "a kernel": ("operator gelu", lambda: replace_kernel("gelu", lambda x, **options: x * 0.5)),
    "a crash": ("gradients", lambda: setattr(torch._C._autograd, "_get_current_graph_task_keep_graph", crash)),
    "a crash in a probe": (CALLS, lambda: setattr(torch._C, "_dispatch_keys", crash)),
    "a new switch": (CALLS, add_a_switch),
    "unreported kernels": (CALLS, lambda: wrap("brushless._torch.library:report_additions", forget_kernels)),
    "a size formula": ("symbolic sizes", lambda: setattr(torch.SymInt, "__floordiv__", crash)),
    "custom gradients": ("autograd.Function", lambda: wrap("brushless._polyfills.autograd:_join", doubled)),
    "profiler ranges": ("optimizers", change_ranges),
    "checkpoint": ("checkpointing", lambda: rewrite("torch.utils.checkpoint:checkpoint", doubled)),
    "mode dispatch": ("torch function modes", lambda: wrap("brushless._polyfills.modes:_ask_handlers", doubled)),
    "flattening": ("pure wrappers", lambda: wrap("brushless._torch.wrappers:flatten", crash)),
    "sharding": ("DTensor", lambda: wrap("brushless._torch.sharded:dispatch", crash)),
    "levels": ("torch.func", lambda: wrap("brushless._torch.transforms:pair_results", crash)),
    "cond": ("cond and loops", lambda: setattr(torch, "cond", rewrite("torch._higher_order_ops.cond:cond", doubled))),
    "flex": ("flex_attention", lambda: rewrite("torch.nn.attention.flex_attention:flex_attention", doubled)),
    "encoder": (
        "TransformerEncoder",
        lambda: rewrite("torch.nn.modules.transformer:TransformerEncoder.forward", doubled),
    ),
    "unwatched storage": ("frozen weights", LAYOUTS["the layout of a storage"]),
}


def forget_kernels(report_additions, report):
    torch.library._impls = set()


def cases():
    """Each is a kind, a name, the parts that must be turned off, and what breaks it."""
    breakers = {
        "object": rename,
        "name": rename,
        "symbol": functools.partial(os.putenv, "HIDDEN_SYMBOL"),
        "layout": lambda name: LAYOUTS[name](),
        "attribute": rename_attribute,
        "function": rename_function,
    }
    rows = {}
    for kind, part, name in _native.torch_surface():
        rows.setdefault((kind, name), set()).update(filter(None, [part]))
    for (kind, name), parts in rows.items():
        yield kind, name, parts, functools.partial(breakers[kind], name)
    yield "name", "a getter that is not plain C", set(), lambda: wrap("torch._C:_get_mkldnn_enabled", operator.call)
    for index, (_, subject, _) in enumerate(_cpython.samples()):
        yield "cpython", type(subject).__name__, {CALLS}, functools.partial(misdescribe, index)
    for name, (part, change) in BEHAVIOURS.items():
        yield "behaviour", name, {part}, change


def is_reached(path, checks):
    """Whether their eager runs call that Python function or a method of that class, or this torch lacks it."""
    module, _, name = path.partition(":")
    called = set()
    sys.setprofile(lambda frame, *event: called.add((frame.f_globals.get("__name__"), frame.f_code.co_qualname)))
    for each in checks:
        each.scenario(Trial(compiles=False))
    sys.setprofile(None)
    is_called = any(owner == module and f"{each}.".startswith(f"{name}.") for owner, each in called)
    return is_called or name not in runner._functions_of.__wrapped__(module)


def checks_for(kind, parts):
    """A name may have users that its row has missed, so all programs run. A function has one rule."""
    if kind == "behaviour" or CALLS in parts:
        return []
    checks = [*scenarios.CHECKS, *OPTIONAL_CHECKS]
    return [each for each in checks if kind != "function" or each.parts[0] in (parts or {""})]


def check(kind, name, parts, damage, is_quick):
    simplefilter("ignore")
    checks = [] if is_quick else checks_for(kind, parts)
    assert kind != "function" or not checks or is_reached(name, checks), "no program calls it"
    try:
        damage()
    except AttributeError:
        assert not parts, "this torch lacks it"
    outcome = Outcome()
    if kind in ("attribute", "function"):
        runner.probe_functions(outcome)
    if kind == "behaviour":
        runner.run([each for each in runner.CHECKS if parts & {*each.parts}], outcome)
    _self_test.known_faults = outcome.faults
    warnings, handler = [], logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("brushless").addHandler(handler)
    functions = [brushless.compile(function) for function in (torch.sum, torch.max)]
    assert [function(torch.ones(3)).item() for function in functions for _ in range(2)] == [3, 3, 1, 1]
    faults = _native.faults()
    assert (CALLS in faults) == (CALLS in parts) == (brushless.stats(functions[0]).kernels == 0), faults
    assert CALLS in parts or (parts <= set(faults) if kind == "behaviour" else parts == set(faults)), faults
    assert len(warnings) == bool(parts), warnings
    assert CALLS in parts or all(part in warnings[0] for part in parts), warnings
    assert not parts or kind == "behaviour" or name in warnings[0], warnings
    for each in checks:
        # As if its part were off: it must give eager's results, but need not run natively.
        each.run({each.parts[0]: ""})


def passes(*case):
    if (child := os.fork()) == 0:
        try:
            check(*case)
        except BaseException:
            traceback.print_exc(limit=-3)
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the cases whose kind or name has this text")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth case")
    parser.add_argument("--quick", action="store_true", help="run no checks after a probe has failed")
    options = parser.parse_args()
    if "HIDDEN_SYMBOL" not in os.environ:
        with tempfile.TemporaryDirectory() as folder:
            compiler = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-O2", "-xc", "-", "-o", f"{folder}/hider.so"]
            subprocess.run(compiler, input=HIDER, text=True, check=True)
            settings = {"HIDDEN_SYMBOL": "", "LD_PRELOAD": f"{folder}/hider.so", "KINETO_LOG_LEVEL": "6"}
            return subprocess.run([sys.executable, *sys.argv], env=os.environ | settings).returncode
    chosen = [case for case in cases() if options.k in f"{case[0]} {case[1]}"][:: options.every]
    failed = 0
    if not options.quick:
        # These import much, which is then done once, and not in every case.
        torch.set_num_threads(1)
        with catch_warnings(action="ignore"):
            for each in (*scenarios.CHECKS, *OPTIONAL_CHECKS):
                if each.parts[0] in ("cond and loops", "flex_attention", "torch.func"):
                    each.scenario(Trial(compiles=False))
    for case in chosen:
        if not passes(*case, options.quick):
            failed += 1
            print(f"FAILED: {case[0]} {case[1]}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
