"""What is asked of the harness, and what it answers. All of it goes to JSON and back."""

from __future__ import annotations

import dataclasses
from typing import Any

EAGER = "eager"
TORCH_COMPILE = "torch.compile"
TORCH_COMPILE_FROZEN = "torch.compile-frozen"
ONNX_RUNTIME = "onnxruntime"
BRUSHLESS = "brushless"
BRUSHLESS_FROZEN = "brushless-frozen"
BRUSHLESS_DYNAMIC = "brushless-dynamic"
BRUSHLESS_EXPORTED = "brushless-exported"

# The largest difference from eager that still agrees, as a share of each result's largest element.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    spec: str
    threads: int
    gradients: bool = False
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)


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
    seconds: float | None = None
    spread: float | None = None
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

    def speedup(self, engine: str, *peers: str, kind: str = "steady") -> float | None:
        """Against the best of the peers that ran."""
        own = self.seconds(engine, kind)
        others = [seconds for peer in peers if (seconds := self.seconds(peer, kind)) is not None]
        return min(others) / own if own and others else None
