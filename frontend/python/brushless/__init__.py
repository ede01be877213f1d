"""A JIT compiler that runs PyTorch programs as native CPU code.

Importing this package imports nothing of torch. The first compiled call does.
"""

from brushless import _conda, _forks  # noqa: F401
from brushless._compile import Unsupported, compile, declare_pure, disable, mark_dynamic
from brushless._export import export
from brushless._native import graph_break, interpret, is_compiling, reset
from brushless._native import version as __version__
from brushless._quantized import quantize
from brushless._report import explain, stats

__all__ = [
    "Unsupported",
    "__version__",
    "compile",
    "declare_pure",
    "disable",
    "explain",
    "export",
    "graph_break",
    "interpret",
    "is_compiling",
    "mark_dynamic",
    "quantize",
    "reset",
    "stats",
]
