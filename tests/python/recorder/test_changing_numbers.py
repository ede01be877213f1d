"""Random draws and lists of lengths give numbers that differ on every call. The code around them stays native."""

import copy
import random

import brushless
import numpy
import pytest
import torch
from torch.testing import assert_close


def seed(number):
    random.seed(number)
    numpy.random.seed(number)


def assert_settles(function, make_arguments):
    compiled = brushless.compile(function, fullgraph=True)
    for number in range(40):
        if number == 20:
            traces = brushless.stats(compiled).traces
        torch.manual_seed(number)
        arguments, outcomes = make_arguments(number), []
        for each in function, compiled:
            seed(number)
            outcomes.append((each(*arguments), random.random(), numpy.random.rand()))
        assert_close(*outcomes)
    stats = brushless.stats(compiled)
    assert stats.traces == traces <= 6 and stats.uncompiled_calls == 0 and stats.kernels > 0
    assert {each.kind for each in brushless.explain(compiled).findings} <= {"split", "retrace"}


def shuffles(x):
    order = [0, 1, 2, 3]
    random.shuffle(order)
    return x[order[0]] - x[order[3]]


DRAWS = {
    "branch": lambda x: x.sin() if random.random() < 0.5 else x.cos(),
    "crop": lambda x: x.narrow(1, random.randint(2, 9), 4) * random.uniform(1, 2),
    "choice": lambda x: x * random.choice([2.0, 3.0, 5.0]) + random.gauss(0, 1),
    "sample": lambda x: x[:, random.sample(range(2, 16), 2)[1]] + random.getrandbits(9),
    "shuffle": shuffles,
    "numpy": lambda x: x * numpy.random.beta(2, 2) + numpy.random.randint(2, 99),
    "array": lambda x: x[torch.from_numpy(numpy.random.permutation(4))] + 1,
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_eagers(name):
    assert_settles(lambda x: DRAWS[name](x * 2).tanh(), lambda _: [torch.randn(4, 16)])


@pytest.mark.parametrize("make", [random.Random, numpy.random.default_rng, numpy.random.RandomState])
def test_a_generator_of_the_programs_own(make):
    compiled = brushless.compile(lambda x, generator: x * generator.uniform(1, 2), fullgraph=True)
    ours, eagers, x = make(1), make(1), torch.randn(4)
    for _ in range(5):
        assert_close(compiled(x, ours), x * eagers.uniform(1, 2))
    assert brushless.stats(compiled).traces == 1


def masks_padding(x, lengths):
    lengths = lengths.tolist()
    steps = torch.arange(max(lengths)).expand(len(lengths), -1)
    return x[:, : max(lengths)].masked_fill(steps >= steps.new(lengths).unsqueeze(-1), 0)


def cuts_to_extremes(x, lengths):
    return x[:, : max(lengths)].sum(1) * min(lengths)


@pytest.mark.parametrize("function", [masks_padding, cuts_to_extremes])
@pytest.mark.parametrize("growth", [0, 1])
def test_lengths_become_symbols(function, growth):
    def make_arguments(number):
        batch = 5 + growth * number
        return torch.randn(batch, 32), torch.randint(2, 30, (batch,))

    assert_settles(function, make_arguments)


def rearranges(x, place):
    rows = [x, x + 1, x + 2, x + 3]
    rows[place] = x * 5
    rows.insert(place, rows.pop(place + 1))
    del rows[place]
    return torch.stack(rows[place : place + 2])


def test_a_tensor_is_an_index_into_a_list():
    compiled, x = brushless.compile(rearranges, fullgraph=True), torch.randn(3)
    for place in 0, 1, 0, -3, 1:
        assert_close(compiled(x, torch.tensor(place)), rearranges(x, torch.tensor(place)))
    with pytest.raises(IndexError, match="assignment index out of range"):
        compiled(x, torch.tensor(4))
    with pytest.raises(TypeError, match="only integer tensors"):
        compiled(x, torch.tensor(0.5))


TAKERS = {
    "subscript": lambda x, labels: x.log_softmax(1)[range(len(x)), labels % 4].mean(),
    "literal": lambda x, labels: (x * x.new_tensor(range(len(x), 0, -1))[:, None]).sin(),
    "deep copy": lambda x, labels: copy.deepcopy(x * 2).add_(labels[:, None]),
}


@pytest.mark.parametrize("name", TAKERS)
def test_what_python_makes_of_a_changing_size_settles(name):
    assert_settles(TAKERS[name], lambda number: (torch.randn(2 + number, 4), torch.randint(9, (2 + number,))))


@pytest.mark.parametrize("extreme", [min, max])
def test_the_extreme_of_a_tensor_views_its_first_such_element(extreme):
    compiled = brushless.compile(lambda lengths: extreme(lengths), fullgraph=True)
    for values in [3, 1, 3, 1], [1, 1, 3, 3], [2, 5, 0, 5, 0], [7]:
        lengths = torch.tensor(values)
        assert compiled(lengths).data_ptr() == extreme(lengths).data_ptr()
    with pytest.raises(ValueError, match="empty"):
        compiled(lengths[:0])


def test_a_loop_over_a_stored_array_follows_its_elements():
    class Dilated(torch.nn.Module):
        def forward(self, x):
            return sum(x[::step].sum() * weight for step, weight in zip(self.steps, (1, 2, 3, 4), strict=False))

    model, x = Dilated(), torch.randn(16)
    model.steps = numpy.array([1, 2, 4])
    compiled = brushless.compile(model)
    for _ in range(3):
        assert_close(compiled(x), model(x))
    assert not brushless.explain(compiled).findings
    for step in 3, 5:
        model.steps[1] = step
        assert_close(compiled(x), model(x))
    for steps in [2, 3], [4, 3, 2, 1], []:
        model.steps = numpy.array(steps)
        assert_close(compiled(x), model(x))


def test_a_split_inside_zip_names_nothing_of_ours():
    class Loud:
        def __iter__(self):
            brushless.graph_break()
            return iter((1, 2))

    compiled = brushless.compile(lambda x: [x * a * b for a, b in zip((3, 4), Loud(), strict=True)])
    assert_close(compiled(torch.ones(1)), [torch.tensor([3.0]), torch.tensor([8.0])])
    assert [each.detail for each in brushless.explain(compiled).findings if each.kind == "split"] == ["zip"]
