"""Long attention with dropout. torch's own holds all the scores and their mask, which grow with the length's square.

Here the generator passes over the mask, and leaves a *stream* for each head and block of queries: its state at that
place. Both passes take a block at a time, and draw its part of the mask from the streams. frontend/aten/attention.c
makes loops of them. Their plain versions below serve the call that records, and higher derivatives.
"""

import inspect
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from brushless import _native
from brushless._torch.proxy import Proxy
from brushless._torch.transforms import is_wrapped

_STREAM_WORDS = 624
_BLOCK_QUERIES = 64


class _Attention(NamedTuple):
    """The arguments of `dropout_attention`, which has [batch, heads, length, features]."""

    query: Tensor
    key: Tensor
    value: Tensor
    streams: Tensor  # [blocks, batch, heads, words]
    block_queries: int
    keep_chance: float
    is_causal: bool
    attn_mask: Tensor | None
    scale: float | None

    def blocks(self) -> Iterator[slice]:
        return (slice(first, first + self.block_queries) for first in range(0, self.query.shape[2], self.block_queries))

    def attend(self, rows: slice) -> Tensor:
        dtype = torch.promote_types(self.query.dtype, torch.float32)
        query, group = self.query[:, :, rows].to(dtype), self.query.shape[1] // self.key.shape[1]
        key, value = (each.to(dtype) for each in (self.key, self.value))
        if group > 1:
            key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        scores = (query * (query.shape[3] ** -0.5 if self.scale is None else self.scale)) @ key.mT
        if self.attn_mask is not None:
            scores = scores + self.attn_mask.expand(*self.query.shape[:3], key.shape[2])[:, :, rows]
        if self.is_causal:
            scores = scores + scores.new_full(scores.shape[2:], -torch.inf).triu(rows.start + 1)
        is_kept = torch.empty(scores.shape, dtype=torch.bool, device="cpu")
        _native.draw_from_streams(self.streams[rows.start // self.block_queries], is_kept, self.keep_chance)
        weights = torch._safe_softmax(scores, -1) * is_kept / self.keep_chance
        return (weights @ value).to(self.query.dtype)


def _reserve(streams: Tensor, head_scores: int, block_scores: int, *, generator: Any = None) -> Tensor:
    source: Any = generator or torch.default_generator
    _native.reserve_streams(source._cdata, streams, head_scores, block_scores)
    return streams


def _attend_plainly(*arguments: Any) -> Tensor:
    call = _Attention(*arguments)
    with torch.autocast("cpu", enabled=False):
        return torch.cat([call.attend(rows) for rows in call.blocks()], 2)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    call = _Attention(*inputs)
    ctx.options = call.block_queries, call.keep_chance, call.is_causal
    ctx.scale = call.scale
    ctx.save_for_backward(*call[:4], call.attn_mask)


def _differentiate_plainly(call: _Attention, wanted: list[bool], gradient: Tensor) -> list[Any]:
    keeps_graph, dtype = torch.is_grad_enabled(), torch.promote_types(gradient.dtype, torch.float32)
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Through aliases, so that a gradient does not flow on from one argument into another.
        aliases = [each.view_as(each) if each.requires_grad else each.detach().requires_grad_() for each in call[:3]]
        aliases = [each.to(dtype) for each in aliases]
        call = _Attention(*aliases, *call[3:])  # type: ignore[arg-type, call-arg]
        inputs = list(itertools.compress(aliases, wanted))
        totals: list[Any] = [0] * len(inputs)
        for rows in call.blocks():
            parts = torch.autograd.grad(call.attend(rows), inputs, gradient[:, :, rows], create_graph=keeps_graph)
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
    return [totals.pop(0).to(gradient.dtype) if is_wanted else None for is_wanted in wanted]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    *tensors, mask = ctx.saved_tensors
    call, wanted = _Attention(*tensors, *ctx.options, mask, ctx.scale), [*ctx.needs_input_grad[:3]]  # type: ignore[call-arg]
    if type(call.streams) is not Proxy:
        found = _differentiate_plainly(call, wanted, gradient)
    elif torch.is_grad_enabled():
        raise NotImplementedError("the loop that differentiates attention with dropout has no derivative itself")
    else:
        found = torch.ops.brushless.dropout_attention_backward(gradient, *call)
    return *(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)), *[None] * 6


_PARAMETERS = (
    "Tensor query, Tensor key, Tensor value, Tensor streams, int block_queries, float keep_chance, bool is_causal, "
    "Tensor? attn_mask, float? scale"
)
torch.library.define(
    "brushless::reserve_streams",
    "(Tensor(a!) streams, SymInt head_scores, SymInt block_scores, *, Generator? generator=None) -> Tensor(a!)",
)
torch.library.impl("brushless::reserve_streams", "CPU", _reserve)
torch.library.define("brushless::dropout_attention", f"({_PARAMETERS}) -> Tensor")
torch.library.impl("brushless::dropout_attention", "CPU", _attend_plainly)
torch.library.register_autograd("brushless::dropout_attention", _differentiate, setup_context=_save)
# It only ever runs on proxies.
torch.library.define(
    "brushless::dropout_attention_backward", f"(Tensor grad_out, {_PARAMETERS}) -> (Tensor, Tensor, Tensor)"
)


def _is_plain(tensor: Any) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter, Proxy) and tensor.is_cpu and not is_wrapped(tensor)


