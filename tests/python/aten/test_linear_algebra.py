"""Small matrices against eager, singular ones included."""

import brushless
import pytest
import torch
from comparison import assert_same, assert_same_call
from operator_helpers import assert_native, compile_afresh
from torch import linalg


def regular(*batch):
    """Well conditioned, with its largest elements off the diagonal, so that rows must be exchanged."""
    return torch.randn(*batch, 3, 3) * 0.3 + 3 * torch.eye(3).roll(1, 0)


def with_cholesky(a, b):
    factor = linalg.cholesky(a @ a.mT, upper=True)
    return factor, torch.cholesky_solve(b, factor, upper=True), linalg.solve_triangular(factor, b, upper=True)


CASES = {
    "solve": lambda a, b: (linalg.inv(a), linalg.solve(a, b[..., 0]), linalg.solve(a, b.mT, left=False)),
    "determinant": lambda a, b: (linalg.det(a), *linalg.slogdet(a)),
    "factors": lambda a, b: (*linalg.lu(b), linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True)),
    "cholesky": with_cholesky,
}


@pytest.mark.parametrize("name", CASES)
def test_one_trace_takes_any_batch(name):
    compiled = compile_afresh(CASES[name], dynamic=True)
    for batch in 9, 5, 37:
        inputs = regular(batch), regular(batch)[..., :2].contiguous()
        assert_same_call(compiled, CASES[name], lambda inputs=inputs: inputs)
    assert_native(compiled, *inputs)


@pytest.mark.parametrize("operator", [linalg.inv, linalg.inv_ex, linalg.cholesky, linalg.cholesky_ex, linalg.slogdet])
def test_singular_matrices_get_eagers_answer(operator):
    def function(a):
        return operator(a + 0)

    good = torch.eye(3) * 2 + 1
    row = torch.tensor([0.1, 0.7, 0.3])
    bad = [torch.ones(3, 3), torch.arange(1.0, 10).view(3, 3), row.outer(row), good * torch.nan, good * 0]
    bad.append(torch.tensor([[0.1, 0.7, 0], [1, 2, 3], [0.3, 2.1, 0]]))
    compiled = compile_afresh(function)
    compiled(good)
    for matrix in bad:
        assert_same_call(compiled, function, lambda matrix=matrix: [matrix], slack=0)
    assert_native(compiled, good)


def test_a_badly_scaled_matrix_is_not_taken_for_singular():
    compiled, shift = compile_afresh(linalg.inv), torch.tensor([[1, 0, 5e8], [0, 1, -3e8], [0, 0, 1]])
    for matrix in shift, shift, shift.mT.contiguous():
        assert_same(compiled(matrix), linalg.inv(matrix))
    assert_native(compiled, shift)


def test_gradients():
    def function(a, b):
        return sum(each.square().sum() for each in (linalg.inv(a), *with_cholesky(a, b), linalg.solve(a, b)))

    compiled = compile_afresh(function)
    for _ in range(2):
        inputs = regular(2).requires_grad_(), regular(2).requires_grad_()
        assert_same(*(torch.autograd.grad(each(*inputs), inputs) for each in (compiled, function)))
    assert brushless.stats(compiled).native_ops > 0
