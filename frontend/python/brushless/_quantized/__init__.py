"""brushless.quantize. Only its first call imports torch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import torch

Model = TypeVar("Model", bound="torch.nn.Module")


def quantize(model: Model, bits: int = 8, *, skip: Iterable[str] = ()) -> Model:
    """Stores the weights of linear layers, embeddings and experts in 8 or 4 bits, in place, and returns the model.

    `skip` names modules to leave as they are, with all that they hold.
    """
    from brushless._quantized.conversion import convert

    convert(model, bits, [skip] if isinstance(skip, str) else list(skip))
    return model
