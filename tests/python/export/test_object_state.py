"""State that a model keeps between calls becomes the caller's tensors."""

import copy
import runpy
import subprocess
import sys
from pathlib import Path

import brushless
import pytest
import torch
from brushless._bench.exported import Refusal
from export_helpers import dynamic, lend_weights, load
from torch import nn

EXAMPLES = Path(__file__).parents[3] / "examples"


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.lstm = step, nn.LSTM(3, 3)
        self.register_buffer("total", torch.arange(3.0))
        self.pair = (torch.ones(1, 3), torch.zeros(1, 3))
        self.delays = [torch.zeros(3), torch.ones(3)]
        self.table = None

    def forward(self, x):
        return self.step(self, x)


def in_place(self, x):
    return self.total.add_(x.sum(0)) * 2


def assigned(self, x):
    before, self.total = self.total, self.total / 2 + x[-1]
    return before, self.total


def in_a_tuple(self, x):
    y, self.pair = self.lstm(x, self.pair)
    return y


def in_a_list(self, x):
    oldest = self.delays[-1]
    self.delays[-1] = self.delays[0]
    self.delays[0] = x[0] + 1
    return oldest


def after_a_first_call_that_fills_a_cache(self, x):
    if self.table is None:
        self.table = torch.arange(3.0).exp()
    self.pair[0].add_(x[0])
    self.total = self.total + self.table * self.pair[0][0]
    return self.total


@pytest.mark.parametrize("step", [in_place, assigned, in_a_tuple, in_a_list, after_a_first_call_that_fills_a_cache])
@torch.no_grad()
def test_state_is_carried_by_the_caller(tmp_path, step):
    model = Stateful(step)
    twin = copy.deepcopy(model)
    loaded = load(model, (dynamic(torch.ones(4, 3), 0),), tmp_path / "model")
    assert ", which is state" in (tmp_path / "model.h").read_text()
    # Export has left the model as it was, and so the second stream is like the first.
    for eager in model, twin:
        loaded.reset()
        for length in 5, 1, 2, 3:
            x = torch.randn(length, 3)
            torch.testing.assert_close(loaded(x), torch.utils._pytree.tree_leaves(eager(x)))


@torch.no_grad()
def test_state_in_a_cell_starts_from_the_weight_file(tmp_path):
    def counter(count):
        def step():
            nonlocal count
            count = count + 1
            return count * 2

        return step

    loaded = load(counter(torch.tensor(5)), (), tmp_path / "model", weight_file=True)
    brushless.export(counter(torch.tensor(20)), (), tmp_path / "other", weight_file=True)
    lend_weights(loaded, torch.frombuffer(bytearray((tmp_path / "other.weights").read_bytes()), dtype=torch.uint8))
    loaded.reset()
    assert [loaded()[0].item() for _ in range(2)] == [42, 44]
    assert loaded.inputs[0].name == b"count"


@torch.no_grad()
def test_state_can_have_a_dynamic_batch(tmp_path):
    def step(self, x):
        y, self.total = self.gru(x, self.total)
        return y

    model = Stateful(step)
    model.gru, model.total = nn.GRU(3, 4), dynamic(torch.zeros(1, 3, 4), 1)
    loaded = load(model, (dynamic(torch.ones(5, 3, 3), 0, 1),), tmp_path / "model")
    assert model.total.shape == (1, 3, 4) and not model.total.any()
    for batch in 1, 6:
        loaded.reset(batch)
        x = torch.randn(9, batch, 3)
        torch.testing.assert_close(torch.cat([loaded(part)[0] for part in x.split([1, 8])]), model.gru(x)[0])


def made_by_the_first_call(self, x):
    self.table = x + (0 if self.table is None else self.table)
    return self.table


def grows(self, x):
    self.total = torch.cat([self.total, x[0]])
    return self.total


def is_read_by_two_names(self, x):
    self.total = self.total + self.twin + x[0]
    return self.total


def comes_to_share_a_weight(self, x):
    result = self.total.add_(x[0]) * 1
    self.total = self.delays[0]
    return result