def _fits(query: Any, key: Any, value: Any, mask: Any, is_causal: Any, enable_gqa: Any) -> bool:
    """Whether torch is sure to accept these, and the operator takes them."""
    if not all(_is_plain(each) and each.dim() == 4 and each.dtype == query.dtype for each in (query, key, value)):
        return False
    (batch, heads, queries, features), keys = query.shape, key.shape
    if keys != value.shape or (batch, features) != (keys[0], keys[3]) or min(*query.shape, *keys) == 0:
        return False
    if not query.is_floating_point() or heads % keys[1] != 0 or (heads != keys[1] and enable_gqa is not True):
        return False
    if mask is None:
        return type(is_causal) is bool
    if not _is_plain(mask) or is_causal is not False or mask.requires_grad or not 2 <= mask.dim() <= 4:
        return False
    sizes = zip(reversed(mask.shape), (keys[2], queries, heads, batch), strict=False)
    return mask.dtype in (torch.bool, query.dtype) and all(own == 1 or own == wanted for own, wanted in sizes)  # noqa: PLR1714


def attend(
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
    """`scaled_dot_product_attention`, or None where torch's own must run."""
    if torch.is_autocast_enabled("cpu"):
        query, key, value, attn_mask = map(_autocast, (query, key, value, attn_mask))
    if not _fits(query, key, value, attn_mask, is_causal, enable_gqa) or not isinstance(scale, float | int | None):
        return None
    backends: Any = torch.backends
    if not 0 < float(dropout_p) < 1 or not backends.cuda.math_sdp_enabled() or not _native.can_reserve_streams():
        return None
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, query.new_full((), -torch.inf))
    (batch, heads, queries, _), keys = query.shape, key.shape[2]
    blocks = (queries + _BLOCK_QUERIES - 1) // _BLOCK_QUERIES
    streams = torch.empty(blocks, batch, heads, _STREAM_WORDS, dtype=torch.int32, device="cpu")
    torch.ops.brushless.reserve_streams(streams, queries * keys, _BLOCK_QUERIES * keys)
    options = _BLOCK_QUERIES, 1 - float(dropout_p), is_causal, attn_mask, scale
    result: Tensor = torch.ops.brushless.dropout_attention(query, key, value, streams, *options)
    return result


def takes(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(attend).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _autocast(tensor: Any) -> Any:
    is_cast = _is_plain(tensor) and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype("cpu")) if is_cast else tensor
