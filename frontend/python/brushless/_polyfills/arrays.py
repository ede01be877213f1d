"""NumPy's pure functions, and arrays that are given to torch. See recorder/builtins/numpy_calls.h."""

import copy
import math
import operator
import sys
import types
from typing import Any

import torch

from brushless._native import Missing, borrow, unrecorded

# torch imports it if it is installed.
numpy: Any = sys.modules.get("numpy")
SCALAR_TYPES: Any = (numpy.int64, numpy.float64) if numpy else ()

_FUNCTIONS = """
    all allclose amax amin any append arange argmax argmin argsort argwhere around array array_equal array_equiv
    array_split asanyarray asarray ascontiguousarray atleast_1d atleast_2d average bartlett bincount blackman block
    broadcast_to clip column_stack concatenate convolve copy correlate count_nonzero cross cumprod cumsum delete diag
    diag_indices diagflat diagonal diff digitize dot dstack dtype einsum empty empty_like expand_dims eye fill_diagonal
    finfo flatnonzero flip fliplr flipud full full_like geomspace hamming hanning histogram hstack identity imag indices
    inner insert interp intersect1d isclose isin ix_ kaiser kron linspace logspace max mean median meshgrid min moveaxis
    nan_to_num ndim nonzero ones ones_like outer pad percentile polyval prod promote_types ptp quantile ravel
    ravel_multi_index real repeat reshape result_type roll rollaxis rot90 round searchsorted setdiff1d shape sinc size
    sort split squeeze stack std sum swapaxes take tensordot tile trace transpose tri tril tril_indices triu
    triu_indices union1d unique unravel_index vander var vstack where zeros zeros_like
"""
# Those of modules that the program may import later. Their ufuncs count too.
_IMPORTED_LATER = {
    "numpy.linalg": "cholesky det inv matrix_power norm pinv solve",
    "scipy.fft": "next_fast_len",
    "scipy.fftpack": "next_fast_len",
    "scipy.linalg": "circulant hadamard toeplitz",
    "scipy.signal": "firwin get_window",
    "scipy.special": "comb factorial perm",
}
_SCALARS = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_METHODS = """
    all any argmax argmin argsort astype clip copy cumprod cumsum dot fill flatten item max mean min nonzero prod ravel
    repeat reshape round sort squeeze std sum swapaxes take tolist transpose var __round__ __trunc__ __floor__ __ceil__
"""
# The other slots are operators. Text follows the options for printing.
_OTHER_SLOTS = ("__repr__", "__str__", "__getattribute__", "__setattr__", "__delattr__", "__init__", "__buffer__")
# Within these bounds no arithmetic overflows or underflows, so NumPy's is Python's, and has nothing to warn of.
_LARGEST_INTEGER, _SMALLEST_REAL, _LARGEST_REAL, _LARGEST_EXPONENT = 2**31, 1e-50, 1e50, 4


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_plain, value))
    if type(value) is numpy.ndarray or isinstance(value, numpy.generic | numpy.dtype):
        dtype = value if isinstance(value, numpy.dtype) else value.dtype
        return bool(dtype.kind in "biuf" and dtype.itemsize <= 8)
    return value is None or value is NotImplemented or type(value) in (bool, int, float, numpy.finfo)


def _holds_array(value: Any) -> bool:
    return any(map(_holds_array, value)) if type(value) in (tuple, list) else type(value) is numpy.ndarray


def _copy(value: Any, shared: list[Any], copies: list[Any]) -> Any:
    """The copy of an array among `shared` is read-only, and is added to `copies`."""
    if type(value) in (tuple, list):
        return type(value)(_copy(item, shared, copies) for item in value)
    if type(value) is not numpy.ndarray:
        return value
    made = copy.copy(value)
    if any(value is each for each in shared):
        made.flags.writeable = False
        copies.append(made)
    return made


def _views(value: Any, arrays: list[Any]) -> bool:
    if type(value) in (tuple, list):
        return any(_views(item, arrays) for item in value)
    return type(value) is numpy.ndarray and any(value is each or numpy.may_share_memory(value, each) for each in arrays)


