"""Layers of torch.nn whose own Python takes a way that has no native form."""

from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module as module_globals

from brushless._native import entered

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_PLAIN = (torch.Tensor, nn.Parameter)
_NEED_WEIGHTS = 15  # Its place among the arguments of `multi_head_attention_forward`.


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


def is_long(queries: Any, keys: Any) -> bool:
    """Whether attention is worth taking by blocks. Otherwise the scores grow with only one of the lengths."""
    return bool(keys >= 512 and queries >= 256)


def _saves_many_scores(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if len(args) < 2 or kwargs.get("need_weights", len(args) <= _NEED_WEIGHTS or args[_NEED_WEIGHTS]) is not True:
        return False
    if not all(type(each) in _PLAIN and not each.is_nested and each.dim() > 1 for each in args[:2]):
        return False
    if not is_long(args[0].shape[0], args[1].shape[0]):
        return False
    tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
    return all(type(each) in _PLAIN for each in tensors) and any(each.requires_grad for each in tensors)


def _is_unpatched(real: Any) -> bool:
    """A function that the program has put in place of a step must run in every call, and see the scores."""
    functional = nn.functional
    for step in (functional.multi_head_attention_forward, functional.softmax, functional.dropout):
        if type(step) is not FunctionType or step.__code__.co_filename != real.__code__.co_filename:
            return False
    return all(type(step) is BuiltinFunctionType for step in (functional.linear, torch.bmm, torch.baddbmm))


def attend(real: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`multi_head_attention_forward`, with gradients on. To give its weights, torch saves all the scores."""
    if _saves_many_scores(args, kwargs) and _is_unpatched(real):
        return long_multi_head_attention(*args, **kwargs)
    return entered(real, *args, **kwargs)


def long_multi_head_attention(*args: Any, **kwargs: Any) -> Any:
    """It is recorded whole, as one torch call, which _torch/attention.py restates."""
    return nn.functional.multi_head_attention_forward(*args, **kwargs)
