"""Whether output can wait for the end of its segment: it cannot raise, and runs none of the program's code.

All of these run natively.
"""

import io
import logging
import math
import sys
import types
import warnings
from typing import Any

import torch

from brushless._native import warning_filters

_PLAIN_STREAMS = (io.TextIOWrapper, io.StringIO, types.NoneType)
_PLAIN_HANDLERS = (logging.StreamHandler, logging.FileHandler, logging.NullHandler, type(logging.lastResort))
_PLAIN_LOGGERS = (logging.Logger, logging.RootLogger)


def _handles_plainly(handler: Any) -> bool:
    return (
        type(handler) in _PLAIN_HANDLERS
        and not handler.filters
        and (handler.formatter is None or type(handler.formatter) is logging.Formatter)
        and type(getattr(handler, "stream", None)) in _PLAIN_STREAMS
        # Opening its file may fail.
        and not (type(handler) is logging.FileHandler and handler.stream is None)
    )


def logs_plainly(logger: Any) -> bool:
    if type(logger) not in _PLAIN_LOGGERS or logger.filters or logging.getLogRecordFactory() is not logging.LogRecord:
        return False
    while logger is not None:
        for handler in logger.handlers:
            if not _handles_plainly(handler):
                return False
        logger = logger.parent if logger.propagate else None
    return type(sys.stderr) in _PLAIN_STREAMS


def warns_plainly() -> bool:
    for action, *_ in warning_filters():
        if action == "error":
            return False
    state = vars(warnings)
    return (
        state.get("defaultaction") != "error"
        and state["showwarning"] is state["_showwarning_orig"]
        and state["formatwarning"] is state["_formatwarning_orig"]
        and type(sys.stderr) in _PLAIN_STREAMS
    )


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
