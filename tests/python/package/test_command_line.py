"""The `brushless` command, run in this process."""

import json
import os
import sys

import brushless
import pytest
import torch
from brushless.__main__ import main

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
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my_programs.py").write_text(PROGRAMS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    if "PYTHONPATH" in os.environ:
        monkeypatch.setenv("PYTHONPATH", os.path.dirname(brushless.__path__[0]))
    yield tmp_path
    sys.modules.pop("my_programs", None)


def test_help_names_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    assert {"bench", "explain", "export", "cache", "doctor"} <= set(capsys.readouterr().out.split())


def test_doctor_passes(capsys):
    assert main(["doctor"]) == 0
    output = capsys.readouterr().out
    assert torch.__version__ in output and "self-check: passed" in output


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
    choices = ["--peers", "--no-starts", "--rounds", "1", "--threads", "1", "--output", "out"]
    assert main(["bench", "my_programs:by_keyword", *choices]) == 0
    ours = json.loads((folder / "out/results.json").read_text())["result"]["engines"]["brushless"]
    assert ours["agrees"] and ours["facts"]["kernels"] > 0
    assert "brushless-frozen cannot run by_keyword" in capsys.readouterr().out


def test_export_keeps_a_dimension_dynamic(folder):
    assert main(["export", "my_programs:by_keyword", "fixed/net"]) == 0
    assert main(["export", "my_programs:by_keyword", "open/net", "--dynamic", "left:0"]) == 0
    assert (folder / "open/net.o").read_bytes().startswith(b"\x7fELF")
    assert "[3, 5]" in (folder / "fixed/net.h").read_text()
    assert "[3, 5]" not in (folder / "open/net.h").read_text()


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
