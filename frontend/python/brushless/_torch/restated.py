"""Composite operators that torch cannot replay on proxies, since its C++ asks for constant sizes or for data.

Each takes torch's own function first. The real call has already accepted the arguments, so a check here is for the
guard that it adds. An exception leaves the call to torch.
"""

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from brushless._polyfills.layers import is_long
from brushless._torch import matmul
from brushless._torch.fused_optimizers import FUSED_OPTIMIZERS
from brushless._torch.sharded import redistribute
from brushless._torch.tables import TABLES
from brushless._torch.transforms import is_wrapped

_aten = torch.ops.aten


def _expect(condition: Any) -> None:
    if not condition:
        raise NotImplementedError


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return _is_symbolic(value.shape) if isinstance(value, Tensor) else isinstance(value, torch.SymInt)


def _for_symbols(restated: Callable[..., Any]) -> Callable[..., Any]:
    def choose(function: Any, *arguments: Any, **keywords: Any) -> Any:
        if "out" not in keywords and _is_symbolic((*arguments, *keywords.values())):
            return restated(function, *arguments, **keywords)
        return function(*arguments, **keywords)

    return choose


def scaled_size(size: Any, factor: float) -> Any:
    """Torch's `int(size * factor)`, in integer arithmetic wherever that provably gives the same."""
    exact = Fraction(factor)
    ratio = exact.limit_denominator(1 << 20)
    # Unless size * ratio is whole, it lies 1 / denominator or more from a whole number.
    is_close = size < int(1 / ((abs(exact - ratio) + exact / 2**53) * ratio.denominator))
    # Where it is whole, a factor just under the ratio may fall short: 90 * 0.7 is 62.99...
    if is_close and (exact >= ratio - ratio / 2**54 or size % ratio.denominator != 0):
        return size * ratio.numerator // ratio.denominator
    return int(int(size) * factor)


def _upsample(name: str, function: Any, input: Tensor, output_size: Any, *rest: Any, **keywords: Any) -> Any:
    """The form that `interpolate` calls takes sizes or a list of factors, after `align_corners` if it blends."""
    if keywords.keys() <= {"align_corners", "scale_factors"}:
        rest, keywords = (*rest, *(keywords[key] for key in sorted(keywords))), {}
    if keywords or len(rest) != (1 if "nearest" in name else 2) or isinstance(rest[-1], float | torch.SymFloat):
        return function(input, output_size, *rest, **keywords)
    *corners, factors = rest
    if factors is not None:
        factors = [float(factor) for factor in factors]
        output_size = [scaled_size(size, factor) for size, factor in zip(input.shape[2:], factors, strict=True)]
    return getattr(_aten, name).default(input, output_size, *corners, *(factors or ()))


def _take_along_dim(function: Any, input: Tensor, indices: Tensor, dim: Any = None) -> Any:
    if type(dim) is not int:
        return function(input, indices, dim)
    shape = [other if own == 1 else own for own, other in zip(input.shape, indices.shape, strict=True)]
    shape[dim] = input.shape[dim]
    source = input.expand(shape)
    shape[dim] = indices.shape[dim]
    indices = indices.expand(shape)
    return source.gather(dim, indices.remainder(source.shape[dim]))


def _linear(function: Any, input: Tensor, *rest: Any, **keywords: Any) -> Any:
    """Inside `torch.func.grad`, torch's own asks for constant sizes unless the input is a matrix."""
    if not is_wrapped(input) and "out" not in keywords and _is_symbolic((input, *rest, *keywords.values())):
        return matmul.linear(function, input, *rest, **keywords)
    if input.dim() < 3 or not is_wrapped(input) or not _is_symbolic(input):
        return function(input, *rest, **keywords)
    rows = function(input.flatten(0, -2), *rest, **keywords)
    return rows.view(*input.shape[:-1], *rows.shape[1:])


