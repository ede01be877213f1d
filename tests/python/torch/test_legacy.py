"""The constructors of older code, literals with changing elements, and factories with `out=`."""

import brushless
import pytest
import torch
from bridge_helpers import assert_call_matches, compile_and_compare, computed_by_torch, randoms
from harness import outcome
from torch.autograd import Variable


def variables(x):
    return Variable(x), Variable(x.data, requires_grad=False) * Variable(torch.ones(x.size()))


def sizes(x):
    made = torch.Tensor(len(x), 1), torch.LongTensor(x.size()), x.new(*x.shape), x.new(x.size()), torch.BoolTensor(2)
    return [each.fill_(3) for each in made], torch.Tensor(), x.new(), torch.Tensor(torch.Size()).zero_()


def data(x):
    made = torch.Tensor((2, 3)), torch.DoubleTensor([[len(x), 0.5]]), torch.LongTensor(range(3)), x.new([len(x)])
    return made, torch.tensor(x.shape), torch.tensor([x.sum(), x.max()]), torch.Tensor(x), torch.FloatTensor(x), x + 1


def destinations(x):
    counted, ones = torch.arange(1, len(x) + 1, out=x.new()), torch.ones(x.shape, out=torch.LongTensor())
    resized = x.new().resize_as_(x).fill_(2), x.new().resize_(len(x), 2).zero_()
    return counted, ones, resized, torch.add(x.T, 1, out=x.new()), torch.arange(len(x), out=x[:, 0])


@pytest.mark.parametrize("function", [variables, sizes, data, destinations])
def test_it_is_native_at_any_size(function):
    compiled = brushless.compile(function, fullgraph=True)
    for seed, length in enumerate([3, 3, 5, 7, 9]):
        assert_call_matches(compiled, function, randoms((length, 4)), seed)
    report = brushless.explain(compiled)
    assert report.stats.traces == 2 and {each.kind for each in report.findings} == {"retrace"}, report
    assert not computed_by_torch(compiled, torch.ones(6, 4))


def test_a_tensor_type_follows_the_dtype():
    def function(x, other):
        return x + isinstance(x, torch.FloatTensor) + 2 * isinstance(other, torch.LongTensor | torch.cuda.FloatTensor)

    compiled = brushless.compile(function, fullgraph=True)
    for x in [torch.ones(2), torch.ones(2).double()] * 2:
        for other in x, x.long(), 3:
            assert torch.equal(compiled(x, other), function(x, other))


def test_a_variable_cuts_the_gradient_and_an_alias_does_not():
    compiled = compile_and_compare(lambda x: Variable(x) * torch.Tensor(x), randoms(3, requires_grad=True))
    x = torch.randn(3, requires_grad=True)
    compiled(x).sum().backward()
    assert torch.equal(x.grad, x)


def test_errors_are_eagers():
    def function(x, count):
        return x + torch.Tensor(count).zero_().sum(), torch.FloatTensor(x)

    compiled = brushless.compile(function, fullgraph=True)
    for x, count in (
        (torch.ones(2), 2),
        (torch.ones(2), 3),
        (torch.ones(2), -1),
        (torch.ones(2), 0),
        (torch.ones(2).long(), 3),
    ):
        assert repr(outcome(compiled, x, count)) == repr(outcome(function, x, count))
