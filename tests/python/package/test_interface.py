"""What compile() returns, and what it says to bad input."""

import copy
import inspect
import io
import pathlib
import pickle
import pydoc
import signal
import sys
import traceback

import brushless
import pytest
import torch
from harness import assert_compiled, like_eager, outcome, run_python, vector
from torch import nn


@brushless.compile
def decorated(x, factor: int = 2):
    """Scales."""
    return x * factor


def small_model():
    return nn.Sequential(nn.Linear(4, 3), nn.Tanh()).requires_grad_(False)


def test_function_keeps_its_description():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Scales.")
    assert str(inspect.signature(decorated)) == "(x, factor: int = 2)"
    assert pickle.loads(pickle.dumps(decorated)) is decorated


def test_help_describes_a_compiled_module():
    assert "reset_parameters(self)" in pydoc.plain(pydoc.render_doc(brushless.compile(torch.nn.Linear(2, 2))))


def test_methods_can_be_compiled():
    class Scaler:
        factor = 3

        @brushless.compile(fullgraph=True)
        def scale(self, x):
            return x * self.factor

    for _ in range(2):
        torch.testing.assert_close(Scaler().scale(x=vector()), vector() * 3)
    assert_compiled(Scaler().scale, traces=1)


def test_module_shares_its_state_with_the_plain_one():
    model, donor = small_model(), small_model()
    compiled = brushless.compile(model)
    assert list(compiled.state_dict()) == list(model.state_dict()) and compiled[0] is model[0]
    compiled(vector())
    compiled.load_state_dict(donor.state_dict())
    torch.testing.assert_close(compiled(vector()), donor(vector()))
    compiled.register_forward_hook(lambda module, args, output: -output)
    torch.testing.assert_close(compiled(vector()), -donor(vector()))
    assert not compiled.eval().training and not model.training
    assert compiled.to(torch.float64)(vector().double()).dtype == torch.float64


def saved_and_loaded(module):
    stream = io.BytesIO()
    torch.save(module, stream)
    return torch.load(io.BytesIO(stream.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded])
def test_copy_of_a_module_is_compiled_and_independent(duplicate):
    compiled = brushless.compile(small_model(), fullgraph=True)
    expected = compiled(vector())
    twin = duplicate(compiled)
    compiled[0].weight.zero_()
    for _ in range(2):
        torch.testing.assert_close(twin(vector()), expected)
    assert_compiled(twin, traces=1)


@pytest.mark.parametrize(
    "change", [lambda model: nn.utils.parametrizations.weight_norm(model[0]), torch.fx.symbolic_trace]
)
def test_module_whose_class_copies_itself_stays_compiled(change):
    model = change(small_model())
    twin = copy.deepcopy(brushless.compile(model))
    for _ in range(2):
        torch.testing.assert_close(twin(vector()), model(vector()))
    assert_compiled(twin)


def test_shallow_copy_of_a_module_shares_its_layers_but_not_its_attributes():
    compiled = brushless.compile(small_model())
    twin = copy.copy(compiled)
    twin.training = False
    assert compiled.training and twin[0] is compiled[0]
    torch.testing.assert_close(twin(vector()), compiled(vector()))
    assert_compiled(twin)


def test_marking_a_copy_leaves_the_tensor_alone():
    x = torch.ones(2, 3)
    brushless.mark_dynamic(x, torch.tensor(-2))
    brushless.mark_dynamic(copy.copy(x), 1)
    compiled, traces = brushless.compile(torch.sin), []
    for argument in (x, torch.ones(5, 3), torch.ones(5, 4)):
        compiled(argument)
        traces.append(brushless.stats(compiled).traces)
    assert traces == [1, 1, 2]


def test_declare_pure_refuses_an_instance():
    with pytest.raises(TypeError, match="instance of Tensor"):
        brushless.declare_pure(vector())


def test_module_that_the_first_release_saved_still_loads():
    saved = torch.load(pathlib.Path(__file__).parents[1] / "kept" / "module-1.pt", weights_only=False)
    module, x = saved["module"], saved["input"]
    for size in (5, 3, 4):
        torch.testing.assert_close(module(x[:size]), saved["output"][:size])
    # One trace serves all three sizes only if dynamic=True was restored.
    assert_compiled(module, traces=1)
    module.append(nn.Identity())[-1].forward = saved["disabled"]
    with pytest.raises(brushless.Unsupported, match="disabled function"):
        module(x)


