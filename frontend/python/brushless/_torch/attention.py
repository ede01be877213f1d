"""Long attention, wherever torch's own would hold all the scores: this gives its operands to blockwise.py.

torch has a flash kernel for four axes with equal batches and widths, no dropout, and a mask that needs no gradient.
It spells out everything else as two products and a softmax, and so does nn.MultiheadAttention for its weights.
"""

import inspect
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from brushless import _native
from brushless._torch import blockwise
from brushless._torch.multi_head import attention_with
from brushless._torch.proxy import Proxy
from brushless._torch.transforms import is_wrapped

_FEWEST_SCORES = 1 << 20
# A graph's tensors have 12 axes at most. The blocks take one, and groups of heads another.
_MOST_AXES = 10
_DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


def _is_plain(tensor: Any) -> bool:
    is_usual = type(tensor) in (Tensor, torch.nn.Parameter, Proxy) and tensor.is_cpu and not is_wrapped(tensor)
    return is_usual and tensor.layout == torch.strided and not tensor.is_nested and tensor.dim() <= _MOST_AXES


def _broadcast(left: Sequence[Any], right: Sequence[Any]) -> list[Any] | None:
    """None if they do not. torch's own function would import sympy."""
    pairs = [*itertools.zip_longest(reversed(left), reversed(right), fillvalue=1)][::-1]
    if not all(own == other or own == 1 or other == 1 for own, other in pairs):  # noqa: PLR1714
        return None
    return [other if own == 1 else own for own, other in pairs]


