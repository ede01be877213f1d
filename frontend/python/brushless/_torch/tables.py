"""Windows, frequencies, grids and indices for the replay, from operators that have rules. See restated.py."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def _real_dtype(options: dict[str, Any]) -> torch.dtype:
    dtype: torch.dtype = options.get("dtype") or torch.get_default_dtype()
    if options.keys() - {"dtype", "device"} or dtype not in (torch.float32, torch.float64):
        raise NotImplementedError
    return dtype


def _as_real(size: Any) -> Tensor:
    """Python's arithmetic on floats would make a constant of it."""
    return torch.full((), size, dtype=torch.float64, device="cpu")


def _window(shape: Callable[[Tensor, Tensor], Tensor], length: Any, periodic: bool, options: dict[str, Any]) -> Tensor:
    """`shape` takes the samples' numbers and the period."""
    dtype = _real_dtype(options)
    if length < 0:
        raise NotImplementedError
    if length < 2:
        return torch.ones(length, dtype=dtype, device="cpu")
    return shape(torch.arange(length, dtype=dtype, device="cpu"), _as_real(length if periodic else length - 1))


def _hamming(
    function: Any, window_length: Any, periodic: bool = True, alpha: Any = 0.54, beta: Any = 0.46, **options: Any
) -> Tensor:
    def shape(numbers: Tensor, period: Tensor) -> Tensor:
        return (numbers * (2 * math.pi / period)).cos() * -beta + alpha  # type: ignore[no-any-return]

    return _window(shape, window_length, periodic, options)


def _hann(function: Any, window_length: Any, periodic: bool = True, **options: Any) -> Tensor:
    return _hamming(function, window_length, periodic, 0.5, 0.5, **options)


def _blackman(function: Any, window_length: Any, periodic: bool = True, **options: Any) -> Tensor:
    def shape(numbers: Tensor, period: Tensor) -> Tensor:
        angles = numbers * (math.pi / period)
        return (angles * 4).cos() * 0.08 - (angles * 2).cos() * 0.5 + 0.42

    return _window(shape, window_length, periodic, options)


def _bartlett(function: Any, window_length: Any, periodic: bool = True, **options: Any) -> Tensor:
    def shape(numbers: Tensor, period: Tensor) -> Tensor:
        rising = numbers * (2.0 / period)
        return rising.minimum(2 - rising)

    return _window(shape, window_length, periodic, options)


def _frequencies(function: Any, n: Any, d: Any = 1.0, **options: Any) -> Tensor:
    if n < 1 or d == 0:
        raise NotImplementedError
    is_half = "rfft" in function.__name__
    numbers = torch.arange(n // 2 + 1 if is_half else n, device="cpu")
    if not is_half:
        numbers = numbers.where(numbers < (n + 1) // 2, numbers - n)
    return numbers.to(_real_dtype(options)) * (1.0 / (_as_real(n) * d))  # type: ignore[no-any-return]


def count_lower(rows: Any, columns: Any, offset: Any) -> Any:
    """The elements on and below a diagonal, as whole triangles less those that lie outside the matrix."""
    sides = [max(side, 0) for side in (rows + offset, offset, rows + offset - columns, offset - columns)]
    whole, above, beside, both = (side * (side + 1) // 2 for side in sides)
    return whole - above - beside + both


def _triangle_indices(function: Any, row: Any, col: Any, offset: Any = 0, **options: Any) -> Tensor:
    if options.keys() - {"dtype", "device"} or row < 1 or col < 1:
        raise NotImplementedError
    is_lower = "tril" in function.__name__
    count = count_lower(row, col, offset) if is_lower else count_lower(col, row, -offset)
    diagonals = torch.arange(col, device="cpu") - torch.arange(row, device="cpu")[:, None]
    found = torch.nonzero_static(diagonals <= offset if is_lower else diagonals >= offset, size=count)
    return found.t().to(options.get("dtype") or torch.int64).clone(memory_format=torch.contiguous_format)


def _affine_grid(function: Any, theta: Tensor, size: Sequence[Any], align_corners: bool) -> Tensor:
    batch, _, *extents = size
    rank = len(extents)
    if theta.dtype not in (torch.float32, torch.float64) or [*theta.shape] != [batch, rank, rank + 1]:
        raise NotImplementedError
    grid, *terms = (column.view(batch, *[1] * rank, rank) for column in reversed(theta.unbind(2)))
    for axis, (term, extent) in enumerate(zip(terms, extents, strict=True)):
        centred = 2 * torch.arange(extent, device="cpu") - (extent - 1)
        steps = centred.to(theta.dtype) / (extent - 1 if align_corners and extent > 1 else extent)
        grid = grid + term * steps.view(extent, *[1] * (rank - axis))
    return torch.ops.aten._unsafe_view(grid.contiguous(), grid.shape)  # type: ignore[no-any-return]


TABLES: dict[str, Callable[..., Any]] = {
    "hann_window": _hann,
    "hamming_window": _hamming,
    "blackman_window": _blackman,
    "bartlett_window": _bartlett,
    **dict.fromkeys(("fft_fftfreq", "fft_rfftfreq"), _frequencies),
    **dict.fromkeys(("tril_indices", "triu_indices"), _triangle_indices),
    "affine_grid_generator": _affine_grid,
}
