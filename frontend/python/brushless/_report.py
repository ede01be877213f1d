"""What happened to a compiled function."""

import dataclasses
import logging
import types
from collections.abc import Callable
from typing import Any

from brushless import _native
from brushless._compile import CompiledModule


@dataclasses.dataclass(frozen=True)
class Stats:
    """Totals over every segment that has been recorded."""

    traces: int
    graph_breaks: int
    guards: int
    kernels: int
    native_ops: int
    host_ops: int
    uncompiled_calls: int


@dataclasses.dataclass(frozen=True)
class Finding:
    """One place where the program was not native code, or was traced again."""

    kind: str
    reason: str
    detail: str
    advice: str
    file: str
    line: int
    count: int

    def __str__(self) -> str:
        detail = f": {self.detail}" if self.detail else ""
        times = f" ({self.count} times)" if self.count > 1 else ""
        return f"{self.file}:{self.line}: {self.kind}{times}: {self.reason}{detail}\n    what to do: {self.advice}"


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Prints as a report."""

    stats: Stats
    findings: tuple[Finding, ...]

    def __str__(self) -> str:
        totals = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in vars(self.stats).items())
        return "\n".join([totals, *map(str, self.findings)])


def _compiled_of(function: Callable[..., Any]) -> _native.Compiled:
    found: object = function
    if isinstance(found, CompiledModule):
        found = found.__call__
    if isinstance(found, types.MethodType):
        found = found.__func__
    if not isinstance(found, _native.Compiled):
        raise TypeError(f"expected what brushless.compile() returned, not {type(function).__name__}")
    return found


def warn_of_fallback(function: _native.Compiled, index: int) -> None:
    logging.getLogger("brushless").warning("%s", Finding(*function._journal[index]))


def stats(function: Callable[..., Any]) -> Stats:
    """The counters of a compiled function or module."""
    return Stats(**_compiled_of(function)._counters)


def explain(function: Callable[..., Any]) -> Explanation:
    """Every graph break, split, host call, fallback and retrace so far, with its reason and the user's line."""
    return Explanation(stats(function), tuple(Finding(*row) for row in _compiled_of(function)._journal))
