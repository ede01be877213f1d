"""The `brushless` command, run in this process."""

import json
import os
import re
import sys

import brushless
import pytest
import torch
from brushless.__main__ import main
from brushless._bench.exported import LoadedObject

PROGRAMS = """\
import torch
import brushless

def by_keyword():
    return (lambda *, left, right: (left @ right).relu()), {"left": torch.randn(3, 5), "right": torch.randn(5, 7)}

def broken():
    def function(values):
        values = values.sin()
        brushless.graph_break()
        return values.cos()
    return function, (torch.randn(4),)

def no_arguments():
    return torch.nn.ReLU()

number = 3
instance = torch.nn.Linear(5, 2)

def nested():
    def function(x, past):
        return torch.cat([x, *past["layers"]]) * past["scale"]
    return function, (torch.ones(2, 5), {"layers": [torch.ones(3, 5), torch.ones(4, 5)], "scale": torch.ones(5)})

def fails():
    return (lambda x: x @ x), (torch.ones(2, 3),)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_programs.py").write_text(PROGRAMS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if "PYTHONPATH" in os.environ:
        monkeypatch.setenv("PYTHONPATH", os.path.dirname(brushless.__path__[0]))
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def test_help_names_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert {"bench", "explain", "export", "cache", "doctor"} <= set(capsys.readouterr().out.split())


def test_doctor_passes(capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert torch.__version__.partition("+")[0] in output and "self-check: passed" in output


def test_doctor_reports_a_target_that_does_not_exist(capsys, monkeypatch):
    monkeypatch.setenv("BRUSHLESS_TARGET", "z80")
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert "unknown target 'z80'" in output and "self-check: FAILED" in output


@pytest.mark.parametrize("file", ["my_programs.py", "./my_programs.py", "../{}/my_programs.py"])
def test_explain_names_the_line_of_a_break(file, folder, capsys):
    assert main(["explain", f"{file.format(folder.name)}:broken"]) == 0
    assert "my_programs.py:10: graph break" in capsys.readouterr().out


def test_explain_writes_a_page_with_times(folder):
    assert main(["explain", "my_programs:by_keyword", "--html", "out/page.html"]) == 0
    assert "Where the time goes" in (folder / "out/page.html").read_text()


@pytest.mark.skip_sanitized
def test_bench_races_a_program_of_the_users(folder, capsys):
    choices = ["--peers", "--no-starts", "--rounds", "1", "--threads", "1", "--output", "out", "--exported"]
    assert main(["bench", "my_programs:by_keyword", *choices]) == 0
    engines = json.loads((folder / "out/results.json").read_text())["result"]["engines"]
    ours, exported = engines["brushless"], engines["brushless-exported"]
    assert exported["agrees"] and exported["facts"]["code_bytes"] > 0
    assert ours["agrees"] and ours["facts"]["kernels"] > 0
    assert "brushless-frozen cannot run by_keyword" in capsys.readouterr().out


def test_export_keeps_a_dimension_dynamic(folder):
    assert main(["export", "my_programs:by_keyword", "fixed/net"]) == 0
    assert main(["export", "my_programs:by_keyword", "open/net", "--dynamic", "left:0"]) == 0
    assert (folder / "open/net.o").read_bytes().startswith(b"\x7fELF")
    assert "[3, 5]" in (folder / "fixed/net.h").read_text()
    assert "[3, 5]" not in (folder / "open/net.h").read_text()


@pytest.mark.parametrize(
    "dynamic, shapes",
    [
        ("past.layers.1:0", ["[2, 5]", "[3, 5]", "[s0, 5]"]),
        ("1['layers'][0]:-2", ["[2, 5]", "[s0, 5]", "[4, 5]"]),
        ("past.layers:0", ["[2, 5]", "[s0, 5]", "[s1, 5]"]),
    ],
)
def test_export_keeps_a_size_of_a_nested_input_dynamic(folder, dynamic, shapes):
    assert main(["export", "my_programs:nested", "net", "--dynamic", dynamic]) == 0
    assert re.findall(r"float32(\[.*?])", (folder / "net.h").read_text())[:3] == shapes


def test_export_takes_an_instance_and_the_name_of_an_object_file(folder, capsys):
    options = ["--input", "3x5", "--weight-file", "--thread-pool", "--system", "windows"]
    assert main(["export", "my_programs:instance", "out/net.o", *options, "--target", "x86-64-v2,x86-64-v3"]) == 0
    assert sorted(os.listdir(folder / "out")) == ["brushless_threads.c", "net.h", "net.o", "net.weights"]
    assert "for windows on x86-64-v3, x86-64-v2." in (folder / "out/net.h").read_text()
    assert capsys.readouterr().out == "Wrote out/net.o, out/net.weights and out/net.h\n"


@pytest.mark.parametrize("has_init", [False, True])
def test_a_file_can_have_relative_imports_and_dots(folder, has_init, capsys):
    (folder / "my_package/v1.5").mkdir(parents=True)
    (folder / "my_package/programs.py").write_text(PROGRAMS)
    (folder / "my_package/v1.5/near.py").write_text("from ..programs import broken")
    (folder / "my_package/v1.5/model.small.py").write_text("from .. import programs\nfrom .near import broken")
    for package in ("my_package", "my_package/v1.5") * has_init:
        (folder / package / "__init__.py").touch()
    assert main(["explain", "my_package/v1.5/model.small.py:broken"]) == 0
    assert "programs.py:10: graph break" in capsys.readouterr().out


class Saved(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(5, 2)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x, *, scale):
        self.total.add_(1)
        y = self.layer(x.to(torch.float32)).reshape(2 * x.shape[0]) * scale
        return torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,)) + self.total[0]


@pytest.mark.skip_sanitized
@torch.no_grad()
def test_export_takes_a_file_of_torch_export(folder):
    model, sizes = Saved(), {"x": {0: torch.export.Dim("rows", max=40)}, "scale": None}
    example = (torch.ones(3, 5, dtype=torch.float64),), {"scale": torch.ones(())}
    torch.export.save(torch.export.export(model, *example, dynamic_shapes=sizes), folder / "saved.pt2")
    assert main(["export", "saved.pt2", "net"]) == 0
    loaded = LoadedObject(folder / "net")
    loaded.reset()
    for rows, scale in (7, 1.0), (7, -1.0), (40, 2.0):
        x, scale = torch.ones(rows, 5, dtype=torch.float64), torch.tensor(scale)
        torch.testing.assert_close(loaded(x, scale), [model(x, scale=scale)])
    with pytest.raises(RuntimeError, match=r"x.shape\[0] is 41, and must be at most 40"):
        loaded(torch.ones(41, 5, dtype=torch.float64), scale)


@pytest.mark.parametrize("command", ["explain my_programs:fails", "export my_programs:fails net"])
def test_an_exception_of_the_program_is_one_line(command, capsys):
    assert main(command.split()) == 1
    assert re.fullmatch(r"brushless: error: .*my_programs.py:\d+: RuntimeError: .*mat1 .*\n", capsys.readouterr().err)


def test_cache_clears_its_entries_and_nothing_else(folder, monkeypatch, capsys):
    monkeypatch.setenv("BRUSHLESS_CACHE_DIR", str(folder / "cache"))
    # The debug setting bypasses the cache.
    monkeypatch.setenv("BRUSHLESS_DEBUG", "0")
    brushless.compile(lambda values: values.tanh() * 0.7713 - values)(torch.randn(1237))
    entries = [path for path in (folder / "cache").rglob("*") if path.is_file()]
    stranger = entries[0].with_name("notes.txt")
    stranger.write_text("mine")
    assert main(["cache"]) == 0
    assert f"entries: {len(entries)}" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert [path for path in (folder / "cache").rglob("*") if path.is_file()] == [stranger]


def test_a_file_is_not_mistaken_for_a_module_of_its_name(folder, capsys):
    (folder / "json.py").write_text(PROGRAMS)
    assert main(["explain", "json.py:loads"]) == 2
    assert "its name is taken by <module 'json'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain my_programs", "expected module:callable"),
        ("bench absent_module:build", "cannot import 'absent_module'"),
        ("explain elsewhere/my_programs.py:broken", "no file 'elsewhere/my_programs.py'"),
        ("explain my_programs:absent", "has no 'absent'"),
        ("explain my_programs:number", "cannot be called"),
        ("explain my_programs:no_arguments", "must return (function or module"),
        ("export my_programs:instance out/net", "give each with --input"),
        ("explain my_programs:instance --input 3,5", "such as 1x3x224x224"),
        ("export absent.pt2 out/net", "no file 'absent.pt2'"),
        ("export my_programs:broken out/net", "my_programs.py:10"),
        ("export my_programs:by_keyword out/net --dynamic middle:0", "only left, right"),
        ("export my_programs:by_keyword out/net --dynamic left:2", "rank 2"),
        ("export my_programs:by_keyword out/net --target z80", "z80"),
        ("export my_programs:by_keyword out/9lives", "9lives"),
    ],
)
def test_bad_input_is_named(command, message, folder, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "out").exists()
