"""A native backward pass under `create_graph`, whose results have a native backward pass of their own.

That second pass runs the meta graph backward on proxies, and then the graph that this has built. A gradient can depend
on three kinds of *source*, numbered in this order: the node's inputs, the gradients that it was given, and its saved
results. Gradients with the same sources share a node, so the engine reaches just what it would in eager.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from brushless._autograd import convolution
from brushless._autograd.meta_graph import MetaGraph, run_backward
from brushless._autograd.passes import (
    Kinds,
    Pass,
    Run,
    as_arguments,
    compile_pass,
    gradient_layouts,
    keeps_graph,
    kinds_of,
    leave_to_torch,
    put_aside,
    spread,
    wanted_by_engine,
)
from brushless._autograd.saved import raise_modified
from brushless._autograd.sharded import Sharding

_MOST_SIZES = 16


class _Request(NamedTuple):
    """What the first pass was given, and asked for."""

    kinds: Kinds
    have_histories: tuple[bool, ...]
    wanted: tuple[bool, ...]


class _Group(NamedTuple):
    sources: tuple[int, ...]
    members: tuple[int, ...]  # The inputs whose gradients depend on just those.


def run_with_graph(
    ctx: Any, gradients: tuple[Any, ...], kinds: Kinds, wanted: tuple[bool, ...]
) -> tuple[Any, ...] | None:
    """The first pass of a node. None if torch must run it."""
    run, node = ctx.run, ctx.run.node
    if node.is_sharded or any(isinstance(kind, Sharding) for kind in kinds):
        return None
    request = _Request(kinds, tuple([each is not None and each.requires_grad for each in gradients]), wanted)
    if request not in node.passes:
        with node.lock:
            node.passes[request] = _compile_first(node, request)
    chosen, groups = node.passes[request]
    if chosen is None or not all(anchor.requires_grad for anchor in run.anchors):
        return None
    outputs = ctx.saved_tensors if node.saved_outputs else ()
    copies = [run.copy() for _ in groups]
    with torch.no_grad():
        results = run.execute(chosen, as_arguments(gradients), not keeps_graph())
    if results is None:
        return None
    sources = (*run.anchors, *gradients, *outputs)
    for group, copy in zip(groups, copies, strict=True):
        members = tuple([results[index] for index in group.members])
        _apply((_SecondPass(copy, request, group, gradients, outputs), members), *[sources[n] for n in group.sources])
    return tuple(results)


def _first_gradients(given: Iterator[Any], request: _Request) -> list[Any]:
    pairs = zip(spread(given, request.kinds), request.have_histories, strict=True)
    return [proxy.requires_grad_() if has_history else proxy for proxy, has_history in pairs]


def _compile_first(node: Any, request: _Request) -> tuple[Pass | None, list[_Group]]:
    graph = node.meta_graph
    members: dict[tuple[int, ...], list[int]] = {}

    def differentiate(given: Iterator[Any]) -> Sequence[Any]:
        gradients = _first_gradients(given, request)
        results: Sequence[Any] = graph.differentiate(gradients, True, request.wanted)
        outputs = [graph.outputs[number] for number in node.saved_outputs]
        for index, result in enumerate(results):
            if result is not None and result.requires_grad:
                members.setdefault(_find_sources(result, [*graph.inputs, *gradients], outputs), []).append(index)
        return results

    chosen = compile_pass(node, graph, gradient_layouts(node.region.outputs, request.kinds), differentiate)
    return chosen, [_Group(sources, tuple(indices)) for sources, indices in members.items()]


def _find_sources(result: Any, leaves: list[Any], outputs: list[Any]) -> tuple[int, ...]:
    by_identity = {id(leaf): number for number, leaf in enumerate(leaves)}
    if result.grad_fn is None:
        return (by_identity[id(result)],)
    by_edge = {(output.grad_fn, output.output_nr): number for number, output in enumerate(outputs, len(leaves))}
    found, seen, edges = set(), {None}, [(result.grad_fn, result.output_nr)]
    while edges:
        edge = edges.pop()
        if edge in by_edge:
            found.add(by_edge[edge])
        elif edge[0] not in seen:
            seen.add(edge[0])
            edges += edge[0].next_functions
            if hasattr(edge[0], "variable"):
                if id(edge[0].variable) not in by_identity:
                    raise NotImplementedError("a Function's backward has made a leaf, as `once_differentiable` does")
                found.add(by_identity[id(edge[0].variable)])
    return tuple(sorted(found))


class _SecondPass:
    """What one first pass saves for a group."""

    def __init__(
        self, run: Run, request: _Request, group: _Group, gradients: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        self.run, self.request, self.group = run, request, group
        self.gradients, self.outputs = list(gradients), outputs
        self.versions = run.node.read_versions(self.gradients)

    def backward(self, ctx: Any, seeds: tuple[Any, ...]) -> tuple[Any, ...]:
        node, wanted = self.run.node, wanted_by_engine(ctx)
        if all(seed is None for seed in seeds) or not any(wanted):
            return (None,) * len(wanted)
        for gradient, old, new in zip(self.gradients, self.versions, node.read_versions(self.gradients), strict=True):
            if old != new:
                raise_modified(gradient, f"is at version {new}; expected version {old} instead")
        # In eager, the members that have no seed may have graphs of their own.
        frees = not keeps_graph() and all(seed is not None for seed in seeds)
        kinds = None if torch.is_grad_enabled() else kinds_of(seeds)
        if kinds is not None and any(isinstance(kind, Sharding) for kind in kinds):
            kinds = None
        if kinds is not None and (chosen := self._choose(kinds, wanted)) is not None:
            results = self.run.execute(chosen, as_arguments([*self.gradients, *seeds]), frees)
            if results is not None:
                return results
        return self._run_eagerly(seeds, wanted, frees)

    def _choose(self, kinds: Kinds, wanted: tuple[bool, ...]) -> Pass | None:
        """Some of torch's formulas, such as batch norm's, ask for constant sizes. Then each size gets a program."""
        node, symbols, key = self.run.node, self.run.symbols, (self.request, self.group, kinds, wanted)
        with node.lock:
            if key not in node.passes:
                node.passes[key] = {None: self._compile(kinds, wanted, None)}
            by_sizes: dict[bytes | None, Pass | None] = node.passes[key]
            if by_sizes[None] is not None or not symbols:
                return by_sizes[None]
            if symbols not in by_sizes and len(by_sizes) <= _MOST_SIZES:
                by_sizes[symbols] = self._compile(kinds, wanted, symbols)
            elif symbols not in by_sizes:
                leave_to_torch(f"its sizes must be constants, and it has met {_MOST_SIZES} others")
            return by_sizes.get(symbols)

    def _compile(self, kinds: Kinds, wanted: Sequence[bool], symbols: bytes | None) -> Pass | None:
        node = self.run.node
        graph = node.call_unobserved(lambda: MetaGraph(node.region, symbols))
        inputs = node.region.inputs
        layouts = gradient_layouts(node.region.outputs, self.request.kinds)
        layouts += gradient_layouts([inputs[index] for index in self.group.members], kinds)

        def differentiate(given: Iterator[Any]) -> Sequence[Any]:
            gradients, aside = _first_gradients(given, self.request), [None] * len(self.outputs)
            with convolution.own_formula(graph, symbols):
                first = self._first_pass(graph, gradients)
            return self._differentiate(graph, gradients, first, spread(given, kinds), wanted, aside, False)

        is_last_try = symbols is not None or not self.run.symbols
        return compile_pass(node, graph, layouts, differentiate, symbols, is_last_try)

    def _run_eagerly(self, seeds: Sequence[Any], wanted: Sequence[bool], frees: bool) -> tuple[Any, ...]:
        aside = [None] * len(self.outputs)
        with torch.enable_grad():
            graph, numbers = self.run.node.rebuild_graph(self.run, True, self.outputs, aside)
            # Through views, so that a gradient does not flow on from one source into another.
            gradients = [each if each is None else each.view_as(each) for each in self.gradients]
        first = self._first_pass(graph, gradients)
        results = self._differentiate(graph, gradients, first, seeds, wanted, aside, torch.is_grad_enabled())
        if frees:
            self.run.free(frozenset(numbers))
        return results

    def _first_pass(self, graph: MetaGraph, gradients: list[Any]) -> list[Any]:
        """The group's members."""
        members = self.group.members
        found = graph.differentiate(gradients, True, [index in members for index in range(len(graph.inputs))])
        return [found[index] for index in members]

    def _differentiate(
        self,
        graph: MetaGraph,
        gradients: list[Any],
        first: list[Any],
        seeds: Sequence[Any],
        wanted: Sequence[bool],
        aside: list[Any],
        create_graph: bool,
    ) -> tuple[Any, ...]:
        leaves = [*graph.inputs, *gradients]
        asked = {number for number, is_wanted in zip(self.group.sources, wanted, strict=True) if is_wanted}
        if aside:
            put_aside([graph.outputs[number] for number in self.run.node.saved_outputs], aside)
        # The engine reaches the saved results only on its way to an input.
        if max(asked) >= len(leaves):
            asked.update(range(len(graph.inputs)))
        is_asked = [number in asked for number in range(len(leaves))]
        found = (*run_backward(first, seeds, leaves, is_asked, create_graph), *aside)
        aside[:] = [None] * len(aside)
        return tuple(
            found[number] if is_wanted else None for number, is_wanted in zip(self.group.sources, wanted, strict=True)
        )


class CompiledBackward(torch.autograd.Function):
    """The first pass has run by the time that this is applied."""

    @staticmethod
    def forward(ctx: Any, call: tuple[_SecondPass, Any], *sources: torch.Tensor) -> Any:
        ctx.second_pass, members = call
        ctx.set_materialize_grads(False)
        return members

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> Any:
        return None, *ctx.second_pass.run.node.call_privately(ctx.second_pass.backward, ctx, seeds)


_apply: Any = super(torch.autograd.Function, CompiledBackward).apply
