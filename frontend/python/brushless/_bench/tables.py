"""Results as Markdown tables, padded so that they also read well in a terminal."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from brushless._bench import ratios
from brushless._bench.records import (
    BRUSHLESS,
    BRUSHLESS_FROZEN,
    EAGER,
    ENGINES,
    TORCH_COMPILE,
    Measurement,
    Result,
    Start,
)
from brushless._text import ABSENT, duration, size


def figure(ratio: ratios.Ratio | float | None) -> str:
    """A bare number is a ratio whose noise is unknown, and gets two digits."""
    if ratio is None:
        return ABSENT
    return str(ratio) if isinstance(ratio, ratios.Ratio) else f"about {float(f'{ratio:.2g}'):g}×"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Names, then columns of figures. A column with no figure is left out, as is such a table."""
    columns = [column for column in zip(header, *rows, strict=True) if set(column[1:]) != {ABSENT}]
    if len(columns) < 2:
        return ""
    padded = []
    for index, column in enumerate(columns):
        width = max(3, *map(len, column))
        cells = [cell.rjust(width) if index else cell.ljust(width) for cell in column]
        padded.append([cells[0], "-" * (width - 1) + (":" if index else "-"), *cells[1:]])
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))


def _steady_cell(measurement: Measurement) -> str:
    if measurement.seconds is None:
        return "cannot run" if measurement.failure else ABSENT
    return duration(measurement.seconds) + (" WRONG" if measurement.agrees is False else "")


def _start_cell(start: Start | None) -> str:
    if start is None:
        return ABSENT
    return duration(start.seconds) + (" (not native)" if start.is_native is False else "")


def _of(result: Result, engine: str) -> Measurement:
    return result.engines.get(engine, Measurement())


def steady(results: Sequence[Result]) -> str:
    rows = [
        [
            result.workload.name,
            *(_steady_cell(_of(result, engine)) for engine in ENGINES),
            *(figure(result.speedup(engine)) for engine in (BRUSHLESS, BRUSHLESS_FROZEN)),
        ]
        for result in results
    ]
    return table(["workload", *ENGINES, "speed-up", "frozen"], rows)


def durations(results: Sequence[Result], *fields: str) -> str:
    """These times of each engine's measurement, with a slash between them."""

    def cell(measurement: Measurement) -> str:
        found = [getattr(measurement, field) for field in fields]
        return ABSENT if None in found else " / ".join(map(duration, found))

    rows = [[result.workload.name, *(cell(_of(result, engine)) for engine in ENGINES)] for result in results]
    return table(["workload", *ENGINES], rows)


def starts(results: Sequence[Result]) -> str:
    header = ["workload"]
    rows = [[result.workload.name] for result in results]
    for kind in ("cold", "warm"):
        header += [f"{EAGER}, {kind}", f"{TORCH_COMPILE}, {kind}", f"{BRUSHLESS}, {kind}", "speed-up"]
        for row, result in zip(rows, results, strict=True):
            row += [_start_cell(getattr(_of(result, engine), kind)) for engine in (EAGER, TORCH_COMPILE, BRUSHLESS)]
            row.append(figure(result.start_speedup(kind)))
    return table(header, rows)


def memory(results: Sequence[Result]) -> str:
    engines = (EAGER, TORCH_COMPILE, BRUSHLESS)
    header = ["workload", *(f"{engine}, {kind}" for kind in ("tensors", "process") for engine in engines)]
    rows = []
    for result in results:
        found = [_of(result, engine) for engine in engines]
        tensors = [size(measurement.peak_bytes) for measurement in found]
        process = [size(measurement.cold.grown_bytes if measurement.cold else None) for measurement in found]
        rows.append([result.workload.name, *tensors, *process])
    return table(header, rows)


def limits(results: Sequence[Result], engines: Sequence[str] = ENGINES) -> str:
    rows = []
    # A busy machine only ever slows the probe, so its best rate is the truest.
    peak = max((result.floor.flops_per_second for result in results if result.floor), default=0)
    for result in results:
        if floor := result.floor and dataclasses.replace(result.floor, flops_per_second=peak):
            is_arithmetic = floor.limit == "FMA"
            rate = floor.flops_per_second if is_arithmetic else floor.bytes_per_second
            limit = f"{floor.limit}, {rate / 1e9:.0f} {'GFLOP/s' if is_arithmetic else 'GB/s'}"
            shares = [f"{floor.seconds / own:.0%}" if (own := result.seconds(name)) else ABSENT for name in engines]
            rows.append([result.workload.name, limit, *shares])
    return table(["workload", "limit", *engines], rows) if rows else ""


def agreement(results: Sequence[Result]) -> str:
    counters = ("traces", "graph_breaks", "host_ops", "kernels", "uncompiled_calls")
    rows = []
    for result in results:
        differences = [_of(result, engine).difference for engine in ENGINES[1:]]
        cells = [ABSENT if value is None else f"{value:.0e}" if value else "0" for value in differences]
        facts = _of(result, BRUSHLESS).facts
        rows.append([result.workload.name, *cells, *(str(facts.get(counter, ABSENT)) for counter in counters)])
    return table(["workload", *ENGINES[1:], *(counter.replace("_", " ") for counter in counters)], rows)


def failures(results: Sequence[Result]) -> str:
    """One line for each reason why an engine did not run."""
    workloads: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for engine, measurement in result.engines.items():
            if measurement.failure:
                workloads.setdefault((engine, measurement.failure), []).append(result.workload.name)
    return "\n".join(
        f"- {engine} cannot run {', '.join(names)}: {reason}" for (engine, reason), names in workloads.items()
    )


def details(results: Sequence[Result]) -> dict[str, str]:
    """Every table that has figures, by title."""
    found = {
        "Steady state": steady(results),
        "Tail latency: the 99th percentile": durations(results, "tail_seconds"),
        "Processor time: in a call / spinning after the last": durations(results, "cpu_seconds", "spin_seconds"),
        "The first two calls": starts(results),
        "Peak memory": memory(results),
        "Share of the machine's limit": limits(results),
        "Difference from eager, and what brushless compiled": agreement(results),
    }
    return {title: text for title, text in found.items() if text}
