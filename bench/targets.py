"""The speed that brushless promises, and whether a run kept each promise.

A target is judged when the run held its workload and its peers. A figure that is then missing is a miss.
"""

import dataclasses
import statistics

from brushless._bench import records
from brushless._bench.records import BRUSHLESS, EAGER, TORCH_COMPILE
from sections import DEPTHS, MAIN, MODULES

# Against the better of eager and torch.compile.
SPEEDUPS = {
    "add_one": 1.5,
    "policy_mlp": 4,
    "bias_gelu": 1.5,
    "norm_softmax": 1.3,
    "lstm_cell": 3,
    "minilm": 2,
    "distilgpt2": 1.3,
    "resnet18": 1.6,
    "policy_mlp_step": 3,
    "minilm_step": 1.3,
}
# The least that any main workload promises.
OTHER_SPEEDUP = 1.3
MEAN_SPEEDUP = 2
FROZEN_SPEEDUP = 1.15
START_SPEEDUP = 20
MEAN_COLD_SPEEDUP = 30
GENERATION_SPEEDUP = 1.3
SYMBOLIC_SLOWDOWN = 1.15
C_CALL_SLOWDOWN = 3
EXPORTED_SLOWDOWN = 1.1
EXPORTED_CODE_KILOBYTES = 300


@dataclasses.dataclass(frozen=True)
class Verdict:
    name: str
    measured: float | None
    bound: float
    is_ceiling: bool = False
    unit: str = "×"

    @property
    def passes(self):
        if self.measured is None:
            return False
        return self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound

    def cells(self):
        wanted = f"{'≤' if self.is_ceiling else '≥'} {self.bound:g}{self.unit}"
        measured = "no figure" if self.measured is None else f"{self.measured:.{2 if self.measured < 10 else 1}f}"
        return [
            self.name,
            wanted,
            measured + self.unit * (self.measured is not None),
            "pass" if self.passes else "MISS",
        ]


def ratio(numerator, denominator):
    return numerator / denominator if numerator is not None and denominator else None


def _with(results, *engines):
    return [result for result in results if all(engine in result.engines for engine in engines)]


def _against(result, engine, *peers):
    """A peer that failed to run, or that disagrees with eager, must not make the target easier."""
    times = [result.engines[peer].seconds for peer in peers]
    return ratio(min(times), result.seconds(engine)) if all(times) else None


def _steady(results):
    for result in _with(results, TORCH_COMPILE, EAGER):
        name = result.workload.name
        speedup = _against(result, BRUSHLESS, EAGER, TORCH_COMPILE)
        yield Verdict(f"steady state: {name}", speedup, SPEEDUPS.get(name, OTHER_SPEEDUP))


def _starts(results, kind):
    for result in _with(results, TORCH_COMPILE):
        start = getattr(result.engines[BRUSHLESS], kind)
        if start is not None or result.engines[BRUSHLESS].failure:
            speedup = result.speedup(BRUSHLESS, TORCH_COMPILE, kind=kind) if start and start.is_native else None
            yield Verdict(f"{kind} start: {result.workload.name}", speedup, START_SPEEDUP)


def _with_mean(verdicts, title, bound):
    verdicts = list(verdicts)
    yield from verdicts
    if len(verdicts) == len(MAIN):
        figures = [verdict.measured for verdict in verdicts]
        yield Verdict(f"{title}: geometric mean", statistics.geometric_mean(figures) if all(figures) else None, bound)


def _memory(results):
    for result in _with(results, EAGER):
        share = ratio(result.engines[BRUSHLESS].peak_bytes, result.engines[EAGER].peak_bytes)
        yield Verdict(f"peak tensor memory against eager: {result.workload.name}", share, 1, is_ceiling=True)


def _frozen(results):
    peers = (records.TORCH_COMPILE_FROZEN, records.ONNX_RUNTIME)
    for result in _with(results, *peers):
        if result.workload.name in MODULES:
            speedup = _against(result, records.BRUSHLESS_FROZEN, *peers)
            yield Verdict(f"freeze=True: {result.workload.name}", speedup, FROZEN_SPEEDUP)


def _against_eager(results, title, bound=1):
    for result in results:
        yield Verdict(f"{title} against eager: {result.workload.name}", result.speedup(BRUSHLESS, EAGER), bound)


def _slowdown(results, title, engine, bound):
    for result in results:
        yield Verdict(f"{title}: {result.workload.name}", result.speedup(BRUSHLESS, engine), bound, is_ceiling=True)


def _code_size(results):
    for result in results:
        kilobytes = ratio(result.engines[records.BRUSHLESS_EXPORTED].facts.get("code_bytes"), 1000)
        yield Verdict(f"exported code: {result.workload.name}", kilobytes, EXPORTED_CODE_KILOBYTES, True, " kB")


def _depth(results):
    if len(results) == len(DEPTHS):
        shallow, deep = (result.seconds(BRUSHLESS, "cold") for result in results)
        yield Verdict("cold start at ten times the layers", ratio(deep, shallow), DEPTHS[1] / DEPTHS[0], True)


def _c_call(figures):
    if figures:
        slowdown = ratio(figures.get("jit_ns"), figures.get("closure_ns"))
        yield Verdict("time of a C call against a bare closure", slowdown, C_CALL_SLOWDOWN, is_ceiling=True)


def judge(report):
    def section(name):
        return report.results.get(name, [])

    return [
        *_with_mean(_steady(section("main")), "steady state", MEAN_SPEEDUP),
        *_frozen(section("main")),
        *_with_mean(_starts(section("main"), "cold"), "cold start", MEAN_COLD_SPEEDUP),
        *_starts(section("main"), "warm"),
        *_memory(section("main")),
        *_against_eager(section("generation"), "tokens a second", GENERATION_SPEEDUP),
        *_slowdown(section("symbolic"), "time with symbolic sizes", records.BRUSHLESS_DYNAMIC, SYMBOLIC_SLOWDOWN),
        *_c_call(report.c_call),
        *_slowdown(section("exported"), "exported time against the JIT", records.BRUSHLESS_EXPORTED, EXPORTED_SLOWDOWN),
        *_code_size(section("exported")),
        *_against_eager(section("gradients"), "gradients on"),
        *_steady(section("training")),
        *_starts(section("training"), "cold"),
        *_memory(section("training")),
        *_steady(section("others")),
        *_against_eager(section("large"), "ten times the batch"),
        *_against_eager(section("threads"), "one thread"),
        *_depth(section("depth")),
    ]