def test_pickle_from_a_later_release_is_refused_clearly(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("brushless._pickling.FORMAT", 99)
        saved = pickle.dumps(brushless.compile(small_model()))
    with pytest.raises(pickle.UnpicklingError, match="format 99.*upgrade brushless"):
        pickle.loads(saved)


def test_exported_names_are_the_documented_ones():
    names = "compile declare_pure disable explain export graph_break interpret is_compiling mark_dynamic reset stats"
    public = {name for name in vars(brushless) if not name.startswith("_")}
    assert public == {"Unsupported", "quantize", *names.split()} == set(brushless.__all__) - {"__version__"}


def test_parameters_are_those_that_the_docs_promise():
    page = (pathlib.Path(__file__).parents[3] / "docs" / "compatibility.md").read_text()
    lines = page.partition("```python\n")[2].partition("```")[0].splitlines()
    assert {line.partition("(")[0] for line in lines} == set(brushless.__all__) - {"Unsupported", "__version__"}

    def describe(function):
        parameters = inspect.signature(function).parameters.values()
        named = [each for each in parameters if each.kind != each.VAR_KEYWORD]
        return [(each.kind != each.POSITIONAL_ONLY and each.name, each.kind, each.default) for each in named]

    for line in lines:
        name, promised = line.partition("(")[0], {}
        exec(f"def {line}: pass", promised)
        assert describe(getattr(brushless, name)) == describe(promised[name]), name


@pytest.mark.parametrize(
    "target, options, word", [(3, {}, "int"), (len, {"colour": 1}, "colour"), (len, {"dynamic": "yes"}, "dynamic")]
)
def test_bad_arguments_are_named(target, options, word):
    with pytest.raises(TypeError, match=word):
        brushless.compile(target, **options)


@like_eager
def test_bad_tensors_raise_eagers_errors_and_the_next_call_works(run):
    model = nn.Sequential(nn.Embedding(5, 4), nn.Flatten(0), nn.Linear(8, 1, bias=False)).requires_grad_(False)
    for parameter in model.parameters():
        parameter.copy_(vector(parameter.numel()).view_as(parameter))
    for tokens in ([1, 2], [1, 5], [0, 1], [-1, 0], [1, 2, 3], [1.0, 2.0], [4, 4]):
        run(model, torch.tensor(tokens))
    run(model, "text")
    run(model)


def test_unsupported_names_the_reason_and_the_line():
    def branch(x):
        return x if x.sum() > 0 else -x

    compiled = brushless.compile(branch, fullgraph=True)
    for _ in range(2):
        with pytest.raises(brushless.Unsupported, match="branch depends on tensor data") as caught:
            compiled(vector())
        assert f"{__file__}:{branch.__code__.co_firstlineno + 1}" in str(caught.value)


def test_traceback_shows_the_users_frames():
    def inner(x, index):
        return sum(x[item] for item in [index])

    def outer(x, index):
        with torch.no_grad():
            return list(map(inner, [x + 1], [index]))

    def frames(function):
        error = outcome(function, vector(), torch.tensor([9]))
        return [(frame.name, frame.lineno, frame.colno) for frame in traceback.extract_tb(error.__traceback__)]

    compiled = brushless.compile(outer)
    assert frames(compiled) == frames(outer)
    for _ in range(2):
        compiled(vector(), torch.tensor([1]))
    assert frames(compiled) == frames(outer)


@pytest.mark.parametrize("through_wrapper", [False, True])
def test_runaway_recursion_raises(through_wrapper):
    def forever(x):
        return (compiled if through_wrapper else forever)(x)

    compiled = brushless.compile(forever)
    for _ in range(2):
        with pytest.raises(RecursionError):
            compiled(vector())


@pytest.mark.parametrize("start", [brushless.interpret, lambda function, *args: brushless.compile(function)(*args)])
@pytest.mark.parametrize("step", [lambda x: x, lambda x: x + 1])
def test_ctrl_c_interrupts_a_loop(start, step):
    def spin(x):
        while True:
            x = step(x)

    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            start(spin, vector())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    torch.testing.assert_close(decorated(vector()), vector() * 2)


def test_trace_function_sees_every_line():
    def work(x):
        y = x + 1
        return y * 2

    def trace(frame, event, argument):
        lines.append(frame.f_lineno - work.__code__.co_firstlineno if event == "line" else event)
        return trace

    compiled, lines, x, before = brushless.compile(work), [], vector(), sys.gettrace()
    compiled(x)
    sys.settrace(trace)
    try:
        compiled(x)
    finally:
        sys.settrace(before)
    assert lines == ["call", 1, 2, "return"]
    assert brushless.stats(compiled).uncompiled_calls == 1


def test_needs_no_program_on_the_path_and_imports_neither_dynamo_nor_sympy(tmp_path):
    script = """
        import sys, torch, brushless
        compiled = brushless.compile(lambda x: (x @ x.T).softmax(1), fullgraph=True)
        for size in (3, 4, 5):
            compiled(torch.ones(size, 8))
        print(brushless.stats(compiled).kernels > 0, "torch._dynamo" in sys.modules, "sympy" in sys.modules)
    """
    assert run_python(script, PATH="", BRUSHLESS_CACHE_DIR=str(tmp_path), BRUSHLESS_DEBUG="0") == "True False False\n"
