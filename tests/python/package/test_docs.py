"""Snippets run as written, and links and paths lead somewhere. The recipes have tests of their own."""

import contextlib
import io
import logging
import re
import subprocess
from pathlib import Path

import brushless
import pytest
import torch
from torch import nn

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


def snippets_of(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def snippet_with(page, text):
    (code,) = [each for each in snippets_of(page) if text in each]
    return code


@pytest.fixture
def session(tmp_path, monkeypatch):
    """What the snippets take as given."""
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(nn.Linear(128, 16), nn.ReLU())
    return {"brushless": brushless, "torch": torch, "model": model, "x": torch.randn(4, 128)}


@pytest.mark.parametrize("page", ["README.md", "docs/explain.md", "docs/quantization.md"])
def test_first_snippet_compiles_a_model(session, page):
    exec(snippets_of(page)[0], session)
    fast, x = session["fast"], session["x"]
    fast(x)
    torch.testing.assert_close(fast(x), session["model"](x))
    assert brushless.stats(fast).kernels > 0


def test_snippets_of_hooks(session, caplog):
    x = session["x"]
    session |= {"fast": brushless.compile(lambda x: torch.relu(x), fullgraph=True), "logger": logging.getLogger("docs")}
    exec(snippet_with("docs/hooks.md", "SmoothRelu") + snippet_with("docs/hooks.md", "logger"), session)
    with session["SmoothRelu"]():
        torch.testing.assert_close(session["fast"](x), nn.functional.silu(x))
    step = brushless.compile(session["step"], fullgraph=True)
    with caplog.at_level(logging.INFO, "docs"):
        for number in range(4):
            step(x, number)
    assert caplog.messages[-1] == f"step 3: mean {x.mean():.3f}" and brushless.stats(step).traces == 1


def test_snippet_of_a_training_step(session):
    session["optimizer"] = torch.optim.SGD(session["model"].parameters(), lr=0.1)
    exec(snippets_of("docs/gradients.md")[0], session)
    losses = [session["step"](session["x"], torch.arange(4)) for _ in range(4)]
    assert losses[-1] < losses[0] and brushless.stats(session["step"]).graph_breaks == 0


def test_snippet_loads_a_quantized_model(session):
    import safetensors.torch

    session["build_model"] = lambda: nn.Linear(128, 16)
    saved = brushless.quantize(session["build_model"](), bits=4)
    safetensors.torch.save_file(saved.state_dict(), "model.safetensors")
    exec(snippet_with("docs/quantization.md", "build_model"), session)
    assert session["model"](session["x"]).equal(saved(session["x"]))


@pytest.mark.skip_sanitized
def test_snippet_loads_a_quantized_model_of_transformers(session):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=128, intermediate_size=128, num_hidden_layers=1, tie_word_embeddings=True
    )
    saved, tokens = brushless.quantize(transformers.LlamaForCausalLM(config).eval(), bits=4), torch.tensor([[3, 7]])
    saved.save_pretrained("saved")
    session["folder"] = "saved"
    exec(snippet_with("docs/quantization.md", "on_meta"), session)
    assert session["model"](tokens).logits.equal(saved(tokens).logits)


C_PROGRAM = """#include <stdio.h>
{include}
int main(void) {{
    static int64_t tokens[513];
    static float embedding[384];
    for (int64_t length = 512; length <= 513; length++) {{{statements}}}
    printf("%g", embedding[0]);
}}"""


def test_snippets_of_export(session):
    positions = torch.ones(512, 384)
    session["model"] = lambda tokens: (tokens[..., None] + positions[: tokens.shape[1]]).sum(1)
    exec(snippets_of("docs/export.md")[0], session)
    include, statements = snippets_of("README.md", "c")[0].split("\n", 1)
    Path("main.c").write_text(C_PROGRAM.format(include=include, statements=statements))
    subprocess.run(snippets_of("docs/export.md", "sh")[0], shell=True, check=True)
    message, result = subprocess.check_output(["./a.out"], text=True).splitlines()
    assert f"/* {message} */" in statements and result == "512"


def test_paths_exist():
    folders = ("bench", "codegen", "examples", "frontend", "include", "ir", "runtime", "scripts", "support", "tests")
    paths = [f"/{path.relative_to(ROOT)}" for folder in folders for path in (ROOT / folder).rglob("*")]
    paths += [f"/{folder}" for folder in folders]
    for page in PAGES:
        for name in re.findall(r"`(scripts/\w+(?=[` ])|[\w/]+\.(?:c|h|py)\b|\w[\w/]*(?=/`))", page.read_text()):
            is_outside = name.startswith(("build", "share/", "path/", "NAME.", "brushless_threads.", "Python.h"))
            assert is_outside or any(path.endswith(f"/{name}") for path in paths), f"{page.name}: {name}"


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
