"""surface.h lists what is used of torch's private API, and each thing that breaks turns off its part."""

import ast
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from brushless import _native, _self_test
from brushless._self_test import outcome, runner
from harness import run_python

ROOT = Path(__file__).parents[3]
FRONTEND = ROOT / "frontend" / "python"
RULES = (FRONTEND / "recorder" / "builtins" / "rules.c").read_text().replace('TRANSFORM("', '("torch._functorch.')
OF_PYTHON = {"_IOBase", "_asdict", "_fields", "_getframe", "_replace", "_exit"}
LISTED = {name for _, _, name in _native.torch_surface()}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_the_package_uses_no_other_private_name():
    used, own = set(), set(re.findall(r'\{"(_\w+)"', (FRONTEND / "module/compiled.c").read_text()))
    sources = [path.read_text() for path in (FRONTEND / "brushless").rglob("*.py")]
    for source in (each for each in sources if "torch" in each):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Attribute):
                if ast.unparse(node.value) in ("_C", "torch._C", "ENGINE") or is_private(node.attr):
                    (own if isinstance(node.ctx, ast.Store) else used).add(node.attr)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
                used |= {alias.name for alias in node.names if is_private(alias.name)}
            elif isinstance(node, ast.FunctionDef):
                own.add(node.name)
            elif isinstance(node, ast.AnnAssign):
                own.add(ast.unparse(node.target))
    used -= own | OF_PYTHON
    unlisted = used - {name for path in LISTED for name in re.split("[.:]", path)}
    assert used and not unlisted, unlisted


def test_the_c_code_looks_up_no_other_private_name():
    text = "".join(path.read_text() for path in FRONTEND.rglob("*.c"))
    used = set(re.findall(r'bl_object_at\("(torch\._C[\w.]*:[\w.]+)"', text))
    assert used and not used - LISTED
    assert not re.search(r'"_Z\w+"', text)


def test_each_python_function_that_has_a_rule_has_a_row():
    c_rules, _, python_rules = RULES.partition("bl_python_rules[]")
    ruled = set(re.findall(r'\("(torch\b[\w.]*:[^"]+)"', python_rules))
    restated = set(re.findall(r'\("(torch\b[\w.]*:[^"]+)", restated', c_rules))
    assert len(ruled) > 40 and restated and not (ruled | restated) - LISTED


def test_this_torch_passes_every_probe():
    found = outcome.Outcome()
    runner.probe_functions(found)
    later = [path for path in found.unrecognized if torch.__version__ < "2.16" and "fp32_precision_state" in path]
    assert (found.faults, found.unrecognized, _native.faults()) == ({}, later, {})


def test_each_part_has_a_check():
    parts = set(re.findall(r'X\(\w+, "(.+)"\)', (FRONTEND / "torch" / "abi" / "parts.h").read_text()))
    assert parts == {part for check in runner.CHECKS for part in check.parts if not part.startswith("operator ")}


def test_the_tested_releases_are_those_of_the_script():
    assert _self_test.TESTED_RELEASES == tuple(re.findall(r'"(2\.\d+\.\d+) ', (ROOT / "scripts/versions").read_text()))


@pytest.mark.skip_sanitized
def test_a_share_of_the_things_that_can_break():
    command = [sys.executable, ROOT / "scripts" / "break_torch.py", "--quick", "--every", "7"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"^\d\d+ passed", done.stdout), done.stdout + done.stderr


@pytest.mark.skip_sanitized
def test_a_later_release_is_tested_once_and_what_fails_runs_in_torch(tmp_path):
    """In this one, gelu is another function, and the gradients of compiled calls crash."""
    release = f"""
        import ctypes, torch, warnings
        torch.__version__ = torch.torch_version.TorchVersion("2.99.0")
        library = torch._C._dispatch_library("IMPL", "aten", "CPU", "", 0)
        with warnings.catch_warnings(action="ignore"):
            library.impl("gelu", "CPU", lambda x, **options: x * 3, False)
        torch._C._autograd._get_current_graph_task_keep_graph = lambda: ctypes.string_at(0)
        from brushless._self_test import runner
        runner.CHECKS[:] = [each for each in runner.CHECKS if each.name in ("add", "gelu", "gradients of layers")]
        print(file=open({str(tmp_path / "starts")!r}, "a"))
    """
    program = """
        import logging, sys, brushless, torch
        logging.basicConfig(stream=sys.stdout)
        compiled = brushless.compile(lambda x: torch.nn.functional.gelu(x + 1) + 1)
        for _ in range(3):
            x = torch.ones((), requires_grad=True)
            compiled(x).backward()
            assert compiled(torch.ones(())) == 7 and x.grad is not None
        assert brushless.stats(compiled).kernels > 0
        from brushless.__main__ import main
        assert main(["doctor"]) == 1
    """
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(release))
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    for starts in (2, 3):
        output = run_python(program, PYTHONPATH=path, BRUSHLESS_CACHE_DIR=str(tmp_path / "cache"))
        (warning,) = re.findall("WARNING.*", output)
        assert "operator gelu (" in warning and "gradients (" in warning and "Segmentation fault" in warning
        assert "self-test:  FAILED" in output and "turned off: gradients" in output and "operator add" not in output
        assert len((tmp_path / "starts").read_text()) == starts


@pytest.fixture
def untested(monkeypatch, tmp_path):
    monkeypatch.setenv("BRUSHLESS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(torch, "__version__", "2.16.0.dev20270101+cpu")
    monkeypatch.setattr(_self_test, "known_faults", None)


@pytest.mark.parametrize("script", [None, "exit 0", "echo gone >&2; kill -9 $$"])
def test_a_self_test_that_cannot_finish_turns_all_off_and_is_not_kept(script, untested, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    if script is not None:
        (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "python").chmod(0o700)
    assert list(_self_test.find_faults()) == [_self_test.CALLS] and outcome.load() is None


@pytest.mark.parametrize("damage", ["", "[1]", '{"faults": 3}', "mode"])
def test_an_outcome_that_cannot_be_trusted_is_found_again(damage, untested, monkeypatch, tmp_path):
    outcomes = iter([outcome.Outcome({"gradients": "first"}), outcome.Outcome()])
    monkeypatch.setattr(outcome, "_run", lambda: next(outcomes))
    assert _self_test.find_faults() == _self_test.find_faults() == {"gradients": "first"}
    (path,) = tmp_path.rglob("*.self-test")
    path.chmod(0o666) if damage == "mode" else path.write_text(damage)
    assert _self_test.find_faults() == {}
