"""torch.compile(model, backend="brushless")."""

import copy
import importlib.metadata
import pathlib
import tomllib

import brushless
import pytest
import torch

PROJECT = tomllib.loads((pathlib.Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]


@pytest.fixture
def backend():
    """What the entry point names. It keeps each function that it makes."""
    name = PROJECT["entry-points"]["torch_dynamo_backends"]["brushless"]
    compile_graph = importlib.metadata.EntryPoint("brushless", name, "torch_dynamo_backends").load()

    def keeping(*arguments, **keywords):
        keeping.made.append(compile_graph(*arguments, **keywords))
        return keeping.made[-1]

    keeping.made = []
    torch.manual_seed(0)
    torch.compiler.reset()
    return keeping


def assert_native(backend):
    assert backend.made
    for function in backend.made:
        stats = brushless.stats(function)
        assert stats.kernels > 0, brushless.explain(function)
        assert stats.graph_breaks == stats.host_ops == stats.uncompiled_calls == 0, brushless.explain(function)


def network():
    return torch.nn.Sequential(torch.nn.Linear(9, 17), torch.nn.GELU(), torch.nn.LayerNorm(17))


@pytest.mark.parametrize("settings", [{}, {"mode": "max-autotune"}, {"options": {"freeze": True}}])
def test_changing_batches_give_eagers_results(backend, settings):
    model = network()
    compiled = torch.compile(model, backend=backend, **settings)
    with torch.no_grad():
        for batch in (3, 3, 5, 8, 13):
            values = torch.randn(batch, 9)
            torch.testing.assert_close(compiled(values), model(values))
    assert_native(backend)


def test_gradients_are_eagers(backend):
    model = network()
    twin = copy.deepcopy(model)
    compiled = torch.compile(model, backend=backend)
    for _ in range(3):
        values = torch.randn(4, 9)
        compiled(values).sin().sum().backward()
        twin(values).sin().sum().backward()
    torch.testing.assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert_native(backend)


def test_an_unknown_option_is_named(backend):
    with pytest.raises(Exception, match="no option 'epilogue_fusion'"):
        torch.compile(network(), backend=backend, options={"epilogue_fusion": True})(torch.randn(2, 9))


def test_making_a_module_still_compiles_after_dynamo_has_run(backend):
    torch.compile(torch.sin, backend=backend)(torch.ones(2))
    layers, values = network(), torch.randn(2, 9)
    compiled = brushless.compile(lambda x: layers[:2](x), fullgraph=True)
    others = []
    for _ in range(4):
        torch.testing.assert_close(compiled(values), layers[:2](values))
        others.append(network())
    assert brushless.stats(compiled).traces == 1, brushless.explain(compiled)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
@pytest.mark.parametrize("is_module", [False, True])
def test_torch_compile_can_call_a_function_that_is_not_recorded_yet(is_module):
    torch.compiler.reset()
    model, values, graphs = network(), torch.randn(2, 9), []
    inner = brushless.compile(model if is_module else model.forward)
    outer = torch.compile(lambda x: inner(x * 2) + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(3):
        torch.testing.assert_close(outer(values), model(values * 2) + 1)
    stats = brushless.stats(inner)
    assert stats.traces == 1 and stats.kernels > 0 and stats.uncompiled_calls == 0
    assert len(graphs) == 2 or (is_module and torch.__version__ >= "2.14")


def test_explain_takes_a_module_that_was_compiled_in_place(backend):
    class Scaled(torch.nn.Module):
        def forward(self, x):
            return x * 2 + 1

    model, values = Scaled(), torch.randn(3, 9)
    model.compile(backend=backend)
    model(values)
    report = brushless.explain(model, run=lambda: model(values))
    assert report.stats.kernels > 0 and report.native_share > 0
    with pytest.raises(TypeError):
        brushless.explain(Scaled())