def try_call(function: Any, shared: list[Any], /, *args: Any, **kwargs: Any) -> bool | None:
    """Runs natively, on copies. It raises where any setting of NumPy would warn, or a shared array is written."""
    copies: list[Any] = []
    args, values = _copy((args, [*kwargs.values()]), shared, copies)
    with numpy.errstate(all="raise"):
        result = function(*args, **dict(zip(kwargs, values, strict=True)))
    return _holds_array(result) if _is_plain(result) and not _views(result, copies) else None


def number_in(value: Any) -> Any:
    if type(value) is SCALAR_TYPES[0]:
        return operator.index(value)
    return float(value) if type(value) is SCALAR_TYPES[1] else value


def _is_ordinary(number: Any) -> bool:
    if type(number) is int:
        return -_LARGEST_INTEGER < number < _LARGEST_INTEGER
    return type(number) is float and (_SMALLEST_REAL < abs(number) < _LARGEST_REAL or number == 0)


def _scalar(number: Any) -> Any:
    if type(number) is bool:
        return _BOOLS[number]
    return SCALAR_TYPES[type(number) is float](number)


def _binary(operation: Any, left: Any, right: Any) -> Any:
    if operation in (operator.truediv, operator.floordiv, operator.mod) and right == 0:
        return Missing
    if operation is operator.pow and not (left > 0 and abs(right) <= _LARGEST_EXPONENT):
        return Missing
    if type(left) is float or type(right) is float:
        return _scalar(operation(float(left), float(right)))
    return Missing if operation is operator.pow else _scalar(operation(left, right))


def _reflected(operation: Any, left: Any, right: Any) -> Any:
    return _binary(operation, right, left)


def _unary(operation: Any, number: Any) -> Any:
    return Missing if operation is math.sqrt and number < 0 else _scalar(operation(number))


def _rounded(operation: Any, number: Any) -> Any:
    """Python's ints have no negative zero."""
    return _scalar(float(operation(number))) if type(number) is float and number > 0 else Missing


def _converted(operation: Any, number: Any) -> Any:
    return operation(number)


def _reduced(operation: Any, numbers: Any) -> Any:
    result: Any = Missing
    for item in numbers:
        number = number_in(item)
        if type(number) is not int or not _is_ordinary(number) or (result is not Missing and not _is_ordinary(result)):
            return Missing
        result = number if result is Missing else operation(result, number)
    return Missing if result is Missing else _scalar(result)


def _cast(dtype: Any, number: Any) -> Any:
    if (dtype is int or dtype is SCALAR_TYPES[0]) and abs(number) < _LARGEST_INTEGER:
        return _scalar(int(number))
    return _scalar(float(number)) if dtype is float or dtype is SCALAR_TYPES[1] else Missing


def on_changing_numbers(real: Any, form: tuple[Any, Any], /, *args: Any) -> Any:
    compute, operation = form
    operands, result = args, Missing
    # `astype` is given its dtype.
    if operation is None and len(args) == 2:
        operation, operands = args[1], args[:1]
    if compute is _reduced:
        if len(args) == 1 and type(args[0]) in (tuple, list, torch.Size):
            result = _reduced(operation, args[0])
    elif len(operands) == (2 if compute is _binary or compute is _reflected else 1):
        numbers = tuple(map(number_in, operands))
        if all(map(_is_ordinary, numbers)):
            result = compute(operation, *numbers)
    return unrecorded(real, *args) if result is Missing else result


def _forms() -> dict[str, tuple[Any, Any]]:
    """By the name of a function or a method: how it is computed on numbers that change. Each is exact."""
    forms: dict[str, tuple[Any, Any]] = {}
    ufuncs = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
    for stem, name in (ufuncs | {"mod": "remainder"}).items():
        forms[name] = forms[f"__{stem}__"] = (_binary, getattr(operator, stem))
        forms[f"__r{stem}__"] = (_reflected, getattr(operator, stem))
    forms |= {f"__{stem}__": (_binary, getattr(operator, stem)) for stem in "eq ne lt le gt ge pow".split()}
    forms |= {"__rpow__": (_reflected, operator.pow), "minimum": (_binary, min), "maximum": (_binary, max)}
    forms |= {"sqrt": (_unary, math.sqrt), "__neg__": (_unary, operator.neg), "negative": (_unary, operator.neg)}
    forms |= {"absolute": (_unary, abs), "__abs__": (_unary, abs)}
    forms |= {"ceil": (_rounded, math.ceil), "floor": (_rounded, math.floor), "round": (_rounded, round)}
    forms |= {"__int__": (_converted, int), "__float__": (_converted, float), "__bool__": (_converted, bool)}
    forms |= {"item": (_converted, operator.pos), "__round__": (_converted, round)}
    forms |= {"prod": (_reduced, operator.mul), "sum": (_reduced, operator.add), "min": (_reduced, min)}
    return forms | {"max": (_reduced, max), "astype": (_cast, None), "int64": (_cast, int), "float64": (_cast, float)}


