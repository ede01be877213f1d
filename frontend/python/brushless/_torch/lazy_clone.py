"""Lets `torch._lazy_clone` take a storage that is watched. See torch/abi/storage_watch.h."""

from typing import Any

import torch

from brushless import _native

_C: Any = torch._C
_libraries: list[object] = []


def _end_watch_and_clone(tensor: torch.Tensor) -> Any:
    # The watch is in the slot that the clone needs.
    _native.end_watch(tensor)
    with _C.DisableTorchFunction():
        return torch.ops.aten._lazy_clone.default._op_dk(_C.DispatchKey.CompositeExplicitAutograd, tensor)


def allow_lazy_clones() -> None:
    # Not through torch.library, whose kernels count as the program's own.
    library = _C._dispatch_library("IMPL", "aten", "CPU", __file__, 0)
    library.impl("_lazy_clone", "CPU", _end_watch_and_clone, False)
    _libraries.append(library)
