"""State: tensors from outside the arguments that a call writes in place, or replaces by others of their kind.

The object takes them as further inputs. Export calls the function many times, so it puts them back after each.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import types
from collections.abc import Iterator
from typing import Any

import torch

from brushless._export.values import Call, Input, leaves, resized
from brushless._text import as_written, printable

_NUMBER_ADVICE = (
    "    what to do: keep a changing number in a tensor, which becomes state. "
    "For a sliding window, use a cache of the whole context"
)


@dataclasses.dataclass(frozen=True)
class Store:
    """A place in a dict, a list or a cell, and what it held before the call."""

    name: str
    container: Any
    key: Any
    old: Any

    def read(self) -> Any:
        if isinstance(self.container, types.CellType):
            return self.container.cell_contents
        return self.container.get(self.key) if isinstance(self.container, dict) else self.container[self.key]

    def undo(self) -> None:
        if isinstance(self.container, types.CellType):
            self.container.cell_contents = self.old
        else:
            self.container[self.key] = self.old

    def replacements(self) -> list[tuple[str, torch.Tensor, torch.Tensor]] | None:
        """Each tensor that another of its dtype and shape has replaced. None if anything else has changed."""
        before, after = (dict(leaves(as_written(self.name), value)) for value in (self.old, self.read()))
        if before.keys() != after.keys() or not isinstance(self.old, (torch.Tensor, tuple, list, dict)):
            return None
        changed = [(name, old, after[name]) for name, old in before.items() if old is not after[name]]
        for _, old, new in changed:
            if not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor):
                return None
            if (old.dtype, old.shape) != (new.dtype, new.shape):
                return None
        return changed


class Changes:
    """What one call has changed. The first two lists are for Exporter.add to fill."""

    def __init__(self, call: Call) -> None:
        self.effects: list[tuple[str, int, str, tuple[str, Any, Any, Any] | None]] = []
        self.writes: list[tuple[str, torch.Tensor, bytes]] = []
        self.stores: list[Store] = []
        self.replacements: list[tuple[str, torch.Tensor, torch.Tensor]] = []
        self._call = call

    def find_obstacles(self, outputs: list[torch.Tensor]) -> list[str]:
        """Sorts the effects into replacements of state and the rest, which it words."""
        obstacles: dict[str, None] = {}
        stores: dict[tuple[int, Any], Store] = {}
        changes_number = False
        for file, line, kind, place in self.effects:
            store = Store(*place) if place else None
            if store and self._call.has_attributes(store.container):
                # As a decoder grows the cache that it is given. The caller sees that if it is returned.
                is_allowed = isinstance(store.old, torch.Tensor) and any(store.read() is each for each in outputs)
            elif store and (is_allowed := store.replacements() is not None):
                stores.setdefault((id(store.container), store.key), store)
            else:
                # A module writes this set whenever a buffer is assigned.
                is_allowed = "._non_persistent_buffers_set " in kind
            if not is_allowed:
                obstacles[printable(f"{file}:{line}: Python effect: {as_written(kind)}")] = None
                changes_number |= store is not None and type(store.old) in (int, float)
        self.stores = list(stores.values())
        self.replacements = [row for store in self.stores for row in store.replacements() or ()]
        return list(obstacles) + [_NUMBER_ADVICE] * changes_number

    def changed_tensors(self) -> list[Input]:
        """Those that are no arguments."""
        found: dict[int, Input] = {}
        for name, tensor, _ in self.replacements + self.writes:
            found.setdefault(id(tensor), Input.of(as_written(name), tensor))
        for argument in self._call.inputs:
            found.pop(id(argument.tensor), None)
        return list(found.values())


class State:
    """The state that the example's call changes, and the way back to its values before."""

    def __init__(self, changes: Changes) -> None:
        self.inputs = changes.changed_tensors()
        self._stores = changes.stores
        self._contents = {id(tensor): contents for _, tensor, contents in reversed(changes.writes)}

    def restore(self) -> None:
        for store in self._stores:
            store.undo()
        for each in self.inputs:
            if contents := self._contents.get(id(each.tensor)):
                ctypes.memmove(each.tensor.data_ptr(), contents, len(contents))

    def go_back_before(self, earlier: Changes) -> None:
        """Takes as its start the values before an earlier call, which did more than change this state."""
        earlier.find_obstacles([])
        for index, store in enumerate(self._stores):
            for other in earlier.stores:
                if other.container is store.container and other.key == store.key:
                    self._stores[index] = other
        known = {id(each.tensor) for each in self.inputs}
        self._contents |= {id(tensor): old for _, tensor, old in reversed(earlier.writes) if id(tensor) in known}
        self.restore()

    @contextlib.contextmanager
    def lent_to(self, call: Call) -> Iterator[None]:
        """Gives the state the call's sizes. Afterwards it is as it was."""
        originals = [each.tensor.data for each in self.inputs]
        try:
            for place, each in enumerate(self.inputs, len(call.inputs)):
                if axes := call.axes_of(place):
                    each.tensor.data = resized(each.tensor, axes)
            yield
        finally:
            for each, original in zip(self.inputs, originals, strict=True):
                each.tensor.data = original
            self.restore()
