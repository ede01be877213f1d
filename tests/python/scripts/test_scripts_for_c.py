"""The scripts that check the C sources."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "scripts"

# Each file, and what it includes.
SOUND_TREE = {
    "support/os/pages.h": ["sys/mman.h"],
    "ir/shapes/size.h": ["support/os/pages.h"],
    "ir/graph/graph.h": ["ir/shapes/size.h"],
    "ir/passes/passes.h": ["ir/graph/graph.h"],
    "codegen/kernel.h": ["ir/passes/passes.h"],
    "codegen/llvm/module.h": ["llvm-c/Core.h", "codegen/kernel.h"],
    "frontend/python/torch/abi/layout.h": ["Python.h", "codegen/kernel.h"],
    "frontend/python/torch/run/program.h": ["frontend/python/torch/abi/layout.h"],
}


def run(script, *arguments):
    return subprocess.run([sys.executable, SCRIPTS / script, *arguments], capture_output=True, text=True)


def check_includes(root, tree):
    for name, headers in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    return run("check_includes.py", root)


def test_sound_includes_pass(tmp_path):
    finished = check_includes(tmp_path, SOUND_TREE)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("ir/graph/print.c", "codegen/kernel.h", "includes point"),
        ("ir/graph/print.c", "../../codegen/kernel.h", "includes point"),
        ("ir/shapes/size.c", "ir/passes/passes.h", "include each other"),
        ("codegen/dump.c", "codegen/llvm/module.h", "both above and below"),
        ("frontend/python/torch/abi/api.c", "frontend/python/torch/run/program.h", "include each other"),
        ("frontend/python/cpython/frame.c", "frontend/python/torch/run/program.h", "includes point"),
        ("frontend/c/jit.c", "llvm-c/Core.h", "only codegen/"),
        ("frontend/aten/views.c", "Python.h", "only frontend/python/"),
        ("runtime/arena.c", "sys/mman.h", "only support/os/"),
    ],
)
def test_wrong_include_is_named(tmp_path, source, header, complaint):
    finished = check_includes(tmp_path, {**SOUND_TREE, source: [header]})
    assert finished.returncode == 1
    assert f"{source} includes {header}" in finished.stderr and complaint in finished.stderr


@pytest.mark.parametrize(
    ("source", "text", "is_allowed"),
    [
        ("cpython/features.h", "BL_PYTHON_FROM(12)", True),
        ("recorder/core/values.c", "BL_PYTHON_FROM(12)", False),
        ("brushless/_polyfills/features.py", "sys.version_info", True),
        ("brushless/_polyfills/text.py", "sys.version_info", False),
    ],
)
def test_versions_are_tested_in_one_place(tmp_path, source, text, is_allowed):
    path = tmp_path / "frontend/python" / source
    path.parent.mkdir(parents=True)
    path.write_text(text)
    finished = run("check_includes.py", tmp_path)
    assert (finished.returncode == 0) == is_allowed
    assert (f"{source} tests" in finished.stderr) != is_allowed


def test_kernels_use_the_fitted_polynomials():
    finished = run("fit_polynomials.py", "--check")
    assert finished.returncode == 0, finished.stdout + finished.stderr
