"""A cached call follows each of torch's settings, and puts back nothing that all threads share."""

import contextlib
import re
import threading
import warnings
from pathlib import Path

import brushless
import pytest
import torch
import torch.nn.functional as F
from bridge_helpers import assert_call_matches, compile_and_compare, computed_by_torch, randoms
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

TABLE = (Path(__file__).parents[3] / "frontend" / "python" / "torch" / "abi" / "settings.c").read_text()
IS_SETTER = re.compile(r"^_*(set|unset|enable|disable|push|clear_autocast)_|_set_|_(en|dis)able$|_set[A-Z]")
IS_ELSEWHERE = re.compile(r"_(jit|cuda|mps|mtia|xpu|accelerator)")


def test_the_table_has_every_setter():
    listed = {name for text in re.findall(r'"([\w. ]+)"', TABLE) for name in text.split()}
    found = {
        prefix + name
        for prefix, module in [("", torch._C), ("_autograd.", torch._C._autograd), ("_functorch.", torch._C._functorch)]
        for name in dir(module)
        if IS_SETTER.search(name) and not IS_ELSEWHERE.match(name)
    }
    assert len(found) > 100 and not found - listed


@contextlib.contextmanager
def setting(setter, inside, outside):
    setter(inside)
    try:
        yield
    finally:
        setter(outside)


def test_a_second_derivative_of_attention_needs_the_math_kernel():
    def attend(query):
        return F.scaled_dot_product_attention(query, query, query).exp().sum()

    def second_derivative(function):
        (first,) = torch.autograd.grad(function(query), query, create_graph=True)
        return torch.autograd.grad(first.sin().sum(), query)

    compiled, query = brushless.compile(attend), torch.randn(2, 1, 3, 4, requires_grad=True)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="not implemented"):
            second_derivative(compiled)
        with sdpa_kernel(SDPBackend.MATH):
            assert_close(second_derivative(compiled), second_derivative(attend), rtol=1e-3, atol=1e-3)
        with sdpa_kernel([]), pytest.raises(RuntimeError, match="No viable backend"):
            compiled(query)
    assert not computed_by_torch(compiled, query)


def test_a_setter_runs_in_its_place_and_is_no_graph_break():
    def function(query):
        torch.backends.cuda.enable_flash_sdp(False)
        attended = F.scaled_dot_product_attention(query, query, query)
        torch.backends.cuda.enable_flash_sdp(True)
        torch.set_default_dtype(torch.float64)
        wide = torch.ones(2) / 3
        torch.set_default_dtype(torch.float32)
        return attended, wide, torch.ones(2) / 3

    compile_and_compare(function, randoms((2, 1, 3, 4)))
    assert torch.backends.cuda.flash_sdp_enabled()


@pytest.mark.parametrize("flushes_first", [False, True])
def test_denormals_are_flushed_as_in_eager(flushes_first):
    def function(x):
        return (x + 1e-41).log()

    compiled = brushless.compile(function)
    for flushes in [flushes_first, not flushes_first] * 2:
        with setting(torch.set_flush_denormal, flushes, False):
            assert_close(compiled(torch.zeros(9)), function(torch.zeros(9)))
    assert brushless.stats(compiled).traces == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_and_roots_see_subnormal_data_as_in_eager(dtype):
    def function(x):
        roots = x.sqrt(), x**0.5, x.clone().sqrt_(), x.rsqrt(), torch._foreach_sqrt([x])
        return x.log(), x.log2(), x.log10(), x.lgamma(), torch.xlogy(2, x), torch.log(x, out=torch.empty_like(x)), roots

    compiled, x = (
        brushless.compile(function, fullgraph=True),
        torch.full((64,), torch.finfo(dtype).tiny / 8, dtype=dtype),
    )
    for flushes in (False, True):
        with setting(torch.set_flush_denormal, flushes, False):
            for _ in range(2):
                assert_close(compiled(x), function(x), rtol=1e-5, atol=0)
        assert (brushless.stats(compiled).host_ops > 0) == flushes


def written_in_place(weight):
    weight.detach().mul_(2)


def written_through_data(weight):
    weight.data.mul_(2)


@pytest.mark.parametrize("write", [written_in_place, written_through_data])
def test_autocast_keeps_its_first_cast_of_a_weight(write):
    weight, x = torch.ones(4, 4, requires_grad=True), torch.ones(1, 4)
    compiled = brushless.compile(lambda x: x @ weight)
    for _ in range(3):
        with torch.autocast("cpu"):
            first = x @ weight
            for _ in range(2):
                assert torch.equal(compiled(x), first)
            # Older releases cannot report writes, so there each call compares the cast with its weight.
            assert not computed_by_torch(compiled, x) or torch.__version__ < "2.13"
            write(weight)
            assert torch.equal(compiled(x), first)
    assert brushless.stats(compiled).traces == 1


