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
SURFACE = _native.torch_surface()
LISTED = {name for _, _, name in SURFACE}
OF_PYTHON = {"_IOBase", "_asdict", "_fields", "_getframe", "_replace", "_exit", "_make", "_inline_cache_entries"}
OF_PYTHON |= {"_formatwarning_orig", "_showwarning_orig"}
# torch's documentation has these.
DOCUMENTED = {"_raw_saved_result", "_saved_input", "_saved_weight"}
# These are only compared with what a program has, or are methods that we override. None has to exist.
RECOGNIZED = {"_apply", "_load_from_state_dict", "_replicate_for_data_parallel", "_base", "_dynamo_dynamic_indices"}
RECOGNIZED |= {"_call_impl", "_wrapped_call_impl", "_checkpoint_impl", "_nn", "_linalg", "_special", "_export"}
# Parts of longer names, and our own type variables.
OTHERS = {"_cell", "_impl", "_like", "_upsample_nearest_exact", "_Class", "_Result"}
# The tables of what is recognized when a program calls it, and of the names that messages give.
RECOGNIZERS = {"surface.h", "callables.c", "settings.c", "distributed.c", "rules.c"}


def is_private(name):
    return re.match("_[^_]", name) and not name.endswith("_")


def words_of(paths):
    return {word for path in paths for word in re.split("[.:]", path)}


def assignments(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                yield from zip(targets, values, strict=False)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.AST() as value):
                yield target, value


def private_uses(tree):
    """Yields the private names in a module, and the members that it takes from private modules of torch's."""
    private = r"torch[\w.]*\._\w+"
    aliases = [ast.unparse(target) for target, value in assignments(tree) if re.fullmatch(private, ast.unparse(value))]
    imports = [each for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for each in node.names]
    aliases += [each.asname for each in imports if each.asname and is_private(each.name)]
    owners = "|".join([private, *(rf"{re.escape(alias)}(\._[a-z]\w+)*" for alias in aliases)])
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(owner, name):
                if is_private(name) or (re.fullmatch(owners, ast.unparse(owner)) and not name.endswith("__")):
                    yield name
            case ast.Constant(str(text)) if re.fullmatch(r"[\w.:]+", text) and not text.startswith("brushless"):
                yield from (word for word in words_of([text]) if is_private(word) and not hasattr(torch.ops.aten, word))
            case ast.Import() | ast.ImportFrom() if re.match(r"\w+ torch", ast.unparse(node)):
                yield from filter(is_private, re.findall(r"\w+", ast.unparse(node)))


def own_names(tree):
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.AnnAssign(ast.Name(name)):
                yield name
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name


def test_private_uses_are_found():
    source = """
        from torch._a import _b
        alias: Any = torch._C._c
        alias.d, torch._C.e, tensor._f, getattr(torch, "_g"), import_module("torch._h"), torch.public
        tensor._i = 1
    """
    assert set(private_uses(ast.parse(textwrap.dedent(source)))) == {*"_a _b _C _c d e _f _g _h _i".split()}


def test_the_package_uses_the_listed_private_names_and_no_other():
    # What the self-test and the benchmark of the peers use can fail only them.
    paths = [path for path in (FRONTEND / "brushless").rglob("*.py*") if path.suffix in (".py", ".pyi")]
    trees = [ast.parse(path.read_text()) for path in paths if path.parent.name not in ("_self_test", "_bench")]
    used = {name for tree in trees for name in private_uses(tree)}
    own = {name for tree in trees for name in own_names(tree)} | {
        name for path in paths for name in (path.stem, path.parent.name)
    }
    others = own | OTHERS | OF_PYTHON | DOCUMENTED | RECOGNIZED | words_of(LISTED)
    assert sorted(name for name in used - others if not name.startswith("_brushless")) == []
    text = "".join(path.read_text() for path in FRONTEND.rglob("*") if path.suffix in (".py", ".c"))
    named = [path for kind, _, path in SURFACE if kind in ("name", "attribute")]
    assert not words_of(re.sub(r".*[.:]", "", path) for path in named) - set(re.findall(r"\w+", text))


def test_the_c_code_uses_no_other_private_name():
    text = "".join(path.read_text() for path in FRONTEND.rglob("*.[ch]") if path.name not in RECOGNIZERS)
    paths = set(re.findall(r'"(torch\b[\w.]*:[\w.]*)"', text))
    exported = {f"torch._C:{name}" for name in vars(torch) if not name.startswith("_")}
    private = {path for path in paths if any(map(is_private, words_of([path])))}
    assert private and not private - LISTED - exported
    looked_up = re.findall(r'(?:AttrString|ItemString|InternFromString|CallMethod|bl_name)\([^"();]*"(\w+)"', text)
    of_python = {"_get_filters", "_showwarnmsg_impl"}
    assert not set(filter(is_private, looked_up)) - words_of(LISTED) - of_python
    assert not re.search(r'"(_Z|aoti_|torch_)\w+"', text.replace('"torch_surface"', ""))


def test_each_python_function_that_has_a_rule_has_a_row():
    c_rules, _, python_rules = RULES.partition("bl_python_rules[]")
    ruled = set(re.findall(r'\("(torch\b[\w.]*:[^"]+)"', python_rules))
    restated = set(re.findall(r'\("(torch\b[\w.]*:[^"]+)", restated', c_rules))
    assert len(ruled) > 40 and restated and not (ruled | restated) - LISTED


def test_this_torch_passes_every_probe():
    found = outcome.Outcome()
    runner.probe_functions(found)
    newest = "fp32_precision_state|_all_true_or_runtime_assert"
    later = [path for path in found.unrecognized if torch.__version__ < "2.16" and re.search(newest, path)]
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
