"""What happened to a compiled function."""

from __future__ import annotations

import dataclasses
import logging
import os
import pathlib
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from brushless import _native
from brushless._backend import graphs_of
from brushless._compile import disable
from brushless._modules import WrappedModule, compiled_methods
from brushless._text import as_written, duration, printable, size

if TYPE_CHECKING:
    from brushless._steps import Plan, Step

LOGGER = logging.getLogger("brushless")
_SLOWEST_SHOWN = 5
_PATHS_SHOWN = 2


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
        summary = printable(f"{self.file}:{self.line}: {self.kind}{times}: {self.reason}{detail}")
        return f"{summary}\n    what to do: {self.advice}" if self.advice else summary


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Prints as a report."""

    stats: Stats
    findings: tuple[Finding, ...]
    _name: str
    _plans: tuple[Plan, ...]
    _run_seconds: float | None
    held_bytes: int  # In packed weights and kept arenas, which all compiled functions share.

    @property
    def native_share(self) -> float | None:
        """The part of `run`'s time that went to native kernels, from 0 to 1. None if nothing was timed."""
        if not self._run_seconds:
            return None
        return min(sum(seconds for seconds, steps in self._costs() if steps[0].name != "host") / self._run_seconds, 1)

    def __repr__(self) -> str:
        totals = ", ".join(f"{name.replace('_', ' ')}: {count}" for name, count in vars(self.stats).items())
        lines = [totals, *map(str, self.findings)]
        if costs := self._costs():
            lines.append(f"time in kernels and host calls: {duration(sum(seconds for seconds, _ in costs))}")
            for seconds, steps in costs[:_SLOWEST_SHOWN]:
                kernel = f"{duration(seconds):>12}  {len(steps)} × {steps[0].name} {steps[0].loops}".rstrip()
                lines.append(printable(kernel + _places(steps)))
        if self.native_share is not None:
            lines.append(f"native share of the time: {self.native_share:.0%}, memory held: {size(self.held_bytes)}")
        return "\n".join(lines)

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page that needs no other file, with the findings, the graph, its kernels and their times."""
        from brushless import _page

        pathlib.Path(path).write_text(_page.render(self), encoding="utf-8")

    def _costs(self) -> list[tuple[float, list[Step]]]:
        """The timed steps that are alike, with their seconds in one call. The slowest come first."""
        seconds: dict[tuple[str, str], float] = {}
        alike: dict[tuple[str, str], list[Step]] = {}
        for plan in self._plans:
            for step in plan.steps:
                if step.seconds is not None:
                    key = step.name, step.loops
                    seconds[key] = seconds.get(key, 0) + step.seconds * plan.runs_per_call
                    alike.setdefault(key, []).append(step)
        return [(seconds[key], alike[key]) for key in sorted(seconds, key=seconds.__getitem__, reverse=True)]


def _places(steps: list[Step]) -> str:
    paths = list(dict.fromkeys(path for step in steps for path in step.modules))
    more = f" and {len(paths) - _PATHS_SHOWN} more" if len(paths) > _PATHS_SHOWN else ""
    return f" in {', '.join(paths[:_PATHS_SHOWN])}{more}" if paths else ""


def _compiled_of(function: Callable[..., Any]) -> list[_native.Compiled]:
    """For a module, its own call comes first, and then its methods."""
    found: object = function
    if callable(found) and not isinstance(found, (_native.Compiled, types.MethodType)):
        found = found.__call__
    if isinstance(found, types.MethodType):
        found = getattr(found.__func__, "_brushless_compiled", found.__func__)
    if isinstance(found, _native.Compiled):
        return [found, *compiled_methods(function)] if isinstance(function, WrappedModule) else [found]
    if graphs := graphs_of(function):
        return graphs
    raise TypeError(f"expected what brushless.compile() returned, not {type(function).__name__}")


def _finding(kind: str, reason: str, detail: str, advice: str, file: str, line: int, count: int) -> Finding:
    return Finding(kind, reason, as_written(detail), advice, file, line, count)


def log_findings(function: _native.Compiled, first: int, fallback: int) -> None:
    """Logs the findings from `first` on. `fallback` is the index of the one to warn of, or -1."""
    for index, row in enumerate(function._journal):
        if index == fallback:
            LOGGER.warning("%s", _finding(*row))
        elif index >= first and LOGGER.level != logging.NOTSET:
            LOGGER.info("%s", _finding(*row))


def stats(function: Callable[..., Any], /) -> Stats:
    """The counters of a compiled function, or of a module with all its methods."""
    counters = [each._counters for each in _compiled_of(function)]
    return Stats(**{name: sum(each[name] for each in counters) for name in counters[0]})


@disable
def explain(function: Callable[..., Any], /, *, run: Callable[[], object] | None = None) -> Explanation:
    """Every graph break, split, host call, fallback and retrace so far, with its reason and the user's line.

    run: code that uses the function, such as `lambda: fast(x)`. It is called 5 to 102 times, to time each kernel.
    """
    from brushless._steps import measure_plans

    compiled = _compiled_of(function)
    if run is not None and not callable(run):
        raise TypeError(f"explain() needs a function of no arguments for run, not {type(run).__name__}")
    plans, run_seconds = measure_plans(compiled, run)
    # `run` may have been the first to call a method.
    findings = tuple(_finding(*row) for each in _compiled_of(function) for row in each._journal)
    name = getattr(compiled[0]._target, "__qualname__", type(compiled[0]._target).__qualname__)
    held_bytes = _native.frozen_bytes() + _native.arena_bytes()
    return Explanation(stats(function), findings, str(name), plans, run_seconds, held_bytes)
