"""The speed that brushless promises, and whether a run kept each promise.

A target is judged when the run held its workload and its peers. A figure that is then missing is a miss.
"""

import dataclasses

from brushless._bench import ratios, records, tables
from brushless._bench.ratios import Ratio
from brushless._bench.records import BRUSHLESS, BRUSHLESS_FROZEN, EAGER, RUNTIMES, TORCH_COMPILE
from sections import DEPTHS, ENCODERS, MAIN, MODELS

# Against the better of ONNX Runtime and OpenVINO.
MODEL_SPEEDUP = 1.05
MEAN_MODEL_SPEEDUPS = {BRUSHLESS: 1.15, BRUSHLESS_FROZEN: 1.25}
RECURRENT_SPEEDUP = 1.3
# Against llama.cpp and ONNX Runtime, at the same bits.
PROMPT_SPEEDUP = 1.7
DECODE_SPEEDUP = 1.2
SHORT_CONTEXT_SPEEDUP = 1.15
LONG_CONTEXT_SPEEDUP = 1.5
ENCODER_SPEEDUP = 1.1
MEAN_ENCODER_SPEEDUP = 1.25
DECODE_READ_PERCENT = 80
QUANTIZED_COLD_SECONDS = 2
# Against eager in float32.
REQUEST_SPEEDUPS = {"whisper_tiny": 2.5, "t5_small": 2.5, "sentence_transformer": 1.8}
FINETUNING_SPEEDUPS = {"bert_step": 1.55, "resnet_step": 1.9, "lora_step": 1.6}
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
# Against torch.compile.
START_SPEEDUPS = {"cold": 40, "warm": 20}
GENERATION_SPEEDUP = 1.3
SYMBOLIC_SLOWDOWN = 1.15
C_CALL_SLOWDOWN = 3
EXPORTED_SLOWDOWN = 1.1
EXPORTED_CODE_KILOBYTES = 300


@dataclasses.dataclass(frozen=True)
class Verdict:
    title: str
    workload: str
    figure: Ratio | float | None
    bound: float
    is_ceiling: bool = False
    unit: str = "×"

    @property
    def name(self):
        return f"{self.title}: {self.workload}"

    @property
    def measured(self):
        """None if there is no figure, or none that its noise can carry."""
        if isinstance(self.figure, Ratio):
            return None if self.figure.is_too_noisy else self.figure.value
        return self.figure

    @property
    def passes(self):
        if self.measured is None:
            return False
        if isinstance(self.figure, Ratio) and self.figure.may_be_one and not self.is_ceiling:
            return False
        return self.measured <= self.bound if self.is_ceiling else self.measured >= self.bound

    @property
    def wanted(self):
        return f"{'≤' if self.is_ceiling else '≥'} {self.bound:g}{self.unit}"

    @property
    def found(self):
        if self.figure is None:
            return "no figure"
        return str(self.figure) if isinstance(self.figure, Ratio) else f"{self.figure:.3g}{self.unit}"

    def to_json(self):
        fields = ("name", "measured", "bound", "is_ceiling", "unit", "passes")
        return {field: getattr(self, field) for field in fields}


def table(verdicts):
    rows = [[one.name, one.wanted, one.found, "pass" if one.passes else "MISS"] for one in verdicts]
    return tables.table(["target", "wanted", "measured", "verdict"], rows)


def _quotient(numerator, denominator):
    return numerator / denominator if numerator is not None and denominator else None


def _with(results, *engines):
    return [result for result in results if all(engine in result.engines for engine in engines)]


def _against(result, engine, peers):
    """A peer that failed to run, or that disagrees with eager, must not make the target easier."""
    return result.speedup(engine, peers) if all(map(result.seconds, peers)) else None


def _with_mean(verdicts, count, bound):
    yield from verdicts
    if len(verdicts) == count:
        figures = [verdict.figure for verdict in verdicts]
        yield Verdict(
            verdicts[0].title, "geometric mean", ratios.geometric_mean(figures) if all(figures) else None, bound
        )


def _models(results):
    for engine, mean in MEAN_MODEL_SPEEDUPS.items():
        title = f"{engine} against the faster runtime"
        verdicts = [
            Verdict(title, result.workload.name, _against(result, engine, RUNTIMES), MODEL_SPEEDUP)
            for result in _with(results, *RUNTIMES)
        ]
        yield from _with_mean(verdicts, len(MODELS), mean)


def _recurrent(results):
    for result in _with(results, *RUNTIMES):
        speedup = _against(result, BRUSHLESS, RUNTIMES)
        yield Verdict("speed-up against the faster runtime", result.workload.name, speedup, RECURRENT_SPEEDUP)


def _against_peer(results, peer, bound):
    return [
        Verdict(f"speed-up against {peer}", result.workload.name, _against(result, BRUSHLESS, [peer]), bound)
        for result in _with(results, peer)
    ]


def _prompt(results):
    yield from _against_peer(results, records.LLAMA_CPP, PROMPT_SPEEDUP)
    for result in results:
        if start := result.engines[BRUSHLESS].cold:
            seconds = start.seconds if start.is_native else None
            yield Verdict("cold start", result.workload.name, seconds, QUANTIZED_COLD_SECONDS, True, " s")


