"""What takes the place of a layer's weight. The layer's own code runs unchanged.

Pickles name these classes, so they keep their names, their module and their attributes.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import functional

from brushless import _native
from brushless._quantized.blocks import FORMAT, PANEL_ROWS, decode_matrices, look_up, row_words
from brushless._quantized.experts import quantized_grouped_mm
from brushless._quantized.folding import choose_folding, read_factors, spread
from brushless._quantized.linear import quantized_linear
from brushless._torch.multi_head import attention_with


def _refuse_gradient() -> NoReturn:
    raise RuntimeError(
        "a quantized weight has no gradient. Ask for those of the float parameters alone, or leave the layer out with "
        "brushless.quantize(model, skip=[...])"
    )


def _describe_newer(version: int) -> str:
    return (
        f"these weights were quantized in format {version}, and brushless {_native.version} reads up to format "
        f"{FORMAT}: upgrade brushless"
    )


class Blocks(nn.Parameter):
    """Only so that model.requires_grad_() says what is wrong."""

    def requires_grad_(self, mode: bool = True) -> Tensor:
        return _refuse_gradient() if mode else self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return Blocks, (self.data, False)


class QuantizedMatrix(nn.Module):
    """The stored integers. Tied layers share this module, which keeps them tied however they are moved or loaded."""

    doublings: Tensor | None

    def __init__(self, rows: Tensor, bits: int) -> None:
        super().__init__()
        self.version, self.bits, self.dtype = FORMAT, bits, rows.dtype
        *experts, self.count, self.width = rows.shape
        self.folding = choose_folding(self.count, self.width, bits)
        shape = (*experts, self.folding.stored_rows(self.count), row_words(self.stored_width, bits))
        self.blocks = Blocks(rows.new_empty(shape, dtype=torch.int32), False)
        self.register_buffer("format", torch.tensor([FORMAT, *self._layout()], dtype=torch.int32, device="cpu"))
        doublings = rows.new_empty((*experts, self.folding.doubling_bytes), dtype=torch.uint8)
        self.register_buffer("doublings", doublings if self.folding.doubling_bytes else None)

    @property
    def stored_width(self) -> int:
        return self.folding.rows * self.width

    def _layout(self) -> list[int]:
        return [self.bits, self.width, self.folding.rows]

    def extra_repr(self) -> str:
        return f"bits={self.bits}"

    def _check_input(self, input: Tensor) -> None:
        if input.dim() == 0 or input.shape[-1] != self.width:
            raise RuntimeError(f"a quantized layer with {self.width} inputs was given a tensor of {list(input.shape)}")
        # torch would drop the tangent without a word.
        if forward_ad.unpack_dual(input).tangent is not None:  # type: ignore[no-untyped-call]
            raise NotImplementedError("a quantized layer has no forward-mode derivative. Use torch.autograd.grad")

    def multiply(self, input: Tensor, bias: Tensor | None) -> Tensor:
        self._check_input(input)
        if self.folding.rows == 1:
            result: Tensor = quantized_linear(input, self.blocks, bias, self.bits)
            return result
        result = self._unfold_outputs(quantized_linear(spread(input, self.folding), self.blocks, None, self.bits))
        if self.doublings is not None:
            result = result * self._all_factors(self.doublings)
        return (result if bias is None else result + bias.float()).to(input.dtype).contiguous()

    def _unfold_outputs(self, products: Tensor) -> Tensor:
        return products.mT.flatten(-2)[..., : self.count]

    def _all_factors(self, doublings: Tensor) -> Tensor:
        return read_factors(doublings, torch.arange(self.count, device=doublings.device))

    def multiply_part(self, input: Tensor, bias: Tensor | None, first: int, count: int) -> Tensor:
        """Some of the outputs. Only whole panels can be cut from the blocks."""
        if self.folding.rows > 1:
            return self.multiply(input, bias)[..., first : first + count].contiguous()
        self._check_input(input)
        spare = first % PANEL_ROWS
        panels = slice(first - spare, first + count + -(first + count) % PANEL_ROWS)
        result: Tensor = quantized_linear(input, self.blocks[panels], None if bias is None else bias[panels], self.bits)
        return result[..., spare : spare + count].contiguous()

    def rows(self, indices: Tensor) -> Tensor:
        if self.folding.rows == 1:
            return look_up(self.blocks, indices, self.width, self.bits).to(self.dtype)
        functional.embedding(indices, self.blocks[:1, :1].expand(self.count, 1))  # For its errors.
        stored = look_up(self.blocks, indices // self.folding.rows, self.stored_width, self.bits)
        first = indices.long()[..., None] % self.folding.rows * self.width
        rows = stored.gather(-1, first + torch.arange(self.width, device=indices.device))
        if self.doublings is not None:
            rows = rows * read_factors(self.doublings, indices)[..., None]
        return rows.to(self.dtype)

    def floats(self) -> Tensor:
        return self.rows(torch.arange(self.count, device=self.blocks.device))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.blocks.device)).dtype

        def keep_integers(tensor: Tensor) -> Tensor:
            """Module.type() would cast them too."""
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(keep_integers, recurse)  # type: ignore[no-any-return, no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != FORMAT:
            raise pickle.UnpicklingError(_describe_newer(state["version"]))
        super().__setstate__(state)  # type: ignore[no-untyped-call]

    def _find_fault(self, blocks: Tensor, format: Tensor | None) -> str | None:
        if format is None or format.dim() != 1 or len(format) == 0:
            return "the tensor `format` that goes with it is missing"
        version, *layout = format.tolist()
        if version != FORMAT:
            return _describe_newer(version)
        if layout != self._layout():
            return f"its bits, inputs and folding are {layout}, and the layer's are {self._layout()}"
        return None if blocks.dtype == torch.int32 else f"it has been converted from torch.int32 to {blocks.dtype}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *details: Any) -> None:
        blocks = state_dict.get(prefix + "blocks")
        fault = None if blocks is None else self._find_fault(blocks, state_dict.get(prefix + "format"))
        if fault is None:
            super()._load_from_state_dict(state_dict, prefix, *details)
        else:
            *_, messages = details
            messages.append(f"cannot load {prefix}blocks: {fault}")


class QuantizedExperts(QuantizedMatrix):
    """A matrix for each expert of a mixture."""

    def multiply_runs(self, input: Tensor, offs: Tensor) -> Tensor:
        self._check_input(input)
        if self.folding.rows == 1:
            result: Tensor = quantized_grouped_mm(input, self.blocks, offs, self.bits)
            return result
        copies = spread(input, self.folding)
        result = quantized_grouped_mm(copies.flatten(0, 1), self.blocks, offs * self.folding.rows, self.bits)
        result = self._unfold_outputs(result.view(*copies.shape[:2], self.blocks.shape[1]))
        if self.doublings is not None:
            experts = (torch.arange(len(input), device=input.device)[:, None] >= offs[:-1]).sum(1)
            result = result * self._all_factors(self.doublings[experts])
        return result.to(input.dtype).contiguous()

    def floats(self, experts: Tensor | int | slice = slice(None)) -> Tensor:
        stored = decode_matrices(self.blocks[experts], self.stored_width, self.bits)
        rows = torch.unflatten(stored, -1, (self.folding.rows, self.width)).flatten(-3, -2)[..., : self.count, :]
        if self.doublings is not None:
            rows = rows * self._all_factors(self.doublings[experts])[..., None]
        return rows.to(self.dtype)


def _matrix_of(weight: object, is_transposed: bool) -> QuantizedMatrix | None:
    if not isinstance(weight, QuantizedWeight) or isinstance(weight.matrix, QuantizedExperts):
        return None
    return weight.matrix if weight.is_transposed == is_transposed else None


def _multiply(input: Tensor, matrix: QuantizedMatrix | None, bias: Tensor | None) -> Tensor | None:
    if matrix is None or isinstance(input, QuantizedWeight) or isinstance(bias, QuantizedWeight) or input.is_nested:
        return None
    return matrix.multiply(input, bias) if bias is None or bias.shape == (matrix.count,) else None


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    return _multiply(input, _matrix_of(weight, False), bias)


def _matmul(input: Tensor, other: Tensor, **options: object) -> Tensor | None:
    return None if options else _multiply(input, _matrix_of(other, True), None)


def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, **options: object) -> Tensor | None:
    return None if options else _multiply(mat1, _matrix_of(mat2, True), input)


def _project(query: Tensor, key: Tensor, value: Tensor, weight: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    matrix = _matrix_of(weight, False)
    if matrix is None or query is key is value:
        return functional._in_projection_packed(query, key, value, weight, bias)  # type: ignore[attr-defined, no-any-return]
    count = matrix.count // 3
    return [matrix.multiply_part(input, bias, index * count, count) for index, input in enumerate((query, key, value))]


def _embedding(input: Tensor, weight: Tensor, max_norm: float | None = None, **_: object) -> Tensor | None:
    matrix = _matrix_of(weight, False)
    if matrix is not None and max_norm is not None:
        _refuse_write("max_norm")
    return None if matrix is None else matrix.rows(input)


def _select(weight: Tensor, index: object) -> Tensor | None:
    """A table of positions is often indexed, and not called."""
    matrix = _matrix_of(weight, False)
    if matrix is None or not isinstance(index, Tensor) or index.dtype not in (torch.int32, torch.int64):
        return None
    return matrix.rows(torch.where(index < 0, index + matrix.count, index))


def _grouped_mm(
    input: Tensor | None = None, weight: object = None, offs: Tensor | None = None, *rest: object, **options: object
) -> Tensor | None:
    if not isinstance(weight, QuantizedWeight) or not isinstance(weight.matrix, QuantizedExperts):
        return None
    if input is None or offs is None or any(option is not None for option in (*rest, *options.values())):
        return None
    return weight.matrix.multiply_runs(input, offs) if weight.is_transposed and input.dim() == 2 else None


def _use_experts(weight: QuantizedWeight, experts: QuantizedExperts, name: str, args: tuple[Any, ...]) -> Tensor | None:
    """A transpose stays quantized, and a choice of experts makes a float copy of those alone."""
    if name == "mT" or name == "transpose" and args in ((-2, -1), (-1, -2), (1, 2), (2, 1)):
        return weight.turned
    if name == "__getitem__" and isinstance(args[0], Tensor | int | slice) and not isinstance(args[0], bool):
        if not isinstance(args[0], Tensor) or args[0].dtype in (torch.int32, torch.int64):
            floats = experts.floats(args[0])
            return (floats.mT if weight.is_transposed else floats).as_subclass(_ReadOnly)
    return None


def _refuse_write(name: str) -> NoReturn:
    raise RuntimeError(f"{name} would write to a quantized weight. Change the float model, and then quantize it")


class _ReadOnly(Tensor):
    """Refuses writes, which would reach only a copy of the weight and so be lost."""

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Iterable[type], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        _check_reads_only(func, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
        return _protect(result) if func.__name__ in _VIEWS and isinstance(args[0] if args else None, cls) else result


def _protect(views: Any) -> Any:
    if type(views) is tuple:
        return tuple(map(_protect, views))
    # A NumPy array, unless a cast has copied it.
    if not isinstance(views, Tensor) and isinstance(getattr(views, "base", None), Tensor):
        views.flags.writeable = False
    return views.as_subclass(_ReadOnly) if type(views) is Tensor else views


def _check_reads_only(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    name = func.__name__.partition(".")[0]  # Without an operator's overload.
    is_in_place = name in _WRITES or kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__"))
    target = (args[0] if args else kwargs.get("tensor", kwargs.get("input"))) if is_in_place else kwargs.get("out")
    if any(isinstance(item, _ReadOnly) for item in (target if isinstance(target, list | tuple) else [target])):
        _refuse_write(func.__self__.__name__ if name == "__set__" else name)


def _dequantized(value: Any) -> Any:
    if isinstance(value, QuantizedWeight):
        rows = value.matrix.floats()
        return (rows.mT if value.is_transposed else rows).as_subclass(_ReadOnly)
    return type(value)(map(_dequantized, value)) if type(value) in (list, tuple) else value


def _call_on_floats(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return func(*_dequantized(args), **{key: _dequantized(value) for key, value in kwargs.items()})


_LAYERS: dict[object, Callable[..., Tensor | None]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__), _matmul),
    Tensor.__getitem__: _select,
    functional.embedding: _embedding,
    # Its own projection would cut up float copies of the weights.
    functional.multi_head_attention_forward: attention_with(_in_projection_packed=_project),
}
_GROUPED_PRODUCTS = {"_grouped_mm", "grouped_mm_fallback"}
_FROM_SHAPE = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "layout", "is_floating_point"),
    *(
        "requires_grad",
        "grad",
        "grad_fn",
        "is_leaf",
        "is_nested",
        "is_sparse",
        "is_quantized",
        "is_cuda",
    ),
    *("_base", "_is_view", "stride", "storage_offset"),
}
_FROM_BLOCKS = {"device", "is_cpu", "is_meta", "data_ptr", "_version"}
_VIEWS = {
    *("__get__", "__getitem__", "detach", "t", "transpose", "permute", "view", "view_as", "reshape", "flatten"),
    *("unflatten", "squeeze", "unsqueeze", "narrow", "select", "diagonal", "unbind", "split", "chunk"),
    *("movedim", "moveaxis", "swapaxes", "swapdims", "adjoint", "expand", "expand_as", "broadcast_to", "ravel"),
    *("reshape_as", "as_strided", "unfold", "tensor_split", "split_with_sizes", "hsplit", "vsplit", "dsplit"),
    *("atleast_3d", "numpy", "__array__"),
}
_GRADIENTS = {"grad", "backward", "register_hook", "retain_grad"}
_WRITES = {"__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}


class QuantizedWeight(_ReadOnly):
    """A layer's `weight`. Its own product or look-up uses the integers, and any other reader gets a float copy."""

    matrix: QuantizedMatrix
    is_transposed: bool  # It is [inputs, outputs].
    turned: QuantizedWeight | None  # Its transpose, unless it is one.
    outline: Tensor  # Of its shape, but plain, so that a compiled call can ask it with no split.

    @staticmethod
    def of(matrix: QuantizedMatrix, is_transposed: bool) -> QuantizedWeight:
        sides = (matrix.width, matrix.count) if is_transposed else (matrix.count, matrix.width)
        shape = (*matrix.blocks.shape[:-2], *sides)
        outline, hollow = (torch.full((), math.nan, dtype=matrix.dtype, device="cpu").expand(shape) for _ in range(2))
        # Two calls take the storage itself and ask no override. torch refuses `other.data = weight` for a tensor
        # that dispatches to another backend, and `to_dlpack` for one whose pointer is barred.
        weight = Tensor._make_subclass(QuantizedWeight, hollow, device_for_backend_keys=torch.device("meta"))
        if hasattr(torch._C, "_set_throw_on_mutable_data_ptr"):
            torch._C._set_throw_on_mutable_data_ptr(weight)
        weight.matrix, weight.is_transposed, weight.outline = matrix, is_transposed, outline
        weight.turned = None if is_transposed else QuantizedWeight.of(matrix, True)
        return weight

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return QuantizedWeight.of, (self.matrix, self.is_transposed)

    __deepcopy__ = None  # type: ignore[assignment]

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Iterable[type], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _LAYERS and (result := _LAYERS[func](*args, **kwargs)) is not None:
            return result
        if func.__name__ in _GROUPED_PRODUCTS and (result := _grouped_mm(*args, **kwargs)) is not None:
            return result
        if func.__name__ in _GRADIENTS:
            _refuse_gradient()
        weight = args[0] if args else None
        if isinstance(weight, cls):
            name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
            if name == "requires_grad_" or (name == "__set__" and func.__self__.__name__ == "requires_grad"):
                return _refuse_gradient() if all((*args[1:], *kwargs.values())) else weight
            if name in ("data", "detach"):
                return weight
            if isinstance(weight.matrix, QuantizedExperts):
                if (result := _use_experts(weight, weight.matrix, name, args[1:])) is not None:
                    return result
            elif name in ("T", "mT", "t") and weight.turned is not None:
                return weight.turned
            if name == "dtype":
                return weight.matrix.dtype
            if name in _FROM_BLOCKS:
                return func(weight.matrix.blocks)
            if name in _FROM_SHAPE:
                return func(weight.outline, *args[1:], **kwargs)
        _check_reads_only(func, args, kwargs)
        return _call_on_floats(func, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """For code that goes around __torch_function__, as `torch.tensor` and some subclasses of the input do."""
        kwargs = kwargs or {}
        # Setting `data` asks this, which comes here in inference mode. A float copy would answer yes.
        if func.overloadpacket.__name__ == "_has_compatible_shallow_copy_type":
            return False
        _check_reads_only(func.overloadpacket, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return _call_on_floats(func, args, kwargs)
