"""The tutorial runs as written, and links lead somewhere."""

import contextlib
import io
import re
from pathlib import Path

import brushless
import pytest

ROOT = Path(__file__).parents[3]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def test_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, session = (ROOT / "docs" / "tutorial.md").read_text(), {}
    steps = re.findall(r"```python\n(.*?)```\n\n```text\n(.*?)```", page, re.S)
    assert len(steps) == page.count("```python") > 0
    for code, shown in steps:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(code, session)
        assert output.getvalue() == shown, code
    for name in ("fast", "step", "served"):
        assert brushless.stats(session[name]).kernels > 0 == brushless.stats(session[name]).uncompiled_calls


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
