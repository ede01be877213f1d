"""Asks the policy of a selective checkpoint which results to store. That never changes a gradient."""

from types import FunctionType
from typing import Any

import torch

from brushless._autograd.tape import Operation, Value, hint_of, map_tree
from brushless._torch.proxy import Proxy


def _example(leaf: Any) -> Any:
    """As it was in the recorded call, but with no data."""
    if type(leaf) is not Value:
        return hint_of(leaf)
    sizes, strides, offset, dtype = map_tree(_example, tuple(leaf.seen))
    return torch.Tensor._make_wrapper_subclass(Proxy, sizes, strides, offset, dtype=dtype)


def is_stored(operation: Operation, policy: Any) -> bool:
    if policy is None or isinstance(operation.operator, FunctionType):
        return False
    module: Any = torch.utils.checkpoint
    arguments, keywords, result = map_tree(_example, (operation.arguments, operation.keywords, operation.result))
    context = module.SelectiveCheckpointContext(is_recompute=False)
    context.op_output = result
    try:
        answer = policy(context, operation.operator, *arguments, **keywords)
    except Exception:
        # It has asked for data.
        return False
    return answer is True or answer in (module.CheckpointPolicy.MUST_SAVE, module.CheckpointPolicy.PREFER_SAVE)