def _shape_of_scores(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> list[Any] | None:
    """None if torch may refuse these, or if one is empty."""
    if any(each.dim() < 2 + enable_gqa or each.numel() == 0 for each in (query, key, value)):
        return None
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        return None
    batches = [[*each.shape[:-2]] for each in (query, key, value)]
    for batch in batches[1:] if enable_gqa else ():
        if query.shape[-3] % batch[-1] != 0:
            return None
        batch[-1] = query.shape[-3]
    shared = _broadcast(batches[0], batches[1])
    if shared is None or _broadcast(shared, batches[2]) is None:
        return None
    return [*shared, query.shape[-2], key.shape[-2]]


def _dtype_of(tensor: Tensor) -> torch.dtype:
    """Once autocast has cast it."""
    is_cast = torch.is_autocast_enabled("cpu") and tensor.is_floating_point() and tensor.dtype != torch.float64
    return torch.get_autocast_dtype("cpu") if is_cast else tensor.dtype


def _mask_fits(mask: Any, scores: list[Any], dtype: torch.dtype) -> bool:
    is_known = _is_plain(mask) and _dtype_of(mask) in (torch.bool, torch.float32, dtype)
    return is_known and _broadcast(scores, mask.shape) == scores


def _without_repeats(mask: Tensor) -> Tensor:
    """A cast of an expanded mask would store every repeat. Each has a gradient of its own, though."""
    for axis in range(0 if mask.requires_grad else mask.dim()):
        if mask.stride(axis) == 0:
            mask = mask.narrow(axis, 0, 1)
    return mask


def _is_flash(*arguments: Any, **keywords: Any) -> bool:
    """If torch has no kernel for these, this raises its error. It reads no data, so it takes proxies too."""
    with torch._C._DisableTorchDispatch():
        return bool(torch._fused_sdp_choice(*arguments, **keywords) == SDPBackend.FLASH_ATTENTION.value)


def _group_heads(operands: list[Any], batch: list[Any]) -> tuple[list[Any], list[Any]]:
    """Gives each group of query heads an axis, over which its key and value broadcast."""
    query, key, value, mask = operands
    heads, groups = query.shape[-3], key.shape[-3]
    if value.shape[-3] != groups:
        key, value = (each.unsqueeze(-3) for each in (key, value))
        key, value = (each.expand(*each.shape[:-3], heads // each.shape[-4], -1, -1) for each in (key, value))
        return [query, key.flatten(-4, -3), value.flatten(-4, -3), mask], batch
    split = groups, heads // groups
    if mask is not None:
        mask = mask.unsqueeze(-3) if mask.shape[-3] == 1 else mask.unflatten(-3, split)
    return [query.unflatten(-3, split), key.unsqueeze(-3), value.unsqueeze(-3), mask], [*batch[:-1], *split]


def _plan(operands: list[Any], dropout_p: Any, enable_gqa: bool) -> tuple[list[Any], list[Any]] | None:
    """The query, key, value and mask as autocast leaves them, and the batch axes of the scores.

    None if torch may refuse them, or if the scores are few.
    """
    query, key, value, mask = operands
    if not all(_is_plain(each) and _dtype_of(each) == _dtype_of(query) for each in (query, key, value)):
        return None
    dtype, scores = _dtype_of(query), _shape_of_scores(query, key, value, enable_gqa)
    if scores is None or dtype not in _DTYPES or math.prod(scores) < _FEWEST_SCORES:
        return None
    if mask is not None and not _mask_fits(mask, scores, dtype):
        return None
    if not 0 <= dropout_p <= 1 or (dropout_p > 0 and not _native.can_reserve_streams()):
        return None
    operands = [query, key, value, None if mask is None else _without_repeats(mask)]
    return [each if each is None else each.to(_dtype_of(each)) for each in operands], scores[:-2]


def _attend_by_blocks(operands: list[Any], batch: list[Any], is_grouped: bool, *options: Any) -> Tensor:
    rank = max(each.dim() for each in operands[:3])
    operands = [each if each is None else each.view(*[1] * (rank - each.dim()), *each.shape) for each in operands]
    if is_grouped:
        operands, batch = _group_heads(operands, batch)
    result: Tensor = torch.ops.brushless.blockwise_attention(*blockwise.prepare(operands, batch, *options))
    if result.dim() > rank:
        # As in eager, it is no view.
        heads = result.shape[-4] * result.shape[-3]
        result = torch.ops.aten._unsafe_view(result, [*result.shape[:-4], heads, *result.shape[-2:]])
    return result


def attend(
    function: Any,
    /,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    *,
    scale: Any = None,
    enable_gqa: Any = False,
) -> Tensor | None:
    """`function` is `scaled_dot_product_attention`. None where it must be given the arguments as they are."""
    if type(is_causal) is not bool or type(enable_gqa) is not bool or not isinstance(scale, float | int | None):
        return None
    chance = float(dropout_p)
    plan = None if is_causal and attn_mask is not None else _plan([query, key, value, attn_mask], chance, enable_gqa)
    if plan is None:
        return None
    operands, batch = plan
    if _is_flash(*operands, chance, is_causal, enable_gqa=enable_gqa):
        result: Tensor = function(*operands, chance, is_causal, scale=scale, enable_gqa=enable_gqa)
        return result
    is_grouped = enable_gqa and not query.shape[-3] == key.shape[-3] == value.shape[-3]
    # Where dropout keeps nothing, it draws nothing.
    result = _attend_by_blocks(operands, batch, is_grouped, chance % 1, is_causal, scale)
    return result * 0 if chance == 1 else result


def takes(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(attend).bind(None, *arguments, **keywords)
    except TypeError:
        return False
    return True


class _UnfitError(Exception):
    """Raised before any random number is drawn."""


def attend_beside_weights(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """`multi_head_attention_forward` with `need_weights`. The output does not read the weights that it returns.

    So they are dead code in a program that drops them, as most do.
    """
    given = inspect.signature(torch.nn.functional.multi_head_attention_forward).bind(*arguments, **keywords).arguments
    calls = []

    def attend_and_note(query: Tensor, key: Tensor, value: Tensor, mask: Any, dropout_p: Any, _: bool) -> Any:
        plan = _plan([query, key, value, mask], float(dropout_p), False)
        if plan is None or dropout_p == 1 or (mask is not None and _dtype_of(mask) != _dtype_of(query)):
            raise _UnfitError
        calls.append(blockwise.prepare(*plan, float(dropout_p), False, None)._replace(zeroes_masked_rows=False))
        return torch.ops.brushless.blockwise_attention(*calls[0])

    # Beside a mask, `is_causal` is only a hint, which torch takes when it gives no weights.
    changes = {"need_weights": False} | ({} if given.get("attn_mask") is None else {"is_causal": False})
    try:
        output, _ = attention_with(scaled_dot_product_attention=attend_and_note)(**given | changes)
    except _UnfitError:
        return function(*arguments, **keywords)
    with torch.autocast("cpu", enabled=False):
        call = calls[0].widened()
        weights = call.dropped_weights(blockwise.ALL_ROWS).to(calls[0].query.dtype)
        weights = weights.mean(1) if given.get("average_attn_weights", True) else weights.view(weights.shape)
    return output, weights if given["query"].dim() == 3 else weights.squeeze(0)
