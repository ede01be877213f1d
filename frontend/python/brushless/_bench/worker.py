"""One fresh process: starts some engines on one workload, and races them if asked."""

from __future__ import annotations

import dataclasses
import json
import pathlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import brushless
from brushless import _spec
from brushless._bench import agreement, records, resources, timing
from brushless._bench.engines import ENGINES, CannotRun, Engine
from brushless._bench.llama_cpp_peer import LlamaCpp
from brushless._bench.records import Job, Measurement, Result, Start, Workload
from brushless._bench.runtimes import RUNTIMES

_EXPORTERS: dict[str, Callable[..., Engine]] = {**RUNTIMES, records.LLAMA_CPP: LlamaCpp}


def _build(name: str, workload: Workload) -> _spec.Program:
    """Each engine has a program of its own, since a program may have state."""
    program = _spec.build(workload.spec, workload.inputs, **workload.keywords)
    model: Any = program.target
    if workload.bits is not None and name not in _EXPORTERS:
        model.bfloat16() if workload.bits == 16 else brushless.quantize(model, workload.bits)
    return program


def _start(
    name: str, program: _spec.Program, job: Job, import_seconds: float
) -> tuple[Engine, Start, list[torch.Tensor]]:
    torch.manual_seed(0)  # For dropout.
    grown_bytes = resources.watch_resident_memory()
    began = time.perf_counter()
    engine = (
        _EXPORTERS[name](program, pathlib.Path(job.exports, name), job.workload.bits)
        if name in _EXPORTERS
        else ENGINES[name](program)
    )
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


def _draws(eager: Engine, workload: Workload) -> bool:
    """torch.compile draws other random numbers than eager, so its results cannot then be checked."""
    before = torch.get_rng_state()
    with torch.set_grad_enabled(workload.gradients):
        eager.call()
    return not torch.equal(before, torch.get_rng_state())


def _describe(error: Exception) -> str:
    first_line = next(iter(str(error).strip().splitlines()), "")
    return first_line if isinstance(error, CannotRun) else f"{type(error).__name__}: {first_line:.200}"


def _race(result: Result, engines: dict[str, Engine], job: Job) -> None:
    timing.race(engines, result.engines, job.rounds, job.seconds)
    for name, engine in engines.items():
        result.engines[name].facts = engine.facts()
        result.engines[name].peak_bytes = resources.peak_tensor_bytes(engine)
    result.floor = resources.measure_floor(engines[records.EAGER], result.workload.threads)


def measure(job: Job, import_seconds: float) -> Result:
    """Only the first engine starts in a fresh process, so only its start is kept: as warm, until the session says."""
    workload, names = job.workload, job.engines
    torch.set_num_threads(workload.threads)
    result = Result(workload)
    engines, outputs = {}, {}
    for name in names:
        program = _build(name, workload)
        with torch.set_grad_enabled(workload.gradients):
            try:
                engines[name], start, outputs[name] = _start(name, program, job, import_seconds)
                result.engines[name] = Measurement(warm=start if name == names[0] else None)
            except Exception as error:
                result.engines[name] = Measurement(failure=_describe(error))
    if records.EAGER in engines:
        for name, tensors in outputs.items():
            if name == records.TORCH_COMPILE and _draws(engines[records.EAGER], workload):
                continue
            measurement = result.engines[name]
            tolerance = records.TOLERANCES_BY_BITS[workload.bits][name in _EXPORTERS] if workload.bits else None
            measurement.difference, measurement.agrees = agreement.compare(tensors, outputs[records.EAGER], tolerance)
        if job.rounds > 0:
            with torch.set_grad_enabled(workload.gradients):
                _race(result, engines, job)
    return result


def main(import_seconds: float) -> None:
    fields: dict[str, Any] = json.loads(sys.argv[1])
    try:
        result = measure(Job(Workload(**fields.pop("workload")), **fields), import_seconds)
    except _spec.SpecError as error:
        sys.exit(str(error))
    pathlib.Path(sys.argv[2]).write_text(json.dumps(dataclasses.asdict(result)))
