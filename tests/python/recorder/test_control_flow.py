"""torch.cond, torch's loops and flex_attention are parts of one plan.

In eager each calls torch.compile, which takes seconds. So they are compared with the Python that defines them, and
only one test runs the real ones.
"""

import signal

import brushless
import pytest
import torch
from bridge_helpers import peak_bytes
from harness import assert_compiled, torch_work
from torch import nn
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close


def assert_whole(compiled, *args, traces=1):
    assert_compiled(compiled, traces)
    assert {finding.kind for finding in brushless.explain(compiled).findings} <= {"retrace"}, brushless.explain(
        compiled
    )
    assert not torch_work(compiled, *args)


def reasons_of(compiled):
    return " ".join(map(str, brushless.explain(compiled).findings))


def scanned(step, carry, xs):
    outputs = []
    for x in xs:
        carry, output = step(carry, x)
        outputs.append(output)
    return carry, torch.stack(outputs)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_cond_takes_either_way_with_one_trace(mode):
    layer = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Dropout()).eval()

    def if_true(x, pair):
        return {"value": layer(x + pair[0]), "nothing": None, "turned": (x * 2).t()}

    def if_false(x, pair):
        return {"value": x * pair[1], "nothing": None, "turned": x.t().cos()}

    compiled = brushless.compile(
        lambda x: torch.cond(x.sum() > 0, if_true, if_false, (x, (x.sin(), x.exp()))), fullgraph=True, dynamic=True
    )
    with mode():
        for batch, sign in [(3, 1), (4, -1), (5, -1), (2, 1)]:
            x = sign * torch.rand(batch, 8)
            wanted = (if_true if sign > 0 else if_false)(x, (x.sin(), x.exp()))
            assert_close(compiled(x), wanted, check_stride=True)
        assert_whole(compiled, x)


def test_only_the_way_that_is_taken_can_fail():
    def function(table, index):
        return torch.cond((index < 3).all(), lambda: table.index_select(0, index), lambda: torch.zeros(2))

    compiled, table = brushless.compile(function, fullgraph=True), torch.arange(3.0)
    assert_close(compiled(table, torch.tensor([2, 1])), torch.tensor([2.0, 1]))
    assert_close(compiled(table, torch.tensor([7, 1])), torch.zeros(2))
    assert_whole(compiled, table, torch.tensor([7, 1]))
    with pytest.raises(IndexError, match="out of range"):
        compiled(table, torch.tensor([-9, 1]))


def writes(x, state):
    return state.add_(1) + x


def draws(x, state):
    return x + torch.rand(3)


def normalizes(x, state):
    return nn.functional.batch_norm(x.expand(2, 3), state, torch.ones(3), training=True)[0] * 1


def raises(x, state):
    return x[torch.tensor([0, 1, 9])]


def breaks(x, state):
    try:
        brushless.graph_break()
    except Exception:
        state.fill_(7)
    return writes(x, state)


def nests(x, state):
    return torch.cond(x[0] < 0, draws, writes, (x, state)) + writes(x, state)


@pytest.mark.parametrize("other_way", [writes, draws, normalizes, raises, breaks, nests])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_way_that_is_not_taken_leaves_no_trace(other_way, mode):
    compiled = brushless.compile(lambda x, state: torch.cond(x[0] > 0, torch.mul, other_way, (x + 1, state)) + 1)
    with mode():
        state, random_state = torch.full((3,), 2.0), torch.get_rng_state()
        for _ in range(3):
            assert_close(compiled(torch.ones(3), state), torch.full((3,), 5.0))
    assert_close((state, torch.get_rng_state()), (torch.full((3,), 2.0), random_state))
    assert ("graph_break" if other_way is breaks else "cannot be compiled as one") in reasons_of(compiled)


def test_a_way_that_writes_does_so_once():
    compiled = brushless.compile(lambda x, state: torch.cond(x[0] > 0, writes, torch.mul, (x, state)), fullgraph=True)
    state = torch.zeros(3)
    for count in range(1, 4):
        assert_close(compiled(torch.ones(3), state), torch.full((3,), count + 1.0))


