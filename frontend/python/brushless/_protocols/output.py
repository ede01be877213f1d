"""Whether output could raise. An effect that did would find the program past its handler. All of these run natively."""

import _io
import math
import sys
import warnings
from typing import Any

import torch

from brushless._native import warning_filters
from brushless._protocols.classes import derives


def can_print(file: Any) -> bool:
    stream = sys.stdout if file is None else file
    return not (derives(_io._IOBase, type(stream)) and stream.closed)


def _nan_if_real(value: Any) -> Any:
    is_real = value.is_floating_point() if isinstance(value, torch.Tensor) else type(value) is float
    return math.nan if is_real else value


def fails_on_nan(template: str, values: Any) -> bool:
    """`%d` takes any real number but a NaN or an infinity."""
    try:
        template % tuple(map(_nan_if_real, values if type(values) is tuple else (values,)))
    except ValueError:
        return True
    return False


def warnings_may_raise() -> bool:
    for action, *_ in warning_filters():
        if action == "error":
            return True
    return getattr(warnings, "defaultaction", None) == "error"
