"""The ways to run a program that are raced."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import pathlib
import re
import tempfile
from collections.abc import Callable
from typing import Any

import torch

import brushless
from brushless import _native
from brushless._bench import records
from brushless._bench.agreement import tensors_in
from brushless._bench.exported import LoadedObject, count_code_bytes
from brushless._export.values import Call
from brushless._spec import Program


class CannotRun(Exception):
    """The engine does not apply to this workload."""


class Engine:
    """Eager PyTorch, and what the other engines override."""

    def __init__(self, program: Program) -> None:
        self.function = program.around(program.target)
        self.arguments = program.arguments

    def call(self) -> Any:
        return self.function(*self.arguments)

    def starting(self) -> contextlib.AbstractContextManager[Any]:
        """In force during the calls that compile."""
        return contextlib.nullcontext()

    def check_fairness(self) -> None:
        """Raises if the engine is not running at its best."""

    def facts(self) -> dict[str, int]:
        return {}

    def release_arenas(self) -> int | None:
        """Frees the tensor memory that torch does not see, and returns its size if that is known."""
        return 0


def _require_frozen_module(program: Program) -> None:
    if not isinstance(program.target, torch.nn.Module) or torch.is_grad_enabled():
        raise CannotRun("only a module under no_grad is frozen")


class TorchCompile(Engine):
    def __init__(self, program: Program, **options: Any) -> None:
        super().__init__(dataclasses.replace(program, target=torch.compile(program.target, options=options or None)))

    def check_fairness(self) -> None:
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        if not pick_vec_isa():
            raise CannotRun("Inductor found no vector unit, and scalar code would be no fair peer")


class FrozenTorchCompile(TorchCompile):
    def __init__(self, program: Program) -> None:
        _require_frozen_module(program)
        super().__init__(program, freezing=True)

    def starting(self) -> contextlib.AbstractContextManager[Any]:
        # Dynamo reads the global setting, and Inductor the option.
        from torch._inductor import config

        patch: contextlib.AbstractContextManager[Any] = config.patch(freezing=True)
        return patch


class Brushless(Engine):
    def __init__(self, program: Program, **options: Any) -> None:
        if options.get("freeze"):
            _require_frozen_module(program)
        self.compiled = brushless.compile(program.target, **options)
        super().__init__(dataclasses.replace(program, target=self.compiled))

    def facts(self) -> dict[str, int]:
        return dataclasses.asdict(brushless.stats(self.compiled))

    def release_arenas(self) -> int:
        return _native.release_arenas()


def _require_plain_call(program: Program) -> None:
    if program.caller is not None or torch.is_grad_enabled():
        raise CannotRun("only a plain call under no_grad is exported")


class FlatResults(torch.nn.Module):
    """The program as exporters want it: a module from tensors to a tuple of tensors."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        _require_plain_call(program)
        if not all(isinstance(argument, torch.Tensor) for argument in program.arguments):
            raise CannotRun("only tensor arguments are exported")
        # An exporter finds the weights through this attribute.
        self.target = program.target
        self.program = program
        self.training = getattr(program.target, "training", False)

    def forward(self, *arguments: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensors_in(self.program.around(self.target)(*arguments)))


class Exported(Engine):
    def __init__(self, program: Program) -> None:
        _require_plain_call(program)
        args = dict(zip(program.names, program.arguments, strict=False)) or program.arguments
        with tempfile.TemporaryDirectory() as folder:
            stem = pathlib.Path(folder, "model")
            brushless.export(program.target, args, stem, thread_pool=True)
            loaded = LoadedObject(stem, torch.get_num_threads())
            self.code_bytes = count_code_bytes(f"{stem}.o")
        loaded.reset()
        self.names = [port.name for port in loaded.outputs]
        self.function = loaded.prepare(*(each.tensor for each in Call(program.target, args, {}).inputs))
        self.arguments = ()

    def call(self) -> list[torch.Tensor]:
        """Less the attributes of objects, such as a cache's, which no other engine's result is searched for."""
        return [
            result
            for result, name in zip(self.function(), self.names, strict=True)
            if not re.search(rb"(^result|])\.", name)
        ]

    def facts(self) -> dict[str, int]:
        return {"code_bytes": self.code_bytes}

    def release_arenas(self) -> None:
        return None


ENGINES: dict[str, Callable[[Program], Engine]] = {
    records.EAGER: Engine,
    records.TORCH_COMPILE: TorchCompile,
    records.TORCH_COMPILE_FROZEN: FrozenTorchCompile,
    records.BRUSHLESS: Brushless,
    records.BRUSHLESS_FROZEN: functools.partial(Brushless, freeze=True),
    records.BRUSHLESS_DYNAMIC: functools.partial(Brushless, dynamic=True),
    records.BRUSHLESS_EXPORTED: Exported,
}
