"""Checks an installed wheel. scripts/wheel runs it, and names the package whose LLVM is to be loaded first."""

import ctypes
import importlib
import importlib.metadata
import os
import pathlib
import sys

ANSWER = "define i32 @answer() { ret i32 42 }"


def load_both(first):
    """With global symbols, which is where two copies of LLVM would meet."""
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
    for package in sorted(["brushless", "llvmlite"], key=lambda name: name != first):
        module = importlib.import_module(package)
        if package == "llvmlite":
            (library,) = pathlib.Path(module.__file__).parent.rglob("libllvmlite*.so")
            ctypes.CDLL(str(library), os.RTLD_GLOBAL)
    sys.setdlopenflags(flags)


def check_llvmlite():
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine()
    with binding.create_mcjit_compiler(binding.parse_assembly(ANSWER), machine) as engine:
        engine.finalize_object()
        assert ctypes.CFUNCTYPE(ctypes.c_int)(engine.get_function_address("answer"))() == 42


def check_contents():
    from brushless import _native

    assert pathlib.Path(_native.__file__).is_relative_to(sys.prefix), f"{_native.__file__} is not the wheel's"
    assert "libLLVM" not in pathlib.Path("/proc/self/maps").read_text(), "the system's LLVM was loaded"
    assert not hasattr(ctypes.CDLL(_native.__file__), "LLVMContextCreate"), "LLVM's symbols are visible"
    assert _native.version == importlib.metadata.version("brushless")
    files = importlib.metadata.files("brushless")
    licences = {file.stem for file in files if file.parent.name == "bundled"}
    libraries = {file.name.removeprefix("lib").partition("-")[0] for file in files if file.parent.suffix == ".libs"}
    assert licences >= {"LLVM", *libraries}, f"{libraries} are bundled, with the licences of {licences}"
    assert {"py.typed", "_native.pyi", "LICENSE"} <= {file.name for file in files}


def check_model():
    import brushless
    import torch
    from torch import nn

    model = nn.Sequential(nn.Conv1d(4, 6, 3), nn.GELU(), nn.Linear(9, 32), nn.LayerNorm(32), nn.Softmax(-1))
    compiled = brushless.compile(model.requires_grad_(False), fullgraph=True)
    for batch in (2, 3, 4):
        values = torch.randn(batch, 4, 11)
        torch.testing.assert_close(compiled(values), model(values), rtol=1e-4, atol=1e-4)
    brushless.explain(compiled, run=lambda: compiled(values)).write_html("page.html")
    for target in ("x86-64-v2", "aarch64"):
        brushless.export(model, (values,), "model", target=target)
    assert all(os.path.getsize(name) > 0 for name in ("page.html", "model.o", "model.h"))
    stats = brushless.stats(compiled)
    assert stats.kernels > 0 and stats.host_ops == stats.uncompiled_calls == 0, stats
    assert "brushless" in torch.compiler.list_backends()


if __name__ == "__main__":
    load_both(sys.argv[1])
    check_llvmlite()
    check_contents()
    check_model()
    check_llvmlite()
    print(f"Both compilers work with {sys.argv[1]} loaded first.")
