"""nn.RNN, nn.GRU and nn.LSTM for the replay. torch's own would fix the length, and its cells the batch.

Here the inputs of all steps meet their weights in one product. The rest of a layer is one operator, which
frontend/aten/recurrent.c makes a loop. Its plain version below serves checkpoints and higher derivatives.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from brushless._torch import matmul
from brushless._torch.proxy import Proxy


class _Layer(NamedTuple):
    """The arguments of `recurrence`. Time is the first axis of a sequence."""

    projected: Tensor  # The input's product, with its bias.
    hidden: Tensor
    memory: Tensor | None  # An LSTM's cell state.
    weight: Tensor
    bias: Tensor | None
    projection: Tensor | None
    is_active: Tensor | None  # [length, batch, 1]. A row that is not keeps its states.
    kind: str  # The name of torch's function.
    reverse: bool


def _step(kind: str, projected: Tensor, sums: Tensor, hidden: Tensor, memory: Any) -> tuple[Tensor, Any]:
    if kind == "lstm":
        admit, keep, candidate, show = (projected + sums).chunk(4, 1)
        memory = keep.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
        return show.sigmoid() * memory.tanh(), memory
    if kind == "gru":
        of_input, of_hidden = projected.chunk(3, 1), sums.chunk(3, 1)
        reset, keep = ((of_input[gate] + of_hidden[gate]).sigmoid() for gate in range(2))
        candidate = (of_input[2] + reset * of_hidden[2]).tanh()
        return (hidden - candidate) * keep + candidate, None
    return (projected + sums).tanh() if kind == "rnn_tanh" else (projected + sums).relu(), None


def _unrolled(*arguments: Any) -> tuple[Tensor | None, ...]:
    """The last states and the outputs. Then, for the derivative, each step's sums and the states before it."""
    layer = _Layer(*arguments)
    hidden, memory = layer.hidden, layer.memory
    order = slice(None, None, -1 if layer.reverse else 1)
    steps: list[tuple[Any, ...]] = []
    for time, projected in list(enumerate(layer.projected.unbind()))[order]:
        sums, before = linear(hidden.to(layer.weight.dtype), layer.weight, layer.bias), (hidden, memory)
        hidden, memory = _step(layer.kind, projected, sums, *before)
        if layer.projection is not None:
            hidden = linear(hidden, layer.projection)
        if layer.is_active is not None:
            hidden = hidden.where(layer.is_active[time], before[0])
            memory = None if before[1] is None else memory.where(layer.is_active[time], before[1])
        steps.append((hidden, sums, *before))
    return hidden, memory, *(None if each[0] is None else torch.stack(each) for each in zip(*steps[order], strict=True))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, ...]) -> None:
    *tensors, ctx.kind, ctx.reverse = inputs
    ctx.mark_non_differentiable(*(each for each in output[3:] if each is not None))
    ctx.save_for_backward(*tensors, *output[3:])


def _differentiate_unrolled(layer: _Layer, wanted: Sequence[bool], gradients: Sequence[Any]) -> tuple[Any, ...]:
    keeps_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Through aliases, so that a gradient does not flow on from one argument into another.
        arguments: list[Any] = list(layer)
        for index in itertools.compress(itertools.count(), wanted):
            given = arguments[index]
            arguments[index] = given.view_as(given) if given.requires_grad else given.detach().requires_grad_()
        results = zip(_unrolled(*arguments), gradients, strict=False)
        outputs, defined = zip(*(pair for pair in results if pair[0] is not None), strict=True)
    inputs = list(itertools.compress(arguments, wanted))
    found = iter(torch.autograd.grad(outputs, inputs, defined, create_graph=keeps_graph))
    return tuple(next(found) if is_wanted else None for is_wanted in wanted)


def _summed_over_steps(of_results: Tensor, inputs: Tensor) -> Tensor:
    return of_results.flatten(0, 1).t() @ inputs.flatten(0, 1).to(of_results.dtype)


def _differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
    *tensors, sums, hiddens, memories = ctx.saved_tensors
    layer = _Layer(*tensors, ctx.kind, ctx.reverse)  # type: ignore[call-arg]
    if type(sums) is not Proxy:
        return _differentiate_unrolled(layer, ctx.needs_input_grad, gradients[:3])
    if torch.is_grad_enabled():
        raise NotImplementedError("the loop that differentiates a recurrent layer has no derivative itself")
    of_hidden, of_memory, of_sums, of_projected, of_results, unprojected = torch.ops.brushless.recurrence_backward(
        *gradients[:3], layer.projected, sums, hiddens, memories, layer.weight, *layer[5:]
    )
    found = (
        of_sums if of_projected is None else of_projected,
        of_hidden,
        of_memory,
        _summed_over_steps(of_sums, hiddens),
        of_sums.sum((0, 1)),
        None if layer.projection is None else _summed_over_steps(of_results, unprojected),
    )
    return tuple(each if wanted else None for each, wanted in itertools.zip_longest(found, ctx.needs_input_grad))


