"""An exported object file, linked by the system's C compiler and called through ctypes."""

from __future__ import annotations

import ctypes
import pathlib
import subprocess
from collections.abc import Sequence
from typing import Any

import torch

# DLPack's type codes and widths.
DTYPES = {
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
_IS_STATE = 2
_SIZES = ctypes.POINTER(ctypes.c_int64)
_DTYPE_FIELDS = (("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        *_DTYPE_FIELDS,
        ("shape", _SIZES),
        ("strides", _SIZES),
        ("byte_offset", ctypes.c_uint64),
    )


class _Host(ctypes.Structure):
    _fields_ = (("pointers", ctypes.c_void_p * 4), ("thread_count", ctypes.c_int))


class _Context(ctypes.Structure):
    _fields_ = (
        ("host", ctypes.POINTER(_Host)),
        ("weights", ctypes.c_void_p),
        ("weight_bytes", ctypes.c_size_t),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("message", ctypes.c_char * 256),
    )


class _Port(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        *_DTYPE_FIELDS,
        ("rank", ctypes.c_int32),
        ("shape", _SIZES),
        ("bytes", ctypes.c_size_t),
        ("flags", ctypes.c_uint64),
    )


class _Interface(ctypes.Structure):
    _fields_ = (
        ("input_count", ctypes.c_int32),
        ("output_count", ctypes.c_int32),
        ("inputs", ctypes.POINTER(_Port)),
        ("outputs", ctypes.POINTER(_Port)),
        ("weight_bytes", ctypes.c_size_t),
        ("target", ctypes.c_char_p),
    )


def _describe(tensors: Sequence[torch.Tensor]) -> ctypes.Array[_Tensor]:
    described = (_Tensor * len(tensors))()
    for index, tensor in enumerate(tensors):
        code, bits = next(key for key, dtype in DTYPES.items() if dtype == tensor.dtype)
        shape, strides = ((ctypes.c_int64 * tensor.dim())(*values) for values in (tensor.shape, tensor.stride()))
        described[index] = _Tensor(tensor.data_ptr(), 1, 0, tensor.dim(), code, bits, 1, shape, strides, 0)
    return described


class Refusal(RuntimeError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the exported object returned status {status}: {message}")
        self.status, self.message = status, message


class LoadedObject:
    """NAME.o, as a host that uses dlopen sees it. For threads, brushless_threads.c must lie beside it."""

    def __init__(self, stem: pathlib.Path, threads: int = 1) -> None:
        pool = ["-O2", "-pthread", str(stem.with_name("brushless_threads.c"))] if threads > 1 else []
        subprocess.run(["cc", "-shared", "-fPIC", f"{stem}.o", *pool, "-lm", "-o", f"{stem}.so"], check=True)
        self._library, self._name = ctypes.CDLL(str(stem.absolute()) + ".so"), stem.name
        self.context, self.interface = _Context(), _Interface()
        self._call("describe", ctypes.byref(self.interface))
        self.inputs = self.interface.inputs[: self.interface.input_count]
        self.outputs = self.interface.outputs[: self.interface.output_count]
        self.state: list[torch.Tensor] = []
        if threads > 1:
            self._library.bl_default_host.restype = ctypes.POINTER(_Host)
            host = _Host(self._library.bl_default_host().contents.pointers, threads)
            self.context.host = ctypes.pointer(host)

    def _call(self, function: str, *arguments: Any) -> None:
        if status := self._library[f"{self._name}_{function}"](*arguments):
            raise Refusal(status, self.context.message.decode(errors="replace"))

    def reset(self, varying_size: int = 1) -> None:
        """Makes the state anew."""
        self.state = [
            torch.empty(
                [varying_size if size < 0 else size for size in port.shape[: port.rank]],
                dtype=DTYPES[port.code, port.bits],
            )
            for port in self.inputs
            if port.flags & _IS_STATE
        ]
        ignored = [torch.empty(0)] * (len(self.inputs) - len(self.state))
        self._call("reset", _describe(ignored + self.state), ctypes.byref(self.context))

    def prepare(self, *arguments: torch.Tensor) -> PreparedCall:
        tensors = [*arguments, *self.state]
        if len(tensors) != len(self.inputs):
            raise TypeError(f"the exported object takes {len(self.inputs)} tensors, not {len(tensors)}")
        inputs, workspace_bytes = _describe(tensors), ctypes.c_size_t()
        shapes = _describe([torch.empty([0] * port.rank) for port in self.outputs])
        self._call("measure", inputs, shapes, ctypes.byref(workspace_bytes), ctypes.byref(self.context))
        results = [torch.empty(each.shape[: each.rank], dtype=DTYPES[each.code, each.bits]) for each in shapes]
        return PreparedCall(self, tensors, results, torch.empty(workspace_bytes.value, dtype=torch.uint8))

    def __call__(self, *arguments: torch.Tensor) -> list[torch.Tensor]:
        return self.prepare(*arguments)()


class PreparedCall:
    """Calling it runs the object on the same tensors each time."""

    def __init__(
        self, loaded: LoadedObject, tensors: list[torch.Tensor], results: list[torch.Tensor], workspace: torch.Tensor
    ) -> None:
        self._loaded, self._tensors, self._results, self.workspace = loaded, tensors, results, workspace
        self._arguments = _describe(tensors), _describe(results), ctypes.byref(loaded.context)

    def __call__(self) -> list[torch.Tensor]:
        context = self._loaded.context
        context.workspace, context.workspace_bytes = self.workspace.data_ptr(), len(self.workspace)
        self._loaded._call("call", *self._arguments)
        return self._results


def count_code_bytes(file: str) -> int:
    sections = subprocess.run(["size", "-A", file], check=True, capture_output=True, text=True).stdout
    rows = map(str.split, sections.splitlines())
    return sum(int(row[1]) for row in rows if row and row[0].startswith((".text", ".ltext")))
