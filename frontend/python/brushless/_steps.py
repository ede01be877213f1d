"""The steps that a compiled function runs, and how long each takes."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence

from brushless import _native
from brushless._text import as_written

_WARM_UP_CALLS = 2
_FEWEST_CALLS, _MOST_CALLS, _BUDGET_SECONDS = 3, 100, 0.5


@dataclasses.dataclass(frozen=True)
class Call:
    """A torch call of the program's."""

    name: str
    file: str
    line: int


@dataclasses.dataclass(frozen=True)
class Step:
    """A kernel or a host call. See runtime/notes.h."""

    name: str
    loops: str
    flops: float
    calls: tuple[Call, ...]
    inputs: tuple[str, ...]
    sources: tuple[int, ...]
    seconds: float | None

    @property
    def modules(self) -> tuple[str, ...]:
        """The paths of the submodules whose tensors it reads, such as `layers.0.mlp`."""
        paths = (name.removeprefix("self.").rpartition(".")[0] for name in self.inputs if name.startswith("self."))
        return tuple(dict.fromkeys(path for path in paths if path))


@dataclasses.dataclass(frozen=True)
class Plan:
    """The steps of one segment, or of one backward pass."""

    steps: tuple[Step, ...]
    runs_per_call: float


def _decode(name: bytes) -> str:
    return name.decode(errors="replace")


def _step(note: _native.Note, seconds: float | None) -> Step:
    name, loops, flops, origins, sources = note
    calls = tuple(Call(_decode(call), _decode(file), line) for call, file, line in origins if file is not None)
    inputs = tuple(as_written(_decode(source)) for source, file, _ in origins if file is None)
    return Step(name, loops, flops, calls, inputs, sources, seconds)


def _plan(notes: tuple[_native.Note, ...], runs: list[bytes], call_count: int) -> Plan:
    if not runs:
        return Plan(tuple(_step(note, None) for note in notes), 0)
    durations = [memoryview(run).cast("d") for run in runs]
    medians = map(statistics.median, zip(*durations, strict=True))
    return Plan(tuple(map(_step, notes, medians)), len(runs) / call_count)


def _measure(run: Callable[[], object]) -> tuple[_native.Plans, list[float]]:
    seconds: list[float] = []

    def repeat() -> None:
        deadline = time.perf_counter() + _BUDGET_SECONDS
        while len(seconds) < _FEWEST_CALLS or (len(seconds) < _MOST_CALLS and time.perf_counter() < deadline):
            start = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - start)

    for _ in range(_WARM_UP_CALLS):
        run()
    return _native.time_plans(repeat), seconds


def measure_plans(
    functions: Sequence[_native.Compiled], run: Callable[[], object] | None
) -> tuple[tuple[Plan, ...], float | None]:
    """The plans that `run` uses, in the order of their first use, and then the functions' other plans.

    With them comes the median time of `run`.
    """
    timed, seconds = _measure(run) if run is not None else ({}, [])
    known = {serial: plan for function in functions for serial, plan in function._plans.items()}
    idle = [plan for serial, plan in sorted(known.items()) if serial not in timed]
    plans = tuple(_plan(notes, runs, len(seconds)) for notes, runs in (*timed.values(), *idle) if notes)
    return plans, statistics.median(seconds) if seconds else None


def plans_of(functions: Sequence[_native.Compiled], run: Callable[[], object] | None) -> tuple[Plan, ...]:
    return measure_plans(functions, run)[0]