def _pool(name: str, function: Any, input: Tensor, kernel_size: Any, *rest: Any, **keywords: Any) -> Any:
    """A window has a constant size. One that takes each axis whole or one at a time becomes adaptive pooling."""
    rank = int(name[-2])
    names = ("dilation",) if name.startswith("max") else ("ceil_mode", "count_include_pad", "divisor_override")
    options = dict(zip(("stride", "padding", *names), rest, strict=False)) | keywords

    def per_axis(value: Any) -> list[Any]:
        return [*value] * (rank // len(value)) if isinstance(value, list | tuple) else [value] * rank

    window, stride = per_axis(kernel_size), options.get("stride")
    strides = window if stride is None or stride in ((), []) else per_axis(stride)
    axes = [*zip(window, strides, input.shape[-rank:], strict=True)]
    if (
        _is_symbolic(window)
        and input.is_floating_point()
        and per_axis(options.get("padding", 0)) == [0] * rank
        and per_axis(options.get("dilation", 1)) == [1] * rank
        and options.get("divisor_override") is None
        and all((extent == size and step > 0) or (extent == 1 and step == 1) for extent, step, size in axes)
    ):
        adaptive = getattr(torch.nn.functional, f"adaptive_{name}")
        return adaptive(input, [1 if extent == size else size for extent, _, size in axes])
    return function(input, kernel_size, *rest, **keywords)


def _linspace(function: Any, start: Any, end: Any, steps: Any, **options: Any) -> Any:
    """The operator's schema makes `steps` a constant, but its rule does not need one. So this goes to the mode."""
    if not {type(start), type(end)} <= {int, float, torch.SymInt} or options.keys() - {"dtype", "device"}:
        return function(start, end, steps, **options)
    mode = torch._C._pop_torch_dispatch_stack(None)
    try:
        return mode.__torch_dispatch__(_aten.linspace.default, (), (start, end, steps), {"dtype": options.get("dtype")})
    finally:
        torch._C._push_on_torch_dispatch_stack(mode)


def _one_hot(function: Any, input: Tensor, num_classes: Any = -1) -> Any:
    if not isinstance(num_classes, torch.SymInt) or num_classes < 1:
        return function(input, num_classes)
    return input.new_zeros(*input.shape, num_classes).scatter_(-1, input[..., None], 1)


def _kron(function: Any, input: Tensor, other: Tensor) -> Tensor:
    rank = max(input.dim(), other.dim())
    outer, inner = ([1] * (rank - each.dim()) + [*each.shape] for each in (input, other))
    left = input.reshape([size for own in outer for size in (own, 1)])
    right = other.reshape([size for own in inner for size in (1, own)])
    shape = [blocks * size for blocks, size in zip(outer, inner, strict=True)]
    return _aten._unsafe_view((left * right).contiguous(), shape)  # type: ignore[no-any-return]


def _fill_diagonal(function: Any, input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    _expect(input.dim() == 2 and not wrap)
    input.diagonal().fill_(fill_value)
    return input


def _matrix_norm(function: Any, input: Tensor, *rest: Any, **keywords: Any) -> Any:
    """The norms that are the greatest or the least sum of a column or a row."""
    options = dict(zip(("ord", "dim", "keepdim"), rest, strict=False)) | keywords
    order, axes = options.get("ord"), options.get("dim")
    if axes is None and (input.dim() == 2 or function is torch.linalg.matrix_norm):
        axes = (-2, -1)
    if order not in (1, -1, torch.inf, -torch.inf) or not isinstance(axes, list | tuple) or len(axes) != 2:
        return function(input, *rest, **keywords)
    summed, compared = (axis % input.dim() for axis in (axes if order in (1, -1) else axes[::-1]))
    _expect(summed != compared and all(-input.dim() <= axis < input.dim() for axis in axes))
    keeps = options.get("keepdim", False)
    sums = torch.linalg.vector_norm(input, 1, summed, keeps, dtype=options.get("dtype"))
    return (sums.amax if order > 0 else sums.amin)(compared - (not keeps and summed < compared), keeps)


def _unsafe_chunk(function: Any, input: Tensor, chunks: int, dim: int = 0) -> Any:
    _expect(chunks > 0 and input.shape[dim] > 0)
    return torch.unsafe_split(input, (input.shape[dim] + chunks - 1) // chunks, dim)


def _multi_dot(function: Any, tensors: Sequence[Tensor]) -> Tensor:
    """Multiplies in the order that takes the fewest operations."""
    matrices = [*tensors]
    matrices[0] = matrices[0] if tensors[0].dim() == 2 else matrices[0][None]
    matrices[-1] = matrices[-1] if tensors[-1].dim() == 2 else matrices[-1][:, None]
    sizes = [matrices[0].shape[0], *(matrix.shape[1] for matrix in matrices)]

    @functools.cache
    def cheapest(first: int, end: int) -> tuple[Any, int]:
        choices = [
            (cheapest(first, cut)[0] + cheapest(cut, end)[0] + sizes[first] * sizes[cut] * sizes[end], cut)
            for cut in range(first + 1, end)
        ]
        return min(choices, key=lambda choice: choice[0], default=(0, first))

    def product(first: int, end: int) -> Tensor:
        cut = cheapest(first, end)[1]
        return matrices[first] if cut == first else product(first, cut).mm(product(cut, end))

    shape = [*tensors[0].shape[:-1], *tensors[-1].shape[1:]]
    return _aten._unsafe_view(product(0, len(matrices)), shape)  # type: ignore[no-any-return]


def _max_pool1d(
    function: Any,
    input: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Tensor:
    arguments = input, kernel_size, stride, padding, dilation, ceil_mode
    result: Tensor = _pool("max_pool1d", lambda *given: torch.max_pool1d_with_indices(*given)[0], *arguments)
    return result if result.requires_grad else result.contiguous()


def _cross_entropy(
    function: Any, input: Tensor, target: Tensor, weight: Any = None, *rest: Any, **keywords: Any
) -> Any:
    """Torch's own wants the number of weights to be constant."""
    return function(input, target, None if weight is None else weight.view(int(weight.shape[0])), *rest, **keywords)


def _conv3d(function: Any, input: Tensor, weight: Tensor, *rest: Any, **keywords: Any) -> Any:
    """Padding that follows from a window of three symbols makes sizes with too many terms."""
    if "same" in [each for each in (*rest, keywords.get("padding")) if isinstance(each, str)]:
        weight = weight.expand(*weight.shape[:2], *map(int, weight.shape[2:]))
    return function(input, weight, *rest, **keywords)


def _pad_sequence(
    function: Any,
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: Any = 0.0,
    padding_side: str = "right",
) -> Tensor:
    first = sequences[0]
    _expect(all(each.dtype == first.dtype and each.shape[1:] == first.shape[1:] for each in sequences))
    length = functools.reduce(torch.sym_max, [each.shape[0] for each in sequences])
    padded = []
    for each in sequences:
        filling = each.new_full((length - each.shape[0], *each.shape[1:]), padding_value)
        padded.append(torch.cat([each, filling] if padding_side == "right" else [filling, each]))
    return torch.stack(padded, 0 if batch_first else 1).contiguous()


def _slope(values: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    """Second-order differences inside, and one-sided ones at the ends."""

    def at(tensor: Tensor, start: int | None, stop: int | None) -> Tensor:
        return tensor[(slice(None),) * axis + (slice(start, stop),)]

    _expect(values.shape[axis] > edge_order)
    if isinstance(spacing, Tensor):
        _expect(spacing.shape[0] == values.shape[axis])
        steps = spacing.diff().view([-1 if other == axis else 1 for other in range(values.dim())])
        before, after = at(steps, None, -1), at(steps, 1, None)
        middle = (
            -after / (before * (before + after)) * at(values, None, -2)
            + (after - before) / (before * after) * at(values, 1, -1)
            + before / (after * (before + after)) * at(values, 2, None)
        )
    else:
        middle = (at(values, 2, None) - at(values, None, -2)) / spacing / 2
    ends = []
    for sign, bounds in (1, [(0, 1), (1, 2), (2, 3)]), (-1, [(-1, None), (-2, -1), (-3, -2)]):
        outer, inner, innermost = (at(values, *each) for each in bounds)
        near, far = (at(steps, *each) if isinstance(spacing, Tensor) else spacing for each in bounds[:2])
        if edge_order == 1:
            ends.append(sign * (inner - outer) / near)
        else:
            both = near + far
            ends.append(
                sign
                * (
                    both / (near * far) * inner
                    - (near + both) / (near * both) * outer
                    - near / (far * both) * innermost
                )
            )
    return torch.cat([ends[0], middle, ends[1]], axis)


def _gradient(function: Any, input: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> Any:
    axes = range(input.dim()) if dim is None else dim if isinstance(dim, list | tuple) else [dim]
    spacings = spacing if isinstance(spacing, list | tuple) else [1.0 if spacing is None else spacing] * len(axes)
    return tuple(
        _slope(input, int(axis) % input.dim(), each, int(edge_order)) for axis, each in zip(axes, spacings, strict=True)
    )


def _centred_window(window: Tensor | None, win_length: int | None, n_fft: int, like: Tensor) -> Tensor:
    length = n_fft if win_length is None else win_length
    window = like.new_ones(length, dtype=like.dtype.to_real()) if window is None else window
    _expect(0 < length <= n_fft and window.shape[0] == length)
    before = (n_fft - length) // 2
    return window if length == n_fft else torch.constant_pad_nd(window, [before, n_fft - length - before])


def _stft(
    function: Any,
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    _expect(not align_to_window and not isinstance(onesided, str))
    hop = n_fft // 4 if hop_length is None else hop_length
    frames = (input if input.dim() == 2 else input[None]).unfold(1, n_fft, hop)
    if window is not None or win_length not in (None, n_fft):
        frames = frames * _centred_window(window, win_length, n_fft, input)
    transform = torch.fft.fft if frames.is_complex() or onesided is False else torch.fft.rfft
    spectrum: Tensor = transform(frames, norm="ortho" if normalized else None)
    spectrum.transpose_(1, 2)
    if input.dim() == 1:
        spectrum.squeeze_(0)
    return torch.view_as_real(spectrum) if return_complex is False else spectrum


def _istft(
    function: Any,
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    hop = n_fft // 4 if hop_length is None else hop_length
    spectrum = (input if input.dim() == 3 else input[None]).mT
    count, bins = spectrum.shape[1:]
    is_half = bins != n_fft if onesided is None else onesided
    _expect(bins == (n_fft // 2 + 1 if is_half else n_fft) and input.numel() > 0 and not return_complex)
    _expect(0 < hop <= (n_fft if win_length is None else win_length))
    weights = _centred_window(window, win_length, n_fft, input)
    frames = torch.fft.irfft(spectrum, n_fft, norm="ortho" if normalized else None) * weights
    span = n_fft + hop * (count - 1)
    start = n_fft // 2 if center else 0
    end = span - start if length is None else start + length
    signal, envelope = (
        _aten.unfold_backward(each, [each.shape[0], span], 1, n_fft, hop)[:, start:end]
        for each in (frames, weights.square().expand(1, count, n_fft))
    )
    _expect(signal.shape[1] > 0)
    torch._assert_async(envelope.abs().min() >= 1e-11)
    result: Tensor = signal / envelope if input.dim() == 3 else (signal / envelope)[0]
    return torch.constant_pad_nd(result, [0, end - span]) if end > span else result


def _recurrent(function: Any, *arguments: Any, **keywords: Any) -> Any:
    from brushless._torch import recurrent  # Only a program with such layers gets its operators registered.

    return recurrent.run(function, *arguments, **keywords)


def _attention(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """The real call comes here too, so this checks what it is given."""
    given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p"), arguments, strict=False)) | keywords
    result = None
    if _may_hold_many_scores(given):
        from brushless._torch import attention  # As in `_recurrent`.

        result = attention.attend(function, *arguments, **keywords) if attention.takes(arguments, keywords) else None
    return function(*arguments, **keywords) if result is None else result


def _attention_with_weights(function: Any, *arguments: Any, **keywords: Any) -> Any:
    from brushless._torch import attention  # As in `_recurrent`.

    return attention.attend_beside_weights(function, *arguments, **keywords)


def _may_hold_many_scores(given: dict[str, Any]) -> bool:
    """Without dropout and gradients, either of torch's ways becomes a kernel that holds none."""
    query, key, chance = given.get("query"), given.get("key"), given.get("dropout_p", 0)
    if not all(isinstance(each, Tensor) and each.dim() >= 2 and not each.is_nested for each in (query, key)):
        return False
    needs_gradient = any(isinstance(each, Tensor) and each.requires_grad for each in given.values())
    if not isinstance(chance, float | int | torch.SymFloat):
        return False
    if not (needs_gradient and torch.is_grad_enabled()) and chance == 0:
        return False
    return is_long(given["query"].shape[-2], given["key"].shape[-2])


_UPSAMPLERS = [
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"),
]
_POOLS = ["avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool2d", "max_pool3d"]
# By the name of torch's function.
RESTATED: dict[str, Callable[..., Any]] = {
    **{name: _for_symbols(functools.partial(_upsample, name)) for name in _UPSAMPLERS},
    **dict.fromkeys(("lstm", "lstm_cell", "gru", "gru_cell", "rnn_tanh", "rnn_relu"), _recurrent),
    **FUSED_OPTIMIZERS,
    "take_along_dim": _for_symbols(_take_along_dim),
    "linear": _linear,
    **dict.fromkeys(("matmul", "__matmul__", "linalg_matmul"), _for_symbols(matmul.matmul)),
    "scaled_dot_product_attention": _attention,
    "long_multi_head_attention": _attention_with_weights,
    "DTensor.redistribute": redistribute,
    "max_pool1d": _for_symbols(_max_pool1d),
    "gradient": _for_symbols(_gradient),
    "cross_entropy_loss": _for_symbols(_cross_entropy),
    **{name: _for_symbols(functools.partial(_pool, name)) for name in _POOLS},
    "linspace": _for_symbols(_linspace),
    "one_hot": _one_hot,
    "kron": _for_symbols(_kron),
    "fill_diagonal_": _for_symbols(_fill_diagonal),
    **dict.fromkeys(("linalg_norm", "linalg_matrix_norm"), _for_symbols(_matrix_norm)),
    "unsafe_chunk": _for_symbols(_unsafe_chunk),
    "linalg_multi_dot": _for_symbols(_multi_dot),
    "stft": _for_symbols(_stft),
    "istft": _istft,
    "conv3d": _for_symbols(_conv3d),
    "pad_sequence": _for_symbols(_pad_sequence),
    **TABLES,
}
