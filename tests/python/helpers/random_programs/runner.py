"""Runs a program both ways, and compares all that could be observed."""

import collections
import contextlib
import enum
import gc
import io
import logging
import pathlib
import re
import traceback
import types
import warnings

import brushless
import torch

from .generator import VARIABLES

WORLD_PATH = pathlib.Path(__file__).with_name("world.py")
WORLD = compile(WORLD_PATH.read_text(), str(WORLD_PATH), "exec")
FILE_NAME = "<program>"


class Describer:
    """Turns objects into plain data that also shows which of them are the same object, or share memory."""

    def __init__(self):
        self.numbers = {}
        self.kept = []

    def number(self, key):
        return self.numbers.setdefault(key, len(self.numbers))

    def __call__(self, value):
        if value is None or isinstance(value, (int, float, complex, str, bytes, range, type, torch.dtype, enum.Enum)):
            return repr(value)
        if isinstance(value, tuple):
            return type(value).__name__, *map(self, value)
        if id(value) in self.numbers:
            return "again", self.number(id(value))
        self.kept.append(value)
        return type(value).__name__, self.number(id(value)), self.contents(value)

    def contents(self, value):
        if isinstance(value, torch.Tensor):
            if hasattr(value, "unit"):
                return self(vars(value))
            memory = self.number(("memory", value.untyped_storage().data_ptr())) if value.numel() else None
            numbers = [f"{number:.5g}" for number in value.flatten().tolist()]
            return value.dtype, tuple(value.shape), value.stride(), memory, numbers, getattr(value, "extra", None)
        if isinstance(value, (list, collections.deque)):
            return [self(item) for item in value]
        if isinstance(value, (set, frozenset)):
            return sorted(map(repr, value))
        if isinstance(value, dict):
            return [(self(key), self(item)) for key, item in value.items()]
        if isinstance(value, BaseException):
            frames = traceback.walk_tb(value.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == FILE_NAME]
            text = re.sub("0x[0-9a-f]+", "", str(value))
            return text, lines, self(value.__cause__), self(value.__context__)
        if isinstance(value, types.FunctionType):
            return value.__qualname__, self(tuple(map(gc.get_referents, value.__closure__ or ())))
        if hasattr(value, "__length_hint__"):
            return value.__length_hint__()
        if hasattr(value, "__dict__") and not isinstance(value, (types.ModuleType, logging.Logger)):
            return [(name, self(item)) for name, item in vars(value).items()]
        return self(getattr(value, "count", None)) if type(value).__name__ == "Slotted" else None


class Collector(logging.Handler):
    def __init__(self, output):
        super().__init__()
        self.output = output

    def emit(self, record):
        self.output.write(f"{record.levelname} {record.funcName}:{record.lineno} {record.getMessage()}\n")


def call(function, world, output):
    """The result or the exception, and the thread-local state that the call leaves."""
    torch.set_grad_enabled(world["grad"])
    for mode in world["around"]:
        torch._C._push_on_torch_function_stack(mode)
    with contextlib.redirect_stdout(output), warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, kind, file, line, *_: output.write(f"{file}:{line} {message}\n")
        try:
            outcome = function(*(world[name] for name in VARIABLES.split(", ")))
        except Exception as error:
            outcome = error
    stack = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
    grad = torch.is_grad_enabled()
    torch.set_grad_enabled(True)
    return {"outcome": outcome, "mode stack": stack, "grad mode": grad, "output": output.getvalue()}


def observe(program, wrap):
    """What each call did, and the function that was called."""
    world = {"__name__": __name__}
    exec(WORLD, world)
    exec(compile("\n".join(program.lines), FILE_NAME, "exec"), world)
    function = wrap(world["main"])
    collector = Collector(None)
    world["logger"].addHandler(collector)
    observations, outcomes = [], []
    for change in program.changes:
        with contextlib.suppress(Exception):
            exec(change, world)
        collector.output = io.StringIO()
        world["events"].clear()
        seen = call(function, world, collector.output)
        # A traceback keeps generators alive, and their clean-up must not fall into a later call.
        outcomes.append(seen["outcome"])
        seen["class attributes"] = [vars(world[name]).get("gain") for name in ("Base", "Box", "Crate")]
        seen |= {name: value for name, value in world.items() if not name.startswith("__")}
        describe = Describer()
        observations.append({name: describe(value) for name, value in seen.items()})
    return observations, function


def compare(program):
    """The first difference from CPython or None, and the statistics of the compiled function."""
    expected, _ = observe(program, lambda function: function)
    actual, compiled = observe(program, brushless.compile)
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        for name in theirs:
            if ours.get(name) != theirs[name]:
                text = f"call {number}, {name}:\n  brushless {ours.get(name)}\n  CPython   {theirs[name]}"
                return text, brushless.stats(compiled)
    failures = [finding for finding in brushless.explain(compiled).findings if "compiler failed" in finding.reason]
    return str(failures[0]) if failures else None, brushless.stats(compiled)
