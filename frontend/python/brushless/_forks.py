"""Keeps a fork and another thread's first compiled call apart. See module/startup.h."""

import logging  # noqa: F401  # Hooks run in reverse, so we then wait without its lock, which that call may need.
import os

from brushless import _native

os.register_at_fork(before=_native.before_fork, after_in_parent=_native.after_fork)
