"""Unmodified Hugging Face and torch models, with no graph break."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import brushless
import pytest
import torch
import transformers as hf
from harness import assert_compiled, outcome, torch_work
from wording import assert_readable

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WIDTHS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def batch(rows=2, length=6, vocabulary=50):
    """Every row but the first is padded."""
    lengths = torch.randint(1, length, (rows, 1))
    lengths[0] = length
    mask = (torch.arange(length) < lengths).long()
    return {"input_ids": torch.randint(1, vocabulary, (rows, length)), "attention_mask": mask}


def images():
    return {"pixel_values": torch.randn(2, 3, 16, 16)}


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=50, num_key_value_heads=1, initializer_range=0.5, **WIDTHS))


def whisper_encoder():
    sizes = {"d_model": 16, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "num_mel_bins": 8, "max_source_positions": 6}
    counts = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    return hf.WhisperModel(hf.WhisperConfig(**sizes, **counts)).encoder


MODELS = {
    "bert": (lambda: hf.BertModel(hf.BertConfig(vocab_size=50, **WIDTHS)), batch),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=16, n_layer=2, n_head=2)), batch),
    "llama": (llama, batch),
    "t5": (
        lambda: hf.T5Model(hf.T5Config(vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2)),
        lambda: batch() | {"decoder_input_ids": torch.randint(50, (2, 3))},
    ),
    "vit": (lambda: hf.ViTModel(hf.ViTConfig(image_size=16, patch_size=8, **WIDTHS)), images),
    "resnet": (lambda: hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])), images),
    "whisper": (whisper_encoder, lambda: {"input_features": torch.randn(2, 8, 12)}),
    "transformer": (
        lambda: torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2),
        lambda: {"src": torch.randn(2, 5, 16)},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_model_traces_whole(name):
    make_model, make_inputs = MODELS[name]
    model = make_model().eval()
    compiled = brushless.compile(model, fullgraph=True)
    for _ in range(3):
        inputs = make_inputs()
        actual, expected = compiled(**inputs), model(**inputs)
        assert type(actual) is type(expected)
        assert_close(actual[0], expected[0])
    assert_compiled(compiled, traces=2)


@pytest.mark.parametrize("has_break", [False, True])
def test_threads_get_their_own_hidden_states(has_break):
    model = MODELS["bert"][0]().eval()
    if has_break:
        model.encoder.layer[0].register_forward_hook(lambda *_: brushless.graph_break())
    compiled, requests = brushless.compile(model), [batch(length=6 + index % 3) for index in range(24)]

    def states_of(function, request):
        with torch.no_grad():
            return function(**request, output_hidden_states=True).hidden_states

    expected = [states_of(model, request) for request in requests]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(states_of, [compiled, model] * 12, requests)), expected)
    assert_compiled(compiled)


@pytest.mark.parametrize("name", MODELS)
def test_findings_for_changing_sizes_read_well(name):
    make_model, make_inputs = MODELS[name]
    compiled = brushless.compile(make_model().eval())
    for rows in ([0, 1], [0, 1, 1], [0]):
        compiled(**{key: tensor[rows] for key, tensor in make_inputs().items()})
    findings = brushless.explain(compiled).findings
    assert any(finding.kind == "retrace" for finding in findings)
    assert_readable(findings)


@pytest.fixture(scope="module")
def minilm():
    return hf.AutoModel.from_pretrained(MINILM).eval()


def test_minilm_is_native_and_follows_changes(minilm):
    model = copy.deepcopy(minilm)
    compiled = brushless.compile(model, fullgraph=True)

    def check():
        for _ in range(2):
            inputs = batch(3, 9, 30000)
            actual, expected = compiled(**inputs), model(**inputs)
            assert type(actual) is type(expected)
            assert_close(dict(actual), dict(expected))

    check()
    stats = brushless.stats(compiled)
    assert (stats.traces, stats.graph_breaks, stats.host_ops) == (1, 0, 0)
    assert not torch_work(compiled, **batch(3, 9))

    bad = batch(3, 9)
    bad["input_ids"][1, 0] = 40000
    assert repr(outcome(compiled, **bad)) == repr(outcome(model, **bad))
    check()
    model.encoder.layer[0].output.dense.weight.data.mul_(0.5)
    check()
    model.pooler.dense = torch.nn.Linear(384, 384)
    check()
    model.encoder.layer[2].intermediate.register_forward_hook(lambda module, args, output: output / 2)
    check()
    assert_compiled(compiled)


def test_minilm_serves_any_batch_from_few_traces(minilm):
    compiled, sizes = brushless.compile(minilm, fullgraph=True), random.Random(0)
    for number in range(200):
        inputs = batch(sizes.randint(1, 4), sizes.randint(3, 16), 30000)
        actual = compiled(**inputs)
        if number % 5 == 0:
            assert_close(actual[0], minilm(**inputs)[0])
    assert_compiled(compiled, traces=4)


@pytest.mark.parametrize("cache", [None, "static"])
@pytest.mark.parametrize("make", [llama, lambda: hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")])
@pytest.mark.skip_sanitized
def test_generation_gives_eagers_tokens(make, cache):
    model = make().eval()
    options = {"max_new_tokens": 5, "do_sample": False, "pad_token_id": 0, "cache_implementation": cache}
    prompts = [batch(1, length) for length in (3, 7, 4, 9)]
    padded = {name: tensor.flip(1) for name, tensor in batch(3, 6).items()}
    expected = [model.generate(**prompt, **options).tolist() for prompt in (*prompts, padded)]

    model.forward = brushless.compile(model.forward, fullgraph=True)
    assert [model.generate(**prompt, **options).tolist() for prompt in prompts] == expected[:-1]
    assert_compiled(model.forward, traces=6)
    assert model.generate(**padded, **options).tolist() == expected[-1]
