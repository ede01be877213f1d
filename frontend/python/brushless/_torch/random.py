"""Repeats a torch call's random draws on a generator of its own. See torch/run/random.h."""

import contextlib
from typing import Any

import torch

_C: Any = torch._C
_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU)


def _copy(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_copy, value))
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


class Redrawing:
    """Calls the function as if the default generator were in the state `before`, and leaves that generator alone."""

    def __init__(self, function: Any, before: torch.Tensor, after: torch.Tensor | None = None) -> None:
        self.function, self.before, self.after = function, before, after
        self.generator = torch.Generator()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.after is not None and not torch.equal(self._state_after_trial(args, kwargs), self.after):
            return self.function(*args, **kwargs)
        self.generator.set_state(self.before)
        return self._as_mode(self.function, args, kwargs)

    def state(self) -> torch.Tensor:
        return self.generator.get_state()

    def _state_after_trial(self, args: Any, kwargs: Any) -> torch.Tensor:
        self.generator.set_state(self.before)
        # If it fails, so does the call itself.
        with torch.no_grad(), contextlib.suppress(RuntimeError, IndexError, ValueError):
            self._as_mode(self.function, _copy(args), {name: _copy(value) for name, value in kwargs.items()})
        return self.state()

    def _as_mode(self, function: Any, args: Any, kwargs: Any) -> Any:
        _C._push_on_torch_dispatch_stack(self)
        try:
            return function(*args, **kwargs)
        finally:
            _C._pop_torch_dispatch_stack(None)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(argument.name == "generator" for argument in func._schema.arguments):
            return func(*args, **kwargs | {"generator": self.generator})
        if torch.Tag.nondeterministic_seeded in func.tags:
            # Its kernel draws through an operator that does take a generator.
            return self._as_mode(func.redispatch, (_CPU, *args), kwargs)
        return func(*args, **kwargs)


def sample_mask() -> tuple[Any, ...]:
    """For torch/run/masks.c: the address of the default generator, and those of two others, before and after a draw."""
    seed, chance = 0x123456789ABCDEF, 0.7
    generators: list[Any] = [torch.default_generator, *(torch.Generator().manual_seed(seed) for _ in range(2))]
    # A replay may be the first to ask.
    with _C._DisableTorchDispatch():
        for generator in generators[1:]:
            torch.empty(1, dtype=torch.uint8, device="cpu").random_(generator=generator)
        mask = torch.empty(2000, dtype=torch.bool, device="cpu").bernoulli_(chance, generator=generators[2])
    return *(generator._cdata for generator in generators), mask, chance, seed, generators
