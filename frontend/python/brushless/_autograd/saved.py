"""Decides what a node stores for its backward pass, and what it recomputes.

In `relu(x @ w) @ v`, eager saves x, w, v and the result of relu. So does a node. But it leaves out an elementwise
result whose operands it stores anyway, and all that a checkpointed function makes. Where only the signs of a
tensor matter, it stores bools.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from brushless._autograd.custom import join
from brushless._autograd.meta_graph import Saved, evaluate, tensor_in, view_of
from brushless._autograd.sharded import local_of
from brushless._autograd.tape import (
    Layout,
    Operation,
    Value,
    arguments_of,
    hint_of,
    is_mutable,
    leaves,
    map_tree,
    results_of,
    sources_of,
    widen_mask,
)
from brushless._autograd.view_writes import put_back

# Takes the symbols and a list of tensors, which it may empty. Gives None if they are not what it was compiled for.
Program = Callable[[bytes, list[Any]], tuple[Any, ...] | None]

_aten: Any = torch.ops.aten
_RELUS = (_aten.relu.default, _aten.relu_.default)
# Their derivatives read the indices, and only the sizes of the input.
_MAX_POOLS = (_aten.max_pool2d_with_indices.default, _aten.max_pool3d_with_indices.default)


def _is_attention(operator: Any) -> bool:
    return bool(operator.__name__ == "_scaled_dot_product_flash_attention_for_cpu.default")


def _mask_of(operation: Operation) -> Any:
    """That of an attention, or None."""
    if operation.operator.__name__ == "blockwise_attention.default":
        return operation.arguments[3]
    return operation.keywords.get("attn_mask") if _is_attention(operation.operator) else None


class Services(NamedTuple):
    """From node_builder.c. The first four work only while the NodeBuilder is being made.

    A *position* is an index into the list of tensors that a call hands to the NodeBuilder.
    """

    # From a snapshot: what stands for its storage and its contents, whether nothing has changed them or can reach them
    # after the segment, and whether the segment has overwritten them in a way that autograd would notice.
    examine: Callable[[int], tuple[tuple[Hashable, ...], bool, bool]]
    # From a snapshot and whether a copy is wanted: the position and layout of the tensor that it lies in and whether
    # that is turned, and then whether it is a view of a tensor that the program can reach.
    locate: Callable[[int, bool], tuple[tuple[int, Layout, bool], bool]]
    locate_cast: Callable[[int, torch.dtype], tuple[int, Layout, bool]]  # For a copy in another dtype.
    reserve: Callable[[], int]  # Adds a gap to the list.
    read_versions: Callable[[list[Any]], tuple[int | None, ...]]
    # Takes a function of tensors and their layouts. Raises NotImplementedError if it has no native form.
    compile: Callable[[Callable[..., tuple[Any, ...]], Sequence[Layout]], Program]
    # Calls a function on arguments, with signals held and torch function handling off.
    call_privately: Callable[..., Any]
    # Calls a function out of reach of the thread's transforms, no_dispatch() and node creation hooks.
    call_unobserved: Callable[[Callable[[], Any]], Any]


class Producers:
    """Which operation of a tape could make a storage's contents again."""

    def __init__(self, tape: list[Operation], services: Services) -> None:
        self.examine = services.examine
        self.operations: dict[Hashable, Operation] = {}
        self.masks: set[Hashable] = set()  # Of dropout. They are made again from bools.
        self.twins = self._find_twins(tape)
        unfit = {torch.Tag.nondeterministic_seeded, torch.Tag.inplace_view}
        for operation in tape:
            operator = operation.operator
            # Attention is tagged as random, but reaches the tape only without dropout.
            is_known = operator is widen_mask or _is_attention(operator)
            if operator in (join, put_back):
                continue
            if not is_known and (operator.is_view or not unfit.isdisjoint(operator.tags)):
                continue
            given = [self.contents_of(value) for value in arguments_of(operation)]
            made = [self.contents_of(value) for value in results_of(operation)]
            if len({*given, *made}) == len(set(given)) + len(made):
                self.operations.update(dict.fromkeys(made, operation))
                if operator is widen_mask or (given and self.masks.issuperset(given) and not sources_of(operation)):
                    self.masks.update(made)

    def _find_twins(self, tape: list[Operation]) -> dict[Hashable, Value]:
        """For each attention mask, the first that is equal. Eager converts or merges one anew in each layer."""
        twins: dict[Hashable, Value] = {}
        firsts: dict[Hashable, Value] = {}
        for mask in filter(None, map(_mask_of, tape)):
            contents, is_stable, is_overwritten = self.examine(mask.snapshot)
            if is_stable and not is_overwritten:
                twins[contents] = firsts.setdefault(contents[1], mask)
        return twins

    def contents_of(self, value: Value) -> Hashable:
        return self.examine(value.snapshot)[0]