torch.library.define(
    "brushless::recurrence",
    "(Tensor projected, Tensor hidden, Tensor? memory, Tensor weight, Tensor? bias, Tensor? projection, "
    "Tensor? is_active, str kind, bool reverse) -> (Tensor, Tensor?, Tensor, Tensor, Tensor, Tensor?)",
)
torch.library.impl("brushless::recurrence", "CPU", _unrolled)
torch.library.register_autograd("brushless::recurrence", _differentiate, setup_context=_save)
# It gives the gradients of the first states and of the sums. For a GRU, that of the projected inputs differs, and
# follows. For a projection, so do the gradient of its results, and its inputs. It only ever runs on proxies.
torch.library.define(
    "brushless::recurrence_backward",
    "(Tensor of_hidden, Tensor? of_memory, Tensor of_outputs, Tensor projected, Tensor sums, Tensor hiddens, "
    "Tensor? memories, Tensor weight, Tensor? projection, Tensor? is_active, str kind, bool reverse) "
    "-> (Tensor, Tensor?, Tensor, Tensor?, Tensor?, Tensor?)",
)


class _Packing:
    """Moves between packed rows and [length, batch, features]. Where eager might refuse the counts, a run fails."""

    def __init__(self, counts: Tensor, row_count: int, batch: int) -> None:
        is_falling = (counts == (-(-counts).cummax(0).values)).all()
        torch._assert_async(is_falling & (counts.sum() == row_count) & (counts[0] == batch) & (counts[-1] > 0))
        columns, starts = torch.arange(batch, device="cpu"), counts.cumsum(0) - counts
        self.is_active = (columns < counts[:, None])[..., None]
        self.rows = (starts[:, None] + columns).clamp(0, row_count - 1)
        rows = torch.arange(row_count, device="cpu")
        times = torch.zeros_like(rows).index_fill(0, starts, 1).cumsum(0) - 1
        self.places = times * batch + rows - starts.index_select(0, times)

    def pad(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.rows.flatten()).view(*self.rows.shape, -1)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)


def _run_layers(kind: str, *arguments: Any) -> Any:
    if type(arguments[3]) is bool:
        inputs, states, weights, has_biases, layer_count, dropout, trains, is_bidirectional, batch_first = arguments
        counts, inputs = None, inputs.transpose(0, 1) if batch_first else inputs
    else:
        inputs, counts, states, weights, has_biases, layer_count, dropout, trains, is_bidirectional = arguments
        batch_first = False
    is_lstm = not isinstance(states, Tensor)
    hiddens = (states[0] if is_lstm else states).unbind()
    memories = states[1].unbind() if is_lstm else [None] * len(hiddens)
    packing = None if counts is None else _Packing(counts, inputs.shape[0], hiddens[0].shape[0])
    share = len(weights) // len(hiddens)
    last_states: list[tuple[Tensor, Tensor]] = []
    for depth in range(layer_count):
        if depth > 0 and trains and dropout != 0:
            inputs = torch.dropout(inputs, dropout, True)
        outputs = []
        for reverse in (False, True)[: 1 + is_bidirectional]:
            number = len(last_states)
            input_weight, weight, *rest = weights[number * share : (number + 1) * share]
            input_bias, bias = rest[:2] if has_biases else (None, None)
            projection = rest[-1] if len(rest) % 2 else None
            projected = matmul.linear(linear, inputs, input_weight, input_bias)
            projected, is_active = (packing.pad(projected), packing.is_active) if packing else (projected, None)
            hidden, memory, output, *_ = torch.ops.brushless.recurrence.default(
                projected.contiguous(),
                hiddens[number] if kind == "gru" else hiddens[number].to(projected.dtype),
                memories[number],
                weight.to(projected.dtype),
                None if bias is None else bias.to(projected.dtype),
                projection,
                is_active,
                kind,
                reverse,
            )
            last_states.append((hidden, memory))
            outputs.append(packing.pack(output) if packing else output)
        inputs = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    stacked = [torch.stack(each) for each in zip(*last_states, strict=True) if each[0] is not None]
    return inputs.transpose(0, 1) if batch_first else inputs, *stacked


def _run_cell(
    kind: str,
    inputs: Tensor,
    states: Any,
    input_weight: Tensor,
    weight: Tensor,
    input_bias: Tensor | None = None,
    bias: Tensor | None = None,
) -> Any:
    hidden, memory = states if kind == "lstm" else (states, None)
    hidden, memory = _step(kind, linear(inputs, input_weight, input_bias), linear(hidden, weight, bias), hidden, memory)
    return (hidden, memory) if kind == "lstm" else hidden


def _loops_in_halves(name: str, inputs: Tensor, hidden: Any, *rest: Any) -> bool:
    """Unrolled steps round their gradients as eager's do, so the loop serves only sizes that change.

    Eager's LSTM rounds as oneDNN sees fit.
    """
    if name not in ("gru", "rnn_tanh", "rnn_relu") or type(rest[1]) is not bool:
        return False
    half = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else inputs.dtype
    dtypes = {each.dtype for each in (inputs, hidden, *rest[0])}
    is_varying = any(isinstance(size, torch.SymInt) for size in inputs.shape[:2])
    return is_varying and half in (torch.bfloat16, torch.float16) and dtypes <= {half, torch.float32}


def run(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Stands for torch.lstm, torch.gru_cell and the like. The real call has already accepted the arguments."""
    if keywords:
        return function(*arguments, **keywords)
    name = function.__name__.partition(".")[0]
    is_wide = arguments[0].dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled("cpu")
    if not is_wide and not _loops_in_halves(name, *arguments):
        return function(*arguments)
    return (_run_cell if name.endswith("_cell") else _run_layers)(name.removesuffix("_cell"), *arguments)
