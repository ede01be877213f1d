"""The gradient sweep lets an element differ from eager's only towards the float64 one."""

import brushless
import pytest
import torch
import torch.nn.functional as F
from comparison import assert_same, excuse_rounding


def gradient(function, x):
    x = x.clone().requires_grad_()
    result = function(x)
    return torch.autograd.grad(result, x, torch.full_like(result, 0.75))[0]


def normalize(x):
    """Of one row, it is the sign. So the gradient is zero, and what is computed is all rounding error."""
    return F.normalize(x, p=0.5, dim=0)


def test_a_gradient_has_the_bits_of_eagers_vector_loop():
    x, compiled = torch.linspace(0.01, 0.3, 256).bfloat16()[None], brushless.compile(normalize)
    gradient(compiled, x)
    ours, in_vectors = gradient(compiled, x), gradient(normalize, x)
    assert torch.equal(ours, in_vectors)
    # Alone, each element is in the loop's tail, where `pow(-0.5)` rounds the root before it divides.
    in_tails = torch.cat([gradient(normalize, each) for each in x.split(1, 1)], 1)
    assert not torch.equal(in_tails, in_vectors)


def check(got, want, exact):
    got, want = torch.tensor(got).bfloat16(), torch.tensor(want).bfloat16()
    assert_same(excuse_rounding(got, want, torch.tensor(exact).double()), want)


def test_each_element_may_follow_eager_or_float64():
    check([0.0, 0.125, 1.0], [0.125, 0.125, 1.0], [0.0, 0.0, 1.0])


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (0.125, 0.0),
        (0.25, 0.125),
        (-0.125, 0.125),
        (0.0625, 0.125),
        (-0.025, 0.02),
        (torch.nan, 0.125),
        (torch.inf, 0.125),
    ],
)
def test_any_other_element_fails(got, want):
    with pytest.raises(AssertionError):
        check([0.0, got], [0.125, want], [0.0, 0.0])
