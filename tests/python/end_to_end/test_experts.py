"""Mixtures of experts: the products in which each run of rows has its own matrix, and the models that use them."""

import copy
import pickle

import brushless
import pytest
import torch
import transformers
from harness import assert_compiled, torch_work
from torch.testing import assert_close

SMALL = dict(vocab_size=99, hidden_size=64, intermediate_size=40, num_hidden_layers=1, num_attention_heads=4)
SMALL |= dict(num_key_value_heads=2, pad_token_id=0, eos_token_id=1, num_experts_per_tok=2)
MODELS = {
    "mixtral": dict(num_local_experts=6),
    "qwen3_moe": dict(num_experts=20, moe_intermediate_size=24),
    "olmoe": dict(num_experts=5),
    "gpt_oss": dict(num_local_experts=4, head_dim=16),
}
# Empty runs at each place, runs on both sides of a GEMV's rows, and runs of several blocks.
RUNS = [[2, 0, 3, 1], [0, 7, 0, 0], [1, 1, 0, 0], [4, 5, 33, 0], [0, 0, 0, 700], [300, 1, 270, 6]]


def build(name):
    config = transformers.AutoConfig.for_model(name, **SMALL, **MODELS[name])
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def ends_of(lengths):
    return torch.tensor(lengths).cumsum(0, dtype=torch.int32)


def grouped(x, weights, ends):
    return torch._grouped_mm(x, weights, ends).relu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_each_run_meets_its_own_matrix_and_no_other(dtype, is_transposed):
    compiled = brushless.compile(grouped, fullgraph=True)
    for lengths in RUNS[:1] + RUNS:
        x = torch.randint(-2, 3, (sum(lengths), 48)).to(dtype)
        weights = torch.randint(-1, 2, (4, 48, 72)).to(dtype)
        weights[torch.tensor(lengths) == 0] = torch.nan
        weights = weights.mT.contiguous().mT if is_transposed else weights
        assert torch.equal(compiled(x, weights, ends_of(lengths)), grouped(x, weights, ends_of(lengths)))
    assert_compiled(compiled, traces=2)
    assert not torch_work(compiled, x, weights, ends_of(lengths))


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("ends", [[2, 3, 6], [5, 2, 8], [-3, 6, 8], [2, 4, 99], [0, 0, 0]])
def test_offsets_that_leave_rows_out_or_go_back_give_eagers_result(ends):
    build("mixtral")  # Registers the operator.

    def multiply(x, weights, ends):
        return torch.ops.transformers.grouped_mm_fallback(x, weights, offs=ends)

    compiled, x, weights = brushless.compile(multiply), torch.randn(8, 5), torch.randn(3, 5, 7)
    for given in [1, 2, 8], ends:
        given = torch.tensor(given, dtype=torch.int32)
        assert_close(compiled(x, weights, given), multiply(x, weights, given))
    assert_compiled(compiled, traces=1)


def test_strides_that_torch_refuses_are_refused():
    compiled = brushless.compile(grouped, dynamic=True)
    compiled(torch.randn(5, 8), torch.randn(2, 8, 12), ends_of([2, 3]))
    with pytest.raises(RuntimeError, match="16 bytes"):
        compiled(torch.randn(5, 6), torch.randn(2, 6, 12), ends_of([2, 3]))


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("name", MODELS)
def test_models_are_wholly_native(name):
    model = build(name)
    compiled = brushless.compile(model, fullgraph=True, dynamic=True)
    for length in 5, 30:
        ids = torch.randint(2, 99, (1, length))
        assert_close(compiled(ids, use_cache=False).logits, model(ids, use_cache=False).logits)
    assert_compiled(compiled, traces=1)
    assert not torch_work(compiled, ids, use_cache=False)


@pytest.mark.skip_sanitized
def test_gradients_are_eagers():
    model = build("mixtral").requires_grad_(True)
    compiled, weight = brushless.compile(model), model.model.layers[0].mlp.experts.down_proj
    for _ in range(2):
        ids = torch.randint(2, 99, (2, 6))
        assert_close(*(torch.autograd.grad(each(ids, labels=ids).loss, weight) for each in (compiled, model)))


def experts_of(name, bits):
    """A mixture's experts, and a quantized copy."""
    experts = build(name).model.layers[0].mlp.experts
    for parameter in experts.parameters():
        parameter.normal_(0, 0.1)
    return experts, brushless.quantize(copy.deepcopy(experts), bits)


def routed(experts, count):
    weights, chosen = torch.randn(count, len(experts.down_proj)).softmax(1).topk(2)
    return torch.randn(count, 64), chosen, weights


def relative_error(result, expected):
    return ((result - expected).norm() / expected.norm()).item()


@pytest.mark.skip_sanitized
def test_experts_with_short_rows_are_folded():
    config = transformers.MixtralConfig(hidden_size=64, intermediate_size=20, num_local_experts=4)
    config._experts_implementation = "grouped_mm"
    experts = transformers.models.mixtral.modeling_mixtral.MixtralExperts(config).requires_grad_(False)
    for parameter in experts.parameters():
        parameter.normal_(0, 0.1).mul_(2.0 ** torch.randint(-3, 2, (*parameter.shape[:2], 1)))
    quantized, arguments = brushless.quantize(copy.deepcopy(experts)), routed(experts, 9)
    assert quantized.down_proj_quantized.doublings is not None
    assert relative_error(quantized.down_proj[2], experts.down_proj[2]) < 0.02
    compiled = brushless.compile(quantized, fullgraph=True)
    for run in quantized, compiled, compiled:
        assert relative_error(run(*arguments), experts(*arguments)) < 0.03
    assert not torch_work(compiled, *arguments)


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("name, bits, bound", [("mixtral", 8, 0.03), ("mixtral", 4, 0.25), ("gpt_oss", 8, 0.03)])
def test_quantized_experts_are_near_the_floats_and_native(name, bits, bound):
    experts, quantized = experts_of(name, bits)
    assert not any(parameter.is_floating_point() and parameter.dim() == 3 for parameter in quantized.parameters())
    compiled = brushless.compile(quantized, fullgraph=True)
    for count in 1, 1, 3, 40, 600:
        arguments = routed(experts, count)
        assert relative_error(quantized(*arguments), experts(*arguments)) < bound
        assert relative_error(compiled(*arguments), quantized(*arguments)) < 1e-3
    assert not torch_work(compiled, *arguments)


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("name", ["mixtral", "gpt_oss"])
def test_quantized_experts_are_read_saved_and_differentiated(name):
    experts, quantized = experts_of(name, 8)
    weight, floats = quantized.gate_up_proj, experts.gate_up_proj
    assert weight.shape == floats.shape and weight.dtype == floats.dtype
    for index in 2, torch.tensor([[3], [-1]]), slice(1, 3), (0, 1), ...:
        assert_close(weight[index] + 0, floats[index], atol=0.01, rtol=0)
    with pytest.raises(RuntimeError, match="would write to a quantized weight"):
        weight[1].zero_()

    x, *routing = routed(experts, 9)
    loaded = experts_of(name, 8)[1]
    loaded.load_state_dict(quantized.state_dict())
    for other in loaded, pickle.loads(pickle.dumps(quantized)):
        assert torch.equal(other(x, *routing), quantized(x, *routing))
    x.requires_grad_()
    assert relative_error(*(torch.autograd.grad(each(x, *routing).sum(), x)[0] for each in (quantized, experts))) < 0.03
    for implementation in "eager", "batched_mm":
        quantized.config._experts_implementation = implementation
        assert relative_error(quantized(x, *routing), experts(x, *routing)) < 0.03
