"""Models that torchao has quantized run natively, with eager's values and with no float copy of a weight."""

import brushless
import pytest
import torch
from bridge_helpers import computed_by_torch, peak_bytes
from torch import nn

quantization = pytest.importorskip("torchao.quantization")

GROUPS = quantization.PerGroup(32)
CONFIGS = {
    "int8 weights": quantization.Int8WeightOnlyConfig(),
    "int8 weights in groups": quantization.Int8WeightOnlyConfig(granularity=GROUPS),
    "int8 weights and activations": quantization.Int8DynamicActivationInt8WeightConfig(),
    "int4 weights": quantization.IntxWeightOnlyConfig(
        weight_dtype=torch.int4, granularity=GROUPS, mapping_type=quantization.MappingType.ASYMMETRIC
    ),
    "int4 weights, int8 activations": quantization.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4, weight_granularity=GROUPS
    ),
}
WIDTH, COLUMNS = 512, 1000


def quantized_layer(name, dtype=torch.float32):
    model = nn.Sequential(nn.Linear(WIDTH, COLUMNS, dtype=dtype)).requires_grad_(False)
    quantization.quantize_(model, CONFIGS[name])
    return model


def assert_native(model, dtype=torch.float32, row_counts=(3, 7), **options):
    compiled = brushless.compile(model, fullgraph=True, dynamic=True, **options)
    # Only the order of sums differs, which may move a result that is rounded to 16 bits by one step.
    tolerance = 1e-5 if dtype == torch.float32 else 2**-6
    for rows in (row_counts[0], *row_counts):
        x = torch.randn(1, rows, WIDTH, dtype=dtype)
        torch.testing.assert_close(compiled(x), model(x), rtol=tolerance, atol=tolerance)
    statistics = brushless.stats(compiled)
    assert (statistics.traces, statistics.host_ops, statistics.uncompiled_calls) == (1, 0, 0)
    assert not computed_by_torch(compiled, x)
    assert peak_bytes(lambda: compiled(x)) < WIDTH * COLUMNS
    return compiled


@pytest.mark.parametrize("name", CONFIGS)
def test_any_number_of_rows_takes_one_trace(name):
    assert_native(quantized_layer(name))


@pytest.mark.parametrize("name", CONFIGS)
def test_one_row_of_a_frozen_bfloat16_model(name):
    assert_native(quantized_layer(name, torch.bfloat16), torch.bfloat16, row_counts=(1,), freeze=True)


@pytest.mark.parametrize("rows", [1, 7, 40])
def test_the_path_that_torchao_takes_with_vnni(monkeypatch, rows):
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_vnni_supported", lambda: True)
    compiled = assert_native(quantized_layer("int8 weights and activations"), row_counts=(rows,))
    plans = brushless._native.time_plans(lambda: compiled(torch.randn(1, rows, WIDTH)))
    # Only many rows keep the correction, which reads the weights a second time.
    ((steps, _),) = plans.values()
    assert any("subtract" in name for name, *_ in steps) == (rows == 40)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_embedding_dequantizes_only_the_rows_that_it_reads(dtype):
    model = nn.Sequential(nn.Embedding(COLUMNS, WIDTH, dtype=dtype)).requires_grad_(False)
    quantization.quantize_(model, CONFIGS["int4 weights"], lambda layer, _: isinstance(layer, nn.Embedding))
    compiled = brushless.compile(model, fullgraph=True, dynamic=True)
    for shape in (2, 3), (4, 5), (1,), (1,):
        indices = torch.randint(COLUMNS, shape)
        assert torch.equal(compiled(indices), model(indices))
    assert not computed_by_torch(compiled, indices)
    assert peak_bytes(lambda: compiled(indices)) < 10 * WIDTH
    with pytest.raises(IndexError):
        compiled(torch.tensor([COLUMNS]))


@pytest.mark.parametrize("freeze", [False, True])
def test_changes_inside_a_weight_are_seen(freeze):
    model, x = quantized_layer("int4 weights, int8 activations"), torch.randn(1, WIDTH)
    compiled, weight = brushless.compile(model, fullgraph=True, freeze=freeze), model[0].weight
    for change in (
        lambda: None,
        lambda: weight.qdata.neg_(),
        lambda: weight.zero_point[-1].fill_(3),
        lambda: setattr(weight, "scale", weight.scale * 2),
        lambda: setattr(weight, "activation_quantization", None),
    ):
        change()
        torch.testing.assert_close(compiled(x), model(x))


@pytest.mark.parametrize("name", ["int8 weights and activations", "int4 weights"])
def test_an_exported_object_holds_the_bytes_alone(name, tmp_path):
    brushless.export(quantized_layer(name), (torch.randn(8, WIDTH),), tmp_path / "layer")
    assert WIDTH * COLUMNS < (tmp_path / "layer.o").stat().st_size < 1.5 * WIDTH * COLUMNS