@pytest.mark.parametrize("write", [written_in_place, written_through_data])
def test_a_weight_is_written_between_two_uses_in_one_autocast_block(write):
    weight, x = torch.ones(4, 4, requires_grad=True), torch.ones(1, 4)

    @brushless.compile
    def twice(x):
        with torch.autocast("cpu"):
            first = x @ weight
            write(weight)
            second = x @ weight
        with torch.autocast("cpu"):
            return first, second, x @ weight

    for power in range(3):
        assert [each[0, 0] for each in twice(x)] == [4 * 2**power, 4 * 2**power, 8 * 2**power]


def test_a_kernel_is_noticed_in_the_slot_of_a_removed_one():
    compiled, x = brushless.compile(lambda x: x.erf() + 1), torch.zeros(3)
    with warnings.catch_warnings(action="ignore"):
        with torch.library._scoped_library("aten", "IMPL") as library:
            library.impl("erf", torch.ones_like, "CPU")  # Its slot in torch's set is left empty, for the next one.
        with torch.library._scoped_library("aten", "IMPL") as library:
            with torch.library._scoped_library("aten", "IMPL") as other:
                other.impl("erfc", torch.ones_like, "XLA")
                for _ in range(2):
                    assert compiled(x)[0] == 1
            library.impl("erf", torch.ones_like, "CPU")
            assert compiled(x)[0] == 2
    assert compiled(x)[0] == 1


def test_the_cache_of_casts_is_cleared_on_every_call():
    weight, x = torch.ones(4, 4, requires_grad=True), torch.ones(1, 4)

    @brushless.compile(fullgraph=True)
    def double():
        weight.detach().mul_(2)
        torch.clear_autocast_cache()

    with torch.autocast("cpu"):
        for power in range(4):
            assert (x @ weight)[0, 0] == 4 * 2**power
            double()
    assert brushless.stats(double).kernels > 0


@pytest.mark.skipif(not hasattr(torch.autograd.graph, "node_creation_hook"), reason="it came with torch 2.14")
def test_a_node_creation_hook_sees_eagers_nodes_and_only_in_its_block():
    def function(x):
        return (x * 2).tanh().sum()

    def names_seen(each):
        names = []
        x = torch.ones(3, requires_grad=True)
        earlier = each(x)
        with torch.autograd.graph.node_creation_hook(lambda node: names.append(node.name())):
            each(x)
            torch.autograd.grad(earlier, x, create_graph=True)
        return names.count("TanhBackward0")

    compiled = brushless.compile(function)
    assert [names_seen(compiled) for _ in range(3)] == [names_seen(function)] * 3
    assert compiled(torch.ones(3, requires_grad=True)).grad_fn.name() == "CompiledBackward"


@contextlib.contextmanager
def replaced(name, key, kernel):
    library = torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, key)
    try:
        yield
    finally:
        library._destroy()


REPLACEMENTS = {
    "a kernel": ("gelu", "CPU", lambda x: F.gelu(x)),
    "a kernel inside another": ("exp_", "CPU", lambda x: x.logsumexp(0)),
    "a composite": ("square", "CompositeImplicitAutograd", lambda x: x.square()),
    "a backward kernel": ("sigmoid_backward", "CPU", lambda x: x.sigmoid()),
}


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("name", REPLACEMENTS)
def test_a_replaced_kernel_runs_once_in_every_call(name, is_first):
    operator, key, use = REPLACEMENTS[name]
    calls = []

    def kernel(x, *rest, **keywords):
        calls.append(None)
        return x.mul_(x) if operator.endswith("_") else x * 5

    def function(x):
        return use(x * 2) + 1

    def outcome(each):
        calls.clear()
        x = torch.linspace(1, 2, 8).requires_grad_("backward" in operator)
        result = each(x)
        return result, torch.autograd.grad(result.sum(), x) if x.requires_grad else (), len(calls)

    compiled = brushless.compile(function, fullgraph=True)
    for is_replaced in [is_first, not is_first] * 2:
        with replaced(operator, key, kernel) if is_replaced else contextlib.nullcontext():
            for _ in range(3):
                assert_close(outcome(compiled), outcome(function))
            assert len(calls) == is_replaced
    assert brushless.stats(compiled).traces == 2


