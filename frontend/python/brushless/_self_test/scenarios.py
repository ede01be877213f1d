"""What brushless assumes of torch's behaviour, as programs. Each names the part that is off if it differs from eager.

Those that all calls depend on use only torch's oldest public API, so that they go on running.
"""

import contextlib
import copy
import functools
import importlib
import re
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import brushless
from brushless import _native
from brushless._self_test import CALLS
from brushless._self_test.trial import Check, Skipped, Trial

CHECKS: list[Check] = []
_ROWS = (3, 8)
_OF_OTHER_DEVICES = re.compile("cuda|cudnn|cublas|rocm|miopen|mps|mtia|xpu|jit")

Scenario = Callable[[Trial], None]


def _check(part: str, may_split: bool = False) -> Callable[[Scenario], None]:
    # One call that torch must make is no reason to compile nothing.
    may_split |= part == CALLS
    return lambda scenario: CHECKS.append(Check(scenario.__name__.replace("_", " "), (part,), scenario, may_split))


@_check(CALLS)
def inputs_are_guarded(trial: Trial) -> None:
    compiled = trial.compile(lambda x: x * 3, dynamic=False)
    x = torch.randn(4, 4)
    for each in (x, x.t(), x[1:], x.double(), x.long(), torch.randn(2, 1, 3, 1, 2, 2), nn.Parameter(x, False)) * 2:
        compiled(each)


@_check(CALLS)
def lazy_negatives_and_conjugates(trial: Trial) -> None:
    compiled = trial.compile(lambda x: x + 1)
    x = torch.randn(4, dtype=torch.complex64)
    for each in (x, x.conj(), x.imag, x.conj().imag) * 2:
        compiled(each)


@_check(CALLS)
def views_and_writes(trial: Trial) -> None:
    def function(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        x[1].mul_(2)
        y += x
        made = x.exp()
        return x.t(), y, made, made[:, 1::2], made.view(-1), x.contiguous(), x.detach(), x.t().reshape(-1)

    trial.run(function, _ROWS, _ROWS)


@_check(CALLS)
def overlapping_inputs(trial: Trial) -> None:
    compiled = trial.compile(lambda x, y: (x.add_(1), y * 2))
    for shares in (False, False, True, True, False):
        x = torch.randn(_ROWS)
        compiled(x, x[:] if shares else torch.randn(_ROWS))


@_check(CALLS)
def errors(trial: Trial) -> None:
    compiled = trial.compile(lambda x, table, index: (x.add_(1), table[index]))
    for index in (0, 1, 3, 2, 2):
        arguments = torch.ones(2), torch.randn(_ROWS), torch.tensor([index])
        compiled(*arguments, raises=(IndexError,) * (index == 3))


@_check(CALLS)
def random_numbers(trial: Trial) -> None:
    trial.run(lambda x: F.dropout(x, 0.3) + torch.rand_like(x), (20, 40))


@_check(CALLS)
def grad_modes(trial: Trial) -> None:
    def function(x: Tensor) -> tuple[Tensor, bool]:
        with torch.no_grad():
            inner = x * 2
        return inner + 1, torch.is_grad_enabled()

    compiled = trial.compile(function)
    modes: list[Callable[[], Any]] = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]
    for mode in modes * 2:
        with mode():
            compiled(torch.randn(_ROWS))


