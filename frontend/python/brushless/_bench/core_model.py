"""A model of how a compiled call would scale on more cores than there are. See runtime/core_model.h."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from brushless import _native


@dataclasses.dataclass(frozen=True)
class ModelledStep:
    name: str
    loops: str
    seconds_on_one: float
    seconds_on_many: float


@dataclasses.dataclass(frozen=True)
class Scaling:
    """The steps of one call. Time outside its plans is left out."""

    core_count: int
    steps: tuple[ModelledStep, ...]

    @property
    def seconds_on_one(self) -> float:
        return sum(step.seconds_on_one for step in self.steps)

    @property
    def seconds_on_many(self) -> float:
        return sum(step.seconds_on_many for step in self.steps)

    @property
    def efficiency(self) -> float:
        return self.seconds_on_one / (self.core_count * self.seconds_on_many)

    def losses(self) -> list[tuple[str, float]]:
        """Each kind of step with the share of the call that it takes beyond perfect scaling, worst first."""
        lost: dict[str, float] = {}
        for step in self.steps:
            kind = f"{step.name} {step.loops}"
            lost[kind] = lost.get(kind, 0) + step.seconds_on_many - step.seconds_on_one / self.core_count
        return sorted(((kind, each / self.seconds_on_many) for kind, each in lost.items()), key=lambda row: -row[1])


def _time_steps(call: Callable[[], object], core_count: int) -> list[tuple[str, str, float]]:
    return [
        (name, loops, seconds)
        for notes, runs in _native.time_plans(call, core_count).values()
        for run in runs
        for (name, loops, *_), seconds in zip(notes, memoryview(run).cast("d"), strict=True)
    ]


def _quickest_steps(call: Callable[[], object], core_count: int, repeats: int) -> list[tuple[str, str, float]]:
    _native.reset()
    _native.time_plans(call, core_count)
    return [min(step) for step in zip(*(_time_steps(call, core_count) for _ in range(repeats)), strict=True)]


def model_cores(call: Callable[[], object], core_count: int, repeats: int = 5) -> Scaling:
    """Forgets all compiled code, in order to compile `call` for one core and then for many.

    From its second call on, it must run the same plans each time. Each step counts with its quickest repeat.
    """
    on_one, on_many = (_quickest_steps(call, count, repeats) for count in (1, core_count))
    if not on_one:
        raise ValueError("the call runs no native code, so there is nothing to model")
    steps = (
        ModelledStep(name, loops, one, many) for (name, loops, one), (*_, many) in zip(on_one, on_many, strict=True)
    )
    return Scaling(core_count, tuple(steps))
