"""Operators and conversions on anything other than numbers and strings."""

import array
import collections
import math
import operator
import types
from typing import Any

import torch

from brushless._native import USE_VALUE, Missing, checked, lookup, read_descriptor, special, type_name, unrecorded
from brushless._polyfills.arrays import SCALAR_TYPES, number_in
from brushless._polyfills.classes import derives

# Columns: the stem of the special methods, and the symbol in messages.
_STEMS = (
    ("add", "+"), ("sub", "-"), ("mul", "*"), ("truediv", "/"), ("floordiv", "//"), ("mod", "%"), ("pow", "**"),
    ("matmul", "@"), ("lshift", "<<"), ("rshift", ">>"), ("and", "&"), ("or", "|"), ("xor", "^"),
)  # fmt: skip
_BINARY = {getattr(operator, f"__{stem}__"): (f"__{stem}__", f"__r{stem}__", symbol) for stem, symbol in _STEMS}
_BINARY[operator.pow] = _BINARY[pow] = ("__pow__", "__rpow__", "** or pow()")
_BINARY[divmod] = ("__divmod__", "__rdivmod__", "divmod()")
_IN_PLACE = {
    getattr(operator, f"__i{stem}__"): (f"__i{stem}__", f"__{stem}__", f"__r{stem}__", f"{symbol}=")
    for stem, symbol in _STEMS
}
_COMPARISONS = {
    operator.eq: ("__eq__", "__eq__", "=="),
    operator.ne: ("__ne__", "__ne__", "!="),
    operator.lt: ("__lt__", "__gt__", "<"),
    operator.le: ("__le__", "__ge__", "<="),
    operator.gt: ("__gt__", "__lt__", ">"),
    operator.ge: ("__ge__", "__le__", ">="),
}
_UNARY: dict[Any, str] = {
    operator.neg: "__neg__", operator.pos: "__pos__", operator.invert: "__invert__", operator.abs: "__abs__",
    abs: "__abs__", math.floor: "__floor__", math.ceil: "__ceil__", math.trunc: "__trunc__",
}  # fmt: skip
# These take whatever has a __float__.
_REAL_NAMES = "sqrt exp log log2 log10 log1p pow fabs sin cos tan tanh asin acos atan atan2 isnan isinf isfinite"
_ON_REALS = frozenset([getattr(math, name) for name in _REAL_NAMES.split()])
_CONVERSIONS: dict[Any, tuple[str, type]] = {
    int: ("__int__", int), float: ("__float__", float), operator.index: ("__index__", int)
}  # fmt: skip
# These are tried only after the number methods of both operands.
_SEQUENCE_METHODS = frozenset(
    vars(cls)[name]
    for cls in (list, tuple, str, bytes, bytearray, collections.deque, array.array)
    for name in ("__add__", "__mul__", "__rmul__", "__iadd__", "__imul__")
    if name in vars(cls)
) | {torch.Size.__mul__, torch.Size.__rmul__}


def _is_sequence_method(method: Any) -> bool:
    return type(method) is types.WrapperDescriptorType and method in _SEQUENCE_METHODS


def _try(method: Any, receiver: Any, other: Any) -> Any:
    if method is Missing or _is_sequence_method(method):
        return NotImplemented
    return read_descriptor(method, receiver)(other)


def _apply(left: Any, right: Any, name: str, reflected_name: str) -> Any:
    left_type, right_type = type(left), type(right)
    reflected = Missing if right_type is left_type else lookup(right_type, reflected_name)
    if (
        reflected is not Missing
        and derives(left_type, right_type)
        and reflected is not lookup(left_type, reflected_name)
    ):
        result = _try(reflected, right, left)
        if result is not NotImplemented:
            return result
        reflected = Missing
    result = _try(lookup(left_type, name), left, right)
    return _try(reflected, right, left) if result is NotImplemented else result


def _as_sequences(left: Any, right: Any, names: tuple[str, ...], symbol: str) -> Any:
    for name in names:
        receiver, other = (right, left) if name == "__rmul__" else (left, right)
        method = lookup(type(receiver), name)
        if not _is_sequence_method(method):
            continue
        if symbol[0] == "+":
            return method(receiver, other)
        if lookup(type(other), "__index__") is Missing:
            raise TypeError(f"can't multiply sequence by non-int of type '{type_name(type(other))}'")
        return method(receiver, operator.index(other))
    raise TypeError(
        f"unsupported operand type(s) for {symbol}: '{type_name(type(left))}' and '{type_name(type(right))}'"
    )


def binary(real: Any, left: Any, right: Any, /) -> Any:
    name, reflected_name, symbol = _BINARY[real]
    if left is print:
        return unrecorded(real, left, right)
    result = _apply(left, right, name, reflected_name)
    return _as_sequences(left, right, (name, reflected_name), symbol) if result is NotImplemented else result


def divide_with_remainder(real: Any, left: Any, right: Any, /) -> Any:
    # Apart, each can stay symbolic.
    if type(left) is int and type(right) is int and right != 0:
        return left // right, left % right
    return binary(real, left, right)


