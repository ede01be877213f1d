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
from torch.nn import functional

from brushless import _native
from brushless._quantized.blocks import FORMAT, look_up, row_words
from brushless._quantized.linear import quantized_linear

_C: Any = torch._C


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

    def __init__(self, weight: Tensor, bits: int, is_transposed: bool) -> None:
        super().__init__()
        self.version, self.bits, self.is_transposed, self.dtype = FORMAT, bits, is_transposed, weight.dtype
        self.count, self.width = (weight.T if is_transposed else weight).shape
        self.blocks = Blocks(weight.new_empty((self.count, row_words(self.width, bits)), dtype=torch.int32), False)
        self.register_buffer("format", torch.tensor([FORMAT, bits, self.width], dtype=torch.int32, device="cpu"))

    def extra_repr(self) -> str:
        return f"bits={self.bits}"

    def multiply(self, input: Tensor, bias: Tensor | None) -> Tensor:
        if input.dim() == 0 or input.shape[-1] != self.width:
            raise RuntimeError(f"a quantized layer with {self.width} inputs was given a tensor of {list(input.shape)}")
        result: Tensor = quantized_linear(input, self.blocks, bias, self.bits)
        return result

    def rows(self, indices: Tensor) -> Tensor:
        return look_up(self.blocks, indices, self.width, self.bits).to(self.dtype)

    def dequantize(self) -> Tensor:
        weights = self.rows(torch.arange(self.count, device=self.blocks.device))
        return weights.T if self.is_transposed else weights

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.blocks.device)).dtype
        return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]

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
        if layout != [self.bits, self.width]:
            return f"its bits and inputs are {layout}, and the layer's are {[self.bits, self.width]}"
        return None if blocks.dtype == torch.int32 else f"it has been converted from torch.int32 to {blocks.dtype}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *details: Any) -> None:
        blocks = state_dict.get(prefix + "blocks")
        fault = None if blocks is None else self._find_fault(blocks, state_dict.get(prefix + "format"))
        if fault is None:
            super()._load_from_state_dict(state_dict, prefix, *details)
        else:
            *_, messages = details
            messages.append(f"cannot load {prefix}blocks: {fault}")


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if not isinstance(weight, QuantizedWeight) or weight.matrix.is_transposed or not _suits(input, weight, bias):
        return None
    return weight.matrix.multiply(input, bias)


def _addmm(input: Tensor, mat1: Tensor, mat2: Tensor, **options: object) -> Tensor | None:
    if (
        options
        or not isinstance(mat2, QuantizedWeight)
        or not mat2.matrix.is_transposed
        or not _suits(mat1, mat2, input)
    ):
        return None
    return mat2.matrix.multiply(mat1, input)


def _suits(input: Tensor, weight: QuantizedWeight, bias: Tensor | None) -> bool:
    if isinstance(input, QuantizedWeight) or isinstance(bias, QuantizedWeight) or input.is_nested:
        return False
    return bias is None or bias.shape == (weight.matrix.count,)


def _embedding(input: Tensor, weight: Tensor, max_norm: float | None = None, **_: object) -> Tensor | None:
    if not isinstance(weight, QuantizedWeight) or weight.matrix.is_transposed:
        return None
    if max_norm is not None:
        _refuse_write("max_norm")
    return weight.matrix.rows(input)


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
        with _C.DisableTorchFunctionSubclass():
            return _protect_views(func(*args, **kwargs), args[0] if args else None)


def _protect_views(result: Any, source: object) -> Any:
    if type(result) is tuple:
        return tuple(_protect_views(item, source) for item in result)
    is_view = type(result) is Tensor and isinstance(source, _ReadOnly) and _C._is_alias_of(result, source)
    return result.as_subclass(_ReadOnly) if is_view else result


def _check_reads_only(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    name = func.__name__
    is_in_place = name in _WRITES or kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__"))
    target = (args[0] if args else kwargs.get("tensor")) if is_in_place else kwargs.get("out")
    if any(isinstance(item, _ReadOnly) for item in (target if isinstance(target, list | tuple) else [target])):
        _refuse_write(func.__self__.__name__ if name == "__set__" else name)


def _dequantized(value: Any) -> Any:
    if isinstance(value, QuantizedWeight):
        return value.matrix.dequantize().as_subclass(_ReadOnly)
    return type(value)(map(_dequantized, value)) if type(value) in (list, tuple) else value


_LAYERS: dict[object, Callable[..., Tensor | None]] = {
    functional.linear: _linear,
    torch.addmm: _addmm,
    functional.embedding: _embedding,
}
_FROM_SHAPE = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__", "layout", "is_floating_point"),
    *("requires_grad", "grad", "grad_fn", "is_leaf", "is_nested", "is_sparse", "is_quantized", "is_cuda"),
}
_FROM_BLOCKS = {"device", "is_cpu", "is_meta", "data_ptr", "_version"}
_GRADIENTS = {"grad", "backward", "register_hook", "retain_grad"}
_WRITES = {"__set__", "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}


class QuantizedWeight(_ReadOnly):
    """A layer's `weight`. Its own product or look-up uses the integers, and any other reader gets a float copy."""

    matrix: QuantizedMatrix

    @staticmethod
    def of(matrix: QuantizedMatrix) -> QuantizedWeight:
        shape = (matrix.width, matrix.count) if matrix.is_transposed else (matrix.count, matrix.width)
        # Code that goes around __torch_function__ must not find numbers here.
        weight = torch.full((), math.nan, device="cpu").expand(shape).as_subclass(QuantizedWeight)
        weight.matrix = matrix
        return weight

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return QuantizedWeight.of, (self.matrix,)

    __deepcopy__ = None  # type: ignore[assignment]

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Iterable[type], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _LAYERS and (result := _LAYERS[func](*args, **kwargs)) is not None:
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
            if name == "dtype":
                return weight.matrix.dtype
            if name in _FROM_BLOCKS:
                return func(weight.matrix.blocks)
            if name in _FROM_SHAPE:
                return super().__torch_function__(func, types, args, kwargs)
        _check_reads_only(func, args, kwargs)
        return func(*_dequantized(args), **{key: _dequantized(value) for key, value in kwargs.items()})