class SavePlan:
    """Maps each tensor that eager would save, known by its *number*, to the *buffers* that a call really stores."""

    def __init__(self, saved: list[Saved], producers: Producers, services: Services) -> None:
        self.saved, self._twins = saved, producers.twins
        self.positions: list[int] = []
        self.layouts: list[Layout] = []
        self.overwritten: set[int] = set()  # The numbers that the segment itself overwrote.
        # The buffers that stand for views. They keep their data if the viewed tensor's `data` is set.
        self.views: set[int] = set()
        self.storages: list[Hashable] = []  # For each buffer, the storage whose writes reach it, or None.
        # The buffers whose channels lie last. A contiguous copy of one is the memory that eager would save.
        self._turned: set[int] = set()
        self._indices: dict[tuple[int, bool], int] = {}
        self._contents: dict[Value, Hashable] = {}
        self._stored: dict[Hashable, int] = {}
        self._recomputed: dict[Hashable, Operation] = {}
        self._buffers: dict[int, int] = {}
        cheap = _find_cheap(saved, producers)
        narrow, narrowed = _find_narrow(saved, producers, cheap), {}
        pending = []
        for number, (value, is_copy, saver) in enumerate(saved):
            if value is None:
                continue
            contents, _, is_overwritten = services.examine(value.snapshot)
            if saver.checkpoint or contents in cheap:
                pending.append((value, saver.checkpoint))
                continue
            if contents in narrow:
                if contents not in narrowed:
                    narrowed[contents] = self._add_buffer(*services.locate_cast(value.snapshot, narrow[contents]), None)
                self._buffers[number] = narrowed[contents]
                continue
            self._buffers[number] = self._store(value, is_copy, services)
            if is_overwritten and not is_copy:
                self.overwritten.add(number)
            else:
                self._stored[contents] = self._buffers[number]
        self._trace_back(pending, cheap, producers, services)
        self.needs = self._list_needs(producers)  # The buffers of each number.

    def _add_buffer(self, position: int, layout: Layout, is_turned: bool, storage: Hashable) -> int:
        if is_turned:
            self._turned.add(len(self.positions))
        self.positions.append(position)
        self.layouts.append(layout)
        self.storages.append(storage)
        return len(self.positions) - 1

    def _store(self, value: Value, is_copy: bool, services: Services) -> int:
        value = self._twins.get(services.examine(value.snapshot)[0], value)
        (position, layout, is_turned), is_view = services.locate(value.snapshot, is_copy)
        if (position, is_view) not in self._indices:
            storage = None if is_copy else services.examine(value.snapshot)[0][0]
            self._indices[position, is_view] = self._add_buffer(position, layout, is_turned, storage)
        index = self._indices[position, is_view]
        if is_view:
            self.views.add(index)
        return index

    def _trace_back(
        self, pending: list[tuple[Value, int]], cheap: set[Hashable], producers: Producers, services: Services
    ) -> None:
        while pending:
            value, checkpoint = pending.pop()
            contents, _, is_overwritten = services.examine(value.snapshot)
            self._contents[value] = contents
            producer = producers.operations.get(contents)
            if contents in self._stored:
                continue
            if producer is None or not (contents in cheap or 0 < checkpoint == producer.checkpoint):
                self._stored[contents] = self._store(value, is_overwritten, services)
            elif contents not in self._recomputed:
                self._recomputed[contents] = producer
                self._contents.update({result: producers.contents_of(result) for result in results_of(producer)})
                pending += [(argument, checkpoint) for argument in arguments_of(producer)]

    def _list_needs(self, producers: Producers) -> list[frozenset[int]]:
        needs = {contents: frozenset([index]) for contents, index in self._stored.items()}
        for contents, operation in producers.operations.items():
            if contents in self._recomputed and contents not in needs:
                needs[contents] = frozenset().union(*[needs[self._contents[each]] for each in arguments_of(operation)])

        def needs_of(number: int, value: Value | None) -> frozenset[int]:
            if number in self._buffers:
                return frozenset([self._buffers[number]])
            return frozenset() if value is None else needs[self._contents[value]]

        return [needs_of(number, saved.value) for number, saved in enumerate(self.saved)]

    def buffers_of(self, numbers: Iterable[int]) -> frozenset[int]:
        return frozenset().union(*[self.needs[number] for number in numbers])

    def finished_with(self, freed: frozenset[int]) -> frozenset[int]:
        """The buffers that no number needs, once these are freed."""
        left = self.buffers_of(number for number in range(len(self.saved)) if number not in freed)
        return frozenset(range(len(self.positions))) - left

    def reader(self, buffers: Sequence[Any], symbols: bytes | None) -> Callable[[int], torch.Tensor | None]:
        """Gives the saved tensor with a number. With no symbols, the buffers are proxies."""
        found: dict[Hashable, Any] = {}

        def memory_of(index: int) -> Any:
            return buffers[index].contiguous() if index in self._turned else buffers[index]

        def read(number: int) -> torch.Tensor | None:
            value = self.saved[number].value
            if value is None:
                return None
            if number in self._buffers:
                return tensor_in(memory_of(self._buffers[number]).to(value.layout.dtype), value, symbols)
            wanted = [self._contents[value]]
            while wanted:
                if wanted[-1] in self._stored and wanted[-1] not in found:
                    found[wanted[-1]] = memory_of(self._stored[wanted[-1]])
                if wanted[-1] in found:
                    wanted.pop()
                    continue
                operation = self._recomputed[wanted[-1]]
                missing = [
                    self._contents[each] for each in arguments_of(operation) if self._contents[each] not in found
                ]
                wanted += missing
                if not missing:
                    self._recompute(operation, found, symbols)
            return tensor_in(found[self._contents[value]], value, symbols)

        return read

    def _recompute(self, operation: Operation, found: dict[Hashable, Any], symbols: bytes | None) -> None:
        def to_argument(leaf: Any) -> Any:
            if type(leaf) is Value:
                return tensor_in(found[self._contents[leaf]], leaf, symbols)
            return evaluate(leaf, symbols)

        arguments, keywords = map_tree(to_argument, (list(operation.arguments), operation.keywords))
        with torch.autocast("cpu", enabled=False):
            if is_mutable(operation):
                old = found[self._contents[operation.arguments[0]]]
                result = old.new_empty_strided(old.shape, old.stride()).copy_(old)
                operation.operator(view_of(result, operation.arguments[0].layout, symbols), *arguments[1:], **keywords)
            else:
                result = operation.operator(*arguments, **keywords)
                result = map_tree(_as_recorded(operation, symbols), result)
        for value, tensor in zip(leaves(operation.result), leaves(result), strict=True):
            if value is not None and self._contents[value] not in self._stored:
                found.setdefault(self._contents[value], tensor)


