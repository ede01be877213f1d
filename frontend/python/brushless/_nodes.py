"""Joins the results of a compiled segment to torch's autograd, with one node for each region of its tape."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from brushless._skeleton import Skeleton, evaluate, view_of
from brushless._tape import Layout, Operation, Region, Value, leaves, partition

# Takes the symbols and the tensors. Gives None if they are not what it was compiled for.
Program = Callable[[bytes, Sequence[torch.Tensor]], tuple[Any, ...] | None]
# Takes a function of tensors and their layouts. Raises NotImplementedError if it has no native form.
Compiler = Callable[[Callable[..., tuple[Any, ...]], Sequence[Layout]], Program]

_logger = logging.getLogger("brushless")


class Attach(torch.autograd.Function):
    """Gives a tensor that exists already the history of another."""

    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, holder: list[torch.Tensor]) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return holder[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0], None


class Detour(torch.autograd.Function):
    """Stands for its first tensor, and gives the others whatever gradients have been put aside for them."""

    @staticmethod
    def forward(ctx: Any, aside: list[Any], source: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        ctx.aside = aside
        ctx.set_materialize_grads(False)
        return _placeholder(source.shape, source.dtype)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        others, ctx.aside[:] = ctx.aside[:], [None] * len(ctx.aside)
        return None, gradients[0], *others


class Compiled(torch.autograd.Function):
    """The forward pass has run by the time that this is applied."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        ctx.node, ctx.symbols, ctx.anchors, saved, outputs = call
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return None, *ctx.node.backward(ctx, gradients)


# Function.apply adds only what functorch needs, and no segment runs under functorch.
_attach: Any = super(torch.autograd.Function, Attach).apply
_detour: Any = super(torch.autograd.Function, Detour).apply
_apply: Any = super(torch.autograd.Function, Compiled).apply


def with_history(proxy: torch.Tensor) -> torch.Tensor:
    """Make a proxy require a gradient without being a leaf, so that it may be written."""
    result: torch.Tensor = _attach(torch.Tensor._make_wrapper_subclass(type(proxy), (), requires_grad=True), [proxy])
    return result


