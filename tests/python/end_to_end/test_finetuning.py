"""The recipes of docs/gradients.md, on a tiny model with random weights."""

import re
from pathlib import Path

import brushless
import pytest
import torch
import tqdm
import transformers
from harness import torch_work
from torch.testing import assert_close

pytestmark = pytest.mark.skip_sanitized
PAGE = (Path(__file__).parents[3] / "docs" / "gradients.md").read_text()
RECIPES = dict(re.findall(r"^### (.*?)\n\n```python\n(.*?)```", PAGE, re.S | re.M))
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("title", "is_quantized"), [("Trainer with PEFT", False), ("Trainer with PEFT", True), ("Lightning", False)]
)
def test_a_recipe_trains_as_in_eager(title, is_quantized, tmp_path, monkeypatch):
    # A progress bar would leave a thread, beside which later tests would split.
    monkeypatch.setattr(tqdm.tqdm, "monitor_interval", 0)

    def train(compile):
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, use_cache=False))
        dataset = [{"input_ids": row, "labels": row} for row in torch.randint(64, (32, 6))]
        session = {"dataset": dataset, "folder": tmp_path, "steps": 4}
        session["model"] = brushless.quantize(model) if is_quantized else model
        monkeypatch.setattr(brushless, "compile", compile)
        exec(RECIPES[title], session)
        return session["trainer"].model.model if title == "Lightning" else session["model"]

    def step(model, tokens):
        model.zero_grad()
        torch.manual_seed(1)
        model(input_ids=tokens, labels=tokens).loss.backward()
        return {name: each.grad for name, each in model.named_parameters() if each.grad is not None}

    ours, theirs, tokens = train(brushless.compile), train(lambda model: model), torch.randint(64, (8, 6))
    assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=2e-5)
    for _ in range(2):
        assert_close(step(ours, tokens), step(theirs, tokens), rtol=1e-3, atol=1e-4 if is_quantized else 1e-5)
    assert not torch_work(step, ours, tokens) & {"aten::mm", "aten::addmm", "aten::bmm"}
