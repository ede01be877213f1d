"""Imported before the extension, whose LLVM would otherwise load the system's C++ library.

A process gets one copy of that library, and the torch of a conda environment needs the environment's newer one.
"""

import os
import sys

_FOLDER = os.path.join(sys.base_prefix, "lib")
_LIBRARY = os.path.join(_FOLDER, "libstdc++.so.6")

if os.path.exists(os.path.join(_FOLDER, "libtorch.so")) and os.path.exists(_LIBRARY):
    import ctypes

    ctypes.CDLL(_LIBRARY)
