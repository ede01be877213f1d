"""Runs a scenario twice, in eager and compiled, and compares all that it has seen."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch

import brushless
from brushless._self_test import Faults

# The first call records, the second may make something symbolic, and the last must be cached.
_CALLS = 3
_TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 4e-3}


class Inconclusive(Exception):
    """The compiler could not run, as when memory is short."""


class Skipped(Exception):
    """This build of torch lacks what the scenario is about, so no program can use it."""


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, tuple | list):
        yield len(value)
        for item in value:
            yield from _leaves(item)
    else:
        yield value


@dataclasses.dataclass
class _Seen:
    facts: dict[str, object]
    values: torch.Tensor | None = None


class Trial:
    """What a scenario is given. In the eager run, `compile` compiles nothing."""

    def __init__(self, compiles: bool) -> None:
        self.compiles = compiles
        self.seen: list[_Seen] = []
        self.compiled: list[Any] = []
        self.was_cached: dict[int, bool] = {}  # The last call of each.
        self.shortfalls: list[str] = []

    def note(self, *values: object) -> None:
        """Notes all that a program can learn of some values, and of the memory that they share."""
        storages: list[int] = []
        with torch._C.DisableTorchFunction():
            for leaf in _leaves(values):
                if not isinstance(leaf, torch.Tensor):
                    self.seen.append(_Seen({"value": leaf}))
                    continue
                facts: dict[str, object] = {"class": type(leaf).__name__, "dtype": leaf.dtype, "shape": leaf.shape}
                is_plain = type(leaf).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and leaf.is_cpu
                if is_plain:
                    storages.append(id(leaf.untyped_storage()))
                    facts |= {
                        "strides": (leaf.stride(), leaf.storage_offset()),
                        "aliasing": storages.index(storages[-1]),
                        "requires_grad": leaf.requires_grad,
                        "version": leaf.is_inference() or leaf._version,
                    }
                self.seen.append(_Seen(facts, leaf.detach().clone().as_subclass(torch.Tensor) if is_plain else None))

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """Each call of the result is noted, with its arguments and the thread's state. One that raises gives None."""
        target = brushless.compile(function, **options) if self.compiles else function
        self.compiled += [target] * self.compiles

        def call(*arguments: Any, raises: tuple[type[Exception], ...] = ()) -> Any:
            traces = self.compiles and brushless.stats(target).traces
            try:
                result = noted = target(*arguments)
            except raises as error:
                result, noted = None, str(error).partition("\n")[0]
            if not raises:
                self.was_cached[id(target)] = self.compiles and brushless.stats(target).traces == traces
            self.note(noted, arguments, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.rand(1))
            return result

        return call

    def run(self, function: Callable[..., Any], *shapes: tuple[int, ...], **options: Any) -> None:
        compiled = self.compile(function, **options)
        for _ in range(_CALLS):
            compiled(*map(torch.randn, shapes))

    def differentiate(self, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
        compiled = self.compile(function)
        for _ in range(_CALLS):
            leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
            result = compiled(*leaves)
            result.backward(torch.randn(result.shape))
            self.note([leaf.grad.contiguous().clone() for leaf in leaves if leaf.grad is not None])

    def require(self, holds: bool, shortfall: str) -> None:
        """For a sign that the compiled run has used its part."""
        self.shortfalls += [shortfall] * (not holds)


def _compare(ours: _Seen, eager: _Seen) -> None:
    for name, fact in eager.facts.items():
        if ours.facts.get(name) != fact:
            raise AssertionError(f"the {name} is {ours.facts.get(name)}, and in eager {fact}")
    if ours.values is not None and eager.values is not None:
        is_inexact = eager.values.is_floating_point() or eager.values.is_complex()
        tolerance = _TOLERANCES.get(eager.values.dtype, 2e-4) * is_inexact
        if not torch.allclose(ours.values, eager.values, tolerance, tolerance, equal_nan=True):
            raise AssertionError("the values are not eager's")


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    parts: tuple[str, ...]  # What is turned off if it fails.
    scenario: Callable[[Trial], None]
    may_split: bool = False

    def run(self, faults: Faults) -> None:
        """Raises if it fails. Agreeing with eager shows nothing of a part that was not used, so that fails too."""
        eager, ours = Trial(False), Trial(True)
        is_off = self.parts[0] in faults
        try:
            torch.manual_seed(0)
            self.scenario(eager)
        except Exception as error:
            # If torch cannot run it, the part cannot be tested. Once that is off, nothing more can be done.
            if is_off or isinstance(error, Skipped):
                return
            raise
        torch.manual_seed(0)
        self.scenario(ours)
        for pair in zip(ours.seen, eager.seen, strict=True):
            _compare(*pair)
        if not is_off:
            self._require_native(ours, faults)

    def _require_native(self, trial: Trial, faults: Faults) -> None:
        allowed = {"retrace", "split", "host call", "graph break"} if self.may_split else {"retrace"}
        # Any scenario may use an operator that is off.
        lacks_operators = any(name.startswith("operator ") for name in faults)
        for compiled in trial.compiled:
            report = brushless.explain(compiled)
            for finding in report.findings:
                if finding.reason == "the compiler failed":
                    raise Inconclusive(f"{finding.reason}: {finding.detail}")
                if finding.kind not in allowed and not (lacks_operators and "self-test" in finding.detail):
                    raise AssertionError(f"{finding.reason}: {finding.detail}".removesuffix(": "))
            trial.require(report.stats.kernels > 0 or lacks_operators, "nothing was compiled")
            trial.require(trial.was_cached.get(id(compiled), False), "no call was cached")
        if trial.shortfalls:
            raise AssertionError(trial.shortfalls[0])
