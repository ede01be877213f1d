"""The operators of attention that holds a block of scores at a time. frontend/aten/attention.c makes loops of them.

For dropout, the generator passes over the mask, and leaves a *stream* for each matrix and block of queries: its state
at that place. Both passes draw a block's part of the mask from the streams. The plain versions here serve the call
that records, and higher derivatives.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from brushless import _native
from brushless._torch.proxy import Proxy

_STREAM_WORDS = 624
_BLOCK_QUERIES = 64
ALL_ROWS = slice(0, None)


class Attention(NamedTuple):
    """The arguments of `blockwise_attention`. The first four have one rank, and batch axes that broadcast."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None
    streams: Tensor | None  # [blocks, the batch axes of the scores, words]
    block_queries: int
    keep_chance: float
    is_causal: bool
    scale: Any  # A float, or None for the default.
    zeroes_masked_rows: bool  # Otherwise a row that is wholly masked gives NaN.

    def blocks(self) -> list[slice]:
        step = self.block_queries
        return [slice(first, first + step) for first in range(0, self.query.shape[-2], step)]

    def widened(self) -> "Attention":
        dtype = torch.float64 if self.query.dtype == torch.float64 else torch.float32
        scale = self.query.shape[-1] ** -0.5 if self.scale is None else self.scale
        query, key, value = self.query.to(dtype), self.key.to(dtype), self.value.to(dtype)
        return self._replace(query=query, key=key, value=value, scale=float(scale))

    def has_mask_rows(self) -> bool:
        return self.attn_mask is not None and self.attn_mask.shape[-2] != 1

    def weights(self, rows: slice) -> Tensor:
        """Before dropout."""
        scores = (self.query[..., rows, :] * self.scale) @ self.key.mT
        if self.attn_mask is not None:
            mask = self.attn_mask[..., rows, :] if self.has_mask_rows() else self.attn_mask
            scores = scores + (torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask)
        if self.is_causal:
            scores = scores + scores.new_full(scores.shape[-2:], -torch.inf).triu(rows.start + 1)
        return torch._safe_softmax(scores, -1) if self.zeroes_masked_rows else scores.softmax(-1)

    def dropout(self, rows: slice) -> Any:
        """What the weights are multiplied by. The rows are whole blocks."""
        if self.streams is None:
            return 1
        block, keys = self.block_queries, self.key.shape[-2]
        streams = self.streams[rows.start // block : rows.stop and rows.stop // block]
        drawn = torch.ops.brushless.draw_from_streams(streams, block * keys, self.keep_chance)
        is_kept = drawn.unflatten(-1, (block, keys)).movedim(0, -3).flatten(-3, -2)
        return is_kept[..., : self.query[..., rows, :].shape[-2], :].to(self.query.dtype) / self.keep_chance

    def dropped_weights(self, rows: slice) -> Tensor:
        return self.weights(rows) if self.streams is None else self.weights(rows) * self.dropout(rows)

    def gradients(self, gradient: Tensor, rows: slice) -> list[Tensor]:
        """What these rows give to the query, the key, the value and the scores, before any sum over a batch axis."""
        gradient, weights, dropout = gradient[..., rows, :], self.weights(rows), self.dropout(rows)
        of_weights = (gradient @ self.value.mT).sum_to_size(weights.shape) * dropout
        of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
        of_products = of_scores * self.scale
        of_key, of_value = of_products.mT @ self.query[..., rows, :], (weights * dropout).mT @ gradient
        return [of_products @ self.key, of_key, of_value, of_scores]


def prepare(operands: list[Any], batch: list[Any], dropout_p: float, is_causal: bool, scale: Any) -> Attention:
    """Moves the generator as dropout would, on scores with these batch axes."""
    if torch.is_grad_enabled():
        # Eager saves only what it has computed from these, so the program may still write them.
        operands = [each if each is None else each.clone() for each in operands]
    queries, keys, streams = operands[0].shape[-2], operands[1].shape[-2], None
    if dropout_p > 0:
        blocks = (queries + _BLOCK_QUERIES - 1) // _BLOCK_QUERIES
        streams = torch.empty(blocks, *batch, _STREAM_WORDS, dtype=torch.int32, device="cpu")
        torch.ops.brushless.reserve_streams(streams, queries * keys, _BLOCK_QUERIES * keys)
    return Attention._make([*operands, streams, _BLOCK_QUERIES, 1 - dropout_p, is_causal, scale, True])


def _reserve(streams: Tensor, head_scores: int, block_scores: int, *, generator: Any = None) -> Tensor:
    source: Any = generator or torch.default_generator
    _native.reserve_streams(source._cdata, streams, head_scores, block_scores)
    return streams


def _draw(streams: Tensor, count: int, keep_chance: float) -> Tensor:
    is_kept = streams.new_empty(*streams.shape[:-1], count, dtype=torch.bool)
    _native.draw_from_streams(streams.contiguous(), is_kept, keep_chance)
    return is_kept


def _attend_plainly(*arguments: Any) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        call = Attention(*arguments).widened()
        parts = [call.dropped_weights(rows) @ call.value for rows in call.blocks()]
        return torch.cat(parts, -2).to(arguments[0].dtype).contiguous()


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.options = inputs[5:]


def _differentiate_plainly(call: Attention, gradient: Tensor, wanted: list[bool], blocks: list[slice]) -> list[Any]:
    wide, has_rows = call.widened(), (True, False, False, call.has_mask_rows())
    gradient = gradient.to(wide.query.dtype)
    operands: list[Any] = [*call[:4]]
    parts: list[list[Tensor]] = [[] for _ in wanted]
    for rows in blocks:
        for index, part in enumerate(wide.gradients(gradient, rows)):
            operand = operands[index]
            if wanted[index] and has_rows[index]:
                parts[index].append(part.sum_to_size(operand[..., rows, :].shape).to(operand.dtype))
            elif wanted[index]:
                parts[index] = [sum(parts[index], part.sum_to_size(operand.shape))]
    return [torch.cat(each, -2).to(like.dtype) if each else None for each, like in zip(parts, operands, strict=True)]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    call, wanted = Attention(*ctx.saved_tensors, *ctx.options), [*ctx.needs_input_grad[:4]]
    is_traced = type(call.query) is Proxy
    if is_traced and not torch.is_grad_enabled():
        found = torch.ops.brushless.blockwise_attention_backward(gradient, *call, wanted[3])
    else:
        # The loop has no derivative itself, so a traced one takes all rows at once.
        with torch.autocast("cpu", enabled=False):
            found = _differentiate_plainly(call, gradient, wanted, [ALL_ROWS] if is_traced else call.blocks())
    return *(each if is_wanted else None for each, is_wanted in zip(found, wanted, strict=True)), *[None] * 6


_PARAMETERS = (
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor? streams, int block_queries, float keep_chance, "
    "bool is_causal, float? scale, bool zeroes_masked_rows"
)
torch.library.define(
    "brushless::reserve_streams",
    "(Tensor(a!) streams, SymInt head_scores, SymInt block_scores, *, Generator? generator=None) -> Tensor(a!)",
)
torch.library.impl("brushless::reserve_streams", "CPU", _reserve)
torch.library.define("brushless::draw_from_streams", "(Tensor streams, SymInt count, float keep_chance) -> Tensor")
torch.library.impl("brushless::draw_from_streams", "CPU", _draw)
torch.library.define("brushless::blockwise_attention", f"({_PARAMETERS}) -> Tensor")
torch.library.impl("brushless::blockwise_attention", "CPU", _attend_plainly)
torch.library.register_autograd("brushless::blockwise_attention", _differentiate, setup_context=_save)
# It only ever runs on proxies.
torch.library.define(
    "brushless::blockwise_attention_backward",
    f"(Tensor grad_out, {_PARAMETERS}, bool wants_mask) -> (Tensor, Tensor, Tensor, Tensor?)",
)
