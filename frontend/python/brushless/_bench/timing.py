"""Steady-state times of several engines, interleaved so that the machine's drift reaches all alike."""

from __future__ import annotations

import gc
import itertools
import statistics
import time

from brushless._bench.engines import Engine

BLOCK_SECONDS = 0.02
# Slow workloads stop after this long for each engine, though never before LEAST_ROUNDS.
ENGINE_SECONDS = 2.5
LEAST_ROUNDS = 5


def _time_calls(engine: Engine, count: int) -> float:
    function, arguments = engine.function, engine.arguments
    start = time.perf_counter()
    for _ in itertools.repeat(None, count):
        function(*arguments)
    return time.perf_counter() - start


def _calls_in_block(engine: Engine) -> int:
    count = 1
    while (seconds := _time_calls(engine, count)) < BLOCK_SECONDS / 4:
        count *= 4
    return max(1, round(count * BLOCK_SECONDS / seconds))


def _wait_for_idle_threads() -> None:
    """Thread pools spin after a call, and would take a core from the next engine."""
    for _ in range(100):
        busy = time.process_time()
        time.sleep(0.01)
        if time.process_time() - busy < 0.001:
            return


def race(engines: dict[str, Engine], rounds: int) -> dict[str, tuple[float, float]]:
    """For each engine, the median seconds of a call, and the interquartile range as a share of it."""
    # Else a full collection walks the compilers' objects, at the cost of whichever engine is running.
    gc.collect()
    gc.freeze()
    counts = {name: _calls_in_block(engine) for name, engine in engines.items()}
    samples: dict[str, list[float]] = {name: [] for name in engines}
    names = list(engines)
    deadline = time.perf_counter() + ENGINE_SECONDS * len(engines)
    for finished in range(rounds):
        if finished >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for name in names:
            _wait_for_idle_threads()
            # Untimed: wakes the threads and fills the caches.
            _time_calls(engines[name], max(1, counts[name] // 2))
            samples[name].append(_time_calls(engines[name], counts[name]) / counts[name])
        names.append(names.pop(0))
    # Doubled, since one sample alone has no quartiles.
    quartiles = {name: statistics.quantiles(times * 2, method="inclusive") for name, times in samples.items()}
    return {name: (median, (upper - lower) / median) for name, (lower, median, upper) in quartiles.items()}
