"""An exported object file, linked by the system's C compiler and called through ctypes, on one thread."""

from __future__ import annotations

import ctypes
import pathlib
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch

import brushless

MOST_AXES = 16
# DLPack's type codes and widths.
_DTYPES = {
    (0, 8): torch.int8,
    (0, 16): torch.int16,
    (0, 32): torch.int32,
    (0, 64): torch.int64,
    (1, 8): torch.uint8,
    (2, 16): torch.float16,
    (2, 32): torch.float32,
    (2, 64): torch.float64,
    (4, 16): torch.bfloat16,
    (6, 8): torch.bool,
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def _describe(tensor: torch.Tensor) -> _Tensor:
    code, bits = next(key for key, dtype in _DTYPES.items() if dtype == tensor.dtype)
    shape, strides = ((ctypes.c_int64 * MOST_AXES)(*values) for values in (tensor.shape, tensor.stride()))
    return _Tensor(tensor.data_ptr(), 1, 0, tensor.dim(), code, bits, 1, shape, strides, 0)


def _require_success(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"the exported object returned status {status}")


class ExportedObject:
    """Calling it runs the object on the arguments that it was exported with, into the same results each time."""

    def __init__(self, function: Callable[..., Sequence[torch.Tensor]], arguments: tuple[Any, ...]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            stem = pathlib.Path(folder, "model")
            brushless.export(function, arguments, str(stem))
            subprocess.run(["cc", "-shared", f"{stem}.o", "-lm", "-o", f"{stem}.so"], check=True)
            sections = subprocess.run(["size", "-A", f"{stem}.o"], check=True, capture_output=True, text=True).stdout
            library = ctypes.CDLL(f"{stem}.so")
        rows = map(str.split, sections.splitlines())
        self.code_bytes = sum(int(row[1]) for row in rows if row and row[0].startswith((".text", ".ltext")))
        self._run = library.model_run
        self._arguments = arguments
        self._inputs = (_Tensor * len(arguments))(*map(_describe, arguments))
        count = len(function(*arguments))
        shapes = (_Tensor * count)(*(_Tensor(shape=(ctypes.c_int64 * MOST_AXES)()) for _ in range(count)))
        _require_success(library.model_shapes(self._inputs, shapes))
        self._results = [torch.empty(one.shape[: one.rank], dtype=_DTYPES[one.code, one.bits]) for one in shapes]
        self._outputs = (_Tensor * count)(*map(_describe, self._results))

    def __call__(self) -> list[torch.Tensor]:
        _require_success(self._run(self._inputs, self._outputs, None))
        return self._results