def can_compile_gradients() -> bool:
    """Saved-tensor hooks and anomaly detection are promised each of eager's own nodes."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is None and torch._C._autograd._saved_tensors_hooks_is_enabled() and not torch.is_anomaly_enabled()


def _placeholder(sizes: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, [0] * len(sizes), dtype=dtype)


def _put_aside(outputs: list[torch.Tensor], aside: list[Any]) -> None:
    """Take from their node the gradients that reach these outputs."""
    numbers = [output.output_nr for output in outputs]

    def intercept(gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        aside[:] = [gradients[number] for number in numbers]
        return tuple(None if number in numbers else gradient for number, gradient in enumerate(gradients))

    node: Any = outputs[0].grad_fn
    node.register_prehook(intercept)


def _gradient_layout(value: Value, is_repeated: bool) -> Layout:
    """No strides stand for those of a contiguous tensor."""
    sizes = value.layout.sizes
    return Layout(sizes, (0,) * len(sizes) if is_repeated else (), 0, value.layout.dtype)


class _Node:
    """One region, and the backward programs that have been compiled for it."""

    def __init__(self, region: Region, wiring: "Wiring") -> None:
        self.region, self.compile, self.lock = region, wiring.compile, wiring.lock
        self.inputs = [wiring.position_of(value) for value in region.inputs]
        self.outputs = [(wiring.position_of(value), value.layout) for value in region.outputs]
        self.skeleton = Skeleton(region, None)
        self.saved = self.skeleton.shelf.saved
        memories = [wiring.locate(saved.value.snapshot, saved.is_copy) for saved in self.saved]
        self.is_spoiled = any(is_overwritten for _, _, is_overwritten in memories)
        layouts = {position: layout for position, layout, _ in memories}
        self.memories, self.memory_layouts = list(layouts), list(layouts.values())
        self.memory_numbers = [self.memories.index(position) for position, _, _ in memories]
        # A tensor that is given a history by this node or a later one would keep the graph alive in a cycle.
        self.detached = [number for number, position in enumerate(self.memories) if position in wiring.attached]
        saved_values = {saved.value for saved in self.saved}
        self.saved_outputs = [
            number
            for number, value in enumerate(region.outputs)
            if value in saved_values and self.outputs[number][0] in wiring.attached
        ]
        self.programs: dict[tuple[bool | None, ...], Program | None] = {}

    def connect(self, tensors: list[Any], symbols: bytes) -> None:
        for position, layout in self.outputs:
            if tensors[position] is None:
                tensors[position] = _placeholder(evaluate(layout.sizes, symbols), layout.dtype)
        inputs = [tensors[position] for position in self.inputs]
        saved = [tensors[position] for position in self.memories]
        for number in self.detached:
            saved[number] = saved[number].detach()
        # Under create_graph an input's place in the graph is needed. It may be written before then, or freed.
        anchors = [
            tensor if tensor.is_leaf else _attach(tensor, [_placeholder(tensor.shape, tensor.dtype)])
            for tensor in inputs
        ]
        outputs = tuple([tensors[position] for position, _ in self.outputs])
        saved += [outputs[number] for number in self.saved_outputs]
        if self.is_spoiled:
            # The segment overwrote a saved tensor, so the backward pass must raise eager's error.
            saved = [torch.empty_like(saved[0])]
        _apply((self, symbols, anchors, saved, outputs), *inputs)
        if self.is_spoiled:
            torch.autograd.graph.increment_version(saved)

    def backward(self, ctx: Any, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        if all(gradient is None for gradient in gradients):
            return (None,) * len(self.inputs)
        saved = ctx.saved_tensors
        memories, outputs = saved[: len(self.memories)], saved[len(self.memories) :]
        results = None if torch.is_grad_enabled() else self._run_natively(ctx.symbols, memories, gradients)
        return results if results is not None else self._run_eagerly(ctx, memories, outputs, gradients)

    def _run_natively(self, symbols: bytes, memories: Any, gradients: tuple[Any, ...]) -> tuple[Any, ...] | None:
        defined = [gradient for gradient in gradients if gradient is not None]
        if any(type(gradient) is not torch.Tensor or gradient.layout != torch.strided for gradient in defined):
            return None
        # The gradient of a sum is one number, repeated.
        kinds = tuple([None if gradient is None else not any(gradient.stride()) for gradient in gradients])
        if kinds not in self.programs:
            with self.lock:
                self.programs[kinds] = self._compile(kinds)
        program = self.programs[kinds]
        if program is None:
            return None
        dense = [gradient.contiguous() if any(gradient.stride()) else gradient for gradient in defined]
        return program(symbols, (*memories, *dense))

    def _compile(self, kinds: tuple[bool | None, ...]) -> Program | None:
        def differentiate(*proxies: torch.Tensor) -> tuple[Any, ...]:
            given = iter(proxies[len(self.memories) :])
            self.skeleton.shelf.fetch = lambda number: self._view_saved(proxies, number, None)
            try:
                return self.skeleton.differentiate([None if kind is None else next(given) for kind in kinds], False)
            finally:
                self.skeleton.shelf.fetch = None

        layouts = [
            _gradient_layout(value, is_repeated)
            for value, is_repeated in zip(self.region.outputs, kinds, strict=True)
            if is_repeated is not None
        ]
        try:
            return self.compile(differentiate, (*self.memory_layouts, *layouts))
        except NotImplementedError as error:
            _logger.info("torch runs a backward pass: %s", error)
            return None

    def _view_saved(self, memories: Sequence[torch.Tensor], number: int, symbols: bytes | None) -> torch.Tensor:
        return view_of(memories[self.memory_numbers[number]], self.saved[number].value.layout, symbols)

    def _run_eagerly(self, ctx: Any, memories: Any, outputs: Any, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        create_graph, symbols = torch.is_grad_enabled(), ctx.symbols
        memories = [memory.detach() for memory in memories]
        versions = [memory._version for memory in memories]

        def fetch(number: int) -> torch.Tensor:
            index = self.memory_numbers[number]
            if memories[index]._version != versions[index]:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an inplace operation"
                )
            return self._view_saved(memories, number, symbols)

        # A higher derivative that flows into a saved result must pass the real node, where the user's hooks are.
        aside, takes_detour = [None] * len(outputs), create_graph and bool(outputs)
        anchors = [_detour(aside, ctx.anchors[0], *outputs), *ctx.anchors[1:]] if takes_detour else ctx.anchors
        skeleton = Skeleton(self.region, symbols, anchors if create_graph else None)
        if skeleton.shelf.saved != self.saved:
            raise RuntimeError("a tensor stopped requiring a gradient between a compiled call and its backward pass")
        skeleton.shelf.fetch = fetch
        results = skeleton.differentiate(gradients, create_graph)
        if takes_detour:
            _put_aside([skeleton.outputs[number] for number in self.saved_outputs], aside)
        return results


class _View:
    def __init__(self, region: Region, wiring: "Wiring") -> None:
        (self.operation,) = region.operations
        self.positions = {value: wiring.position_of(value) for value in (*region.inputs, *region.outputs)}
        if not self.operation.operator.is_view:
            raise NotImplementedError(f"{self.operation.operator} gave a view")

    def connect(self, tensors: list[Any], symbols: bytes) -> None:
        operator, (base, *arguments), keywords, values = self.operation
        result = operator(tensors[self.positions[base.history]], *evaluate(arguments, symbols), **keywords)
        for value, tensor in zip(leaves(values), leaves(result), strict=True):
            tensors[self.positions[value]] = tensor


class Wiring:
    """Called after each run of a segment with the list of its tensors, in which it fills the gaps."""

    def __init__(
        self,
        tape: list[tuple[Any, ...]],
        escaping: list[tuple[Value, int, bool]],
        locate: Callable[[int, bool], tuple[int, Layout, bool]],
        reserve: Callable[[], int],
        compile: Compiler,
    ) -> None:
        """Work out the nodes. A position is an index into a run's list of tensors.

        `escaping` holds a value, its position, and whether it is a view that is still to be made. `locate` takes a
        snapshot and whether it was copied, and gives the position and layout of the tensor that it lies in, and whether
        the segment has overwritten it since. `reserve` adds a gap to the list.
        """
        self.compile, self.lock = compile, threading.RLock()
        self.locate, self._reserve = locate, reserve
        self._positions = {value: position for value, position, _ in escaping}
        operations = [Operation(*fields) for fields in tape]
        self._made = {leaf for operation in operations for leaf in leaves(operation.result)}
        self.attached = {position for value, position, _ in escaping if value in self._made}
        views = {value for value, _, is_view in escaping if is_view}
        regions = partition(operations, set(self._positions) - views, views)
        self._steps = [_View(region, self) if region.is_view else _Node(region, self) for region in regions]

    def position_of(self, value: Value) -> int:
        if value not in self._positions:
            self._positions[value] = self._reserve() if value in self._made else self.locate(value.snapshot, False)[0]
        return self._positions[value]

    def __call__(self, tensors: list[Any], symbols: bytes) -> None:
        for step in self._steps:
            step.connect(tensors, symbols)
