"""Repeats a torch call's random draws on a generator of its own. See torch/run/random.h."""

from typing import Any

import torch

_C: Any = torch._C
_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU)


class Redrawing:
    """Calls the function as if the default generator were in this state, and leaves that generator alone."""

    def __init__(self, function: Any, state: torch.Tensor) -> None:
        self.function = function
        self.generator = torch.Generator().set_state(state)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._as_mode(self.function, args, kwargs)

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
