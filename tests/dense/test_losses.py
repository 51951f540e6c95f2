from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import nervure as nv
from nervure import dense
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import (
    assert_matches,
    assert_same_bits_at_any_thread_count,
    both_dtypes,
    check_gradients,
    normal,
)

LOGITS = "binary_cross_entropy_with_logits"
every_loss = pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "binary_cross_entropy", LOGITS])
every_reduction = pytest.mark.parametrize("reduction", ["mean", "sum", "none"])


def problem(name, *shape, dtype=np.float64):
    x, target = normal(*shape, dtype=dtype), np.asarray(special.expit(normal(*shape, dtype=dtype, seed=9)))
    return np.asarray(special.expit(x)) if name == "binary_cross_entropy" else x, target


def pair(name, **options):
    return partial(getattr(dense, name), **options), partial(getattr(F, name), **options)


@every_loss
@both_dtypes
@given(st.sampled_from([(), (0,), (1,), (3, 7), (5, 419)]), st.sampled_from(["mean", "sum", "none"]))
def test_matches_pytorch(name, dtype, shape, reduction):
    assert_matches(*pair(name, reduction=reduction), *problem(name, *shape, dtype=dtype))


@every_loss
@every_reduction
def test_gradcheck(name, reduction):
    check_gradients(pair(name, reduction=reduction)[0], *problem(name, 2, 3))


@every_loss
def test_second_derivatives_match_pytorch(name):
    ours, theirs = pair(name)

    def entropy(p, target):  # PyTorch's own second derivative adds 1e-12 to its denominators
        return -(target * p.log() + (1 - target) * (1 - p).log()).mean()

    theirs = entropy if name == "binary_cross_entropy" else theirs
    assert_matches(ours, theirs, *problem(name, 2, 3), order=2, constant=(1,))


@every_loss
@every_reduction
def test_weights_broadcast(name, reduction):
    if name in ("mse_loss", "l1_loss") and torch.__version__ < "2.6":
        pytest.skip("this PyTorch has no weight to compare with")
    ours, theirs = pair(name, reduction=reduction)
    assert_matches(
        lambda x, t, w: ours(x, t, weight=w),
        lambda x, t, w: theirs(x, t, weight=w.expand(4, 3)),
        *problem(name, 4, 3),
        np.array([0.5, 2, 3]),
        constant=(2,),
    )


@every_reduction
def test_pos_weight(reduction):
    ours, theirs = (lambda x, t, w, f=f: f(x, t, pos_weight=w) for f in pair(LOGITS, reduction=reduction))
    arrays = (*problem(LOGITS, 4, 3), np.array([0.5, 2, 3]))
    assert_matches(ours, theirs, *arrays, constant=(2,))
    check_gradients(ours, *arrays)


def test_huge_and_infinite_logits():
    x = nv.tensor([np.inf, -np.inf, np.inf, 1e30, -1e30, 50.0], dtype=np.float32, requires_grad=True)
    loss = dense.binary_cross_entropy_with_logits(x, np.float32([1, 0, 0, 0, 1, 1]), reduction="none")
    loss.sum().backward()
    np.testing.assert_allclose(loss.tolist(), [0, 0, np.inf, 1e30, 1e30, np.exp(-50)], rtol=1e-6)
    np.testing.assert_allclose(x.grad.tolist(), [0, 0, 1, 1, -1, -np.exp(-50)], rtol=1e-6)


def test_probabilities_of_zero_and_one():
    x, target = np.float32([0, 0, 1, 1]), np.float32([0, 1, 0, 1])
    assert_matches(*pair("binary_cross_entropy", reduction="none"), x, target, constant=(1,))


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", LOGITS])
def test_nan_reaches_the_loss(name):
    assert np.isnan(getattr(dense, name)(np.array([0, np.nan]), np.zeros(2)))


def test_threads_do_not_change_bits():
    assert_same_bits_at_any_thread_count(dense.mse_loss, *problem("mse_loss", 200_003, dtype=np.float32))


def test_bad_arguments():
    with pytest.raises(ArgumentError, match=r"one shape, got \(3, 1\) and \(3,\)"):
        dense.mse_loss(normal(3, 1), normal(3))
    with pytest.raises(DTypeError, match="target must be float16, bfloat16, float32 or float64, got int64"):
        dense.l1_loss(normal(3), np.arange(3))
    with pytest.raises(ArgumentError, match=r"input\[1\] is 1.5, but must be between 0 and 1"):
        dense.binary_cross_entropy(np.array([0.5, 1.5]), np.zeros(2))
    with pytest.raises(ArgumentError, match=r"target\[0\] is nan"):
        dense.binary_cross_entropy(np.zeros(2), np.array([np.nan, 0]))
    with pytest.raises(
        ArgumentError, match=r"weight must broadcast to the input's shape \(3,\), got \(3, 1\)"
    ):
        dense.binary_cross_entropy_with_logits(normal(3), normal(3), normal(3, 1))


def test_a_mean_is_finite_where_the_sum_is_not():
    x = np.full(50, 3e38, np.float32)
    assert dense.l1_loss(x, 0 * x) == x[0]


@pytest.mark.parametrize("name", ["mse_loss", "binary_cross_entropy", "cross_entropy", "accuracy"])
def test_missing_labels_are_named(name):
    with pytest.raises(DTypeError, match=f"{name}: target must be an array, got None"):
        getattr(dense, name)(np.zeros((2, 3)), None)