def test_gradients_flow_through_what_is_taken():
    weight = torch.randn(4, 4, requires_grad=True)

    def step(carry, x):
        return (carry @ weight + x).tanh(), carry * 2

    def function(xs):
        carry, outputs = scan(step, xs[0] * 0, xs)
        return torch.cond(xs.sum() > 0, lambda: carry.sum(), lambda: (outputs @ weight).sum())

    compiled = brushless.compile(function, fullgraph=True)
    for sign in (1, -1, 1, -1):
        xs = sign * torch.rand(3, 4)
        carry, outputs = scanned(step, xs[0] * 0, xs)
        wanted = carry.sum() if sign > 0 else (outputs @ weight).sum()
        assert_close(*(torch.autograd.grad(each, weight) for each in (compiled(xs), wanted)))
    assert_compiled(compiled)


def collatz(number):
    def step(number, count):
        return torch.cond(number % 2 == 0, lambda: number // 2, lambda: 3 * number + 1), count + 1

    return while_loop(lambda number, count: number != 1, step, (number, torch.zeros(())))[1]


@pytest.mark.parametrize("first", [1, 6])
def test_while_loop_runs_any_number_of_trips(first):
    compiled = brushless.compile(collatz, fullgraph=True)
    for number in (first, 27, 1, 6):
        assert compiled(torch.tensor(number)) == {1: 0, 6: 8, 27: 111}[number]
    assert_whole(compiled, torch.tensor(27))


def test_a_loop_that_is_not_reached_need_not_end():
    compiled = brushless.compile(lambda n: torch.cond(n > 0, collatz, lambda n: n * 1.0, (n,)), fullgraph=True)
    assert [compiled(torch.tensor(number)).item() for number in (0, 6)] == [0, 8]
    assert_whole(compiled, torch.tensor(6))


def test_while_loop_over_python_numbers():
    compiled = brushless.compile(lambda x: while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, x)))
    for _ in range(3):
        assert_close(compiled(torch.ones(2)), (3, torch.full((2,), 8.0)))


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_signal_ends_an_endless_loop(is_cached):
    def time_out(*_):
        raise RuntimeError("time is up")

    def function(x, calls):
        calls.add_(1)
        return while_loop(lambda x: x != 9, lambda x: (x + 1,), (x,))

    compiled, calls = brushless.compile(function), torch.zeros(())
    if is_cached:
        compiled(torch.tensor(0), torch.zeros(()))
    previous = signal.signal(signal.SIGVTALRM, time_out)
    try:
        with pytest.raises(RuntimeError, match="time is up"):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            compiled(torch.tensor(10), calls)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert calls <= 1


@pytest.mark.parametrize("reverse", [False, True])
@torch.no_grad()
def test_scan_takes_any_length(reverse):
    layer = nn.Linear(8, 8)

    def step(carry, x):
        carry = (layer(carry) + x * layer.bias.exp()).tanh()
        return carry, carry.sum(1)

    compiled = brushless.compile(lambda carry, xs: scan(step, carry, xs, dim=1, reverse=reverse), fullgraph=True)
    for batch, length in [(3, 5), (4, 7), (2, 300)]:
        carry, xs = torch.randn(batch, 8), torch.randn(batch, length, 8)
        order = [0] if reverse else []
        last, outputs = scanned(step, carry, xs.transpose(0, 1).flip(order))
        # Older releases leave the steps along the first axis.
        outputs = outputs.flip(order).t() if torch.__version__ >= "2.13" else outputs.flip(order)
        assert_close(compiled(carry, xs), (last, outputs))
    assert_whole(compiled, carry, xs, traces=2)


def test_what_a_body_reads_is_guarded():
    settings = {"scale": 2}
    compiled = brushless.compile(lambda xs: scan(lambda c, x: (c * settings["scale"] + x, None), xs[0], xs)[0])
    for settings["scale"] in (2, 2, 3, 4, 5):
        assert compiled(torch.ones(2)) == settings["scale"] ** 2 + settings["scale"] + 1
    assert_whole(compiled, torch.ones(2), traces=2)


def test_a_failure_on_a_late_trip_is_eagers():
    table = torch.arange(4.0)
    compiled = brushless.compile(lambda xs: scan(lambda c, x: (c + table[x], None), torch.zeros(1), xs)[0])
    for is_bad in (True, False, False, True):
        if is_bad:
            with pytest.raises(IndexError, match="out of bounds"):
                compiled(torch.tensor([[1], [2], [9]]))
        else:
            assert compiled(torch.tensor([[1], [2], [3]])) == 6


def combine(left, right):
    return left[0] * right[0], right[0] * left[1] + right[1]