@_check(CALLS)
def autocast_and_the_default_dtype(trial: Trial) -> None:
    def function(x: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast("cpu", enabled=False):
            exact = x @ x.t()
        return x @ x.t(), exact, torch.ones(2) / 3

    compiled = trial.compile(function)
    for dtype in (None, torch.bfloat16, torch.float16) * 2:
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            compiled(torch.randn(_ROWS))
    for dtype in (torch.float64, torch.float32) * 2:
        torch.set_default_dtype(dtype)
        compiled(torch.randn(_ROWS, dtype=torch.float32))


@_check(CALLS)
def every_switch(trial: Trial) -> None:
    """Flips each flag of torch's between calls, above all those that are new, and that no guard knows of."""

    def function(x: Tensor) -> tuple[Tensor, ...]:
        heads = x.view(1, 2, 3, 4)
        return (x @ x.t() / 3).softmax(1), x.long() / 2, F.scaled_dot_product_attention(heads, heads, heads) + 0

    for name in sorted(vars(torch._C)):
        read = getattr(torch._C, name.replace("_set_", "_get_"), None)
        if not name.startswith("_set_") or _OF_OTHER_DEVICES.search(name) or read is None:
            continue
        write, before = getattr(torch._C, name), None
        with contextlib.suppress(Exception):
            if isinstance(value := read(), bool):
                write(not value)
                write(value)
                before = value
        if before is not None:
            # `compile` would share the segments of one function.
            compiled = trial.compile(types.FunctionType(function.__code__.replace(), globals()))
            for value in (before, not before, before):
                write(value)
                compiled(torch.randn(_ROWS), raises=(RuntimeError,) * (value != before))


@_check(CALLS)
def registered_kernels(trial: Trial) -> None:
    compiled = trial.compile(lambda x: x.atan() + 1)
    compiled(torch.randn(3))
    library: Any = torch.library
    kernels = library.Library("aten", "IMPL")
    kernels.impl("atan", lambda x: x * 2, "CPU")
    for _ in range(3):
        compiled(torch.randn(3))


@_check("symbolic sizes")
def sizes_and_numbers_that_change(trial: Trial) -> None:
    def function(x: Tensor, scale: float) -> tuple[Tensor, int]:
        rows = x.shape[0]
        joined = torch.cat([x[: rows // 2], x * scale]).reshape(-1, 4)
        pooled = F.interpolate(F.avg_pool2d(x[None, None], 2), scale_factor=2.0)
        return joined.sum(0) / rows + torch.arange(rows).sum() + pooled.sum(), joined.numel()

    compiled = trial.compile(function)
    for rows in (6, 8, 10, 5, 9, 13):
        compiled(torch.randn(rows, 8), 1 / rows)


@_check("gradients")
def gradients_of_layers(trial: Trial) -> None:
    def function(x: Tensor, weight: Tensor, filters: Tensor) -> Tensor:
        heads = F.layer_norm(F.gelu(F.linear(x, weight)), (8,))
        heads = F.scaled_dot_product_attention(heads, heads.tanh(), x, is_causal=True)
        image = F.max_pool2d(F.conv2d(heads, filters, padding=1).relu(), 2)
        image = image + 1
        image[:, 0].mul_(2)
        return F.cross_entropy(image.flatten(1), torch.arange(2), reduction="none")

    trial.differentiate(function, (2, 4, 6, 8), (8, 8), (4, 4, 3, 3))


@_check("gradients")
def second_derivatives_and_stale_values(trial: Trial) -> None:
    compiled = trial.compile(lambda x, y: (x * y).sin().sum())
    for _ in range(3):
        x, y = torch.randn(_ROWS, requires_grad=True), torch.randn(_ROWS)
        (first,) = torch.autograd.grad(compiled(x, y), x, create_graph=True)
        trial.note(first.detach() + 0, torch.autograd.grad(first.square().sum(), x)[0] + 0)
        result = compiled(x, y)
        y += 1
        with contextlib.suppress(RuntimeError):
            result.backward()
        trial.note(x.grad is None)


@_check("gradients", may_split=True)
def gradient_hooks(trial: Trial) -> None:
    saved: list[torch.Size] = []

    def pack(tensor: Tensor) -> Tensor:
        saved.append(tensor.shape)
        return tensor.detach() * 2

    def function(x: Tensor) -> Any:
        inner: Any = x.exp()
        inner.register_hook(lambda gradient: gradient * 3)
        return (x * inner).sum()

    compiled = trial.compile(function)
    for has_hooks in (False, False, True, True, False):
        x = torch.randn(_ROWS, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(pack, torch.clone) if has_hooks else contextlib.nullcontext():
            result = compiled(x)
        trial.note(torch.autograd.grad(result, x)[0] + 0, saved)


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0] * ctx.saved_tensors[0] * 5


class _Scale(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, factor: float = 2.0) -> Tensor:
        return x * factor

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.factor = inputs[1]

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0] * ctx.factor * 3, None


@_check("autograd.Function")
def custom_functions(trial: Trial) -> None:
    square: Any = _Square
    trial.differentiate(lambda x: square.apply(x + 1), _ROWS)
    trial.run(lambda x: square.apply(x + 1), _ROWS)


@_check("autograd.Function", may_split=True)
def custom_functions_with_defaults(trial: Trial) -> None:
    scale: Any = _Scale
    trial.differentiate(lambda x: scale.apply(scale.apply(x.sin()), 3.0), _ROWS)


@_check("optimizers", may_split=True)
def an_optimizer_step(trial: Trial) -> None:
    model = nn.Linear(8, 4)
    optimizers = torch.optim.AdamW(model.parameters(), foreach=True), torch.optim.Adafactor(model.parameters())

    def step() -> None:
        nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=True)
        for optimizer in optimizers:
            optimizer.step()

    compiled = trial.compile(step)
    for _ in range(4):
        for parameter in model.parameters():
            parameter.grad = torch.randn_like(parameter)
        compiled()
        trial.note([parameter.detach().clone() for parameter in model.parameters()])


@_check("checkpointing", may_split=True)
def checkpoints(trial: Trial) -> None:
    module = importlib.import_module("torch.utils.checkpoint")
    checkpoint = module.checkpoint
    selective = functools.partial(module.create_selective_checkpoint_contexts, [torch.ops.aten.sin.default])

    def block(x: Tensor, scale: float = 1) -> Tensor:
        return F.dropout(x.sin() * x, 0.4) * scale

    trial.differentiate(lambda x: checkpoint(block, x + 1, scale=2, use_reentrant=False).cos(), _ROWS)
    trial.differentiate(lambda x: checkpoint(block, x + 1, use_reentrant=False, context_fn=selective), _ROWS)
    trial.differentiate(lambda x: checkpoint(block, x + 1, use_reentrant=True), _ROWS)
    compiled = brushless.compile(block) if trial.compiles else block
    for _ in range(3):
        x = torch.randn(_ROWS, requires_grad=True)
        trial.note(torch.autograd.grad(checkpoint(compiled, x, use_reentrant=False).sum(), x)[0] + 0)


class _Tagged(Tensor):
    @classmethod
    def __torch_function__(cls, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        inherited: Any = super()
        return inherited.__torch_function__(torch.cos if func is torch.sin else func, kinds, args, kwargs)


@_check("torch function modes")
def modes_and_subclasses(trial: Trial) -> None:
    names: list[str] = []

    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
            names.append(func.__name__)
            result = func(*args, **(kwargs or {}))
            return result * 2 if func is F.relu else result

    def function(x: Tensor) -> Tensor:
        with Doubling(), torch.device("cpu"):
            return F.relu(1 - torch.sin(x)) @ x.T + torch.ones(3)

    compiled, plain = trial.compile(function), trial.compile(lambda x: F.relu(torch.sin(x)) + 1)
    for kind in (Tensor, _Tagged) * 2:
        x = torch.randn(_ROWS).as_subclass(kind)
        compiled(x)
        plain(x)
        trial.note(names)


class _Doubled(Tensor):
    """Stands for twice its part."""

    part: Tensor

    @staticmethod
    def __new__(cls: Any, part: Tensor) -> Any:
        return Tensor._make_wrapper_subclass(cls, part.shape, dtype=part.dtype)

    def __init__(self, part: Tensor) -> None:
        self.part = part

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["part"], None

    @classmethod
    def __tensor_unflatten__(cls, tensors: dict[str, Tensor], *rest: object) -> Any:
        return cls(tensors["part"])

    @classmethod
    def __torch_dispatch__(cls, func: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return cls(func(*(each.part * 2 if isinstance(each, cls) else each for each in args)) / 2)


@_check("pure wrappers")
def pure_wrappers(trial: Trial) -> None:
    brushless.declare_pure(_Doubled)
    compiled = trial.compile(lambda x: (x + 1).sin())
    for _ in range(3):
        trial.note(compiled(_Doubled(torch.randn(_ROWS))).part)


@_check("DTensor")
def shards(trial: Trial) -> None:
    distributed: Any = torch.distributed
    if not distributed.is_available():
        raise Skipped
    sharding = importlib.import_module("torch.distributed.tensor")
    if not distributed.is_initialized():
        # This back end has no peers, and opens no socket.
        importlib.import_module("torch.testing._internal.distributed.fake_pg")
        distributed.init_process_group("fake", rank=1, world_size=2, store=distributed.HashStore())
    mesh = sharding.init_device_mesh("cpu", (2,))
    compiled = trial.compile(lambda x, weight: (x.redistribute(mesh, x.placements) @ weight).tanh())
    for rows in (4, 6, 6):
        x = sharding.DTensor.from_local(torch.randn(rows, 8), mesh, [sharding.Replicate()])
        result = compiled(x, sharding.DTensor.from_local(torch.randn(8, 3), mesh, [sharding.Shard(1)]))
        trial.note(result.to_local().clone(), str(result.placements))


@_check("torch.func")
def transforms(trial: Trial) -> None:
    func: Any = torch.func
    scale: Any = _Scale

    def loss(weight: Tensor, row: Tensor) -> Any:
        return scale.apply((weight @ row).tanh(), 3.0).sum()

    trial.run(lambda weight, rows: func.vmap(func.grad(loss), (None, 0))(weight, rows) + 0, (4, 8), _ROWS)
    trial.run(lambda x: func.jacrev(torch.sin)(x) + 0, (4,))


@_check("cond and loops")
def branches_and_loops(trial: Trial) -> None:
    flow = importlib.import_module("torch._higher_order_ops")

    def function(x: Tensor) -> tuple[Any, ...]:
        chosen = torch.cond(x[0, 0] > 0, lambda x: x.sin(), lambda x: x * 2, (x,))
        start = torch.zeros((), dtype=torch.int64)
        _, doubled = flow.while_loop(lambda step, x: step < 3, lambda step, x: (step + 1, x * 2), (start, chosen))
        last, each = flow.scan(lambda total, row: (total + row, total * row), torch.zeros(8), doubled, reverse=True)
        _, across = flow.scan(lambda total, column: (total + column, total * column), torch.zeros(3), x, dim=1)
        running = flow.associative_scan(torch.add, x, 0, combine_mode="generic")
        return last + 0, each + 0, across + 0, running + 0

    with torch.no_grad():
        compiled = trial.compile(function)
        for sign in (1, -1, 1):
            compiled(torch.rand(_ROWS) * sign)


@_check("flex_attention")
def flexible_attention(trial: Trial) -> None:
    attend = importlib.import_module("torch.nn.attention.flex_attention").flex_attention

    def bias(score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return torch.where(query >= key, score + head * (query - key), -torch.inf)

    with torch.no_grad():
        trial.run(lambda query, key, value: attend(query, key, value, bias) + 0, *[(1, 2, 5, 16)] * 3)


@_check("TransformerEncoder")
def an_encoder_with_padding(trial: Trial) -> None:
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    compiled = trial.compile(lambda x, mask: encoder(x, src_key_padding_mask=mask) + 0)
    with torch.no_grad():
        for length in (2, 3, 1):
            compiled(torch.randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [length]]))


@_check("frozen weights")
def writes_to_frozen_weights(trial: Trial) -> None:
    if torch.__version__ < "2.13":
        raise Skipped
    layer = nn.Linear(64, 64).requires_grad_(False)
    compiled = trial.compile(lambda x: F.linear(x, layer.weight.tanh()), freeze=True)
    writes: list[Callable[[], object]] = [
        lambda: None,
        lambda: layer.weight.add_(0.1),
        lambda: layer.weight.data[3].mul_(2),
        lambda: layer.load_state_dict(nn.Linear(64, 64).state_dict()),
        lambda: setattr(layer.weight, "data", torch.randn(64, 64)),
        lambda: layer.weight.untyped_storage().copy_(torch.randn(64, 64).untyped_storage()),
        lambda: copy.deepcopy(layer).weight.add_(1),
    ]
    for write in writes:
        compiled(torch.randn(8, 64))
        write()
    compiled(torch.randn(8, 64))
    trial.require(_native.frozen_bytes() > 0, "no weight was frozen")


@_check("growing tensors", may_split=True)
def a_cache_that_grows(trial: Trial) -> None:
    def function(keys: Tensor) -> Tensor:
        step = torch.zeros((), dtype=torch.int64)
        while step < 6:
            keys = torch.cat([keys, keys[:, -1:] + step], 1)
            step = step + 1
        return keys

    compiled = trial.compile(function)
    for _ in range(4):
        trial.note(compiled(torch.randn(2, 100, 32)).untyped_storage().nbytes())