def laid_out(tensor: torch.Tensor, layout: Layout, symbols: bytes | None) -> torch.Tensor:
    """The tensor, or a copy with the layout's sizes and strides, by which `view_of` finds what lies in it."""
    sizes, strides, _, _ = evaluate(tuple(layout), symbols)
    # On proxies, `view_of` counts from the start of the storage.
    is_placed = symbols is not None or tensor.storage_offset() == 0
    if is_placed and (tensor.shape, tensor.stride()) == (sizes, strides):
        return tensor
    return tensor.new_empty_strided(sizes, strides).copy_(tensor)


def _as_recorded(operation: Operation, symbols: bytes | None) -> Callable[[Any], Any]:
    """Under other settings, torch may choose other strides."""
    values = leaves(operation.result)

    def lay_out(tensor: Any) -> Any:
        value = next(values)
        return tensor if value is None else laid_out(local_of(tensor), value.layout, symbols)

    return lay_out


def _find_cheap(saved: list[Saved], producers: Producers) -> set[Hashable]:
    """The saved contents that cost little to compute from others, and that nothing else can see or change."""
    facts = [(each.saver, *producers.examine(each.value.snapshot)) for each in saved if each.value is not None]
    intact = {(id(saver), contents) for saver, contents, _, is_overwritten in facts if not is_overwritten}
    private = {contents for _, contents, is_stable, is_overwritten in facts if is_stable and not is_overwritten}
    cheap = set(producers.masks)
    for value, _, saver in saved:
        if value is not None and value is _mask_of(saver) and not saver.checkpoint:
            cheap |= _find_steps_of_mask(value, producers)
    for saver, contents, _, _ in facts:
        producer = producers.operations.get(contents)
        if producer is None or contents in cheap or contents not in private or is_mutable(producer) or saver.checkpoint:
            continue
        given = [producers.contents_of(value) for value in arguments_of(producer)]
        if _is_attention(producer.operator):
            # Only torch's own backward pass reads the log of each row's total.
            is_cheap = contents == producers.contents_of(producer.result[1])
            is_cheap &= all((id(producer), each) in intact for each in given)
        else:
            is_cheap = _is_pointwise(producer) and private.issuperset(given)
        if is_cheap and not producer.checkpoint:
            cheap.add(contents)
    return cheap


