"""Activation checkpointing. recorder/builtins/recomputation.c records `begin` and `end`."""

import functools
import inspect
import sys
from collections.abc import Generator
from typing import Any

import torch

from brushless._native import Compiled, running_compiled, unrecorded
from brushless._polyfills.purity import only_decides

_OPTIONS = ("use_reentrant", "preserve_rng_state", "determinism_check", "early_stop")
_RARE_OPTIONS = frozenset(("debug", "respect_saved_tensors_hooks"))
_GENERATOR = "_checkpoint_without_reentrant_generator"
_PARAMETERS = ["fn", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop", "args", "kwargs"]
_MODULE_CALLS = [("torch.nn.modules.module", f"Module.{name}") for name in ("_wrapped_call_impl", "_call_impl")]

Call = tuple[Any, tuple[Any, ...], dict[str, Any], dict[str, Any]]


def checkpoint(real: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("use_reentrant") is not False:
        return unrecorded(_reenter, real, function, args, kwargs)
    is_usual = kwargs.get("determinism_check", "none") in ("default", "none")
    if not is_usual or function is None or not _RARE_OPTIONS.isdisjoint(kwargs):
        return unrecorded(real, function, *args, **kwargs)
    contexts = policy = None
    if "context_fn" in kwargs and (make_contexts := kwargs.pop("context_fn")) is not _module().noop_context_fn:
        contexts = make_contexts()
        policy = _policy_of(contexts)
        if policy is None:
            return unrecorded(_run_in_torch, real, contexts, function, args, kwargs)
    options = {}
    for name in _OPTIONS:
        if name in kwargs:
            options[name] = kwargs.pop(name)
    # With no gradients nothing is saved or run again, so only the function is left.
    if not torch.is_grad_enabled():
        return function(*args, **kwargs)
    call = (function, args, kwargs, options)
    generator = begin(call, options.get("preserve_rng_state", True) is True, policy)
    if generator is None:
        return unrecorded(_run_in_torch, real, contexts, function, args, kwargs | options)
    try:
        result = function(*args, **kwargs)
    except BaseException:
        unrecorded(_abandon, generator)
        raise
    end(call, generator)
    return result


def _module() -> Any:
    return torch.utils.checkpoint


def _policy_of(contexts: Any) -> Any:
    """That of a selective checkpoint. None for other contexts, and for a policy that could tell who asks it."""
    if type(contexts) is not tuple or len(contexts) != 2:
        return None
    (forward, again), module = contexts, _module()
    if type(forward) is not module._CachingTorchDispatchMode or type(again) is not module._CachedTorchDispatchMode:
        return None
    return forward.policy_fn if only_decides(forward.policy_fn) else None


def _run_in_torch(real: Any, contexts: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """Runs natively. `context_fn` has been called already, if there are contexts."""
    if contexts is not None:
        kwargs = kwargs | {"context_fn": functools.partial(_identity, contexts)}
    return real(function, *args, **kwargs)


def _identity(value: Any) -> Any:
    return value


def _call(*args: Any, checkpointed: Any) -> Any:
    """The keyword gives these calls a position of their own."""
    return checkpointed(*args)


def _reenter(real: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """Runs natively. A reentrant checkpoint calls the function twice, and each is a compiled call of its own."""
    owner = running_compiled()
    if owner is not None and callable(function):
        function = owner._share_at_split(functools.partial(_call, checkpointed=function))
    return real(function, *args, **kwargs)


def checkpointed(options: tuple[bool, bool, Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What module/driver.c compiles in place of a function that `checkpoint` has called."""
    preserves, stops_early, contexts = options
    return _module().checkpoint(
        functools.partial(function, **kwargs) if kwargs else function,
        *args,
        use_reentrant=False,
        preserve_rng_state=preserves,
        early_stop=stops_early,
        context_fn=_module().noop_context_fn if contexts is None else functools.partial(_identity, contexts),
    )


def _selective_contexts(module: Any, given: dict[str, Any]) -> tuple[Any, Any] | None:
    """Runs natively. From the locals of torch's `checkpoint`, if its context is the only dispatch mode."""
    state = getattr(getattr(given.get("gen"), "gi_frame", None), "f_locals", {})
    contexts = state.get("forward_context"), state.get("recompute_context")
    is_alone = torch._C._len_torch_dispatch_stack() == 1 and torch._C._get_dispatch_stack_at(0) is contexts[0]
    return contexts if is_alone and type(contexts[0]) is module._CachingTorchDispatchMode else None


def take_over() -> Generator[tuple[bool, bool, Any], None, None]:
    """Runs natively. If `checkpoint` is the caller of the compiled function, yields its options for `checkpointed`.

    Until it is closed, that checkpoint has no hooks. So it saves nothing, and never runs the function again.
    """
    module, autograd = sys.modules.get("torch.utils.checkpoint"), torch._C._autograd
    frame = sys._getframe().f_back
    while frame is not None and (frame.f_globals.get("__name__"), frame.f_code.co_qualname) in _MODULE_CALLS:
        frame = frame.f_back
    # From torch 2.14 on, `checkpoint` leaves its work to the first.
    caller: Any = module and (getattr(module, "_checkpoint_impl", None) or inspect.unwrap(module.checkpoint))
    if module is None or frame is None or frame.f_code is not caller.__code__:
        return
    given, hooks = dict(frame.f_locals), autograd._top_saved_tensors_default_hooks(True)
    contexts = _selective_contexts(module, given)
    is_plain = (contexts or given.get("context_fn") is module.noop_context_fn) and given.get("debug") is False
    is_plain = is_plain and given.get("respect_saved_tensors_hooks") is None
    if hooks is None or not is_plain or not given.keys() >= {"preserve", "early_stop"}:
        return
    its_hooks = torch.autograd.graph.saved_tensors_hooks(*hooks)
    its_hooks.__exit__()
    if contexts:
        contexts[0].__exit__(None, None, None)
    try:
        # Any that are left were hidden from the function.
        if autograd._top_saved_tensors_default_hooks(True) is None:
            yield given["preserve"], given["early_stop"], contexts
    finally:
        if contexts:
            contexts[0].__enter__()
        its_hooks.__enter__()


def begin(call: Call, repeats_draws: bool, policy: Any) -> Generator[None, None, None] | None:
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
