import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nervure._primitives.indirect_gemm import indirect_gemm, sort_pairs
from nervure.errors import ArgumentError
from tests.blas.whole_numbers import HALVES, assert_rounded_once, whole
from tests.dense.elementwise import (
    assert_matches,
    assert_same_bits_at_any_thread_count,
    check_gradients,
    normal,
)


def problem(inputs, rows, matrices, count, depth, columns, dtype=np.float32):
    """Our function and PyTorch's gather, product and scatter for random pairs, then their operands."""
    random = np.random.default_rng(count)
    source, target, matrix = (random.integers(size, size=count) for size in (inputs, rows, matrices))
    pairs = sort_pairs(source, target, matrix, matrices)

    def theirs(a, weight):
        out = a.new_zeros(rows, columns)
        for k in range(matrices):
            out = out.index_add(0, torch.tensor(target[matrix == k]), a[source[matrix == k]] @ weight[k])
        return out

    arrays = normal(inputs, depth, dtype=dtype), normal(matrices, depth, columns, dtype=dtype)
    return lambda a, weight: indirect_gemm(a, weight, pairs, rows), theirs, *arrays


sizes, widths = st.integers(1, 200), st.integers(0, 70)


@given(sizes, sizes, st.integers(1, 5), st.integers(0, 500), widths, widths)
def test_any_remainder_to_the_second_derivative(inputs, rows, matrices, count, depth, columns):
    assert_matches(*problem(inputs, rows, matrices, count, depth, columns), order=2)


def test_many_pairs_with_one_target():
    assert_matches(*problem(9, 1, 2, 301, 5, 7))


def test_many_items_give_the_same_bits_at_any_thread_count():
    ours, theirs, *arrays = problem(3000, 2500, 3, 20_000, 33, 48)
    assert_matches(ours, theirs, *arrays)
    assert_same_bits_at_any_thread_count(ours, *arrays)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "sizes", [(40, 90, 2, 5000, 13, 15), (9, 5, 3, 200, 3, 9), (4, 3, 2, 0, 9, 9)], ids=str
)
def test_half_precision_is_rounded_once(dtype, sizes):
    ours, theirs, *arrays = problem(*sizes)
    assert_rounded_once(ours, theirs, [whole(*array.shape) for array in arrays], dtype, second=True)


def test_derivatives_match_finite_differences():
    ours, _, *arrays = problem(4, 3, 2, 7, 2, 3, np.float64)
    check_gradients(ours, *arrays)


def test_nan_and_infinity_reach_only_their_pairs():
    ours, theirs, a, weight = problem(40, 50, 3, 90, 9, 11)
    a[0, 0], a[-1, -1], weight[1, 2, 3] = np.nan, np.inf, -np.inf
    assert_matches(ours, theirs, a, weight)


GOOD = sort_pairs(np.array([2, 0, 1]), np.array([1, 0, 1]), np.array([0, 0, 1]), 2)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (GOOD._replace(source=np.array([0, 3, 1])), "each source must be one of 3 rows, got 0 to 3"),
        (GOOD._replace(target=np.array([-1, 0, 1])), "each target must be one of 2 rows, got -1 to 1"),
        (GOOD._replace(target=np.array([1, 0, 1])), "must ascend"),
        (GOOD._replace(target=GOOD.target[:2]), "as many sources as targets"),
        (GOOD._replace(ptr=GOOD.ptr.astype(np.int32)), "all int64"),
        (GOOD._replace(ptr=np.array([0, 4, 3])), "one of 2 matrices"),
        (sort_pairs(GOOD.source, GOOD.target, np.array([0, 1, 2]), 2), "one of 2 matrices"),
    ],
)
def test_bad_pairs(pairs, message):
    with pytest.raises(ArgumentError, match=message):
        indirect_gemm(normal(3, 4), normal(2, 4, 5), pairs, 2)


def test_bad_shapes():
    with pytest.raises(ArgumentError, match=r"got \(3, 4\) and \(2, 5, 5\)"):
        indirect_gemm(normal(3, 4), normal(2, 5, 5), GOOD, 2)
