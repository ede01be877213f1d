"""Finds a model's layers, checks them all, and then quantizes one weight at a time."""

import sys
from typing import NamedTuple

import torch
from torch import nn

from brushless._quantized.blocks import encode, runs_of_panels
from brushless._quantized.folding import count_doublings, fold
from brushless._quantized.weight import QuantizedExperts, QuantizedMatrix, QuantizedWeight

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_LARGEST_WEIGHT = 2.0**120  # A rotation adds up 32 of them.
_FEWEST_WEIGHTS_FOR_PROGRESS = 100_000_000

_EXPERT_WEIGHTS = ("gate_up_proj", "up_proj", "down_proj")
_ATTENTION_WEIGHTS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")


class Holder(NamedTuple):
    """A module, and the key under which it has a weight."""

    name: str
    module: nn.Module
    key: str

    @property
    def weight(self) -> torch.Tensor:
        return self.module.get_parameter(self.key)


Layers = list[Holder]  # They share one weight.


def _is_experts(layer: nn.Module) -> bool:
    """transformers gives these attributes to the experts of each mixture that runs through its grouped products."""
    return isinstance(vars(layer).get("is_transposed"), bool) and "has_gate" in vars(layer)


def _is_transposed(layer: nn.Module) -> bool:
    """GPT-2's Conv1D is a linear layer whose weight is [inputs, outputs], and so are some experts."""
    if _is_experts(layer):
        return bool(layer.is_transposed)
    return any(kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.") for kind in type(layer).mro())


def _can_quantize(layer: nn.Module, key: str) -> bool:
    if _is_experts(layer):
        return key in _EXPERT_WEIGHTS
    if isinstance(layer, nn.MultiheadAttention):
        return key in _ATTENTION_WEIGHTS
    if key != "weight":
        return False
    if isinstance(layer, nn.Embedding):
        return layer.max_norm is None
    return _is_transposed(layer) or isinstance(layer, nn.Linear)


def _find_skipped(model: nn.Module, skip: list[str]) -> set[nn.Module]:
    modules = dict(model.named_modules(remove_duplicate=False))
    if unknown := [name for name in skip if name not in modules]:
        raise ValueError(f"quantize() cannot skip {unknown[0]!r}: the model has no module of that name")
    return {module for name in skip for module in modules[name].modules()}


def _find_layers(model: nn.Module, skipped: set[nn.Module]) -> list[Layers]:
    """A weight stays as it is unless all who hold it can be quantized, so that they stay tied."""
    holders: dict[int, Layers] = {}
    kept = set()
    for name, module in model.named_modules():
        for key, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            holders.setdefault(id(parameter), []).append(Holder(name or type(model).__name__, module, key))
            if module in skipped or not _can_quantize(module, key):
                kept.add(id(parameter))
    return [layers for identity, layers in holders.items() if identity not in kept]


def _check(holder: Holder) -> None:
    name, weight, rank = holder.name, holder.weight, 3 if _is_experts(holder.module) else 2
    if type(weight) is not nn.Parameter or weight.layout != torch.strided or weight.dim() != rank:
        raise TypeError(f"quantize() needs a plain matrix, and the weight of {name} is a {type(weight).__name__}")
    if weight.dtype not in _DTYPES:
        raise TypeError(f"quantize() takes float32, bfloat16 or float16, and the weight of {name} is {weight.dtype}")
    if not (weight.is_cpu or weight.is_meta):
        raise ValueError(f"quantize() is for the CPU, and the weight of {name} is on {weight.device}")
    if weight.is_cpu and weight.numel():
        largest = torch.stack(torch.aminmax(weight)).abs().max().item()
        if not largest < _LARGEST_WEIGHT:
            raise ValueError(f"quantize() needs finite weights below 1e36, and that of {name} holds {largest}")


def _encode_into(matrix: QuantizedMatrix, index: int | slice, weights: torch.Tensor) -> None:
    """`index` chooses an expert, if there are any."""
    doublings = None
    if matrix.doublings is not None:
        doublings = matrix.doublings[index].copy_(count_doublings(weights, matrix.folding))
    for rows, words in runs_of_panels(matrix.blocks[index], matrix.stored_width):
        words.copy_(encode(fold(weights, rows, matrix.folding, doublings), matrix.bits).view(words.shape))


def _replace(layers: Layers, bits: int) -> None:
    layer, weight = layers[0].module, layers[0].weight
    is_transposed = _is_transposed(layer)
    floats = weight.mT if is_transposed else weight
    matrix = (QuantizedExperts if _is_experts(layer) else QuantizedMatrix)(floats, bits).train(layer.training)
    if not weight.is_meta:
        for index in range(len(floats)) if _is_experts(layer) else [slice(None)]:
            _encode_into(matrix, index, floats[index])
    stand_in = QuantizedWeight.of(matrix, is_transposed)
    for _, layer, key in layers:
        delattr(layer, key)
        setattr(layer, key, stand_in)
        setattr(layer, f"{key}_quantized", matrix)


def _show_progress(before: int, done: int, total: int) -> None:
    """A terminal gets one line that counts up, and a log ten lines."""
    is_terminal = sys.stderr.isatty()
    if is_terminal or before * 10 // total < done * 10 // total:
        end = "\r" if is_terminal and done < total else "\n"
        print(f"Quantizing {total / 1e6:,.0f} million weights: {done * 100 // total}%", end=end, file=sys.stderr)


def convert(model: nn.Module, bits: int, skip: list[str]) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize() needs a module, not {type(model).__name__}")
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"quantize() takes bits=8 or bits=4, not bits={bits!r}")
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        skipped = _find_skipped(model, skip)
        found = _find_layers(model, skipped)
        for name, module in model.named_modules():
            if isinstance(module, QuantizedMatrix) and module.bits != bits and module not in skipped:
                raise ValueError(f"{name} has {module.bits} bits already. Skip it, or start from the float model")
        for layers in found:
            _check(layers[0])
        sizes = [layers[0].weight.numel() for layers in found]
        done, total = 0, sum(sizes)
        for layers, size in zip(found, sizes, strict=True):
            shows_progress = total >= _FEWEST_WEIGHTS_FOR_PROGRESS and not layers[0].weight.is_meta
            if size:
                _replace(layers, bits)
            if shows_progress:
                _show_progress(done, done + size, total)
            done += size
