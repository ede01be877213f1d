"""Bessel functions, zeta and the orthogonal polynomials against exact values."""

from functools import partial

import mpmath
import pytest
import torch
from comparison import assert_same_call
from operator_helpers import AWKWARD, assert_native, compile_afresh
from torch import special

# The exact function, and whether its error is absolute, since it oscillates.
FUNCTIONS = {
    "j1": (special.bessel_j1, partial(mpmath.besselj, 1), True),
    "y0": (special.bessel_y0, partial(mpmath.bessely, 0), True),
    "k1": (special.scaled_modified_bessel_k1, lambda x: mpmath.besselk(1, x) * mpmath.exp(x), False),
    "airy": (lambda x: special.airy_ai(9 - x), lambda x: mpmath.airyai(9 - x), True),
    "zeta": (lambda x: special.zeta(x + 1, 1.5), lambda x: mpmath.zeta(x + 1, 1.5), False),
    "polygamma": (lambda x: (4 - x).polygamma(3), lambda x: mpmath.polygamma(3, 4 - x), False),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_is_within_what_is_documented(name):
    function, exact, is_absolute = FUNCTIONS[name]
    x = torch.cat([torch.arange(1, 24, 2) / 32, torch.arange(1.25, 20, 0.5)])
    compiled = compile_afresh(function)
    compiled(x)
    want = torch.tensor([float(exact(each)) for each in x.tolist()], dtype=torch.float64)
    torch.testing.assert_close(compiled(x).double(), want, rtol=2e-7, atol=2e-8 * is_absolute)
    assert_native(compiled, x)
    assert_same_call(compiled, function, lambda: [torch.tensor(AWKWARD * 5)[: len(x)]])


@pytest.mark.parametrize("name", ["shifted_chebyshev_polynomial_v", "hermite_polynomial_h", "laguerre_polynomial_l"])
def test_polynomials_of_any_degree(name):
    def function(x, n):
        return getattr(special, name)(x, n), getattr(special, name)(x, 3)

    compiled, x = compile_afresh(function), torch.rand(7, 1)
    for degrees in [0, 1, -1], [2, 9, 10], [19, -3, 1], [200, 2, 3]:
        assert_same_call(compiled, function, lambda degrees=degrees: (x, torch.tensor(degrees)))
    assert_native(compiled, x, torch.tensor([1, 2, 12]))