def _functions() -> dict[int, tuple[Any, str, Any]]:
    forms, public = _forms(), vars(numpy)
    found = [(each, f"numpy.{each.__name__}") for each in public.values() if type(each) is numpy.ufunc]
    found += [(public[name], f"numpy.{name}") for name in (_FUNCTIONS + _SCALARS).split()]
    classes = [numpy.ndarray, numpy.dtype, *(public[name] for name in _SCALARS.split())]
    for cls in {base for each in classes for base in each.__mro__ if base.__module__ == "numpy"}:
        for name, member in vars(cls).items():
            is_operator = type(member) is types.WrapperDescriptorType and name not in _OTHER_SLOTS
            if is_operator or name in _METHODS.split():
                found.append((member, f"numpy.{cls.__name__}.{name}"))
    return {id(each): (each, name, forms.get(name.rpartition(".")[2])) for each, name in found}


_BOOLS: Any = (numpy.False_, numpy.True_) if numpy else ()
# By address: the function, its name, and its form for numbers that change, or None.
FUNCTIONS = _functions() if numpy else {}


def add_imported() -> None:
    """Runs natively, before each recording. A module that is still being imported waits for the next."""
    for path in [*_IMPORTED_LATER] if numpy else ():
        names, public = _IMPORTED_LATER.get(path, "").split(), getattr(sys.modules.get(path), "__dict__", {}).copy()
        if names and public.keys() >= {*names}:
            names += [name for name, each in public.items() if type(each) is numpy.ufunc]
            FUNCTIONS.update({id(public[name]): (public[name], f"{path}.{name}", None) for name in names} | FUNCTIONS)
            _IMPORTED_LATER.pop(path, None)


_TENSOR_TYPES = tuple(
    getattr(torch, f"{name}Tensor") for name in "Float Double Half Long Int Short Char Byte Bool".split()
)
_NEW, _GET_ITEM = torch.Tensor.__new__, torch.Tensor.__getitem__
CONVERTERS = (torch.from_numpy, torch.as_tensor, torch.tensor, _NEW, _GET_ITEM, *_TENSOR_TYPES)


def _index_from(item: Any) -> Any:
    if type(item) is not numpy.ndarray:
        return item
    tensor = borrow(item)
    return tensor if tensor is not None and tensor.dtype is torch.int64 and tensor.dim() > 0 else item


def _subscript(real: Any, tensor: Any, key: Any) -> Any:
    items = tuple(map(_index_from, key if type(key) is tuple else (key,)))
    for item in items:
        if type(item) not in (torch.Tensor, slice, int, types.NoneType, types.EllipsisType):
            return unrecorded(real, tensor, key)
    return real(tensor, items)


def convert(real: Any, /, *args: Any, **options: Any) -> Any:
    """One of CONVERTERS, given an array that is no constant. A tensor over the array's memory takes its place."""
    if real is _GET_ITEM and len(args) == 2:
        return _subscript(real, *args)
    is_usual = len(args) == 2 and args[0] is torch.Tensor if real is _NEW else len(args) == 1
    takes_options = real is torch.as_tensor or real is torch.tensor
    for name in options:
        is_usual = is_usual and takes_options and name in ("dtype", "device")
    tensor = borrow(args[-1]) if is_usual else None
    if tensor is None:
        return unrecorded(real, *args, **options)
    if real is torch.from_numpy:
        return tensor
    if takes_options:
        return tensor.to(**options, copy=real is torch.tensor)
    return tensor.to(torch.get_default_dtype() if real is _NEW else real.dtype)
