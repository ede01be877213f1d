"""The methods of a compiled module, and compiling a function again."""

import copy
import gc
import inspect
import weakref

import brushless
import pytest
import torch
from harness import assert_compiled, torch_work, vector
from torch import nn
from torch.testing import assert_close


class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(4, 3), nn.Linear(3, 4)
        self.requires_grad_(False)

    def encode(self, x, scale=2):
        """Encodes."""
        return self.encoder(x).tanh() * scale

    def decode(self, code):
        return self.decoder(code) if code.sum() > 0 else self.decoder(-code)

    def prior(self, count):
        return self.decoder(torch.ones(count, 3)), count

    def weights(self):
        return {"encoder": self.encoder.weight.detach()}

    def tie(self, weight):
        self.encoder.weight = weight
        return weight


class Adapter(nn.Module):
    """Hands unknown names on, as PEFT's models do."""

    def __init__(self):
        super().__init__()
        self.base = Codec()

    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.base, name)


@pytest.mark.parametrize("make", [Codec, Adapter])
def test_a_method_that_is_given_a_tensor_runs_compiled(make):
    model, x = make(), vector()
    compiled = brushless.compile(model, fullgraph=True)
    for _ in range(2):
        assert_close(compiled.decode(code=compiled.encode(x)), model.decode(model.encode(x)))
    assert not torch_work(compiled.encode, x)
    assert_compiled(compiled, traces=2)
    assert brushless.stats(compiled.encode).traces == 1
    compiled.encode(x[None])
    findings = [(finding.kind, finding.file) for finding in brushless.explain(compiled).findings]
    assert sorted(findings) == [("graph break", __file__), ("retrace", __file__)]


def test_generators_and_coroutines_stay_what_they_are():
    class Server(nn.Linear):
        def stream(self, x):
            yield self(x)

        async def answer(self, x):
            return self(x)

        async def events(self, x):
            yield self(x)

    model, x = Server(4, 4).requires_grad_(False), vector()
    compiled = brushless.compile(model)
    assert inspect.isgeneratorfunction(compiled.stream) and inspect.iscoroutinefunction(compiled.answer)
    assert inspect.isasyncgenfunction(compiled.events)
    assert_close(next(compiled.stream(x)), model(x))
    assert not torch_work(lambda: next(compiled.stream(x)))


def test_a_method_that_returns_a_tensor_runs_compiled_from_its_second_call():
    model = Codec()
    compiled = brushless.compile(model)
    for _ in range(2):
        assert_close(compiled.prior(2), model.prior(2))
    assert not torch_work(compiled.prior, 2)


def test_methods_that_manage_the_module_record_nothing():
    compiled = brushless.compile(Codec())
    for _ in range(3):
        assert compiled.to(vector()) is compiled
        compiled.load_state_dict(compiled.state_dict())
        compiled.weights(), compiled.tie(compiled.encoder.weight)
    assert not any(vars(brushless.stats(compiled)).values())


def test_a_method_looks_like_the_plain_one_and_follows_patches(monkeypatch):
    model = Codec()
    compiled = brushless.compile(model)
    assert compiled.encode == compiled.encode and compiled.encode.__self__ is compiled
    assert inspect.signature(compiled.encode) == inspect.signature(model.encode)
    assert compiled.encode.__doc__ == "Encodes." and type(compiled).encode is Codec.encode
    assert_close(copy.deepcopy(compiled).encode(vector()), compiled.encode(vector()))
    monkeypatch.setattr(Codec, "encode", lambda self, x: x + 1)
    assert_close(compiled.encode(vector()), vector() + 1)
    model.encode = len
    assert compiled.encode is len


def test_methods_keep_no_module_alive_and_those_of_a_disabled_module_are_plain():
    model = Codec()
    compiled, reference = brushless.compile(model), weakref.ref(model)
    compiled.encode(vector())
    assert brushless.disable(model).encode.__func__ is Codec.encode
    del model, compiled
    assert reference() is None


def test_explain_gives_the_native_share_and_module_paths():
    compiled = brushless.compile(Codec())
    assert brushless.explain(compiled).native_share is None
    x = torch.ones(4096, 4)
    report = brushless.explain(compiled, run=lambda: compiled.encode(x))
    assert 0 < report.native_share <= 1 and report.stats.traces == 1
    assert " in encoder" in repr(report) and "memory held" in repr(report)


@pytest.mark.skip_sanitized
def test_generate_gives_eagers_tokens_and_settles():
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, num_attention_heads=2, pad_token_id=0)
    ).eval()
    compiled, traces = brushless.compile(model), []
    for number in range(5):
        ids = torch.randint(3, 64, (1, 5 + 3 * number))
        options = {"max_new_tokens": 6 + number, "min_new_tokens": 6 + number, "attention_mask": torch.ones_like(ids)}
        options |= {"num_beams": 2 + number % 2, "output_scores": True, "return_dict_in_generate": True}
        actual, expected = (each.generate(ids, **options) for each in (compiled, model))
        assert_close((actual.sequences, actual.scores), (expected.sequences, expected.scores))
        traces.append(brushless.stats(compiled.generate).traces)
    assert traces[2] == traces[4]
    assert not [finding for finding in brushless.explain(compiled).findings if finding.kind == "fallback"]


def test_selection_keeps_its_sizes_symbolic():
    def select(x, count):
        best = x.topk(count, dim=1)
        return best.values, x.take_along_dim(best.indices[:1], 1), x[:1].take_along_dim(-best.indices, dim=-1)

    compiled = brushless.compile(select)
    for size in range(3, 9):
        x = torch.randn(size, size + 20).round()
        assert_close(compiled(x, size + 1), select(x, size + 1))
    assert_compiled(compiled, traces=2)
    assert {finding.kind for finding in brushless.explain(compiled).findings} == {"retrace"}


class Stepper:
    def step(self, x):
        return x * 3


@pytest.mark.parametrize("is_method", [False, True])
def test_compiling_on_each_step_records_twice_at_most(is_method):
    owner = Stepper() if is_method else lambda x: x * 3
    reference = weakref.ref(owner)
    for _ in range(2):
        brushless.compile(owner.step if is_method else owner)(vector())
    assert not torch_work(brushless.compile(owner.step if is_method else owner), vector())
    assert brushless.stats(brushless.compile(owner.step if is_method else owner, dynamic=True)).traces == 0
    assert brushless.stats(brushless.compile(Stepper().step)).traces == 0
    del owner
    gc.collect()
    assert reference() is None