def _find_steps_of_mask(mask: Any, producers: Producers) -> set[Hashable]:
    """Each layer of T5 makes a mask of its own from one bias. If these contents are recomputed, only that is stored."""
    steps: set[Hashable] = set()
    sources, pending = {}, [mask]
    while pending:
        value = pending.pop()
        contents, is_stable, is_overwritten = producers.examine(value.snapshot)
        if not is_stable or is_overwritten:
            return set()
        producer = producers.operations.get(contents)
        if producer is None or is_mutable(producer) or producer.checkpoint or not _is_pointwise(producer):
            sources[contents] = _bytes_of(value.layout)
        elif contents not in steps:
            steps.add(contents)
            pending += arguments_of(producer)
    return steps if sum(sources.values()) < 2 * _bytes_of(mask.layout) else set()


def _is_pointwise(operation: Operation) -> bool:
    return torch.Tag.pointwise in getattr(operation.operator, "tags", ())


def _bytes_of(layout: Layout) -> int:
    """Of its distinct elements, in the recorded call."""
    sizes, strides = map_tree(hint_of, (layout.sizes, layout.strides))
    count: int = math.prod(size for size, stride in zip(sizes, strides, strict=True) if stride != 0)
    return count * layout.dtype.itemsize


def _find_narrow(saved: list[Saved], producers: Producers, cheap: set[Hashable]) -> dict[Hashable, torch.dtype]:
    """The saved contents that nothing else can see or change, and that lose nothing needed in a smaller dtype."""
    narrow: dict[Hashable, torch.dtype] = {}
    whole = {producers.contents_of(value) for each in cheap for value in arguments_of(producers.operations[each])}
    for value, is_copy, saver in saved:
        if value is None:
            continue
        contents, is_stable, is_overwritten = producers.examine(value.snapshot)
        if not is_stable or is_overwritten or is_copy or saver.checkpoint:
            whole.add(contents)
        elif saver.operator in _RELUS and contents == producers.contents_of(saver.result):
            narrow[contents] = torch.bool
        elif saver.operator not in _MAX_POOLS:
            whole.add(contents)
        elif value.layout.dtype == torch.int64 and _has_small_planes(saver.arguments[0].layout):
            narrow[contents] = torch.int32
    return {contents: dtype for contents, dtype in narrow.items() if contents not in whole}


def _has_small_planes(image: Layout) -> bool:
    plane = image.sizes[-3:]
    return all(type(size) is int for size in plane) and math.prod(plane) < 2**31


def raise_freed() -> NoReturn:
    """In eager's own words."""
    with torch.inference_mode(False), torch.enable_grad():
        result: Any = torch.ones((), device="cpu", requires_grad=True).exp()
        for _ in range(2):
            result.backward()
    raise AssertionError("torch ran a freed graph")


def raise_modified(tensor: torch.Tensor, detail: str) -> NoReturn:
    raise RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"[{tensor.type()} {list(tensor.shape)}] {detail}. Hint: enable anomaly detection to find the operation that "
        "failed to compute its gradient, with torch.autograd.set_detect_anomaly(True)."
    )
