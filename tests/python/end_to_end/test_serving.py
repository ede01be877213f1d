"""The recipes of docs/serving.md on tiny models with random weights, and generation as a server meets it."""

import re
import threading
from pathlib import Path

import brushless
import pytest
import torch
import tqdm
import transformers
from harness import assert_compiled, torch_work
from torch.testing import assert_close

pytestmark = pytest.mark.skip_sanitized
PAGE = (Path(__file__).parents[3] / "docs" / "serving.md").read_text()
RECIPES = dict(re.findall(r"^## (.*?)\n\n```python\n(.*?)```", PAGE, re.S | re.M))
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::convolution"}


@pytest.fixture(autouse=True)
def no_thread_is_left(monkeypatch):
    """A progress bar would leave one, beside which later tests would split."""
    monkeypatch.setattr(tqdm.tqdm, "monitor_interval", 0)
    before = set(threading.enumerate())
    yield
    assert {thread for thread in threading.enumerate() if thread.daemon} <= before


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, pad_token_id=0, eos_token_id=None)).eval()


def whisper():
    sizes = {
        f"{part}_{name}": 2 for part in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1)
    config = transformers.WhisperConfig(**sizes, **tokens, d_model=32, vocab_size=64, max_source_positions=50)
    return transformers.WhisperForConditionalGeneration(config).eval()


def unet():
    import diffusers

    blocks = {"down_block_types": ("DownBlock2D",) * 3, "up_block_types": ("UpBlock2D",) * 3}
    return diffusers.UNet2DModel(
        4, **blocks, block_out_channels=(8, 8, 8), layers_per_block=1, norm_num_groups=2
    ).eval()


def load_generation(folder):
    return {"model": llama()}


def load_sentences(folder):
    from sentence_transformers import SentenceTransformer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "a", "dog"]
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained(folder)
    return {"model": SentenceTransformer(str(folder), device="cpu")}


def load_whisper(folder):
    return {"model": whisper(), "features": torch.randn(1, 80, 100)}


def load_adapter(folder):
    import peft

    return {
        "model": peft.get_peft_model(llama(), peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    }


def load_pipeline(folder):
    import diffusers

    pipeline = diffusers.DDPMPipeline(unet(), diffusers.DDPMScheduler())
    pipeline.set_progress_bar_config(disable=True)
    return {"pipeline": pipeline}


LOADERS = {
    "Text generation": load_generation,
    "sentence-transformers": load_sentences,
    "Whisper": load_whisper,
    "PEFT": load_adapter,
    "diffusers": load_pipeline,
}


@pytest.mark.parametrize("title", RECIPES)
def test_recipes(title, tmp_path, monkeypatch):
    """A recipe's paragraphs import, load and serve. A tiny model takes the place of what it loads."""
    imports, _, serving = RECIPES[title].split("\n\n")
    start, request = serving.split("\n", 1)

    def run():
        torch.manual_seed(0)
        session = LOADERS[title](tmp_path)
        exec(f"{imports}\n{start}", session)
        for _ in range(2):
            exec(request, session)
        return session

    session = run()
    assert_compiled(session["fast"])
    with monkeypatch.context() as patch:
        patch.setattr(brushless, "compile", lambda model, **options: model)
        assert_close(session["result"], run()["result"], atol=1e-3, rtol=0)
    assert not torch_work(exec, request, session) & PRODUCTS


class Collector:
    def __init__(self):
        self.tokens = []

    def put(self, tokens):
        self.tokens += tokens.flatten().tolist()

    def end(self):
        self.tokens.append(None)


def test_sampling_with_a_streamer_and_a_criterion_settles_beside_other_threads(another_thread):
    def serve(model, number):
        torch.manual_seed(number)
        prompt, streamer = torch.randint(2, 64, (2 + number, 4 + 3 * number)), Collector()
        options = {"top_k": 20 + number, "top_p": 0.9 - number / 50, "temperature": 0.7 + number / 9}
        options |= {"stopping_criteria": [lambda tokens, scores: tokens[:, -1] == 7], "streamer": streamer}
        model.generate(prompt, do_sample=True, max_new_tokens=5 + number, attention_mask=prompt > 0, **options)
        return streamer.tokens

    model = llama()
    compiled, traces = brushless.compile(model), []
    for number in range(6):
        assert serve(compiled, number) == serve(model, number)
        traces.append(brushless.stats(compiled).traces)
    assert traces[3] == traces[-1], brushless.explain(compiled)
    assert not [finding for finding in brushless.explain(compiled).findings if "must run in eager" in str(finding)]
    assert not torch_work(serve, compiled, 3) & {"aten::sort", "aten::topk", "aten::cat", "aten::_softmax", *PRODUCTS}


@torch.no_grad()
def test_offloading_to_disk_neither_retraces_nor_grows(tmp_path):
    model, arguments = unet(), (torch.randn(1, 3, 4, 4), torch.tensor(3))
    expected, cpu = model(*arguments).sample, torch.device("cpu")
    model.enable_group_offload(cpu, cpu, num_blocks_per_group=3, offload_to_disk_path=str(tmp_path))
    compiled, states = brushless.compile(model, freeze=True), []
    for _ in range(4):
        assert_close(compiled(*arguments).sample, expected, atol=1e-4, rtol=1e-4)
        states.append((brushless.stats(compiled).traces, brushless.explain(compiled).held_bytes))
    assert states[1] == states[3]
    assert_compiled(compiled)


@torch.no_grad()
def test_a_block_inside_an_offloaded_group_compiles_whole():
    model, arguments = unet(), (torch.randn(1, 3, 4, 4), torch.tensor(3))
    expected, cpu, block = model(*arguments).sample, torch.device("cpu"), model.down_blocks[1]
    model.enable_group_offload(cpu, cpu, num_blocks_per_group=3)
    block.forward = brushless.compile(block.forward, fullgraph=True)
    for _ in range(2):
        assert_close(model(*arguments).sample, expected, atol=1e-4, rtol=1e-4)
    assert_compiled(block.forward, traces=1)
