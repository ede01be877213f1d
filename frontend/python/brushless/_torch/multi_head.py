"""nn.MultiheadAttention gives its weights to one function, which would cut up float copies of them."""

import types
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional


def attention_with(project: Callable[..., list[Tensor]]) -> Callable[..., Any]:
    """torch's own code, which no tensor overrides as a whole, with `project` for its packed projection."""
    original = functional.multi_head_attention_forward
    names = vars(functional) | {"has_torch_function": lambda tensors: False, "_in_projection_packed": project}
    return types.FunctionType(original.__code__, names, argdefs=original.__defaults__)