def test_associative_scan_takes_any_length():
    compiled = brushless.compile(lambda a, b: associative_scan(combine, (a, b), 1, combine_mode="generic")[1])
    for length in (5, 8, 2, 77):
        a, b = torch.rand(2, 3, length, 4)
        _, wanted = scanned(lambda h, ab: (ab[0] * h + ab[1],) * 2, 0, zip(a.unbind(1), b.unbind(1), strict=True))
        assert_close(compiled(a, b), wanted.transpose(0, 1))
    assert_whole(compiled, a, b, traces=2)


def attention(q, k, v, change):
    return torch._safe_softmax(change(q @ k.mT / q.shape[-1] ** 0.5), -1) @ v


@pytest.mark.parametrize("has_mask, has_bias", [(True, False), (False, True), (True, True)])
def test_flex_attention(has_mask, has_bias):
    slopes, behind = torch.rand(4), torch.arange(16.0)[:, None] - torch.arange(16.0)
    # The first row sees nothing.
    mask = create_block_mask(lambda b, h, row, column: row > column, None, None, 16, 16, "cpu") if has_mask else None
    bias = (lambda score, b, h, row, column: score - slopes[h] * (row - column)) if has_bias else None

    def change(scores):
        scores = scores - has_bias * slopes[:, None, None] * behind
        return scores.masked_fill(behind <= 0, -torch.inf) if has_mask else scores

    compiled = brushless.compile(lambda *qkv: flex_attention(*qkv, bias, mask, enable_gqa=True), fullgraph=True)
    for _ in range(3):
        q, k, v = torch.randn(2, 4, 16, 8), *torch.randn(2, 2, 2, 16, 8)
        slopes.uniform_()
        assert_close(compiled(q, k, v), attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), change))
    assert_whole(compiled, q, k, v)
    steps = [step.name for plan in brushless.explain(compiled)._plans for step in plan.steps]
    assert any(name.startswith("attention") for name in steps)


def test_flex_attention_stores_no_scores():
    length = 600
    slopes, table, documents = torch.rand(4) / 9, torch.randn(2 * length), torch.arange(length) // 250
    rows, columns = torch.arange(length)[:, None], torch.arange(length)

    def score(score, batch, head, row, column):
        return (score / 3).tanh() * 3 - slopes[head] * (row - column) + table[row - column + length]

    def sees(batch, head, row, column):
        return (row >= column) & (documents[row] == documents[column])

    def change(scores):
        changed = score(scores, 0, torch.arange(4)[:, None, None], rows, columns)
        return changed.masked_fill(~sees(0, 0, rows, columns), -torch.inf)

    mask = create_block_mask(sees, None, None, length, length, "cpu")
    compiled = brushless.compile(lambda *qkv: flex_attention(*qkv, score, mask, enable_gqa=True), fullgraph=True)
    for _ in range(2):
        q, k, v = torch.randn(2, 4, length, 8), *torch.randn(2, 2, 2, length, 8)
        assert_close(compiled(q, k, v), attention(q, k.repeat_interleave(2, 1), v.repeat_interleave(2, 1), change))
    score_bytes = 2 * 4 * length * length * 4
    assert peak_bytes(lambda: compiled(q, k, v)) < score_bytes / 4


@pytest.mark.skip_sanitized
@pytest.mark.parametrize("dtype, fills", [(torch.float32, False), (torch.bfloat16, False), (torch.float64, True)])
def test_hidden_blocks_of_keys_count_only_for_values_that_are_not_finite(dtype, fills):
    """The first queries see nothing, and the others a window. No query sees the last keys."""

    def function(q, k, v):
        rows, columns = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
        hides = (rows - columns < 300) | (rows - columns > 400)

        def change(scores):
            return scores.tanh().masked_fill(hides, -torch.inf) if fills else scores.tanh().where(~hides, -torch.inf)

        return attention(q, k, v.to(q.dtype), change)

    compiled = brushless.compile(function, fullgraph=True, dynamic=True)
    for length, value in (900, 0), (1030, 0), (900, torch.nan), (900, torch.inf):
        q, k, v = torch.randn(3, 1, 2, length, 20, dtype=torch.promote_types(dtype, torch.float32))
        v[0, 1, -2, 19] = value
        assert_close(compiled(q, k, v.to(dtype)), function(q, k, v.to(dtype)), equal_nan=True)
    steps = [step.name for plan in brushless.explain(compiled)._plans for step in plan.steps]
    assert any(name.startswith("attention") for name in steps)


