"""A *meta graph*: eager's own autograd graph for a region, built on tensors that have no data.

Its nodes hold numbers in place of saved tensors. Run on proxies, it yields the backward graph to compile. Run on
real tensors, it is eager's backward pass, which serves `create_graph` and whatever has no native form.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from brushless._autograd.custom import join
from brushless._autograd.tape import Layout, Operation, Region, Value, leaves, map_tree
from brushless._autograd.view_writes import put_back
from brushless._torch.proxy import Proxy

_C: Any = torch._C
_aten: Any = torch.ops.aten


class Saved(NamedTuple):
    value: Value | None  # None for a Python number, which eager saves and frees as a tensor.
    is_copy: bool  # Autograd cloned it, because the operator was about to overwrite it.
    saver: Operation


class _Content(NamedTuple):
    value: Value
    is_copy: bool


def evaluate(tree: Any, symbols: bytes | None) -> Any:
    """Replace symbolic numbers by their values in one call. With no symbols, leave them."""

    def evaluate_leaf(leaf: Any) -> Any:
        return leaf.node.evaluate(symbols) if isinstance(leaf, torch.SymInt | torch.SymFloat) else leaf

    return tree if symbols is None else map_tree(evaluate_leaf, tree)


class _RecordedResults:
    """A dispatch mode that answers each operator with tensors like those that it gave when it was recorded."""

    def __init__(self, symbols: bytes | None) -> None:
        self.symbols = symbols
        self.operation: Operation | None = None

    def new_proxy(self, content: _Content) -> Any:
        sizes, strides, offset, dtype = evaluate(tuple(content.value.seen), self.symbols)
        tensor: Any = torch.Tensor._make_wrapper_subclass(Proxy, sizes, strides, offset, dtype=dtype)
        tensor.stands_for = content
        return tensor

    def __torch_dispatch__(self, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        if self.operation is not None and func is self.operation.operator:
            result, self.operation = self.operation.result, None
            if not func._schema.is_mutable:
                return map_tree(lambda leaf: leaf and self.new_proxy(_Content(leaf, False)), result)
            args[0].stands_for = _Content(result, False)
            if torch.Tag.inplace_view in func.tags:
                with _C._DisableTorchDispatch():
                    args[0].data = self.new_proxy(args[0].stands_for)
            return args[0]
        if func is _aten.detach.default:
            return self.new_proxy(args[0].stands_for)
        if func is _aten.clone.default:
            return self.new_proxy(_Content(args[0].stands_for.value, True))
        raise NotImplementedError(f"autograd runs {func} in its forward pass")

    def run(self, operation: Operation, tensors: dict[Value, Any]) -> Sequence[Any]:
        def to_argument(leaf: Any) -> Any:
            if type(leaf) is not Value:
                return evaluate(leaf, self.symbols)
            if leaf.history is None:
                return self.new_proxy(_Content(leaf, False))
            tensors[leaf.history].stands_for = _Content(leaf, False)
            return tensors[leaf.history]

        arguments, keywords = map_tree(to_argument, (list(operation.arguments), operation.keywords))
        if operation.operator is join:
            for output, value in zip(arguments[0], operation.result, strict=True):
                if value is not None:
                    output.stands_for, tensors[value] = _Content(value, False), output
            return tuple(join(*arguments))
        if operation.operator is put_back:
            base, view = (Layout(*evaluate(tuple(value.layout), self.symbols)) for value in operation.arguments)
            result = self.new_proxy(_Content(operation.result, False))
            tensors[operation.result] = put_back(arguments[0], arguments[1], (result, base, view))
            return (result,)
        if operation.operator._schema.is_mutable:
            # The tape is functional: an operator that writes gives a new value, and leaves the old one.
            arguments[0] = arguments[0].clone()
        self.operation = operation
        result = operation.operator(*arguments, **keywords)
        if self.operation is not None:
            raise NotImplementedError(f"{operation.operator} did not reach the dispatcher")
        made = [result] if isinstance(result, torch.Tensor) else result
        tensors.update(zip(leaves(operation.result), made, strict=True))
        return made


class _SavedTensorHooks:
    """Saved-tensor hooks. The graph keeps them alive, so they must not refer to it."""

    def __init__(self) -> None:
        self.saved: list[Saved] = []
        self.saver: Any = None
        self.fetch: Callable[[int], Any] | None = None

    def pack(self, tensor: Any) -> int:
        self.saved.append(Saved(tensor.stands_for.value, tensor.stands_for.is_copy, self.saver))
        return len(self.saved) - 1

    def unpack(self, number: int) -> Any:
        assert self.fetch is not None
        return self.fetch(number)

    def watch_numbers(self, node: Any) -> None:
        """The hooks are not shown a Python number that stands for a tensor."""
        for argument, given in zip(self.saver.operator._schema.arguments, self.saver.arguments, strict=False):
            if type(given) is Value or str(argument.real_type) != "Tensor":
                continue
            if getattr(node, f"_saved_{argument.name}", None) is not None:
                number = len(self.saved)
                self.saved.append(Saved(None, False, self.saver))
                node.register_prehook(lambda _, number=number: self.unpack(number))


class MetaGraph:
    """Set `hooks.fetch` to say what the saved tensors are, and call `differentiate`."""

    def __init__(
        self,
        region: Region,
        symbols: bytes | None,
        inputs: Sequence[torch.Tensor] | None = None,
        gradient_dtypes: Sequence[tuple[int, torch.dtype]] = (),
    ) -> None:
        mode, self.hooks = _RecordedResults(symbols), _SavedTensorHooks()
        self.nodes: list[tuple[Operation, Any]] = []  # Each of torch's operators, with its autograd node.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            if inputs is None:
                self.inputs = [mode.new_proxy(_Content(value, False)).requires_grad_() for value in region.inputs]
                for index, dtype in gradient_dtypes:
                    self.inputs[index].grad_dtype = dtype
            else:
                # Through views, so that a gradient does not flow on from one input into another.
                self.inputs = [tensor.view_as(tensor) for tensor in inputs]
            tensors = dict(zip(region.inputs, self.inputs, strict=True))
            with torch.autograd.graph.saved_tensors_hooks(self.hooks.pack, self.hooks.unpack):
                _C._push_on_torch_dispatch_stack(mode)
                try:
                    for operation in region.operations:
                        self.hooks.saver = operation
                        first = mode.run(operation, tensors)[0]
                        if operation.operator not in (join, put_back):
                            self.nodes.append((operation, getattr(first, "grad_fn", None)))
                            self.hooks.watch_numbers(self.nodes[-1][1])
                finally:
                    _C._pop_torch_dispatch_stack(None)
        self.outputs = [tensors[value] for value in region.outputs]

    def differentiate(
        self, gradients: Sequence[torch.Tensor | None], create_graph: bool, wanted: Sequence[bool]
    ) -> tuple[Any, ...]:
        """The gradient of each input that is wanted, and None for the others."""
        return run_backward(self.outputs, gradients, self.inputs, wanted, create_graph)


def run_backward(
    outputs: Sequence[Any], gradients: Sequence[Any], inputs: Sequence[Any], wanted: Sequence[bool], create_graph: bool
) -> tuple[Any, ...]:
    """Stands for torch.autograd.grad, which imports sympy to compare sizes."""
    roots, defined = zip(*(pair for pair in zip(outputs, gradients, strict=True) if pair[1] is not None), strict=True)
    targets = tuple(itertools.compress(inputs, wanted))
    engine: Any = torch.autograd.Variable._execution_engine
    results = iter(engine.run_backward(roots, defined, True, create_graph, targets, True, accumulate_grad=False))
    return tuple(next(results) if is_wanted else None for is_wanted in wanted)


def view_of(buffer: torch.Tensor, layout: Layout, symbols: bytes | None) -> torch.Tensor:
    """The saved tensor that lies in `buffer`, whose first element its offset counts from."""
    sizes, strides, offset, _ = evaluate(tuple(layout), symbols)
    return buffer.as_strided(sizes, strides, offset if symbols is None else offset + buffer.storage_offset())


def tensor_in(buffer: torch.Tensor, value: Value, symbols: bytes | None) -> torch.Tensor:
    view = view_of(buffer, value.layout, symbols)
    return view if value.outside is None else value.outside.around(view, symbols)
