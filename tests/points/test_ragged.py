from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nervure import points as ops
from nervure.errors import ArgumentError, DTypeError

lists = st.lists(st.lists(st.integers(0, 6), max_size=5), max_size=6)


def flatten(rows):
    return np.array([x for row in rows for x in row], np.int32), np.cumsum([0, *map(len, rows)])


@given(lists)
def test_inverting_swaps_rows_and_entries_and_carries_attributes(rows):
    index, splits = flatten(rows)
    labels = np.stack([np.repeat(np.arange(len(rows)), np.diff(splits)), index], axis=1).astype(np.float64)

    new_index, new_splits, new_labels = ops.invert_neighbors_list(7, index, splits, labels)

    expected = [[i for i, row in enumerate(rows) for x in row if x == j] for j in range(7)]
    assert [new_index[a:b].tolist() for a, b in pairwise(new_splits)] == expected
    assert new_labels.tolist() == [[i, j] for j, row in enumerate(expected) for i in row]
    assert ops.invert_neighbors_list(7, index, splits).neighbors_attributes.shape == (0,)


@given(lists, st.sampled_from([np.int32, np.int64, np.float32, np.float64]))
def test_rows_sum_along_the_first_axis_and_an_empty_one_gives_zero(rows, dtype):
    values, splits = flatten(rows)
    sums = ops.reduce_subarrays_sum(np.outer(values, [1, -2]).astype(dtype), splits)

    assert (sums.dtype, sums.shape) == (dtype, (len(rows), 2))
    assert sums.tolist() == [[sum(row), -2 * sum(row)] for row in rows]


@given(lists, st.integers(0, 7))
def test_dense_rows_are_cut_or_padded_and_a_number_fills_vector_items(rows, columns):
    values, splits = flatten(rows)
    dense = ops.ragged_to_dense(
        torch.from_numpy(np.outer(values, [1, 1.0])), splits, columns, torch.tensor(-1.0)
    )

    assert dense.shape == (len(rows), columns, 2)
    assert dense.tolist() == [[[x, x] for x in (row + [-1] * columns)[:columns]] for row in rows]


def test_a_ragged_tensor_has_items_and_arithmetic():
    values = torch.arange(4.0, requires_grad=True)
    ragged = ops.RaggedTensor.from_row_splits(values, [0, 1, 1, 4])
    total = ragged * 2 + ragged

    assert [item.tolist() for item in total] == [[0], [], [3, 6, 9]]
    assert (ragged.shape, ragged[-1].tolist()) == ([3, None], [1, 2, 3])
    assert torch.autograd.grad(total.values.sum(), values)[0].tolist() == [3] * 4
    with pytest.raises(ArgumentError, match="same row_splits"):
        ragged + ops.RaggedTensor.from_row_splits(values, [0, 4])


INDEX, SPLITS = flatten([[0, 5], [1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ops.invert_neighbors_list(5, INDEX, SPLITS),
            r"inp_neighbors_index\[1\] is 5, but there are 5",
        ),
        (lambda: ops.invert_neighbors_list(6, -INDEX, SPLITS), "is -5"),
        (lambda: ops.invert_neighbors_list(6, INDEX, SPLITS, np.ones(2)), "0 or 3 rows"),
        (lambda: ops.invert_neighbors_list(2**40, INDEX, SPLITS), "the limit is"),
        (lambda: ops.reduce_subarrays_sum(INDEX, SPLITS + 1), "from 0 to 3"),
        (lambda: ops.ragged_to_dense(INDEX, SPLITS[:-1], 2, 0), "from 0 to 3"),
        (lambda: ops.ragged_to_dense(INDEX, SPLITS, 2, np.ones(2)), "default_value"),
        (lambda: ops.ragged_to_dense(INDEX, SPLITS, 2, np.nan), "is nan, which values of int32 cannot hold"),
        (lambda: ops.ragged_to_dense(INDEX.astype(np.uint8), SPLITS, 2, -1), "is -1, which values of uint8"),
        (lambda: ops.RaggedTensor.from_row_splits(INDEX, [0, 9]), "got 0 to 9"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16"])
def test_values_too_narrow_for_their_sums_are_refused(dtype):
    with pytest.raises(DTypeError, match=f"int32 or int64, got {dtype}"):
        ops.reduce_subarrays_sum(np.ones(3000, dtype), [0, 3000])
