"""The transforms of torch.func. recorder/builtins/transforms.c records `begin` and `end`."""

import contextlib
import importlib
from typing import Any

import torch

from brushless._native import entered, unrecorded
from brushless._polyfills.purity import attributes_read
from brushless._torch.transforms import apply_function

_METHODS = ("forward", "setup_context", "backward", "vjp", "jvp", "vmap")


def transform(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not begin():
        return unrecorded(real, *args, **kwargs)
    try:
        return entered(real, *args, **kwargs)
    finally:
        end()


def begin() -> bool:
    """True while it is recorded, unless torch must run the transform."""
    return False


def end() -> None:
    pass


def import_helpers() -> None:
    """Runs natively. The transforms import this when they first run, which would end the segment."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch._export.utils")


def apply_custom(real: Any, dispatcher: Any, cls: Any, /, *inputs: Any, **kwargs: Any) -> Any:
    """An autograd.Function inside a transform. Its backward runs in autograd's engine, where nothing is recorded."""
    is_closed = not kwargs and type(cls.generate_vmap_rule) is bool
    for name in _METHODS:
        method = getattr(cls, name)
        if method is not getattr(torch.autograd.Function, name):
            is_closed = is_closed and attributes_read(method, True) is not None
    return apply_function(cls, *inputs) if is_closed else unrecorded(real, dispatcher, cls, *inputs, **kwargs)
