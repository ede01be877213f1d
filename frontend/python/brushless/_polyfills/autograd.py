"""autograd.Function.apply. Its forward is recorded like any Python, and `join` then gives the results a history."""

from types import FunctionType
from typing import Any

import torch

from brushless._autograd.custom import OWN_NAMES, Context, attach, join
from brushless._native import lookup, unrecorded
from brushless._polyfills.classes import derives
from brushless._polyfills.purity import attributes_read

_torch_module: Any = torch.autograd.function
# Otherwise the Python part of Function.apply has bound them.
_APPLY_BINDS_DEFAULTS = hasattr(_torch_module, "_bind_default_args")
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_CONSTANT_TYPES = (type(None), bool, int, float, str, torch.dtype, torch.device)
# A compiled backward pass has the values of the saved tensors, and not the objects.
_IDENTITY_NAMES = (
    "backward data data_ptr grad grad_dtype grad_fn is_leaf is_set_to numpy output_nr register_hook requires_grad_ "
    "register_post_accumulate_grad_hook retain_grad retains_grad set_ storage storage_offset untyped_storage"
)
_VALUE_NAMES = frozenset([*dir(torch.Tensor), "saved_tensors", "needs_input_grad"]) - set(_IDENTITY_NAMES.split())
# The code of torch's two wrappers for a backward.
_ONCE = _torch_module.once_differentiable(abs).__code__
_UNDER_AUTOCAST = torch.amp.custom_bwd(abs, device_type="cpu").__code__
_AUTOCAST_NAMES = tuple(name for name in _UNDER_AUTOCAST.co_names if name.startswith("_"))  # What it reads of `ctx`.


class _Finish(torch.autograd.Function):
    """Has torch do what follows a forward that has run already."""

    @staticmethod
    def forward(ctx: Any, finished: tuple[Context, Any], *inputs: Any) -> Any:
        context, outputs = finished
        for name in ("dirty_tensors", "output_grad_dtypes"):
            if getattr(context, name) is not None:
                setattr(ctx, name, getattr(context, name))
        return outputs


def _requires_grad(value: Any) -> bool:
    return derives(torch.Tensor, type(value)) and value.requires_grad


def _is_among(value: Any, inputs: tuple[Any, ...]) -> bool:
    for each in inputs:  # noqa: SIM110 (a generator would be a closure)
        if each is value:
            return True
    return False


def _as_output(output: Any, inputs: tuple[Any, ...]) -> Any:
    if not derives(torch.Tensor, type(output)) or not _is_among(output, inputs):
        return output
    return output.detach() if output.requires_grad else output.view_as(output)


def apply_function(real: Any, cls: Any, /, *inputs: Any, **kwargs: Any) -> Any:
    has_setup = lookup(cls, "setup_context") is not lookup(torch.autograd.Function, "setup_context")
    if has_setup and _APPLY_BINDS_DEFAULTS:
        inputs, kwargs = _torch_module._bind_default_args(cls.forward, inputs, kwargs)
    # From torch 2.15 on, no Python comes first that would see to this.
    if torch._C._functorch.peek_interpreter_stack() is not None:
        if not has_setup or not derives(torch.autograd.Function, cls):
            return unrecorded(real, cls, *inputs, **kwargs)
        return _torch_module.custom_function_call(cls, *inputs, **kwargs)
    with torch._C.DisableTorchFunction():
        context = Context(cls, tuple(map(_requires_grad, inputs)))
    needs_gradient = any(context.needs_input_grad) and torch.is_grad_enabled()
    names = _names_read_by_backward(cls) if needs_gradient else ()
    if kwargs or names is None:
        return unrecorded(real, cls, *inputs, **kwargs)
    with torch.no_grad():
        outputs = cls.forward(*inputs) if has_setup else cls.forward(context, *inputs)
        if has_setup:
            cls.setup_context(context, inputs, outputs)
    if needs_gradient:
        return _join(context, names, inputs, outputs)
    with torch.no_grad():
        is_usual = context.dirty_tensors is None and context.output_grad_dtypes is None
        is_usual = is_usual and (type(outputs) is tuple or not derives(tuple, type(outputs)))
        results = []
        with torch._C.DisableTorchFunction():
            for output in outputs if type(outputs) is tuple else (outputs,):
                is_usual = is_usual and (_is_among(output, inputs) or not _requires_grad(output))
                results.append(_as_output(output, inputs) if is_usual else None)
        if not is_usual:
            return unrecorded(_Finish.apply, (context, outputs), *inputs)
    return tuple(results) if type(outputs) is tuple else results[0]


def _names_read_by_backward(cls: Any) -> tuple[str, ...] | None:
    """The attributes that it reads. None if it may touch Python state in any other way."""
    # torch goes on to use the nodes of its own Functions, as for a module's backward hooks.
    if cls.__module__.startswith("torch."):
        return None
    if getattr(cls, "boxed_grads_call", False) or getattr(cls, "clear_saved_tensors_on_access", False):
        return None
    if cls.vjp is not torch.autograd.Function.vjp:
        return None
    backward = cls.backward
    names: tuple[str, ...] = ()
    while type(backward) is FunctionType and (backward.__code__ is _ONCE or backward.__code__ is _UNDER_AUTOCAST):
        names += () if backward.__code__ is _ONCE else _AUTOCAST_NAMES
        backward = backward.__wrapped__  # type: ignore[attr-defined]
    own = attributes_read(backward, False)
    return None if own is None else own + names


def _is_constant(value: Any) -> bool:
    if type(value) is not tuple:
        return type(value) in _CONSTANT_TYPES
    return all(map(_is_constant, value))


def _place_among(value: Any, values: tuple[Any, ...]) -> Any:
    for place, each in enumerate(values):
        if each is value and each is not None:
            return place
    return value


def _join(context: Context, names: tuple[str, ...], inputs: tuple[Any, ...], result: Any) -> Any:
    outputs = result if type(result) is tuple else (result,)
    is_usual = context.dirty_tensors is None and context.output_grad_dtypes is None
    attributes = []
    for name, value in vars(context).items():
        if name in names and name not in OWN_NAMES:
            is_usual = is_usual and (type(value) is torch.Size or _is_constant(value))
            attributes.append((name, value, type(value) is torch.Size))
    for name in names:
        is_usual = is_usual and (name in _VALUE_NAMES or (name in vars(context) and name not in OWN_NAMES))
    saved, excluded = [], []
    for value in context.to_save or ():
        is_usual = is_usual and (value is None or derives(torch.Tensor, type(value)))
        saved.append(value if _is_among(value, inputs) else _place_among(value, outputs))
    for value in context.non_differentiable or ():
        is_usual = is_usual and _is_among(value, outputs)
        is_usual = is_usual and not _is_among(value, inputs) and not _requires_grad(value)
        excluded.append(_place_among(value, outputs))
    for value in (*inputs, *outputs):
        is_usual = is_usual and (type(value) in _PLAIN_TENSORS or not derives(torch.Tensor, type(value)))
    for value in outputs:
        is_usual = is_usual and (value is None or derives(torch.Tensor, type(value)))
    if not is_usual:
        return unrecorded(attach, context, inputs, result)
    sources, made = [], []
    with torch._C.DisableTorchFunction():
        for value in inputs:
            sources.append(value if _requires_grad(value) else None)
        for value in outputs:
            with torch.no_grad():
                made.append(value.view_as(value) if value is not None and _is_among(value, inputs) else value)
        options = (tuple(excluded), tuple(attributes), context.materialize_grads)
        joined = join(tuple(made), context._forward_cls, tuple(sources), tuple(saved), *options)
    return joined if type(result) is tuple else joined[0]