def in_place(real: Any, left: Any, right: Any, /) -> Any:
    in_place_name, name, reflected_name, symbol = _IN_PLACE[real]
    method = lookup(type(left), in_place_name)
    # A subclass of a sequence gets this one as a number method too.
    if real is operator.iadd and _is_sequence_method(method) and type(left) is not method.__objclass__:
        return method(left, right)
    result = _try(method, left, right)
    if result is NotImplemented:
        result = _apply(left, right, name, reflected_name)
    if result is NotImplemented:
        return _as_sequences(left, right, (in_place_name, name, reflected_name), symbol)
    return result


def _compare_by(receiver: Any, name: str, other: Any) -> Any:
    method = lookup(type(receiver), name)
    if type(method) is types.FunctionType or type(method) is types.WrapperDescriptorType:
        return method(receiver, other)
    try:
        method = read_descriptor(method, receiver)
    except Exception:
        return NotImplemented
    return method(other)


def compare(real: Any, left: Any, right: Any, /) -> Any:
    name, reflected_name, symbol = _COMPARISONS[real]
    is_reflected_first = type(left) is not type(right) and derives(type(left), type(right))
    result = _compare_by(right, reflected_name, left) if is_reflected_first else NotImplemented
    if result is NotImplemented:
        result = _compare_by(left, name, right)
    if result is NotImplemented and not is_reflected_first:
        result = _compare_by(right, reflected_name, left)
    if result is not NotImplemented:
        return result
    if real is operator.eq or real is operator.ne:
        return (left is right) is (real is operator.eq)
    raise TypeError(
        f"'{symbol}' not supported between instances of '{type_name(type(left))}' and '{type_name(type(right))}'"
    )


def object_equal(real: Any, left: Any, right: Any, /) -> Any:
    return True if left is right else NotImplemented


def object_unequal(real: Any, left: Any, right: Any, /) -> Any:
    result = special(left, "__eq__")(right)
    return result if result is NotImplemented else not result


def compare_methods(real: Any, left: Any, right: Any, /) -> Any:
    name = real.__name__
    if type(left) is not type(right) or name not in ("__eq__", "__ne__"):
        return NotImplemented
    if left is right or left.__self__ is not right.__self__:
        return (left is right) is (name == "__eq__")
    if type(left) is types.MethodType:
        return bool(left.__func__ is right.__func__ or left.__func__ == right.__func__) is (name == "__eq__")
    return (name == "__ne__") if left.__name__ != right.__name__ else unrecorded(real, left, right)


def unary(real: Any, operand: Any, /) -> Any:
    method = special(operand, _UNARY[real])
    return unrecorded(real, operand) if method is Missing else method()


def round_object(real: Any, number: Any, ndigits: Any = None) -> Any:
    method = special(number, "__round__")
    if method is Missing:
        return unrecorded(real, number, ndigits)
    return method() if ndigits is None else method(ndigits)


def giving(name: str, result: Any) -> Any:
    """An object whose special method gives this result, so that CPython can judge it."""
    return type("Conversion", (), {name: staticmethod([result].pop)})()


def _judge(real: Any, name: str, result: Any) -> Any:
    return real(giving(name, result))


def judged(real: Any, name: str, result: Any, expected: type) -> Any:
    """The result of a special method, with CPython's error or warning if it has another type."""
    return result if type(result) is expected else unrecorded(_judge, real, name, result)


def convert(real: Any, value: Any, /) -> Any:
    name, expected = _CONVERSIONS[real]
    method = special(value, name)
    if real is operator.index and derives(int, type(value)):
        return int.__index__(value)
    if method is Missing:
        return unrecorded(real, value)
    return judged(real, name, method(), expected)


def with_indices(real: Any, /, *values: Any) -> Any:
    return real(*map(operator.index, values))


def on_numbers(real: Any, /, *values: Any, **options: Any) -> Any:
    if real in _UNARY and len(values) == 1 and not options:
        return unary(real, values[0])
    if len(values) == 1 and not options and type(values[0]) in SCALAR_TYPES:
        return real(number_in(values[0]))
    if real in _ON_REALS and any([type(value) is torch.Tensor for value in values]):
        return real(*[float(value) if type(value) is torch.Tensor else value for value in values], **options)
    return checked(USE_VALUE, real, *values, **options)


def hash_object(real: Any, value: Any, /) -> Any:
    method = special(value, "__hash__")
    if method is None:
        return unrecorded(real, value)
    result = method()
    if type(result) is int and -(2**63) <= result < 2**63 and result != -1:
        return result
    return unrecorded(_judge, real, "__hash__", result)


def truth(value: Any) -> bool:
    method = special(value, "__bool__")
    if method is Missing:
        return lookup(type(value), "__len__") is Missing or len(value) > 0
    result: bool = unrecorded(bool, value) if method is None else judged(bool, "__bool__", method(), bool)
    return result


def falsity(value: Any) -> bool:
    return not truth(value)
