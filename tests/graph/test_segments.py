import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nervure.errors import ArgumentError, DTypeError
from nervure.graph import ops
from tests.graph import oracles
from tests.graph.oracles import REDUCERS, assert_agrees, assert_gradcheck, both_engines, values

lengths = pytest.mark.parametrize("seglen", [[], [0, 0], [1], [3, 0, 9000, 257, 0]], ids=str)


def owners(seglen):
    return np.repeat(np.arange(len(seglen)), np.array(seglen, int))


def reduce_pair(seglen, reducer):
    return (
        lambda x: ops.segment_reduce(seglen, x, reducer),
        lambda x: oracles.reduced(owners(seglen), len(seglen), x, reducer),
    )


def typed_product(types):
    return lambda a, b: torch.einsum("ni,nio->no", a, b[torch.from_numpy(types)])


@both_engines
@lengths
@pytest.mark.parametrize("reducer", REDUCERS)
def test_segment_reduce(reducer, seglen, tensor):
    assert_agrees(*reduce_pair(seglen, reducer), [values(sum(seglen), 3)], order=2, tensor=tensor)


@both_engines
@lengths
def test_segment_softmax(seglen, tensor):
    pair = lambda x: ops.segment_softmax(seglen, x), lambda x: oracles.softmax(owners(seglen), x)
    assert_agrees(*pair, [values(sum(seglen), 3)], order=2, tensor=tensor)


@both_engines
@lengths
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_segment_mm_and_gather_mm(dtype, seglen, tensor):
    arrays = [values(sum(seglen), 5, dtype=dtype), values(len(seglen), 5, 7, dtype=dtype)]
    types = owners(seglen)
    assert_agrees(
        lambda a, b: ops.segment_mm(a, b, seglen), typed_product(types), arrays, order=2, tensor=tensor
    )
    types = np.random.default_rng(0).permutation(types)
    assert_agrees(
        lambda a, b: ops.gather_mm(a, b, idx_b=types), typed_product(types), arrays, order=2, tensor=tensor
    )


@pytest.mark.parametrize(("depth", "width"), [(0, 3), (3, 0), (1, 1), (1, 47), (602, 1), (47, 602)])
def test_product_widths(depth, width):
    types = np.array([2, 0, 2, 2, 0, 3])
    arrays = [values(6, depth, dtype=np.float32), values(4, depth, width, dtype=np.float32)]
    assert_agrees(lambda a, b: ops.gather_mm(a, b, idx_b=types), typed_product(types), arrays)


@given(st.lists(st.integers(0, 6), max_size=8), st.sampled_from(REDUCERS))
def test_any_lengths(seglen, reducer):
    assert_agrees(*reduce_pair(seglen, reducer), [values(sum(seglen), 3)])


def test_gradcheck():
    seglen, x, b = torch.tensor([2, 0, 3]), values(5, 3), values(3, 3, 2)
    for reducer in REDUCERS:
        assert_gradcheck(lambda x, reducer=reducer: ops.segment_reduce(seglen, x, reducer), [x])
    assert_gradcheck(lambda x: ops.segment_softmax(seglen, x), [x])
    assert_gradcheck(lambda a, b: ops.segment_mm(a, b, seglen), [x, b])
    assert_gradcheck(lambda a, b: ops.gather_mm(a, b, idx_b=torch.tensor([2, 0, 2, 0, 0])), [x, b])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.uint64])
def test_lengths_and_ids_of_any_integer_type(dtype):
    a, b, seglen = values(3, 400).T, values(2, 4, 3).swapaxes(1, 2), np.array([200, 9, 200], dtype)[::2]
    expected = np.concatenate([a[:200] @ b[0], a[200:] @ b[1]])
    oracles.assert_close(ops.segment_mm(a, b, seglen), expected)
    oracles.assert_close(ops.gather_mm(a, b, idx_b=owners([200, 200]).astype(dtype)), expected)


def test_nan_stays_in_its_row():
    a = values(4, 3)
    a[1, 2] = np.nan
    out = ops.gather_mm(a, values(2, 3, 3), idx_b=[1, 0, 1, 0])
    assert np.isnan(out).any(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("seglen", "error", "message"),
    [
        ([0, 2, 5], ArgumentError, "sums to 7, but there are 5 rows"),
        ([2, 2, 0], ArgumentError, "sums to 4"),
        ([3, -1, 3], ArgumentError, r"\[1\] is -1"),
        ([2**63 - 1, 2**63 - 1, 7], ArgumentError, r"\[0\] is 9223372036854775807"),
        ([2.0, 3.0, 0.0], DTypeError, "float64"),
    ],
)
def test_bad_lengths_are_named(seglen, error, message):
    for function in (ops.segment_reduce, ops.segment_softmax):
        with pytest.raises(error, match=message):
            function(seglen, values(5, 3))
    with pytest.raises(error, match=message):
        ops.segment_mm(values(5, 3), values(3, 3, 2), seglen)


def test_bad_products_are_named():
    a, b = values(2, 3), values(4, 3, 2)
    for ids in ([0, 4], [0, -1]):
        with pytest.raises(ArgumentError, match=rf"idx_b\[1\] is {ids[1]}, but there are 4 matrices"):
            ops.gather_mm(a, b, idx_b=ids)
    with pytest.raises(ArgumentError, match=r"shape \(2,\), got \(3,\)"):
        ops.gather_mm(a, b, idx_b=[0, 1, 2])
    with pytest.raises(ArgumentError, match=r"\(2, 3\) and \(4, 2, 3\)"):
        ops.segment_mm(a, b.swapaxes(1, 2), [2, 0, 0, 0])
    with pytest.raises(ArgumentError, match=r"shape \(4,\), got \(1,\)"):
        ops.segment_mm(a, b, [2])
    with pytest.raises(DTypeError, match="one dtype"):
        ops.segment_mm(a, b.astype(np.float32), [2, 0, 0, 0])
