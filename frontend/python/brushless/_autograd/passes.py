"""Compiles and runs the backward passes of a node of nodes.py, of the first order or the second."""

import copy
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from brushless._autograd.custom import bypass
from brushless._autograd.meta_graph import MetaGraph, evaluate
from brushless._autograd.saved import Program, raise_freed, raise_modified
from brushless._autograd.sharded import Outside, Sharding, giving_dtensors, local_of, sharding_of, take_apart
from brushless._autograd.tape import Layout, Value
from brushless._torch.transforms import is_in_transform
from brushless._torch.wrappers import is_dtensor

_logger = logging.getLogger("brushless")

# For each gradient: None if there is none, how it is sharded, or else whether it is one number, repeated, as that of
# a sum is.
Kinds = tuple[bool | Sharding | None, ...]


def put_aside(outputs: list[Any], aside: list[Any]) -> None:
    """Take from their nodes the gradients that reach these outputs."""

    def intercept(places: dict[int, int], gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        for number, place in places.items():
            aside[place] = gradients[number]
        return tuple(None if number in places else gradient for number, gradient in enumerate(gradients))

    for node in {output.grad_fn for output in outputs}:
        places = {output.output_nr: place for place, output in enumerate(outputs) if output.grad_fn is node}
        node.register_prehook(functools.partial(intercept, places))
        bypass(node)


def _kind_of(gradient: Any) -> bool | Sharding:
    if type(gradient) is not torch.Tensor:
        if type(local_of(gradient)) is not torch.Tensor:
            raise NotImplementedError
        if is_dtensor(type(gradient)):
            return sharding_of(gradient)
    if gradient.layout != torch.strided:
        raise NotImplementedError
    return not any(gradient.stride())


def kinds_of(gradients: Sequence[Any]) -> Kinds | None:
    """None if a program cannot take them."""
    try:
        return None if is_in_transform() else tuple([None if each is None else _kind_of(each) for each in gradients])
    except NotImplementedError:
        return None


def gradient_layouts(values: Sequence[Value], kinds: Kinds) -> list[Layout]:
    """Of the gradients of these values. No strides stand for those of a contiguous tensor."""

    def layout_of(whole: Layout, kind: bool | Sharding) -> Layout:
        sizes = kind.local_sizes_of(whole.sizes) if isinstance(kind, Sharding) else whole.sizes
        return Layout(sizes, (0,) * len(sizes) if kind is True else (), 0, whole.dtype)

    return [layout_of(value.seen, kind) for value, kind in zip(values, kinds, strict=True) if kind is not None]


def _as_argument(gradient: Any) -> Any:
    if type(gradient) is not torch.Tensor:
        if is_dtensor(type(gradient)):
            return local_of(gradient).contiguous()
        gradient = local_of(gradient)
    return gradient.contiguous() if any(gradient.stride()) else gradient


def as_arguments(gradients: Sequence[Any]) -> list[torch.Tensor]:
    return [_as_argument(each) for each in gradients if each is not None]


def spread(given: Iterator[Any], kinds: Kinds) -> list[Any]:
    """Puts back the gaps that `as_arguments` has closed."""
    return [None if kind is None else next(given) for kind in kinds]


def keeps_graph() -> bool:
    return torch._C._autograd._get_current_graph_task_keep_graph()


def runs_whole_graph() -> bool:
    """Otherwise the engine runs only the paths to some inputs."""
    return torch.autograd.Variable._execution_engine.is_checkpoint_valid()


def _is_wanted(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # It declines to answer for just those leaves that autograd.grad was asked about.
        return True


def wanted_by_engine(ctx: Any) -> tuple[bool, ...]:
    """For each tensor that a node was given."""
    if len(ctx.next_functions) == 1 or runs_whole_graph():
        return (True,) * len(ctx.next_functions)
    return tuple([node is not None and _is_wanted(node) for node, _ in ctx.next_functions])


class Run:
    """What one call saves for a node. Unlike `save_for_backward`, it checks and frees tensors one by one, as eager."""

    __slots__ = ("anchors", "dtensors", "freed", "buffers", "node", "symbols", "versions")

    def __init__(
        self,
        node: Any,
        symbols: bytes,
        anchors: list[torch.Tensor],
        buffers: list[Any],
        dtensors: list[tuple[int, Any]],
    ) -> None:
        """Each of `dtensors` lies over the buffer with that index, and has a version counter of its own."""
        self.node, self.symbols, self.anchors, self.buffers = node, symbols, anchors, buffers
        self.dtensors = dtensors
        self.versions = self._read_versions(buffers)
        self.freed: frozenset[int] = frozenset()

    def _read_versions(self, buffers: list[Any]) -> Any:
        versions = self.node.read_versions(buffers)
        if self.dtensors:
            versions = list(versions)
            for index, dtensor in self.dtensors:
                if versions[index] is not None:
                    versions[index] += dtensor._version
        return versions

    def copy(self) -> "Run":
        """One that frees its tensors on its own."""
        made = copy.copy(self)
        made.buffers = self.buffers[:]
        return made

    def check(self, numbers: Iterable[int], buffers: list[Any], freed: frozenset[int]) -> None:
        """Raise what eager would, if it unpacked these saved tensors."""
        save_plan, versions = self.node.save_plan, self._read_versions(buffers)
        if not freed and not save_plan.overwritten and versions == self.versions:
            return
        for number in sorted(numbers, reverse=True):
            if number in freed:
                raise_freed()
            for index in save_plan.needs[number]:
                if number in save_plan.overwritten:
                    raise_modified(self._saved(number, buffers), "was written later in the same compiled call")
                if versions[index] != self.versions[index]:
                    detail = f"is at version {versions[index]}; expected version {self.versions[index]} instead"
                    raise_modified(buffers[index], detail)

    def _saved(self, number: int, buffers: list[Any]) -> Any:
        return self.node.save_plan.reader(buffers, self.symbols)(number)

    def free(self, numbers: frozenset[int], finished: frozenset[int] | None = None) -> None:
        """`finished` is what `finished_with` gives for these numbers alone."""
        if finished is None or self.freed:
            numbers |= self.freed
            finished = self.node.save_plan.finished_with(numbers)
        self.freed, buffers = numbers, self.buffers
        for index in finished:
            buffers[index] = None
        if self.dtensors:
            self.dtensors = [pair for pair in self.dtensors if pair[0] not in finished]

    def execute(self, chosen: "Pass", gradients: list[torch.Tensor], frees: bool) -> tuple[Any, ...] | None:
        """It may empty the list. None if the program does not fit this call."""
        freed, dtensors = self.freed, self.dtensors
        self.check(chosen.numbers, self.buffers, freed)
        tensors = self.buffers + gradients
        gradients.clear()
        if frees:
            self.free(chosen.numbers, chosen.finished)
        results = chosen.program(self.symbols, tensors)
        if results is None:
            self.freed, self.dtensors, self.buffers = freed, dtensors, tensors[: len(self.buffers)]
        return results


class Pass(NamedTuple):
    program: Program
    numbers: frozenset[int]  # The saved tensors that eager would unpack in it.
    finished: frozenset[int]


def leave_to_torch(why: str) -> None:
    _logger.info("torch runs a backward pass: %s", why)


def compile_pass(
    node: Any,
    graph: MetaGraph,
    layouts: Sequence[Layout],
    differentiate: Callable[[Iterator[Any]], Sequence[Any]],
    symbols: bytes | None = None,
    is_last_try: bool = True,
) -> Pass | None:
    """`differentiate` runs the graph backward, from proxies with these layouts. Given symbols, sizes are constants."""
    numbers, save_plan = set(), node.save_plan
    outsides: list[Outside | None] = []

    def trace(*proxies: torch.Tensor) -> tuple[Any, ...]:
        read = save_plan.reader(proxies, symbols)

        def fetch(number: int) -> Any:
            numbers.add(number)
            return read(number)

        graph.hooks.fetch = fetch
        try:
            results = [take_apart(each) for each in differentiate(iter(proxies[len(save_plan.positions) :]))]
            outsides.extend(outside for outside, _ in results)
            return tuple(local for _, local in results)
        finally:
            graph.hooks.fetch = None

    try:
        program = node.compile(trace, tuple(evaluate(tuple(each), symbols) for each in (*save_plan.layouts, *layouts)))
    except NotImplementedError as error:
        if is_last_try:
            leave_to_torch(str(error))
        return None
    return Pass(giving_dtensors(program, outsides), frozenset(numbers), save_plan.finished_with(frozenset(numbers)))
