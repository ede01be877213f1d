"""Layers of torch.nn whose own Python takes a way that has no native form."""

from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as module_globals

from brushless._native import entered

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


def _is_fused(layer: Any) -> bool:
    """Whether the layer is one operator, and nothing sees what it is given."""
    if type(layer) is not nn.TransformerEncoderLayer or layer.training or layer.norm_first or "forward" in vars(layer):
        return False
    for module in layer.modules():
        if any(map(vars(module).get, _HOOKS)):
            return False
    for parameter in layer.parameters():
        if torch.overrides.has_torch_function_unary(parameter) or (parameter.requires_grad and torch.is_grad_enabled()):
            return False
    return True


def _would_nest(encoder: Any, src: Any, padding: Any) -> bool:
    if (
        type(src) is not torch.Tensor
        or type(padding) is not torch.Tensor
        or torch.overrides.has_torch_function_unary(src)
    ):
        return False
    if not getattr(encoder, "use_nested_tensor", False) or not torch.backends.mha.get_fastpath_enabled():
        return False
    if (
        torch.is_autocast_enabled()
        or torch.is_autocast_enabled("cpu")
        or (src.requires_grad and torch.is_grad_enabled())
    ):
        return False
    if module_globals._global_forward_hooks or module_globals._global_forward_pre_hooks:
        return False
    is_batch = src.is_cpu and not src.is_nested and src.dim() == 3 and src.is_floating_point() and src.numel() > 0
    if not is_batch or padding.dtype is not torch.bool or padding.shape != src.shape[:2]:
        return False
    return len(encoder.layers) > 0 and all(map(_is_fused, encoder.layers))


def _arguments(
    src: Any = None,
    mask: Any = None,
    src_key_padding_mask: Any = None,
    is_causal: Any = None,
    *rest: Any,
    **others: Any,
) -> tuple[Any, Any]:
    return (None, None) if mask is not None or rest or others else (src, src_key_padding_mask)


def encode(real: Any, encoder: Any, /, *args: Any, **kwargs: Any) -> Any:
    """nn.TransformerEncoder. If all padding comes last, torch drops it in a nested tensor, and gives zeros for it."""
    src, padding = _arguments(*args, **kwargs)
    if not _would_nest(encoder, src, padding):
        return entered(real, encoder, *args, **kwargs)
    dropped = torch.arange(src.shape[1], device="cpu") >= padding.logical_not().sum(1, keepdim=True)
    if getattr(encoder, "mask_check", True):
        dropped = dropped & (dropped == padding).all()
    else:
        padding = dropped
    if dropped.all():
        raise RuntimeError("to_padded_tensor: at least one constituent tensor should have non-zero numel")
    output = src.masked_fill(dropped[..., None], 0)
    for layer in encoder.layers:
        output = layer(output, src_key_padding_mask=padding)
    output = output.masked_fill(dropped[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)