def test_calls_and_passes_under_no_dispatch():
    def function(x):
        return (x * 2).sin().sum()

    compiled, x = brushless.compile(function), torch.randn(5, requires_grad=True)
    with torch._C._DisableTorchDispatch():
        for _ in range(3):
            assert_close(torch.autograd.grad(compiled(x), x), torch.autograd.grad(function(x), x))
    assert brushless.stats(compiled).kernels > 0


@pytest.mark.parametrize("detached_first", [False, True])
def test_only_a_detached_inference_tensor_can_be_written(detached_first):
    compiled = brushless.compile(lambda x: x.mul_(2))
    for is_detached in [detached_first, not detached_first] * 3:
        with torch.inference_mode():
            x = torch.ones(3)
        with contextlib.nullcontext() if is_detached else pytest.raises(RuntimeError, match="inference tensor"):
            assert compiled(x.detach() if is_detached else x).tolist() == [2, 2, 2]
    assert brushless.stats(compiled).kernels > 0


@contextlib.contextmanager
def when_warned(action):
    """Has another thread act while a host call of this one is under way."""

    def show(*_):
        thread = threading.Thread(target=action)
        thread.start()
        thread.join()

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = show
        yield


def warns(x):
    return x[:1].std()


def test_a_default_dtype_from_another_thread_stays():
    compiled = brushless.compile(lambda x: (warns(x * 2), torch.ones(2)))
    try:
        for is_set_meanwhile in [True, False, True, False]:
            torch.set_default_dtype(torch.float32)
            x = torch.ones(3)
            with when_warned(lambda: is_set_meanwhile and torch.set_default_dtype(torch.float64)):  # noqa: B023
                ones = compiled(x)[1]
            assert torch.get_default_dtype() == (torch.float64 if is_set_meanwhile else torch.float32)
            assert is_set_meanwhile or ones.dtype == torch.float32
    finally:
        torch.set_default_dtype(torch.float32)
    assert brushless.stats(compiled).host_ops == 1


DRAWS = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "fused dropout": lambda x: torch.native_dropout(x, 0.5, True)[0],
    "factories": lambda x: x + torch.rand(8) + torch.randn_like(x) + torch.randperm(8) + torch.randint(9, (8,)),
    "in place": lambda x: x.clone().normal_().bernoulli_(0.5),
    "from data": lambda x: torch.poisson(x * 9) + torch.multinomial(x, 8, True),
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize("name", DRAWS)
def test_a_failing_call_draws_what_eagers_does(name, mode):
    def function(x, index):
        drawn = DRAWS[name](x)
        try:
            return drawn[index] + torch.rand(1)
        except IndexError:
            return drawn + torch.rand(8)

    compiled = brushless.compile(function)
    with mode():
        for seed, index in enumerate([1, 2, 99, 3, 99]):
            assert_call_matches(compiled, function, lambda: (torch.rand(8), torch.tensor([index])), seed)  # noqa: B023
    assert brushless.stats(compiled).kernels > 0


def test_a_failing_call_does_not_rewind_another_threads_numbers():
    compiled, drawn = brushless.compile(lambda x, index: (torch.rand(3), warns(x), (x * 2)[index])), []
    with when_warned(lambda: drawn.append(torch.rand(()).item())):
        for index in [0, 0, 9, 9, 0]:
            with contextlib.suppress(IndexError):
                compiled(torch.ones(3), torch.tensor([index]))
    assert len(set(drawn)) == len(drawn) >= 5 and brushless.stats(compiled).traces == 1


def test_a_context_of_shared_settings_is_no_graph_break_and_is_left_after_an_error():
    def function(query, position):
        with sdpa_kernel([SDPBackend.MATH], set_priority=True), torch.backends.mkldnn.flags(False, allow_tf32=None):
            attended = F.scaled_dot_product_attention(query, query, query)
            return attended[position], torch.backends.cuda.flash_sdp_enabled(), torch.backends.mkldnn.enabled

    compiled = compile_and_compare(function, lambda: (torch.randn(2, 1, 3, 4), torch.tensor([1])))
    assert not computed_by_torch(compiled, torch.randn(2, 1, 3, 4), torch.tensor([0]))
    with pytest.raises(IndexError):
        compiled(torch.randn(2, 1, 3, 4), torch.tensor([5]))
    assert torch.backends.cuda.flash_sdp_enabled() and torch.backends.mkldnn.enabled
