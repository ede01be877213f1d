"""api.h lists what is used of torch's private API, and calls run uncompiled without any of it."""

import ast
import json
import re
from pathlib import Path

import pytest
from harness import run_python

FRONTEND = Path(__file__).parents[3] / "frontend" / "python"
HEADER = (FRONTEND / "torch" / "abi" / "api.h").read_text()
OF_PYTHON = {"_IOBase", "_asdict", "_fields", "_getframe", "_replace"}
OPTIONAL = re.findall(r'^ \*   "([\w.]+)"', HEADER, re.MULTILINE)
LISTED = {path for path in re.findall(r'"([\w.]+)"', HEADER) if re.search(r"(^_C\.|\._[a-zA-Z])", path)}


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
    unlisted = used - {name for path in LISTED for name in path.split(".")}
    assert used and not unlisted, unlisted


def test_the_recorder_uses_no_other_private_name():
    text = "".join(path.read_text() for path in FRONTEND.rglob("*.c"))
    used = {f"{module}.{name}" for module, name in re.findall(r'"torch\.(_C[\w.]*):([\w.]+)"', text)}
    assert used and not used - LISTED


WITHOUT_EACH = """
import functools, json, logging, os, sys, brushless, torch, torch.utils._device

def run_without(path):
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, torch)
    try:
        delattr(owner, name)
    except (AttributeError, TypeError):
        return  # It is inherited, or lies in a C class.
    if hasattr(owner, name):
        return
    warnings, handler = [], logging.Handler()
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("brushless").addHandler(handler)
    functions = [brushless.compile(function) for function in (torch.sum, torch.max)]
    results = [function(torch.ones(3)).item() for function in functions for _ in range(2)]
    kernels = sum(brushless.stats(function).kernels for function in functions)
    print(json.dumps([path, warnings, results, kernels]), flush=True)

for path in {paths}:
    if os.fork() == 0:
        run_without(path)
        os._exit(0)
    assert os.wait()[1] == 0, path
"""


@pytest.mark.skip_sanitized
def test_without_a_name_calls_run_uncompiled_with_one_warning():
    paths = sorted(path for path in LISTED - {*OPTIONAL} if not path.startswith(("torch.", "brushless.")))
    rows = [json.loads(line) for line in run_python(WITHOUT_EACH.format(paths=paths)).splitlines()]
    assert len(rows) > len(paths) / 2
    for path, warnings, results, kernels in rows:
        assert len(warnings) == 1 and path in warnings[0], (path, warnings)
        assert (results, kernels) == ([3, 3, 1, 1], 0), path
