"""The equivalents of MagmaDNN's tensor functions that docs/magmadnn.md lists, against their formulas."""

import numpy as np
import pytest

import nervure as nv
from nervure.errors import ArgumentError
from tests.autograd.test_ops import check, draw


@pytest.mark.parametrize(
    "expression",
    [
        "a[0].dot(b[1])",
        "c.addmm(a.T, b)",
        "c.addmm(a.T, b, beta=0.5, alpha=-2)",
        "c[0].addmm(a.T, b, beta=0) + c",
        "sum([a, b, a, a]) * c[0]",
        "3 * a * b / c[0] ** 3",
        "(a + 1e-8).log().view(-1)[2:9] + b.flatten()[7] * c[0, 0]",
    ],
)
def test_arithmetic_and_its_derivatives(expression):
    check(expression, *draw((3, 4), (3, 4), (4, 4)))


def test_a_beta_of_zero_drops_nan():
    assert nv.tensor([[np.nan]]).addmm([[2.0]], [[3.0]], beta=0).tolist() == [[6]]


def test_dot_takes_vectors_only():
    with pytest.raises(ArgumentError, match=r"got \(2,\) and \(1,\)"):
        nv.tensor([1.0, 2.0]).dot([1.0])


def test_flat_access_partial_copies_and_size():
    x, y = nv.tensor(np.zeros((2, 3), "f")), nv.tensor(np.arange(12.0).reshape(3, 4))
    x.copy_(y[:2, :3])
    x.view(-1)[4] = -1
    x.view(-1)[:2] = y.view(-1)[10:]
    assert x.tolist() == [[10, 11, 2], [4, -1, 6]]
    assert (x.nbytes, x.element_size(), y.nbytes) == (24, 4, 96)


def test_losses_from_probabilities():
    p, t = np.array([[0.7, 0.3, 0.0], [0.1, 0.1, 0.8]]), np.eye(3)[[1, 2]]
    entropy = nv.dense.nll_loss((nv.tensor(p) + 1e-8).log(), t)
    squared = nv.dense.mse_loss(nv.tensor(p), t, reduction="sum") / len(p)
    assert entropy.item() == pytest.approx(-(np.log(0.3) + np.log(0.8)) / 2)
    assert squared.item() == pytest.approx((0.98 + 0.06) / 2)


def test_the_expression_names_a_shared_value_once():
    w = nv.tensor([[1.0], [2.0]], requires_grad=True)
    h = np.ones((2, 2), "f") @ w
    assert (h * h.unbind()[1]).expression().splitlines() == [
        "v0 = leaf[2, 1]",
        "v1 = matmul(_, v0)",
        "v2 = unstack(v1)",
        "v3 = multiply(v1, v2[1])",
    ]
    with pytest.raises(ArgumentError, match="does not require grad"):
        w.detach().expression()


@pytest.mark.parametrize(
    ("shape", "axes"), [((30011, 37), 0), ((7, 601, 5, 53), (1, 0)), ((3, 400000), 0)], ids=str
)
@pytest.mark.parametrize("keepdim", [False, True])
def test_large_sums_over_leading_axes(shape, axes, keepdim):
    x = np.random.default_rng(0).integers(-9, 10, shape)
    got = nv.tensor(x, dtype="f").sum(axes, keepdim).numpy()
    np.testing.assert_array_equal(got, x.sum(axes, keepdims=keepdim).astype("f"), strict=True)
