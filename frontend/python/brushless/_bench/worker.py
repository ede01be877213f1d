"""One fresh process: starts some engines on one workload, and races them if asked."""

from __future__ import annotations

import dataclasses
import json
import pathlib
import sys
import time
from typing import Any

import torch

from brushless import _spec
from brushless._bench import agreement, records, resources, timing
from brushless._bench.engines import ENGINES, CannotRun, Engine
from brushless._bench.records import Measurement, Result, Start, Workload


def _start(name: str, program: _spec.Program, import_seconds: float) -> tuple[Engine, Start, list[torch.Tensor]]:
    grown_bytes = resources.watch_resident_memory()
    began = time.perf_counter()
    engine = ENGINES[name](program)
    with engine.starting():
        engine.call()
        first = engine.facts()
        results = engine.call()
    start = Start(time.perf_counter() - began, grown_bytes())
    if "traces" in first:
        second = engine.facts()
        start.seconds += import_seconds
        start.is_native = second["traces"] == first["traces"] > 0 and second["uncompiled_calls"] == 0
    engine.check_fairness()
    return engine, start, [tensor.detach().clone() for tensor in agreement.tensors_in(results)]


def _describe(error: Exception) -> str:
    first_line = next(iter(str(error).strip().splitlines()), "")
    return first_line if isinstance(error, CannotRun) else f"{type(error).__name__}: {first_line:.200}"


def _race(result: Result, engines: dict[str, Engine], rounds: int) -> None:
    for name, (seconds, spread) in timing.race(engines, rounds).items():
        result.engines[name].seconds, result.engines[name].spread = seconds, spread
    for name, engine in engines.items():
        result.engines[name].facts = engine.facts()
        result.engines[name].peak_bytes = resources.peak_tensor_bytes(engine)
    result.floor = resources.measure_floor(engines[records.EAGER], result.workload.threads)


def measure(workload: Workload, names: list[str], rounds: int, import_seconds: float) -> Result:
    """Only the first engine starts in a fresh process, so only its start is kept: as warm, until the session says."""
    torch.set_num_threads(workload.threads)
    result = Result(workload)
    engines, outputs = {}, {}
    for name in names:
        # Each engine has a program of its own, since a program may have state.
        program = _spec.build(workload.spec, **workload.keywords)
        with torch.set_grad_enabled(workload.gradients):
            try:
                engines[name], start, outputs[name] = _start(name, program, import_seconds)
                result.engines[name] = Measurement(warm=start if name == names[0] else None)
            except Exception as error:
                result.engines[name] = Measurement(failure=_describe(error))
    if records.EAGER in engines:
        for name, tensors in outputs.items():
            measurement = result.engines[name]
            measurement.difference, measurement.agrees = agreement.compare(tensors, outputs[records.EAGER])
        if rounds > 0:
            with torch.set_grad_enabled(workload.gradients):
                _race(result, engines, rounds)
    return result


def main(import_seconds: float) -> None:
    job: dict[str, Any] = json.loads(sys.argv[1])
    try:
        result = measure(Workload(**job["workload"]), job["engines"], job["rounds"], import_seconds)
    except _spec.SpecError as error:
        sys.exit(str(error))
    pathlib.Path(job["answer"]).write_text(json.dumps(dataclasses.asdict(result)))
