"""What is installed, what this machine can do, and whether compiling works on it."""

from __future__ import annotations

import importlib.metadata
import os
import platform

import brushless
from brushless import _native

_FEATURES = ("sse4_2", "avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16")
_ARM_FEATURES = ("asimd", "asimddp", "i8mm", "bf16")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _cpu_fields() -> dict[str, str]:
    with open("/proc/cpuinfo") as lines:
        return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _target() -> str:
    try:
        return _native.target_name()
    except RuntimeError as error:
        return f"none: {error}"


def describe_machine(*packages: str) -> dict[str, str]:
    cpu = _cpu_fields()
    flags = cpu.get("flags", cpu.get("Features", "")).split()
    name = cpu.get("model name", platform.machine())
    return {
        "CPU": f"{name} (family {cpu['cpu family']}, model {cpu['model']})" if "cpu family" in cpu else name,
        "cores": str(len(os.sched_getaffinity(0))),
        "features": " ".join(feature for feature in _FEATURES + _ARM_FEATURES if feature in flags),
        "target": _target(),
        "Python": platform.python_version(),
        "brushless": brushless.__version__,
        **{package: _version(package) for package in ("torch", *packages)},
    }


def examine_torch(runs_self_test: bool) -> tuple[list[str], bool]:
    """Lines on what can be used with this torch, and whether that is everything."""
    from brushless import _self_test
    from brushless._self_test import outcome

    if _self_test.is_tested_release() and not runs_self_test:
        summary, found = "not needed, since this release of torch is tested", outcome.Outcome()
    else:
        found = (None if runs_self_test else outcome.load()) or outcome.renew()
        summary = "FAILED" if found.faults else "passed"
        _self_test.known_faults = found.faults
    faults = found.faults | _native.faults()
    lines = [f"self-test:  {summary}", *(f"turned off: {name}: {reason}" for name, reason in faults.items())]
    return lines + [f"not found:  {path}, so calls of it may be slower" for path in found.unrecognized], not faults


def self_check() -> str | None:
    """Compiles a small network. Returns what went wrong, if anything did."""
    import torch

    def network(values: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return torch.softmax(torch.tanh(values @ weight + 1), -1)

    compiled = brushless.compile(network)
    for _ in range(2):
        arguments = torch.randn(37, 50), torch.randn(50, 70)
        if not torch.allclose(compiled(*arguments), network(*arguments), rtol=1e-4, atol=1e-6):
            return "the compiled result is not eager's"
    report = brushless.explain(compiled)
    if report.findings or report.stats.traces != 1 or report.stats.kernels == 0:
        return f"the network did not run as native code\n{report}"
    return None
