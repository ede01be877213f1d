"""nn.MultiheadAttention does all its work in one function. This runs that with a step of it replaced."""

import types
from collections.abc import Callable
from typing import Any

from torch.nn import functional


def attention_with(**steps: Callable[..., Any]) -> Callable[..., Any]:
    """torch's own code, which no tensor overrides as a whole, with these in place of its module's functions."""
    original = functional.multi_head_attention_forward
    names = vars(functional) | {"has_torch_function": lambda tensors: False} | steps
    return types.FunctionType(original.__code__, names, argdefs=original.__defaults__)
