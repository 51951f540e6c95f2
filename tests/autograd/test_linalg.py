import numpy as np
import pytest
import torch

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from tests.autograd.test_ops import check, draw


def dominant(*shape):
    """Positive definite in either triangle, and not symmetric."""
    return draw(shape)[0] + shape[-1] * np.eye(shape[-1])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((4, 4), (4,)),
        ((4, 4), (4, 3)),
        ((1, 1), (1, 2)),
        ((2, 4, 4), (4,)),
        ((4, 4), (2, 4, 1)),
        ((2, 1, 3, 3), (5, 3, 2)),
        ((0, 0), (0, 2)),
        ((3, 3), (3, 0)),
        ((0, 3, 3), (3, 2)),
    ],
    ids=str,
)
def test_solve(a, b):
    check("xp.linalg.solve(a, b)", dominant(*a), *draw(b))


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 3, 4, 4), (0, 0), (0, 2, 2)], ids=str)
@pytest.mark.parametrize(
    "expression",
    [
        "xp.linalg.inv(a)",
        "a.mT.inverse()",
        "xp.linalg.cholesky(a + a.mT)",
        "xp.linalg.cholesky(a @ a.mT, upper=True)",
    ],
)
def test_inverse_and_cholesky(shape, expression):
    check(expression, dominant(*shape))


def test_cholesky_reads_one_triangle_and_has_a_symmetric_gradient():
    a = dominant(4, 4)
    check("xp.linalg.cholesky(a)", a, orders=1)
    np.testing.assert_allclose(nv.tensor(a).cholesky(True).numpy(), np.linalg.cholesky(a.T).T)


def test_rows_are_pivoted_and_operands_are_left_alone():
    a, b = nv.tensor([[0.0, 2.0], [4.0, 0.0]]).T, nv.tensor([8, 2])
    x = a.solve(b)
    assert (x.tolist(), x.dtype) == ([1, 2], np.float32)
    assert a.inv().tolist() == [[0, 0.5], [0.25, 0]]
    assert (a.tolist(), b.tolist()) == ([[0, 4], [2, 0]], [8, 2])


def test_a_large_float32_system():
    a, b = dominant(300, 300).astype("f"), draw((300, 7))[0].astype("f")
    expected = torch.linalg.solve(torch.tensor(a).double(), torch.tensor(b).double())
    np.testing.assert_allclose(nv.tensor(a).solve(b).numpy(), expected, atol=1e-7)


def test_failures_name_the_matrix():
    stack = nv.tensor([[[2.0, 0], [0, 2]], [[1, 2], [2, 4]]])
    with pytest.raises(ArgumentError, match=r"inv: the matrix at index \(1,\) is singular"):
        stack.inv()
    with pytest.raises(ArgumentError, match="solve: the matrix is singular"):
        stack[1].solve([1, 1])
    with pytest.raises(ArgumentError, match=r"index \(1,\) is not positive definite"):
        stack.cholesky()
    with pytest.raises(ArgumentError, match="not positive definite"):
        nv.tensor([[1.0, 0], [np.nan, 1]]).cholesky()
    assert nv.tensor([[1.0, 0], [np.nan, 1]]).solve([1, 1]).isnan().any()


@pytest.mark.parametrize(
    ("a", "b"), [((2, 3), (2,)), ((2,), (2,)), ((2, 2), (3,)), ((2, 2), ()), ((2, 2, 2), (3, 2, 2))], ids=str
)
def test_bad_shapes(a, b):
    with pytest.raises(ArgumentError, match=r"solve: .*\(\.\.\., N, N\)"):
        nv.tensor(np.ones(a)).solve(np.ones(b))


def test_half_precision_is_refused():
    with pytest.raises(DTypeError, match="got float16"):
        nv.tensor([[1.0]]).half().inv()
