"""The peers that run a model exported from torch. They are fed NumPy arrays, so they pay for no conversion."""

from __future__ import annotations

import importlib
import os
import pathlib
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import torch

from brushless._bench import records
from brushless._bench.engines import CannotRun, Engine, FlatResults
from brushless._spec import Program


def make_once(folder: pathlib.Path, write: Callable[[pathlib.Path], None]) -> None:
    """The folder is renamed when whole, so that an interrupted export is never loaded."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft, warnings.catch_warnings(action="ignore"):
            write(pathlib.Path(draft))
            os.rename(draft, folder)


class Runtime(Engine):
    """Exports the program into `folder`, unless an earlier run has, and loads it from there."""

    def __init__(self, program: Program, folder: pathlib.Path, bits: int | None = None) -> None:
        self.library = self.import_library()
        module = FlatResults(program)

        def write(draft: pathlib.Path) -> None:
            scratch = tuple(argument.clone() for argument in program.arguments)
            versions = [argument._version for argument in scratch]
            module(*scratch)
            if versions != [argument._version for argument in scratch]:
                raise CannotRun("an exported model cannot write to its inputs")
            self.export(module, scratch, draft)
            if bits is not None:
                self.quantize(draft, bits)

        make_once(folder, write)
        self.load(folder, [argument.detach().numpy() for argument in program.arguments])

    def import_library(self) -> Any:
        raise NotImplementedError

    def export(self, module: torch.nn.Module, arguments: tuple[torch.Tensor, ...], folder: pathlib.Path) -> None:
        raise NotImplementedError

    def quantize(self, folder: pathlib.Path, bits: int) -> None:
        raise CannotRun(f"it is not raced in {bits} bits")

    def load(self, folder: pathlib.Path, arrays: list[Any]) -> None:
        raise NotImplementedError

    def release_arenas(self) -> None:
        return None


class OnnxRuntime(Runtime):
    def import_library(self) -> Any:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        library = importlib.import_module("onnxruntime")
        library.disable_telemetry_events()
        return library

    def export(self, module: torch.nn.Module, arguments: tuple[torch.Tensor, ...], folder: pathlib.Path) -> None:
        names = [f"input{index}" for index in range(len(arguments))]
        # The TorchScript exporter goes first, since it takes a fraction of the other's time.
        try:
            torch.onnx.export(module, arguments, str(folder / "model.onnx"), input_names=names, dynamo=False)
        except RuntimeError:
            torch.onnx.export(module, arguments, str(folder / "model.onnx"), input_names=names, dynamo=True)

    def quantize(self, folder: pathlib.Path, bits: int) -> None:
        if bits != 8:
            super().quantize(folder, bits)
        # Its guide asks for this first. Fusing later, around quantized operators, would find less.
        path = folder / "model.onnx"
        importlib.import_module("onnxruntime.transformers.optimizer").optimize_model(str(path)).save_model_to_file(
            str(path)
        )
        importlib.import_module("onnxruntime.quantization").quantize_dynamic(
            path, path, extra_options={"DefaultTensorType": importlib.import_module("onnx").TensorProto.FLOAT}
        )

    def load(self, folder: pathlib.Path, arrays: list[Any]) -> None:
        options = self.library.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = self.library.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
        # The exporter drops an input that is not used.
        feed = {wanted.name: arrays[int(wanted.name.removeprefix("input"))] for wanted in session.get_inputs()}
        self.function = session.run
        self.arguments = ([output.name for output in session.get_outputs()], feed)


class OpenVino(Runtime):
    def import_library(self) -> Any:
        # OpenVINO reports each import over the network if it can import this package.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        return importlib.import_module("openvino")

    def export(self, module: torch.nn.Module, arguments: tuple[torch.Tensor, ...], folder: pathlib.Path) -> None:
        shapes = [list(argument.shape) for argument in arguments]
        model = self.library.convert_model(module, example_input=arguments, input=shapes)
        self.library.save_model(model, folder / "model.xml", compress_to_fp16=False)

    def load(self, folder: pathlib.Path, arrays: list[Any]) -> None:
        settings = {
            # The default is bfloat16 on a CPU that has it.
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            # Else it takes no more threads than there are physical cores.
            "ENABLE_HYPER_THREADING": True,
        }
        self.model = self.library.Core().compile_model(folder / "model.xml", "CPU", settings)
        request = self.model.create_infer_request()
        for index, array in enumerate(arrays):
            request.set_input_tensor(index, self.library.Tensor(array.copy()))
        self.function = lambda: request.infer(share_outputs=True)
        self.arguments = ()

    def check_fairness(self) -> None:
        threads = self.model.get_property("INFERENCE_NUM_THREADS")
        if threads < min(torch.get_num_threads(), len(os.sched_getaffinity(0))):
            raise CannotRun(f"OpenVINO took only {threads} of the {torch.get_num_threads()} threads")


RUNTIMES: dict[str, type[Runtime]] = {records.ONNX_RUNTIME: OnnxRuntime, records.OPENVINO: OpenVino}