@pytest.mark.parametrize(
    "step, text",
    [
        (made_by_the_first_call, "the first call makes the state self.table"),
        (grows, "Python effect: self.total is changed"),
        (is_read_by_two_names, "are one tensor"),
        (comes_to_share_a_weight, "self.total is state, and comes to share memory"),
    ],
)
def test_other_state_is_refused(tmp_path, step, text):
    model = Stateful(step)
    model.twin = model.total
    with pytest.raises(brushless.Unsupported, match=text):
        brushless.export(model, (torch.ones(2, 3),), tmp_path / "model")


def test_a_refused_export_leaves_the_state_as_it_was(tmp_path):
    model = Stateful(lambda self, x: (in_place(self, x), in_a_tuple(self, x), print(end="")))
    with pytest.raises(brushless.Unsupported, match="printed"):
        brushless.export(model, (torch.ones(2, 3),), tmp_path / "model")
    assert model.total.tolist() == [0, 1, 2] and not model.pair[1].any()


COUNTING_ALLOCATOR = r"""
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static int is_streaming, early, late;
#define WRAP(type, name, parameters, arguments) \
    type __real_##name parameters; \
    type __wrap_##name parameters { ++*(is_streaming ? &late : &early); return __real_##name arguments; }
WRAP(void *, malloc, (size_t bytes), (bytes))
ssize_t __real_read(int, void *, size_t);
ssize_t __wrap_read(int file, void *buffer, size_t bytes) { is_streaming = 1; return __real_read(file, buffer, bytes); }
__attribute__((destructor)) static void report(void) { fprintf(stderr, "%d %d", early, late); }
"""


