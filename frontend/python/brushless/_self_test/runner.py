"""The self-test's process. It imports torch, and forks workers that run the checks."""

import dataclasses
import functools
import importlib.machinery
import json
import logging
import os
import resource
import signal
import traceback
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import NoReturn

import torch

from brushless import _native, _self_test
from brushless._self_test import CALLS, Faults, operators, scenarios
from brushless._self_test.outcome import Outcome, identity
from brushless._self_test.trial import Check, Inconclusive

CHECKS = [*operators.CHECKS, *scenarios.CHECKS]
_MOST_SECONDS = 300  # For one check.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP)


def _names_in(code: types.CodeType) -> Iterator[str]:
    """The qualified names of its functions and classes, and with a dot the attributes that they use."""
    yield code.co_qualname
    yield from (f".{name}" for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


@functools.cache
def _functions_of(module: str) -> frozenset[str]:
    """It is read and not imported, which for some would take seconds."""
    folder = os.path.join(torch.__path__[0], *module.split(".")[1:-1])
    spec = importlib.machinery.PathFinder.find_spec(module, [folder])
    read = getattr(spec and spec.loader, "get_code", None)
    code = read and read(module)
    return frozenset(_names_in(code) if code else ())


def probe_functions(outcome: Outcome) -> None:
    found, missing = set(), []
    for kind, part, path in _native.torch_surface():
        module, _, name = path.partition(":")
        if kind not in ("function", "attribute"):
            continue
        if ("." * (kind == "attribute") + name) in _functions_of(module):
            found.add(name.strip("_"))
        elif part:
            outcome.faults.setdefault(part, f"this torch differs in {path}")
        else:
            missing.append(path)
    # One that has moved, or has become private, has a row for each place.
    outcome.unrecognized = [path for path in missing if path.partition(":")[2].strip("_") not in found]


def _work(checks: Sequence[Check], faults: Faults, pipe: int) -> NoReturn:
    """Writes a line with the faults after start-up, and then one for each check, up to the first that fails."""
    try:
        with open(pipe, "w", buffering=1) as lines:
            logging.disable()
            warnings.simplefilter("ignore")
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for number in (signal.SIGINT, signal.SIGALRM):
                signal.signal(number, signal.SIG_DFL)
            signal.alarm(_MOST_SECONDS)
            _self_test.known_faults = faults
            faults = _native.faults()
            print(json.dumps(faults), file=lines)
            for check in checks if CALLS not in faults else ():
                signal.alarm(_MOST_SECONDS)
                try:
                    check.run(faults)
                except Exception as error:
                    text = traceback.format_exception_only(error)[0].partition("\n")[0]
                    why = str(error) if isinstance(error, AssertionError | Inconclusive) else text
                    print(json.dumps([why[:200], not isinstance(error, Inconclusive | MemoryError)]), file=lines)
                    break
                print("null", file=lines)
    finally:
        os._exit(0)


def _run_worker(checks: Sequence[Check], outcome: Outcome) -> tuple[int, str | None]:
    """Returns how many checks have passed, and why the next has not, unless that was all."""
    reading, writing = os.pipe()
    worker = os.fork()
    if worker == 0:
        os.close(reading)
        _work(checks, outcome.faults, writing)
    os.close(writing)
    with open(reading) as lines:
        messages = [json.loads(line) for line in lines]
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    ending = signal.strsignal(-status) if status < 0 else "it ended the process"
    outcome.is_lasting &= status >= 0 or -status in _CRASHES
    outcome.faults |= messages[0] if messages else {CALLS: f"the probes failed: {ending}"}
    passed = messages.count(None)
    if passed == len(checks) or CALLS in outcome.faults:
        return passed, None
    why, is_lasting = messages[-1] if isinstance(messages[-1], list) else (ending, True)
    outcome.is_lasting &= is_lasting
    return passed, why


def run(checks: Sequence[Check], outcome: Outcome) -> None:
    """A check that fails runs again with its part off, in a new worker. If it fails even so, nothing is compiled."""
    while CALLS not in outcome.faults:
        passed, why = _run_worker(checks, outcome)
        if why is None:
            return
        checks = checks[passed:]
        reason = f"the check '{checks[0].name}' failed: {why}"
        parts = [part for part in checks[0].parts if part not in outcome.faults]
        outcome.faults |= dict.fromkeys(parts or [CALLS], reason)
    outcome.faults = {CALLS: outcome.faults[CALLS]}


def main() -> None:
    # An ignored SIGCHLD is inherited, and would hide how a worker has ended.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    outcome = Outcome()
    probe_functions(outcome)
    run(CHECKS, outcome)
    print(f"{identity()}{json.dumps(dataclasses.asdict(outcome))}")
