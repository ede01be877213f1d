"""The class of a tensor that has room to grow. See torch/run/roomy_tensors.h."""

from collections.abc import Callable, MutableSequence
from typing import Any

import torch

from brushless import _native


def _settle(argument: object) -> None:
    if isinstance(argument, tuple | MutableSequence):
        for item in argument:
            _settle(item)
    else:
        _native.settle(argument)


class Roomy(torch.Tensor):
    """Becomes a plain, dense tensor before torch looks at it."""

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        _settle([args, list((kwargs or {}).values())])
        return func(*args, **(kwargs or {}))
