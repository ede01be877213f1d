"""Joins the results of a compiled segment to torch's autograd, with one node for each region of its tape."""

import collections
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch

from brushless._autograd.custom import join
from brushless._autograd.meta_graph import MetaGraph, evaluate
from brushless._autograd.passes import (
    Kinds,
    Pass,
    Run,
    as_arguments,
    compile_pass,
    gradient_layouts,
    keeps_graph,
    kinds_of,
    put_aside,
    runs_whole_graph,
    spread,
    wanted_by_engine,
)
from brushless._autograd.saved import Producers, SavePlan, Services, laid_out
from brushless._autograd.second_order import run_with_graph
from brushless._autograd.selective import is_stored
from brushless._autograd.sharded import Sharding
from brushless._autograd.tape import Operation, Region, Value, leaves, partition, results_of, sources_of
from brushless._torch.transforms import outside_levels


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
    """An identity on its first tensor. Its backward gives the others the gradients that `put_aside` has taken."""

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
        ctx.run, saved_outputs, outputs = call
        ctx.set_materialize_grads(False)
        if saved_outputs:
            ctx.save_for_backward(*saved_outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        node = ctx.run.node
        return None, *node.call_privately(node.backward, ctx, gradients)


# Function.apply adds only what functorch needs, and no segment runs under functorch.
_attach: Any = super(torch.autograd.Function, Attach).apply
_detour: Any = super(torch.autograd.Function, Detour).apply
_apply: Any = super(torch.autograd.Function, Compiled).apply


def with_history(proxy: torch.Tensor) -> torch.Tensor:
    """Make a proxy require a gradient without being a leaf, so that it may be written."""
    result: torch.Tensor = _attach(torch.Tensor._make_wrapper_subclass(type(proxy), (), requires_grad=True), [proxy])
    return result


def _placeholder(sizes: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(sizes, [0] * len(sizes), dtype=dtype)


def _for_accumulation(gradient: Any, source: torch.Tensor) -> Any:
    """Autograd copies a gradient that lacks its parameter's strides, as a filter's does under channels-last images."""
    is_contiguous_parameter = type(source) is torch.nn.Parameter and source.is_contiguous()
    return gradient.contiguous() if gradient is not None and is_contiguous_parameter else gradient


class _Node:
    """One region, and the backward passes that have been compiled for it."""

    def __init__(self, region: Region, builder: "NodeBuilder") -> None:
        self.region, self.lock = region, builder.lock
        self.compile, self.read_versions = builder.services.compile, builder.services.read_versions
        self.call_privately, self.call_unobserved = (
            builder.services.call_privately,
            builder.services.call_unobserved,
        )
        # A custom backward need not be linear, so a higher derivative must join the other gradients before it. The
        # results of such a Function are therefore results of the node too, which only that derivative uses.
        custom = [value for each in region.operations if each.operator is join for value in results_of(each)]
        read = {value for operation in region.operations for value in sources_of(operation)}
        region.outputs += [value for value in custom if value in read]
        self.inputs = [builder.position_of(value) for value in region.inputs]
        self.outputs = [(builder.position_of(value), value.seen) for value in region.outputs]
        self.meta_graph = MetaGraph(region, None)
        self.save_plan = SavePlan(self.meta_graph.hooks.saved, builder.producers, builder.services)
        # A tensor that is given a history by this node or a later one would keep the graph alive in a cycle.
        waiting = {index for index, position in enumerate(self.save_plan.positions) if position in builder.unattached}
        self.detached = list(waiting | self.save_plan.views)
        self.is_sharded = any(value.outside is not None for value in (*region.inputs, *region.outputs))
        self.dtensors = [
            (index, position, position in builder.unattached)
            for index, storage in enumerate(self.save_plan.storages)
            for position in builder.dtensors.get(storage, ())
        ]
        saved_values = {saved.value for saved in self.save_plan.saved}
        self.saved_outputs = [
            number
            for number, value in enumerate(region.outputs)
            if (value in custom and (value in read or value in saved_values))
            or (value in saved_values and self.outputs[number][0] in builder.unattached)
        ]
        self.all_inputs = (True,) * len(self.inputs)
        uses = collections.Counter(value for operation in region.operations for value in sources_of(operation))
        self.summed_inputs = [index for index, value in enumerate(region.inputs) if uses[value] > 1]
        self.passes: dict[tuple[Any, ...], Any] = {}  # By what is given and wanted. second_order.py adds its own.

    def connect(self, tensors: list[Any], symbols: bytes) -> None:
        for position, layout in self.outputs:
            if tensors[position] is None:
                tensors[position] = _placeholder(evaluate(layout.sizes, symbols), layout.dtype)
        inputs = [tensors[position] for position in self.inputs]
        buffers = [tensors[position] for position in self.save_plan.positions]
        for index in self.detached:
            buffers[index] = buffers[index].detach()
        dtensors = [
            (index, tensors[position].detach() if is_waiting else tensors[position])
            for index, position, is_waiting in self.dtensors
        ]
        # Under create_graph an input's place in the graph is needed. It may be written before then, or freed.
        anchors = [
            tensor if tensor.is_leaf else _attach(tensor, [_placeholder(tensor.shape, tensor.dtype)])
            for tensor in inputs
        ]
        outputs = tuple([tensors[position] for position, _ in self.outputs])
        saved_outputs = self.saved_outputs and [outputs[number] for number in self.saved_outputs]
        _apply((Run(self, symbols, anchors, buffers, dtensors), saved_outputs, outputs), *inputs)

    def backward(self, ctx: Any, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        wanted = self.all_inputs
        if len(wanted) > 1 and not runs_whole_graph():
            wanted = wanted_by_engine(ctx)
        if all(gradient is None for gradient in gradients) or not any(wanted):
            return (None,) * len(wanted)
        kinds, results = kinds_of(gradients), None
        if kinds is not None and not (self.summed_inputs and self._other_dtypes(ctx.run)):
            if torch.is_grad_enabled():
                results = run_with_graph(ctx, gradients, kinds, wanted)
            else:
                results = self._run_natively(ctx.run, gradients, kinds, wanted)
        return results if results is not None else self._run_eagerly(ctx, gradients, wanted)

    def _other_dtypes(self, run: Run) -> list[tuple[int, torch.dtype]]:
        """The inputs whose gradient is a sum in a `grad_dtype` that is not their own dtype."""
        anchors: list[Any] = run.anchors
        return [
            (index, anchor.grad_dtype)
            for index in self.summed_inputs
            if (anchor := anchors[index]).is_leaf and anchor.grad_dtype not in (anchor.dtype, None)
        ]

    def _run_natively(
        self, run: Run, gradients: tuple[Any, ...], kinds: Kinds, wanted: Sequence[bool]
    ) -> tuple[Any, ...] | None:
        if (kinds, wanted) not in self.passes:
            with self.lock:
                self.passes[kinds, wanted] = self._compile(kinds, wanted, run.anchors)
        chosen = self.passes[kinds, wanted]
        return None if chosen is None else run.execute(chosen, as_arguments(gradients), not keeps_graph())

    def _compile(self, kinds: Kinds, wanted: Sequence[bool], anchors: list[torch.Tensor]) -> Pass | None:
        def differentiate(given: Iterator[Any]) -> Sequence[Any]:
            gradients = [
                kind.around(local, value.seen.sizes) if isinstance(kind, Sharding) else local
                for local, kind, value in zip(spread(given, kinds), kinds, self.region.outputs, strict=True)
            ]
            found = self.meta_graph.differentiate(gradients, False, wanted)
            return [_for_accumulation(*pair) for pair in zip(found, anchors, strict=True)]

        return compile_pass(self, self.meta_graph, gradient_layouts(self.region.outputs, kinds), differentiate)

    def _run_eagerly(self, ctx: Any, gradients: tuple[Any, ...], wanted: Sequence[bool]) -> tuple[Any, ...]:
        create_graph = torch.is_grad_enabled()
        outputs = ctx.saved_tensors if create_graph and self.saved_outputs else ()
        aside = [None] * len(outputs)
        meta_graph, numbers = self.rebuild_graph(ctx.run, create_graph, outputs, aside)
        results = meta_graph.differentiate(gradients, create_graph, wanted)
        if outputs:
            put_aside([meta_graph.outputs[number] for number in self.saved_outputs], aside)
        if not keeps_graph():
            ctx.run.free(frozenset(numbers))
        return results

    def rebuild_graph(
        self, run: Run, create_graph: bool, outputs: Sequence[torch.Tensor], aside: list[Any]
    ) -> tuple[MetaGraph, set[int]]:
        """Eager's graph on the real saved tensors, and a set that gets the number of each one that it unpacks.

        A higher derivative that flows into a saved result must pass the real node, where the user's hooks are.
        So `outputs` are given whatever is put in `aside`.
        """
        buffers = [buffer if buffer is None else buffer.detach() for buffer in run.buffers]
        # Setting a tensor's `data` can change its strides.
        readable = [
            buffer if buffer is None else laid_out(buffer, layout, run.symbols)
            for buffer, layout in zip(buffers, self.save_plan.layouts, strict=True)
        ]
        read = self.save_plan.reader(readable, run.symbols)
        freed, numbers = run.freed, set()
        # The graph that is made here keeps `fetch`, and must not keep the anchors.
        checker = run.copy()
        checker.anchors = checker.buffers = []

        def fetch(number: int) -> Any:
            checker.check([number], buffers, freed)
            numbers.add(number)
            return read(number)

        def build() -> MetaGraph:
            with outside_levels():
                anchors = [_detour(aside, run.anchors[0], *outputs), *run.anchors[1:]] if outputs else run.anchors
                return MetaGraph(self.region, run.symbols, anchors if create_graph else None, self._other_dtypes(run))

        # These nodes stand for those of the forward pass, which nothing that is active now has seen.
        meta_graph: MetaGraph = self.call_unobserved(build)
        if [each.value for each in meta_graph.hooks.saved] != [each.value for each in self.save_plan.saved]:
            raise RuntimeError("a tensor stopped requiring a gradient between a compiled call and its backward pass")
        meta_graph.hooks.fetch = fetch
        return meta_graph, numbers


class _View:
    def __init__(self, region: Region, builder: "NodeBuilder") -> None:
        (self.operation,) = region.operations
        self.positions = {value: builder.position_of(value) for value in (*region.inputs, *region.outputs)}
        if not getattr(self.operation.operator, "is_view", False):
            raise NotImplementedError(f"{self.operation.operator} gave a view")

    def connect(self, tensors: list[Any], symbols: bytes) -> None:
        operator, (base, *arguments), keywords, values, _ = self.operation
        result = operator(tensors[self.positions[base.history]], *evaluate(arguments, symbols), **keywords)
        for value, tensor in zip(leaves(values), leaves(result), strict=True):
            tensors[self.positions[value]] = tensor


def _sharded_views(tape: list[Operation], reachable: set[Value]) -> set[Value]:
    """The DTensors that the program can reach, and that are views of others which it can."""
    views: set[Value] = set()
    for operation in tape:
        if getattr(operation.operator, "is_view", False) and operation.arguments[0].outside is not None:
            base = operation.arguments[0].history
            if base in reachable or base in views:
                views.update(results_of(operation))
    return views & reachable


class NodeBuilder:
    """Called after each run of a segment with the list of its tensors. It attaches their nodes, and makes the views."""

    def __init__(
        self,
        tape: list[tuple[Any, ...]],
        escaping: list[tuple[Value, int, bool]],
        dtensors: list[tuple[Hashable, int]],
        services: tuple[Any, ...],
    ) -> None:
        """An entry of `tape` is an operation and its checkpoint's policy.

        `escaping` holds a value, its position in the list, and whether it is a view that is still to be made.
        `dtensors` holds the storage of a local tensor, and the position of a DTensor over it.
        """
        self.services, self.lock = Services(*services), threading.RLock()
        self._positions = {value: position for value, position, _ in escaping}
        self.dtensors: dict[Hashable, list[int]] = {}
        for storage, position in dtensors:
            self.dtensors.setdefault(storage, []).append(position)
        operations = [Operation(*fields) for *fields, _ in tape]
        repeatable = [each for each, (*_, policy) in zip(operations, tape, strict=True) if not is_stored(each, policy)]
        self.producers = Producers(repeatable, self.services)
        self._made = {leaf for operation in operations for leaf in leaves(operation.result)}
        # The positions of the results that no step so far gives a history.
        self.unattached = {position for value, position, _ in escaping if value in self._made}
        views = {value for value, _, is_view in escaping if is_view} | _sharded_views(operations, set(self._positions))
        regions = partition(operations, set(self._positions) - views, views)
        self._steps: list[_View | _Node] = []
        for region in regions:
            self._steps.append(_View(region, self) if region.is_view else _Node(region, self))
            self.unattached -= {self.position_of(value) for value in region.outputs}

    def position_of(self, value: Value) -> int:
        if value not in self._positions:
            is_made = value in self._made
            self._positions[value] = (
                self.services.reserve() if is_made else self.services.locate(value.snapshot, False)[0][0]
            )
        return self._positions[value]

    def __call__(self, tensors: list[Any], symbols: bytes) -> None:
        for step in self._steps:
            step.connect(tensors, symbols)
