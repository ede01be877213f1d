"""Programs that torch.export.save has written."""

from __future__ import annotations

import inspect
import logging
from typing import Any

import torch

from brushless._compile import mark_dynamic


class _ByKeyword(torch.nn.Module):
    """Passes its first few keywords on by position, since an exported program insists on how it was called."""

    def __init__(self, module: torch.nn.Module, positional: list[str]) -> None:
        super().__init__()
        self.module, self.positional = module, positional

    def forward(self, **arguments: Any) -> Any:
        first = [arguments.pop(name) for name in self.positional]
        return self.module(*first, **arguments)


def load(file: str) -> tuple[torch.nn.Module, Any]:
    """The module, and its example arguments with its symbolic sizes marked, or None if the file has none."""
    # It would log a traceback before it raises.
    logger = logging.getLogger("torch.export")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        program = torch.export.load(file)
    finally:
        logger.disabled = was_disabled
    module = program.module()
    if program.example_inputs is None:
        return module, None
    args, kwargs = program.example_inputs
    placeholders = module.graph.find_nodes(op="placeholder")
    for example, placeholder in zip(module.graph.process_inputs(*args, *kwargs.values()), placeholders, strict=False):
        for axis, size in enumerate(getattr(placeholder.meta.get("val"), "shape", ())):
            if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                mark_dynamic(example, axis)
    if not args or not kwargs:
        return module, kwargs or args
    names = list(inspect.signature(module.forward).parameters)[: len(args)]
    return _ByKeyword(module, names), dict(zip(names, args, strict=True)) | kwargs
