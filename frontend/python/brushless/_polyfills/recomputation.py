"""Activation checkpointing. recorder/recomputation.c records `begin` and `end`."""

import inspect
import sys
from collections.abc import Generator
from typing import Any

import torch

from brushless._native import Compiled, unrecorded

_OPTIONS = ("use_reentrant", "preserve_rng_state", "determinism_check", "early_stop")
_RARE_OPTIONS = frozenset(("context_fn", "debug", "respect_saved_tensors_hooks"))
_GENERATOR = "_checkpoint_without_reentrant_generator"
_PARAMETERS = ["fn", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop", "args", "kwargs"]

Call = tuple[Any, tuple[Any, ...], dict[str, Any], dict[str, Any]]


def checkpoint(real: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_usual = kwargs.get("use_reentrant") is False and kwargs.get("determinism_check", "none") in ("default", "none")
    if not is_usual or function is None or not _RARE_OPTIONS.isdisjoint(kwargs):
        return unrecorded(real, function, *args, **kwargs)
    options = {}
    for name in _OPTIONS:
        if name in kwargs:
            options[name] = kwargs.pop(name)
    # With no gradients nothing is saved or run again, so only the function is left.
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    call = (function, args, kwargs, options)
    generator = begin(call)
    if generator is None:
        return unrecorded(real, function, *args, **kwargs, **options)
    try:
        result = function(*args, **kwargs)
    except BaseException:
        unrecorded(_abandon, generator)
        raise
    end(call, generator)
    return result


def begin(call: Call) -> Generator[None, None, None] | None:
    """While it is recorded, this is `start_eagerly`."""
    return None


def end(call: Call, generator: Generator[None, None, None]) -> None:
    next(generator, None)


def _abandon(generator: Generator[None, None, None]) -> None:
    generator.close()


def start_eagerly(call: Call) -> Generator[None, None, None] | None:
    """Runs natively. Does what torch's `checkpoint` does before the function, if that is as we know it."""
    function, args, kwargs, options = call
    module = sys.modules["torch.utils.checkpoint"]
    # When it runs again it must take the same branches, so `is_compiling` must say the same.
    again = Compiled(function, False, False, False, False, compiles_nothing=True)
    # The first is that of torch 2.14.
    start: Any = getattr(module, f"{_GENERATOR}_impl", None) or getattr(module, _GENERATOR, None)
    parameters = [] if start is None else list(inspect.signature(start).parameters)
    if parameters[:3] == ["fn", "args", "kwargs"]:
        keywords = {name: options[name] for name in options if name != "use_reentrant"}
        generator: Generator[None, None, None] = start(again, args, kwargs, **keywords)
    elif parameters == _PARAMETERS:
        preserves, check = options.get("preserve_rng_state", True), options.get("determinism_check", "default")
        settings = (preserves, module.noop_context_fn, check, False, options.get("early_stop", True))
        generator = start(again, *settings, *args, **kwargs)
    else:
        return None
    next(generator)
    return generator
