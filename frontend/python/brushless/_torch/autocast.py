"""Looks into autocast's cache of weights. See torch/abi/cast_cache.h."""

import torch


def is_cast_current(weight: torch.Tensor) -> bool:
    """Whether the cast that autocast would use now has the weight's present values. Call it inside a block."""
    slope = torch.ones(1, dtype=torch.float32, device="cpu")
    # What this saves must not reach the program's hooks, such as those of a checkpoint, which counts it.
    unseen = torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, lambda tensor: tensor)
    with torch.autocast("cpu", cache_enabled=True), unseen:
        cast = torch.prelu(weight, slope)  # Among the operators that autocast casts for, this one can be an identity.
    return torch.equal(cast, weight.detach().to(cast.dtype))
