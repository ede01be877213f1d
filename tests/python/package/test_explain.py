"""What a user can see of a compiled function: explain, its page, torch's profiler and perf."""

import html.parser
import json
import pathlib
import re

import brushless
import pytest
import torch
from harness import run_python, vector
from torch import nn

AWKWARD = "</title><img src=x> \"'&amp; */ \\ \x1b[2J\n 模型"


class Page(html.parser.HTMLParser):
    """The tags and attributes of a report's page, its text, and the text of each step."""

    def __init__(self, report, folder):
        super().__init__()
        self.tags, self.attributes, self.text, self.steps, self.row = set(), [], "", {}, None
        report.write_html(folder / "page.html")
        self.feed((folder / "page.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "tr":
            self.row = dict(attributes).get("id")

    def handle_data(self, data):
        self.text += data + " "
        if self.row is not None:
            self.steps.setdefault(self.row, []).append(data)


def network():
    return nn.Sequential(nn.Linear(32, 64), nn.Tanh(), nn.Linear(64, 8)).requires_grad_(False)


def troubled(x, mode):
    y = x + torch.rand(4)
    if y.sum() > 0:
        y = y * 2
    return y + 1 if mode == "add" else y - 1


def named(name):
    """A function whose own name, file name and dict key are all `name`."""

    def function(table):
        total = sum(table.values()) * 2
        brushless.graph_break()
        return total

    function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_filename=name, co_name=name)
    return brushless.compile(function)


def test_each_finding_has_its_line_its_cause_and_advice(tmp_path):
    compiled = brushless.compile(troubled)
    for mode in ("add", "subtract"):
        compiled(vector(), mode)
    report = brushless.explain(compiled)
    found = {finding.kind: finding for finding in report.findings}
    first_line = troubled.__code__.co_firstlineno
    assert (found["host call"].line, found["graph break"].line) == (first_line + 1, first_line + 2)
    assert "rand" in found["host call"].detail and "mode" in found["retrace"].detail
    page = Page(report, tmp_path)
    for finding in report.findings:
        assert finding.file == __file__ and str(finding) in str(report)
        assert all(part in page.text for part in (finding.reason, finding.detail, finding.advice))
    assert "if y.sum() > 0:" in page.text


def test_page_shows_what_is_fused_and_what_each_kernel_reads(tmp_path):
    compiled, x = brushless.compile(network()), torch.randn(5, 32)
    compiled(x)
    first, second = Page(brushless.explain(compiled), tmp_path).steps.values()
    assert first[1].startswith("product") and "tanh" in first[1] and first[2] == "[5, 64] over [32]"
    assert any("linear" in text for text in first[3:]) and any("tanh" in text for text in first[3:])
    assert "self.0.weight" in first and "#1" in second[1:]
    assert not re.search(r"\d [nµm]?s\b", " ".join(first))


def test_kernels_are_timed_by_a_run_and_backward_ones_too(tmp_path):
    compiled, x = brushless.compile(network().requires_grad_()), torch.randn(5, 32)
    report = brushless.explain(compiled, run=lambda: compiled(x).sum().backward())
    steps = Page(report, tmp_path).steps
    assert {name.split("-")[1] for name in steps} == {"1", "2"}
    assert all(re.search(r"\d [nµm]?s\b", " ".join(step)) for step in steps.values())
    assert "× product" in str(report)


def test_a_run_that_raises_or_cannot_be_called_is_reported():
    compiled, calls = brushless.compile(torch.exp), iter([vector()] * 3)
    with pytest.raises(StopIteration):
        brushless.explain(compiled, run=lambda: compiled(next(calls)))
    with pytest.raises(TypeError, match="not Tensor"):
        brushless.explain(compiled, run=compiled(vector()))


@pytest.mark.parametrize("name", [AWKWARD, "é" * 300 + "x", "x" + "é" * 300, "lone \udcff"], ids=range(4))
def test_names_stay_text(name, tmp_path):
    def page_of(name):
        compiled = named(name)
        report = brushless.explain(compiled, run=lambda: compiled({name: vector()}))
        return compiled, report, Page(report, tmp_path)

    (_, plain_report, plain), (compiled, report, page) = page_of("plain"), page_of(name)
    assert page.tags == plain.tags and not page.tags & {"script", "link", "img"}
    assert {key for key, _ in page.attributes} == {key for key, _ in plain.attributes}
    assert all(value.startswith("#") for key, value in page.attributes if key in ("href", "src"))
    assert name[:5] in page.text
    assert "\x1b" not in str(report) and str(report).count("\n") == str(plain_report).count("\n")

    with torch.profiler.profile() as profile:
        compiled({name: vector()})
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    json.loads((tmp_path / "trace.json").read_text())
    assert sum(event.name.startswith("brushless::") for event in profile.events()) == 2


def test_profiler_shows_the_call_and_its_kernels():
    compiled, x = brushless.compile(network()), torch.randn(5, 32)
    compiled(x)
    with torch.profiler.profile() as profile:
        compiled(x)
    (call,) = (event for event in profile.events() if event.name == "brushless::Sequential")
    kernels = [child.name for child in call.cpu_children if child.name.startswith("brushless::")]
    assert len(kernels) == 2 and "tanh" in kernels[0]
    assert brushless.stats(compiled).traces == 1


@pytest.mark.parametrize("is_wanted", [True, False])
def test_perf_map_names_executable_code(is_wanted):
    script = """
        import os, torch, brushless
        compiled = brushless.compile(lambda x: x.tanh() + 1)
        compiled(torch.ones(100))
        print(os.getpid(), *(row.split()[0] for row in open("/proc/self/maps") if "x" in row.split()[1]))
    """
    process, *executable = run_python(script, BRUSHLESS_PERF_MAP=str(int(is_wanted))).split()
    path = pathlib.Path(f"/tmp/perf-{process}.map")
    assert path.exists() == is_wanted
    if is_wanted:
        rows = [row.split() for row in path.read_text().splitlines()]
        path.unlink()
        spans = [[int(bound, 16) for bound in span.split("-")] for span in executable]
        assert "brushless::loops_tanh_add" in [name for _, _, name in rows]
        for start, size, _ in rows:
            assert any(low <= int(start, 16) < int(start, 16) + int(size, 16) <= high for low, high in spans)