@pytest.mark.skip_sanitized
def test_the_streaming_example_allocates_nothing_after_its_set_up(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "export_gru.py", tmp_path], check=True)
    # So malloc is the only way in which it could allocate, and it can take no lock.
    needed = subprocess.check_output(["nm", "-u", "-j", tmp_path / "gru.o"], text=True).split()
    assert set(needed) <= {"malloc", "free", "memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}
    (tmp_path / "count.c").write_text(COUNTING_ALLOCATOR)
    sources = [EXAMPLES / "stream_gru.c", tmp_path / "count.c", tmp_path / "gru.o"]
    program = tmp_path / "counted"
    subprocess.run(["cc", f"-I{tmp_path}", *sources, "-Wl,--wrap=malloc,--wrap=read", "-o", program], check=True)
    finished = subprocess.run([program], input=bytes(4 * 641), capture_output=True, check=True)
    assert (len(finished.stdout), finished.stderr) == (4 * 641, b"2 0")


def build_decoder(kind, **options):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=1, vocab_size=50, **sizes, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture(scope="module")
def decoder():
    return build_decoder("llama")


TOKENS = torch.tensor([[7, 3, 41, 9, 9, 20, 1]])


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("past_length", [None, 0, 3])
@torch.no_grad()
def test_a_decoder_takes_its_prompt_and_each_token(tmp_path, decoder, past_length):
    import transformers

    cache = transformers.DynamicCache()
    if past_length is not None:
        layer = decoder(TOKENS[:, :3], past_key_values=cache).past_key_values.layers[0]
        layer.keys, layer.values = (dynamic(each[:, :, :past_length], 2) for each in (layer.keys, layer.values))
    args = {
        "input_ids": dynamic(TOKENS[:, :4], 1),
        "attention_mask": dynamic(torch.ones(1, (past_length or 0) + 4, dtype=torch.int64), 1),
        "past_key_values": cache,
    }
    loaded = load(decoder, args, tmp_path / "model")
    assert cache.get_seq_length() == (past_length or 0)
    for lengths in (5, 1, 1), (1, 1, 2, 3), (2, 5):
        past, pieces = [torch.empty(1, 1, 0, 16)] * 2, []
        for part in TOKENS.split(lengths, 1):
            mask = torch.ones(1, past[0].shape[2] + part.shape[1], dtype=torch.int64)
            logits, *past = loaded(part.contiguous(), mask, *past)
            pieces.append(logits)
        torch.testing.assert_close(torch.cat(pieces, 1), decoder(TOKENS).logits)


@pytest.mark.skip_sanitized
@torch.no_grad()
def test_a_static_cache_is_state(tmp_path, decoder):
    import transformers

    cache = transformers.StaticCache(config=decoder.config, max_cache_len=7)
    cache.early_initialization(1, 1, 16, torch.float32, "cpu")
    example = dynamic(TOKENS[:, :4], 1)
    loaded = load(lambda tokens: decoder(tokens, past_key_values=cache).logits, (example,), tmp_path / "model")
    loaded.reset()
    pieces = [loaded(part.contiguous())[0] for part in TOKENS.split([2, 1, 4], 1)]
    torch.testing.assert_close(torch.cat(pieces, 1), decoder(TOKENS).logits)
    full = [tensor.clone() for tensor in loaded.state]
    with pytest.raises(Refusal, match="an index is out of range: .*cumulative_length, and must be below 7"):
        loaded(TOKENS[:, :1].contiguous())
    torch.testing.assert_close(loaded.state, full)


@pytest.mark.skip_sanitized
@torch.no_grad()
def test_a_sliding_window_works_over_a_static_cache_of_the_whole_context(tmp_path):
    import transformers

    def step(tokens):
        return model(tokens, past_key_values=cache).logits

    model, example = build_decoder("mistral", sliding_window=3), dynamic(TOKENS[:, :2], 1)
    cache = transformers.StaticCache(config=model.config, max_cache_len=7)
    cache.early_initialization(1, 1, 16, torch.float32, "cpu")
    with pytest.raises(brushless.Unsupported, match="is changed\n +what to do: .* cache of the whole context"):
        brushless.export(step, (example,), tmp_path / "model")
    cache = transformers.Cache(layers=[transformers.StaticLayer(7)])
    cache.early_initialization(1, 1, 16, torch.float32, "cpu")
    loaded = load(step, (example,), tmp_path / "model")
    for lengths in (1, 1, 3, 1, 1), (4, 1, 2):
        loaded.reset()
        pieces = [loaded(part.contiguous())[0] for part in TOKENS.split(lengths, 1)]
        torch.testing.assert_close(torch.cat(pieces, 1), model(TOKENS).logits)


@pytest.mark.skip_sanitized
@torch.no_grad()
def test_an_example_beyond_a_sliding_window_gives_every_length(tmp_path):
    import transformers

    model, cache = build_decoder("mistral", sliding_window=8), transformers.DynamicCache()
    tokens = TOKENS.repeat(1, 3)
    layer = model(tokens[:, :10], past_key_values=cache).past_key_values.layers[0]
    dynamic(layer.keys, 2), dynamic(layer.values, 2)
    loaded = load(model, {"input_ids": dynamic(tokens[:, :9], 1), "past_key_values": cache}, tmp_path / "model")
    expected = model(tokens).logits
    for start in range(11):
        for end in range(start + 1, start + 11):
            past = [each[:, :, :start].contiguous() for each in (layer.keys, layer.values)]
            torch.testing.assert_close(loaded(tokens[:, start:end].contiguous(), *past)[0], expected[:, start:end])


@pytest.mark.skip_sanitized
@torch.no_grad()
def test_the_example_of_a_decoder_gives_the_bits_of_the_compiled_model(tmp_path):
    example, model = runpy.run_path(EXAMPLES / "export_smollm.py"), brushless.quantize(build_decoder("llama"), bits=4)
    example["build_program"](model, tmp_path)
    # Long enough that the keys come to be cut into more parts.
    prompt = TOKENS[0].tolist() * 285
    made = example["run_program"](tmp_path, prompt, 50, -1)
    assert len(made) == 50 and made == example["run_compiled"](model, prompt, 50)
    expected = model(torch.tensor([prompt + [token for token, _ in made[:-1]]]), logits_to_keep=50).logits[0]
    torch.testing.assert_close(torch.tensor([logit for _, logit in made]), expected.amax(-1), atol=0.01, rtol=0)
