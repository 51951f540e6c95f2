from functools import partial

import numpy as np
import pytest
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from nervure import dense
from nervure.errors import ArgumentError, DTypeError
from tests.dense.elementwise import (
    assert_matches,
    assert_same_bits_at_any_thread_count,
    both_dtypes,
    check_gradients,
    normal,
)


@both_dtypes
@given(
    st.sampled_from([(), (0,), (30,), (4, 5)]),
    st.sampled_from([1, 8, 21]),
    st.sampled_from([None, 0, -2]),
    st.sampled_from([np.int32, np.int64]),
)
def test_matches_pytorch(dtype, shape, width, padding, integer):
    ids = np.asarray(np.random.default_rng(0).integers(6, size=shape, dtype=integer))
    functions = (partial(f, padding_idx=padding) for f in (dense.embedding, F.embedding))
    assert_matches(*functions, ids, normal(6, width, dtype=dtype))


def test_gradcheck():
    check_gradients(dense.embedding, np.array([[0, 2], [2, 3]]), normal(5, 3))


def test_second_derivatives_skip_the_padding():
    functions = (lambda ids, w, f=f: f(ids, w, 2) ** 3 for f in (dense.embedding, F.embedding))
    assert_matches(*functions, np.array([0, 2, 2, 3]), normal(5, 3), order=2)


def test_threads_do_not_change_bits():
    ids = np.random.default_rng(0).integers(101, size=20_000)
    assert_same_bits_at_any_thread_count(dense.embedding, ids, normal(101, 13, dtype=np.float32))


def test_bad_arguments():
    table = normal(5, 3)
    for wrong in (5, -1):
        with pytest.raises(ArgumentError, match=rf"input\[1, 0\] is {wrong}, but weight has 5 rows"):
            dense.embedding(np.array([[0], [wrong]]), table)
    with pytest.raises(DTypeError, match="integer ids, got float64"):
        dense.embedding(np.zeros(2), table)
    with pytest.raises(ArgumentError, match="padding_idx must be from -5 to 4, got 5"):
        dense.embedding(np.arange(2), table, 5)
    with pytest.raises(ArgumentError, match=r"weight must have shape \(rows, width\), got \(3,\)"):
        dense.embedding(np.arange(2), table[0])
    with pytest.raises(DTypeError, match=r"padding_idx must be an integer, got 1\.5"):
        dense.embedding(np.arange(2), table, 1.5)
