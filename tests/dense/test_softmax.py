from functools import partial

import numpy as np
import pytest
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nervure import dense
from nervure.errors import ArgumentError
from tests.dense.elementwise import (
    assert_matches,
    assert_same_bits_at_any_thread_count,
    check_gradients,
    float64_when_slow,
    normal,
)

both_forms = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


def pair(name, dim):
    return partial(getattr(dense, name), dim=dim), partial(getattr(F, name), dim=dim)


@both_forms
@float64_when_slow
@given(st.lists(st.sampled_from([0, 1, 2, 3, 8, 17, 70]), max_size=3), st.integers(0, 5), st.integers(1, 2))
def test_matches_pytorch_along_any_axis(name, dtype, shape, dim, order):
    dim = dim % (2 * max(len(shape), 1)) - max(len(shape), 1)
    assert_matches(*pair(name, dim), np.asarray(3 * normal(*shape[::-1], dtype=dtype).T), order=order)


@both_forms
@pytest.mark.parametrize("shape", [(2, 5, 128), (37, 20), (3, 200)], ids=["wide strips", "short", "long"])
def test_each_way_through_the_lines(name, shape):
    assert_matches(*pair(name, 1), 3 * normal(*shape, dtype=np.float32))


@both_forms
@pytest.mark.parametrize("dim", [0, 1])
def test_gradcheck(name, dim):
    check_gradients(pair(name, dim)[0], normal(3, 5))


@both_forms
@pytest.mark.parametrize("dim", [0, 1])
def test_huge_and_infinite_inputs(name, dim):
    inf = np.inf
    rows = [[1e30, 1e30, 0], [-1e30, -1e30, -inf], [0, -200, -inf], [-inf] * 3, [inf, 0, 1], [0, np.nan, 1]]
    x = np.array(rows, np.float32)
    for line in x:  # one at a time, so that each is held to its own scale
        lines = np.stack([line, line])
        assert_matches(*pair(name, dim), lines if dim else lines.T)


def test_a_long_row_sums_to_one():
    assert abs(dense.softmax(normal(1_000_000, dtype=np.float32)).sum(dtype=np.float64) - 1) < 1e-5


@pytest.mark.parametrize("order", [1, 2])
def test_scaled_form(order):
    assert_matches(
        partial(dense.softmax, scale=62000), lambda x: 62000 * x.softmax(1), normal(4, 9), order=order
    )


@pytest.mark.parametrize("dim", [0, 1])
def test_threads_do_not_change_bits(dim):
    assert_same_bits_at_any_thread_count(partial(dense.softmax, dim=dim), normal(301, 403, dtype=np.float32))


def test_bad_arguments():
    with pytest.raises(ArgumentError, match=r"dim must be from -2 to 1 for shape \(2, 3\), got 2"):
        dense.softmax(normal(2, 3), 2)
    with pytest.raises(ArgumentError, match="give dim"):
        dense.log_softmax(normal(2, 3, 4))
    with pytest.raises(ArgumentError, match="scale must be positive"):
        dense.softmax(normal(3), scale=0)