@pytest.mark.skip_sanitized
@pytest.mark.skipif(torch.__version__ < "2.14", reason="its scan takes no length")
def test_a_keyword_of_a_later_release_is_left_to_torch():
    def function(x):
        return scan(lambda carry, nothing: (carry * 2, carry + 1), x, None, length=3)

    compiled, x = brushless.compile(function), torch.rand(4)
    for _ in range(2):
        assert_close(compiled(x), function(x))


@pytest.mark.skip_sanitized
@pytest.mark.filterwarnings("ignore:flex_attention called without")
@torch.no_grad()
def test_against_torchs_own():
    table = torch.randn(4, 4, 4)

    def function(x):
        q = x.view(1, 4, 4, 4).transpose(1, 2)
        return (
            scan(lambda c, x: (c + x, [c * x, c.sum()]), x[:, 0].clone(), x, dim=1, reverse=True),
            associative_scan(combine, (x, x + 1), -1, reverse=True, combine_mode="generic"),
            flex_attention(q, q, q, lambda score, b, h, row, column: score + table[h, row, column]),
            # With all the indices at once, this would pick along other axes.
            flex_attention(q, q, q, lambda score, b, h, row, column: score + table[h][row][column]),
        )

    compiled, x = brushless.compile(function), torch.rand(4, 16)
    wanted = function(x)
    for _ in range(2):
        assert_close(compiled(x), wanted, check_stride=True)
    assert "each score by itself" in reasons_of(compiled)


@pytest.mark.skip_sanitized
def test_cond_in_a_program_from_torch_export():
    class Choice(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    compiled = brushless.compile(torch.export.export(Choice(), (torch.ones(3),)).graph_module, fullgraph=True)
    for x, wanted in (torch.ones(3), torch.sin), (-torch.ones(3), torch.cos):
        assert_close(compiled(x)[0], wanted(x))
    assert_whole(compiled, x)


def by_index(x, step):
    state, outputs = x[:, 0] * 0, []
    for time in range(x.shape[1]):
        state = step(state, x[:, time])
        outputs.append(state)
    return torch.stack(outputs, 1).sin()


def backwards(x, step):
    state = x[:, 0] * 0
    for count, time in enumerate(reversed(range(x.size(1)))):
        state = step(state, x[:, time]) + count
    return state


def by_rows(x, step):
    return torch.cat([step(row, row) for row in x.transpose(0, 1)])


def in_pairs(x, step):
    state = x[:, 0] * 0
    for row, other in zip(x.unbind(1), torch.unbind(x * 2, dim=1), strict=True):
        for _ in range(2):
            state = step(state, row) * other
    return state


@pytest.mark.parametrize("loop", [by_index, backwards, by_rows, in_pairs])
@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_python_loop_over_a_changing_length_settles(loop, has_gradients):
    weight = (torch.randn(4, 4) / 4).requires_grad_(has_gradients)

    def step(state, row):
        return (state @ weight + row).tanh()

    compiled = brushless.compile(loop, fullgraph=True)
    for length in [*range(3, 10), 2, 140]:
        x = torch.randn(2, length, 4) / 4
        got, wanted = compiled(x, step), loop(x, step)
        assert_close(got, wanted, rtol=1e-3, atol=1e-3)
        if has_gradients:
            assert_close(*(torch.autograd.grad(each.sum(), weight) for each in (got, wanted)), rtol=1e-3, atol=1e-3)
    assert_compiled(compiled, traces=5)
    assert "aten::mm" not in torch_work(compiled, x, step)


def test_a_python_loop_with_two_lengths_stays_unrolled():
    compiled = brushless.compile(by_index)
    for length in (3, 5, 3, 5):
        compiled(torch.ones(2, length), torch.add)
    assert_whole(compiled, torch.ones(2, 5), torch.add, traces=2)


def test_bad_arguments_raise_eagers_errors():
    with pytest.raises(RuntimeError, match="single-element tensor"):
        brushless.compile(lambda x: torch.cond(x > 0, torch.sin, torch.cos, (x,)))(torch.ones(2))
    with pytest.raises(ValueError, match="must either 'pointwise' or 'generic'"):
        brushless.compile(lambda x: associative_scan(torch.add, x, 0, combine_mode="other"))(torch.ones(2))
