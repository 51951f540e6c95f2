import numpy as np
import pytest
import torch

import nervure as nv
from nervure import dense
from nervure.errors import ArgumentError
from tests.dense.elementwise import (
    assert_same_bits_at_any_thread_count,
    both_dtypes,
    both_engines,
    check_gradients,
    normal,
    to_numpy,
)


def mask(size, p=0.5, dtype=np.float32, seed=0):
    nv.manual_seed(seed)
    return dense.dropout(np.ones(size, dtype), p) != 0


@both_dtypes
@pytest.mark.parametrize("p", [1e-4, 0.3, 0.9])
def test_rate_and_scale(p, dtype):
    x = normal(1_000_003, dtype=dtype)
    y = dense.dropout(x, p)
    kept = y != 0
    assert abs(1 - kept.mean() - p) < 5 * np.sqrt(p * (1 - p) / x.size)
    np.testing.assert_array_equal(y[kept], x[kept] * dtype(1 / (1 - p)))


def test_elements_and_calls_are_independent():
    signs, other = (2.0 * mask(2**18, seed=seed) - 1 for seed in (0, 1))
    correlations = [signs @ np.roll(signs, lag) for lag in range(1, 130)] + [signs @ other]
    assert np.abs(correlations).max() < 5 * np.sqrt(signs.size)
    x = np.ones(100, np.float32)
    assert not np.array_equal(dense.dropout(x), dense.dropout(x))


@pytest.mark.parametrize("size", [0, 1, 31, 33, 64, 127])
def test_the_mask_depends_on_the_place_alone(size):
    # The last elements are drawn one at a time, and float64 has half the lanes: neither may show.
    np.testing.assert_array_equal(mask(size), mask(256, dtype=np.float64)[:size])


def test_threads_do_not_change_bits():
    assert_same_bits_at_any_thread_count(dense.dropout, normal(200_003, dtype=np.float32))


@both_engines
@pytest.mark.parametrize("inplace", [False, True])
def test_the_gradient_has_the_same_mask(tensor, inplace):
    x = tensor(np.ones((9, 21), np.float32), requires_grad=True)
    hidden = x * 1
    y = dense.dropout(hidden, 0.4, inplace=inplace)
    y.sum().backward()
    assert (y is hidden) == inplace
    assert 0 < np.count_nonzero(to_numpy(y)) < 9 * 21
    np.testing.assert_array_equal(to_numpy(x.grad), to_numpy(y))


def test_gradcheck_under_pytorchs_seed():
    def seeded(x):
        torch.manual_seed(3)
        return dense.dropout(x, 0.3)

    check_gradients(seeded, normal(4, 5))


def test_the_ends():
    x = normal(70)
    assert dense.dropout(x, 0) is x
    assert dense.dropout(x, training=False) is x
    assert not dense.dropout(x, 1).any()
    assert np.isnan(dense.dropout(x * np.nan)).all()


@pytest.mark.parametrize("p", [-0.1, 1.5, np.nan])
def test_bad_probability(p):
    with pytest.raises(ArgumentError, match=f"p must be between 0 and 1, got {p}"):
        dense.dropout(normal(3), p, training=False)


@pytest.mark.parametrize(
    ("function", "name"),
    [(nv.dense.dropout, "p"), (nv.dense.elu, "alpha"), (nv.dense.leaky_relu, "negative_slope")],
)
def test_a_setting_that_is_no_number_is_named(function, name):
    with pytest.raises(nv.errors.DTypeError, match=f"{name} must be a number.*'half'"):
        function(np.ones(3, np.float32), "half")