def _decode(results):
    yield from _against_peer(results, records.LLAMA_CPP, DECODE_SPEEDUP)
    for result in results:
        percent = _quotient(result.floor and 100 * result.floor.seconds, result.seconds(BRUSHLESS))
        yield Verdict("share of the machine's read rate", result.workload.name, percent, DECODE_READ_PERCENT, unit="%")


def _encoders(results):
    return _with_mean(
        _against_peer(results, records.ONNX_RUNTIME, ENCODER_SPEEDUP), len(ENCODERS), MEAN_ENCODER_SPEEDUP
    )


def _requests(results):
    for result in results:
        bound = REQUEST_SPEEDUPS[result.workload.spec.rpartition(":")[2]]
        yield from _against_eager([result], "in float32", bound)


def _finetuning(results):
    for result in results:
        yield from _against_eager([result], "for a step", FINETUNING_SPEEDUPS[result.workload.name])
    yield from _against_peer(results, TORCH_COMPILE, OTHER_SPEEDUP)
    yield from _memory(results)


def _steady(results):
    peers = (EAGER, TORCH_COMPILE)
    for result in _with(results, *peers):
        name = result.workload.name
        speedup = _against(result, BRUSHLESS, peers)
        yield Verdict("speed-up against eager and torch.compile", name, speedup, SPEEDUPS.get(name, OTHER_SPEEDUP))


def _starts(results, kind):
    for result in _with(results, TORCH_COMPILE):
        start = getattr(result.engines[BRUSHLESS], kind)
        if start is not None or result.engines[BRUSHLESS].failure:
            speedup = result.start_speedup(kind) if start and start.is_native else None
            yield Verdict(f"{kind} start against torch.compile", result.workload.name, speedup, START_SPEEDUPS[kind])


def _memory(results):
    for result in _with(results, EAGER):
        share = _quotient(result.engines[BRUSHLESS].peak_bytes, result.engines[EAGER].peak_bytes)
        yield Verdict("peak tensor memory against eager", result.workload.name, share, 1, is_ceiling=True)


def _against_eager(results, title, bound=1):
    for result in results:
        yield Verdict(
            f"speed-up against eager {title}", result.workload.name, result.speedup(BRUSHLESS, [EAGER]), bound
        )


def _slowdown(results, title, engine, bound):
    for result in results:
        yield Verdict(title, result.workload.name, result.speedup(BRUSHLESS, [engine]), bound, is_ceiling=True)


def _exported(results):
    yield from _slowdown(results, "exported time against the JIT", records.BRUSHLESS_EXPORTED, EXPORTED_SLOWDOWN)
    for result in results:
        kilobytes = _quotient(result.engines[records.BRUSHLESS_EXPORTED].facts.get("code_bytes"), 1000)
        yield Verdict("exported code", result.workload.name, kilobytes, EXPORTED_CODE_KILOBYTES, True, " kB")


def _depth(results):
    if len(results) == len(DEPTHS):
        shallow, deep = (result.seconds(BRUSHLESS, "cold") for result in results)
        title = "growth of the cold start at ten times the layers"
        yield Verdict(title, "minilm", _quotient(deep, shallow), DEPTHS[1] / DEPTHS[0], is_ceiling=True)


def _c_call(figures):
    if figures:
        slowdown = _quotient(figures.get("jit_ns"), figures.get("closure_ns"))
        yield Verdict("time of a C call against a bare libffi closure", "add_one", slowdown, C_CALL_SLOWDOWN, True)


_JUDGES = {
    "models": _models,
    "prompt": _prompt,
    "decode": _decode,
    "encoders": _encoders,
    "short_context": lambda results: _against_peer(results, records.LLAMA_CPP, SHORT_CONTEXT_SPEEDUP),
    "long_context": lambda results: _against_peer(results, records.LLAMA_CPP, LONG_CONTEXT_SPEEDUP),
    "requests": _requests,
    "recurrent": _recurrent,
    "main": lambda results: [*_with_mean(list(_steady(results)), len(MAIN), MEAN_SPEEDUP), *_memory(results)],
    "starts": lambda results: [*_starts(results, "cold"), *_starts(results, "warm")],
    "generation": lambda results: _against_eager(results, "in generate()", GENERATION_SPEEDUP),
    "symbolic": lambda results: _slowdown(
        results, "time with symbolic sizes against fixed ones", records.BRUSHLESS_DYNAMIC, SYMBOLIC_SLOWDOWN
    ),
    "c": _c_call,
    "exported": _exported,
    "gradients": lambda results: _against_eager(results, "with gradients on"),
    "training": lambda results: [*_steady(results), *_starts(results, "cold"), *_memory(results)],
    "finetuning": _finetuning,
    "others": _steady,
    "large": lambda results: _against_eager(results, "at ten times the batch"),
    "threads": lambda results: _against_eager(results, "on one thread"),
    "depth": _depth,
}


def judge(report, section):
    return list(_JUDGES[section](report.c_call if section == "c" else report.results.get(section, [])))
