"""Breaks each thing that brushless relies on in torch or CPython, one at a time, in a forked process.

A case passes if the probes or the self-test turn off the right part, one warning names it, and compiled calls still
give eager's results. Run it with .venv/bin/python. It needs a C compiler.
"""

import argparse
import ctypes
import functools
import gc
import importlib
import logging
import os
import subprocess
import sys
import tempfile
import traceback
import types
from warnings import simplefilter

import brushless
import torch
from brushless import _cpython, _native, _self_test
from brushless._self_test import CALLS, runner
from brushless._self_test.outcome import Outcome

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


def remove(path):
    if path.endswith(":"):
        sys.modules[path[:-1]] = None
        return
    owner, name = find(path.removesuffix(".__new__"))
    getattr(owner, name)
    holders = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    for holder in holders:
        # Even a C class lets go of it so.
        kept.append(gc.get_referents(vars(holder))[0].pop(name, None))
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(holder))
    if not isinstance(owner, type):
        kept.append(getattr(owner, "__dict__", {}).pop(name, None))
    if lookup := getattr(type(owner), "__getattr__", None):

        def look_up(self, wanted):
            if self is owner and wanted == name:
                raise AttributeError(name)
            return lookup(self, wanted)

        type(owner).__getattr__ = look_up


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
    "its thread-local state": misread("sample_states", lambda states: ((a ^ 1, b, c) for a, b, c in states)),
    "the layout of a tensor": misread("sample_tensors", lambda rows: [(*row[:7], 99, *row[8:]) for row in rows]),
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
    "a crash in a probe": (CALLS, lambda: setattr(torch._C, "_data_address", crash)),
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


def hide_function(path):
    module, _, name = path.partition(":")
    wrap("brushless._self_test.runner:_functions_of", lambda read, each: read(each) - {name * (each == module)})


def cases():
    """Each is a kind, a name, the part that must be turned off, and what breaks it."""
    breakers = {
        "object": remove,
        "name": remove,
        "symbol": functools.partial(os.putenv, "HIDDEN_SYMBOL"),
        "layout": lambda name: LAYOUTS[name](),
        "function": hide_function,
    }
    # Where a name has two rows, the first turns off more.
    for name, (kind, part) in {name: (kind, part) for kind, part, name in _native.torch_surface()[::-1]}.items():
        yield kind, name, part, functools.partial(breakers[kind], name)
    for index, (_, subject, _) in enumerate(_cpython.samples()):
        yield "cpython", type(subject).__name__, CALLS, functools.partial(misdescribe, index)
    for name, (part, change) in BEHAVIOURS.items():
        yield "behaviour", name, part, change


def check(kind, name, part, damage, is_quick):
    simplefilter("ignore")
    try:
        damage()
    except AttributeError:
        assert not part, "this torch lacks it"
    checks = [each for each in runner.CHECKS if part in each.parts]
    outcome = Outcome()
    if kind == "function":
        runner.probe_functions(outcome)
    if kind == "behaviour":
        runner.run(checks, outcome)
    _self_test.known_faults = outcome.faults
    warnings, handler = [], logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("brushless").addHandler(handler)
    functions = [brushless.compile(function) for function in (torch.sum, torch.max)]
    assert [function(torch.ones(3)).item() for function in functions for _ in range(2)] == [3, 3, 1, 1]
    faults = _native.faults()
    assert part in faults if part else not faults, faults
    assert (CALLS in faults) == (part == CALLS) == (brushless.stats(functions[0]).kernels == 0), faults
    assert len(warnings) == bool(part), warnings
    assert not part or (part == CALLS or part in warnings[0]) and (kind == "behaviour" or name in warnings[0]), warnings
    # What is off runs in torch. One that removing a name has broken in eager too is skipped.
    for each in checks if kind not in ("behaviour", "function") and part != CALLS and not is_quick else ():
        each.run(faults)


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
            settings = {"HIDDEN_SYMBOL": "", "LD_PRELOAD": f"{folder}/hider.so"}
            return subprocess.run([sys.executable, *sys.argv], env=os.environ | settings).returncode
    chosen = [case for case in cases() if options.k in f"{case[0]} {case[1]}"][:: options.every]
    failed = 0
    if not options.quick:
        # Once, and not in every case.
        importlib.import_module("torch._dynamo")
    for case in chosen:
        if not passes(*case, options.quick):
            failed += 1
            print(f"FAILED: {case[0]} {case[1]}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
