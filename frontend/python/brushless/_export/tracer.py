"""Adding the traces of one function to an object."""

from __future__ import annotations

import array
import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch

from brushless import _native
from brushless._compile import Unsupported
from brushless._export.caches import with_filled_caches
from brushless._export.sizes import Group, Proposals, example_sizes
from brushless._export.state import Changes, State
from brushless._export.values import Arguments, Call, Dimension, Input, name_outputs
from brushless._report import explain

_REFUSALS = (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError)


def _are_close(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    if [(each.shape, each.dtype) for each in first] != [(each.shape, each.dtype) for each in second]:
        return False
    return all(left.allclose(right, equal_nan=True) for left, right in zip(first, second, strict=True))


class _Trace:
    """One recorded call. It has been added to the object if it has `size_ids`."""

    def __init__(self, exporter: _native.Exporter, function: Callable[..., Any], call: Call, state: State | None):
        self.call, self.changes, self._state = call, Changes(call), state
        self.inputs: list[Input] = []
        self.outputs: list[torch.Tensor] = []
        self._compiled = _native.Compiled(function, False, False, False, False)
        lists = self.changes.effects, self.changes.writes
        try:
            self.result, self.size_ids = exporter.add(self._compiled, call.args, call.kwargs, *lists, self._find_ports)
        except Unsupported:
            if state is None:
                State(self.changes).restore()
            raise

    def _find_ports(self, result: object) -> tuple[tuple[Any, ...], ...] | None:
        outputs = name_outputs(result)
        self.outputs = [tensor for _, tensor in outputs]
        if self.changes.find_obstacles(self.outputs):
            return None
        self.inputs = self.call.inputs + (self._state.inputs if self._state else self.changes.changed_tensors())
        inputs = tuple(
            (each.name, each.tensor, sum(1 << axis for axis in each.dynamic_axes), place >= len(self.call.inputs))
            for place, each in enumerate(self.inputs)
        )
        return inputs, outputs, tuple(self.changes.replacements)

    def describe_obstacles(self) -> str:
        # The other kinds' advice is about speed.
        obstacles = [
            str(finding if finding.kind == "graph break" else dataclasses.replace(finding, advice=""))
            for finding in explain(self._compiled).findings
        ]
        return "\n".join(obstacles + self.changes.find_obstacles(self.outputs)) or "the call could not be recorded"

    def groups(self) -> list[Group]:
        assert self.size_ids is not None
        groups: dict[int, Group] = {}
        for place, each in enumerate(self.inputs):
            for axis in sorted(each.dynamic_axes):
                size_id = self.size_ids[place][axis]
                groups[size_id] = groups.get(size_id, frozenset()) | {(place, axis)}
        return list(groups.values())


class Tracer:
    def __init__(self, make_exporter: Callable[[], _native.Exporter], function: Callable[..., Any], args: Arguments):
        self.exporter = make_exporter()
        self._make_exporter, self._function = make_exporter, function
        self._args = with_filled_caches(function, args, self._run_and_restore)
        given = Call(function, self._args, {}).inputs
        self._sizes = example_sizes(given)
        self._empty = {(place, axis) for place, axis in self._sizes if given[place].shape[axis] == 0}

    def _run_and_restore(self, call: Call) -> None:
        changes, compiled = Changes(call), _native.Compiled(self._function, False, False, False, False)
        self.exporter.add(compiled, call.args, call.kwargs, changes.effects, changes.writes, lambda result: None)
        changes.find_obstacles([])
        State(changes).restore()

    def _call(self, sizes: Mapping[Dimension, int]) -> Call:
        return Call(self._function, self._args, sizes)

    def _trace_example(self) -> _Trace:
        return _Trace(self.exporter, self._function, self._call(self._sizes), None)

    def _answer(self, state: State) -> list[torch.Tensor]:
        """The outputs and the arguments after a call that is not added."""
        recorded = _native.Compiled(self._function, False, False, False, False, compiles_nothing=True)
        call = self._call(self._sizes)
        with state.lent_to(call):
            outputs = name_outputs(recorded(*call.args, **call.kwargs))
            return [tensor.clone() for _, tensor in outputs] + [each.tensor for each in call.inputs]

    def _add_example(self) -> _Trace:
        first = self._trace_example()
        if first.size_ids is not None:
            return first
        # A first call often imports modules and fills caches.
        first_outputs = [tensor.clone() for _, tensor in name_outputs(first.result)]
        trace = self._trace_example()
        trace.changes.find_obstacles([])
        state = State(trace.changes)
        # That call has also moved the state on.
        state.go_back_before(first.changes)
        if trace.size_ids is not None and state.inputs:
            self.exporter = self._make_exporter()
            trace = self._trace_example()
            if trace.size_ids is not None and not _are_close(first_outputs, trace.outputs):
                raise Unsupported(f"export(): the first call makes the state {state.inputs[0].name}: make it before")
        if trace.size_ids is None:
            obstacles = trace.describe_obstacles()
            raise Unsupported(f"export() needs one graph of native operators, with no Python effect:\n{obstacles}")
        return trace

    def _is_taken(self, inputs: list[Input], sizes: Mapping[Dimension, int]) -> bool:
        row = (
            sizes.get((place, axis), size) for place, each in enumerate(inputs) for axis, size in enumerate(each.shape)
        )
        return self.exporter.takes(array.array("q", row))

    @torch.no_grad()
    def add_traces(self) -> None:
        example = self._add_example()
        state = State(example.changes)
        state.restore()
        if not (groups := example.groups()):
            return
        before = self._answer(state)
        tried = []
        for sizes in Proposals(example.inputs, example.outputs, groups, self._empty):
            if sizes in tried or self._is_taken(example.inputs, sizes):
                continue
            tried.append(sizes)
            call = self._call(sizes)
            # If the function does not take such sizes, neither will the object, as its header says.
            with contextlib.suppress(*_REFUSALS), state.lent_to(call):
                _Trace(self.exporter, self._function, call, state)
        # A trace that was left out has still run, and the object would mix the states before and after it.
        if not _are_close(before, self._answer(state)):
            raise Unsupported("export(): the result for the example changed after a call in which a dynamic size is 1")
