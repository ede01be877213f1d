"""Steady-state times of several engines, interleaved so that the machine's drift reaches all alike."""

from __future__ import annotations

import dataclasses
import gc
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator

from brushless._bench.engines import Engine
from brushless._bench.records import Measurement

BLOCK_SECONDS = 0.02
# Beside a call this long, sleeping threads and cold caches cost too little to be worth a warm-up.
LONG_CALL_SECONDS = 0.1
# A race goes on past its time until it has this many rounds, the fewest whose ratio can ignore a disturbed one.
LEAST_ROUNDS = 8


def _time_calls(engine: Engine, count: int) -> float:
    function, arguments = engine.function, engine.arguments
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        function(*arguments)
    return time.perf_counter() - start


def _estimate_call(engine: Engine) -> float:
    count = 1
    while (seconds := _time_calls(engine, count)) < BLOCK_SECONDS / 4:
        count *= 4
    return seconds / count


def _wait_for_idle_threads() -> float:
    """Thread pools spin after a call, and would take a core from the next engine. Returns their processor time."""
    began = time.process_time()
    for _ in range(100):
        busy = time.process_time()
        time.sleep(0.01)
        if time.process_time() - busy < 0.001:
            break
    return time.process_time() - began


def _record_turns(turns: list[float], measurement: Measurement) -> None:
    # Doubled, since one sample alone has no quartiles.
    lower, median, upper = statistics.quantiles(turns * 2, method="inclusive")
    measurement.turns, measurement.seconds, measurement.spread = turns, median, (upper - lower) / median


def _in_turns(names: Iterable[str], rounds: int, seconds: float) -> Iterator[str]:
    """In rotating order. It stops early once it has taken `seconds` for each name."""
    order = list(names)
    deadline = time.perf_counter() + seconds * len(order)
    for finished in range(rounds):
        if finished >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        yield from order
        order.append(order.pop(0))


@dataclasses.dataclass
class _Racer:
    engine: Engine
    calls_in_block: int
    turns: list[float] = dataclasses.field(default_factory=list)
    single_calls: list[float] = dataclasses.field(default_factory=list)
    cpu_times: list[float] = dataclasses.field(default_factory=list)
    spin_times: list[float] = dataclasses.field(default_factory=list)

    def take_turn(self, warm_up: bool) -> None:
        count = self.calls_in_block
        if warm_up:
            _time_calls(self.engine, max(1, count // 2))
        began = time.process_time()
        self.turns.append(_time_calls(self.engine, count) / count)
        self.cpu_times.append((time.process_time() - began) / count)
        # Apart from the block, whose time would otherwise include the clock's.
        self.single_calls += [_time_calls(self.engine, 1) for _ in range(count // 2)] or self.turns[-1:]
        self.spin_times.append(_wait_for_idle_threads())

    def record(self, measurement: Measurement) -> None:
        _record_turns(self.turns, measurement)
        measurement.tail_seconds = sorted(self.single_calls)[math.ceil(0.99 * len(self.single_calls)) - 1]
        measurement.cpu_seconds = statistics.median(self.cpu_times)
        measurement.spin_seconds = statistics.median(self.spin_times)


def race(engines: dict[str, Engine], measurements: dict[str, Measurement], rounds: int, seconds: float) -> None:
    """Fills in each engine's times."""
    # Else a full collection walks the compilers' objects, at the cost of whichever engine is running.
    gc.collect()
    gc.freeze()
    estimates = {}
    for name, engine in engines.items():
        estimates[name] = _estimate_call(engine)
        _wait_for_idle_threads()
    racers = {name: _Racer(engine, max(1, round(BLOCK_SECONDS / estimates[name]))) for name, engine in engines.items()}
    for name in _in_turns(racers, rounds, seconds):
        racers[name].take_turn(warm_up=min(estimates.values()) < LONG_CALL_SECONDS)
    for name, racer in racers.items():
        racer.record(measurements[name])


def race_timers(
    timers: dict[str, Callable[[], float]], measurements: dict[str, Measurement], rounds: int, seconds: float
) -> None:
    """The same for engines that time a part of their own work. The first two calls of each do not count."""
    turns: dict[str, list[float]] = {name: [] for name in timers}
    for timer in timers.values():
        timer(), timer()
    gc.collect()
    gc.freeze()
    for name in _in_turns(timers, rounds, seconds):
        _wait_for_idle_threads()
        turns[name].append(timers[name]())
    for name in timers:
        _record_turns(turns[name], measurements[name])
