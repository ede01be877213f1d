"""What is asked of the harness, and what it answers. All of it goes to JSON and back."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from brushless._bench import ratios

EAGER = "eager"
TORCH_COMPILE = "torch.compile"
TORCH_COMPILE_FROZEN = "torch.compile-frozen"
ONNX_RUNTIME = "onnxruntime"
OPENVINO = "openvino"
LLAMA_CPP = "llama.cpp"
CTRANSLATE2 = "ctranslate2"
BRUSHLESS = "brushless"
BRUSHLESS_FROZEN = "brushless-frozen"
BRUSHLESS_DYNAMIC = "brushless-dynamic"
BRUSHLESS_EXPORTED = "brushless-exported"

# These run a model that was exported from torch.
RUNTIMES = (ONNX_RUNTIME, OPENVINO)
PEERS = (TORCH_COMPILE, TORCH_COMPILE_FROZEN, *RUNTIMES)
# llama.cpp runs only one kind of model.
RIVALS = (EAGER, *PEERS, LLAMA_CPP)
# CTranslate2 is shown beside the others, and no speed-up is against it.
ENGINES = (*RIVALS, CTRANSLATE2, BRUSHLESS, BRUSHLESS_FROZEN, BRUSHLESS_DYNAMIC, BRUSHLESS_EXPORTED)

# The largest difference from eager that still agrees, as a share of each result's largest element.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
# The same by a workload's bits: for brushless, and for a peer, which rounds the float weights in its own way.
TOLERANCES_BY_BITS = {16: (5e-2, 0.1), 8: (5e-2, 0.15), 4: (5e-2, 0.7)}


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    spec: str
    threads: int
    gradients: bool = False
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Each engine converts the float32 model in its own way: to 8 or 4 bits, or with 16 to bfloat16.
    bits: int | None = None
    # The arguments, as the command line describes them.
    inputs: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Job:
    """What one process is to do."""

    workload: Workload
    engines: Sequence[str]
    # The race's most rounds, with 0 for no race, and its time for each engine.
    rounds: int
    seconds: float
    # The folder of this workload's exported models.
    exports: str


@dataclasses.dataclass
class Start:
    """An engine's import and its first two calls."""

    seconds: float
    grown_bytes: int
    # For brushless: whether the second call ran compiled code and recorded nothing.
    is_native: bool | None = None


@dataclasses.dataclass
class Measurement:
    """One engine on one workload. None means that it was not measured."""

    failure: str | None = None
    difference: float | None = None
    agrees: bool | None = None
    cold: Start | None = None
    warm: Start | None = None
    # A call's time in each turn, their median, and their interquartile range as a share of it.
    turns: list[float] = dataclasses.field(default_factory=list)
    seconds: float | None = None
    spread: float | None = None
    # The 99th percentile of single calls.
    tail_seconds: float | None = None
    # The processor time of all threads: in a call, and from a turn's last call until they sleep.
    cpu_seconds: float | None = None
    spin_seconds: float | None = None
    peak_bytes: int | None = None
    facts: dict[str, int] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Measurement:
        starts: dict[str, Any] = {kind: fields[kind] and Start(**fields[kind]) for kind in ("cold", "warm")}
        return cls(**fields | starts)


@dataclasses.dataclass(frozen=True)
class Floor:
    """The least time that the machine's measured limits allow for a call."""

    flops: int
    bytes: int
    flops_per_second: float
    bytes_per_second: float

    @property
    def seconds(self) -> float:
        return max(self.flops / self.flops_per_second, self.bytes / self.bytes_per_second)

    @property
    def limit(self) -> str:
        return "FMA" if self.flops / self.flops_per_second == self.seconds else "bandwidth"


@dataclasses.dataclass
class Result:
    workload: Workload
    engines: dict[str, Measurement] = dataclasses.field(default_factory=dict)
    floor: Floor | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Result:
        engines = {name: Measurement.from_json(value) for name, value in fields["engines"].items()}
        return cls(Workload(**fields["workload"]), engines, fields["floor"] and Floor(**fields["floor"]))

    def seconds(self, engine: str, kind: str = "steady") -> float | None:
        """A steady, cold or warm time. An engine that disagrees with eager has none."""
        found = self.engines.get(engine)
        if found is None or found.agrees is False:
            return None
        if kind == "steady":
            return found.seconds
        start: Start | None = getattr(found, kind)
        return None if start is None else start.seconds

    def fastest_peer(self, among: Sequence[str] = RIVALS) -> str | None:
        times = {peer: seconds for peer in among if (seconds := self.seconds(peer))}
        return min(times, key=times.__getitem__, default=None)

    def speedup(self, engine: str, among: Sequence[str] = RIVALS) -> ratios.Ratio | None:
        """In the steady state, against the fastest of these that ran."""
        peer = self.fastest_peer(among)
        if peer is None or not self.seconds(engine) or not self.engines[engine].turns:
            return None
        return ratios.of_turns(self.engines[peer].turns, self.engines[engine].turns)

    def start_speedup(self, kind: str) -> float | None:
        """Against torch.compile. A start is timed once, so its noise is unknown."""
        ours, theirs = self.seconds(BRUSHLESS, kind), self.seconds(TORCH_COMPILE, kind)
        return theirs / ours if ours and theirs else None
