import numpy as np
import pytest
import torch
from hypothesis import given

import nervure as nv
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import ops
from tests.graph import oracles
from tests.graph.oracles import BLOCK, EMPTY, HUBS, SMALL, assert_agrees, both_engines, slow, values


def pair(edges, norm_by="dst"):
    g, index = edges.graph(), getattr(edges, norm_by)
    return lambda z: ops.edge_softmax(g, z, norm_by=norm_by), lambda z: oracles.softmax(index, z)


@both_engines
@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("edges", [SMALL, BLOCK, HUBS], ids=["small", "block", "hubs"])
def test_values_and_derivatives(edges, norm_by, tensor):
    assert_agrees(*pair(edges, norm_by), [3 * values(len(edges.src), 3)], order=2, tensor=tensor)


@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_gradcheck(norm_by):
    oracles.assert_gradcheck(pair(SMALL, norm_by)[0], [values(8, 3)])


@pytest.mark.parametrize(
    "shape",
    [(), (0,), (1,), (7,), (8, 1), (47,), (602,), *[pytest.param((w,), marks=slow) for w in (2, 4, 16, 33)]],
    ids=str,
)
def test_shapes(shape):
    edges = oracles.with_degrees([5000 if shape != (602,) else 900, 0, 3, 30], 9)
    assert_agrees(*pair(edges), [values(len(edges.src), *shape, dtype=np.float32)])


@given(oracles.any_ends())
def test_any_graph(edges):
    assert_agrees(*pair(edges), [values(len(edges.src), 3)])


@pytest.mark.parametrize("edges", EMPTY.values(), ids=EMPTY)
def test_empty_graphs(edges):
    assert_agrees(*pair(edges), [values(0, 3)], order=2)


@pytest.mark.parametrize(("dtype", "shape"), [(np.float64, (3,)), (np.float32, (7,)), (np.float32, ())])
@pytest.mark.parametrize("offset", [-1e30, -1e4, 1e4, 1e30])
def test_the_maximum_is_subtracted_first(offset, dtype, shape):
    logits = (50 * values(len(HUBS.src), *shape) + offset).astype(dtype)
    assert_agrees(*pair(HUBS), [logits], order=0)


@pytest.mark.parametrize(("dtype", "shape"), [(np.float64, (3,)), (np.float32, (7,)), (np.float32, ())])
def test_infinite_logits_follow_torch(dtype, shape):
    logits, into = values(len(HUBS.src), *shape, dtype=dtype), lambda v: np.flatnonzero(HUBS.dst == v)
    logits[into(0)[:8500]] = logits[into(10)[::2]] = -np.inf  # whole pieces of the hub are masked
    logits[into(2)] = logits[into(3)] = -np.inf
    logits[into(5)[7]], logits[into(11)[4500]] = np.inf, np.nan
    got = ops.edge_softmax(HUBS.graph(), logits)
    oracles.assert_close(got, oracles.softmax(HUBS.dst, torch.tensor(logits).double()))
    assert not got[into(0)[:8500]].any()
    assert set(HUBS.dst[np.isnan(got).reshape(len(got), -1).any(1)]) == {2, 3, 5, 11}


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor, nv.tensor])
@pytest.mark.parametrize("norm_by", ["dst", "src"])
def test_only_the_listed_edges_compete(norm_by, convert):
    g, eids = SMALL.graph(), [7, 1, 4, 3, 5]
    assert_agrees(
        lambda z: ops.edge_softmax(g, z, convert(eids), norm_by),
        lambda z: oracles.softmax(getattr(SMALL, norm_by)[eids], z),
        [values(5, 3)],
    )


def test_strided_logits():
    g, logits = BLOCK.graph(), values(3, 80).T[::-2]
    np.testing.assert_array_equal(ops.edge_softmax(g, logits), ops.edge_softmax(g, logits.copy()))


def test_bad_arguments_are_named():
    g = SMALL.graph()
    with pytest.raises(ArgumentError, match=r"\(6, 3\).* 8 edges"):
        ops.edge_softmax(g, values(6, 3))
    with pytest.raises(ArgumentError, match=r"eids\[1\] is 8"):
        ops.edge_softmax(g, values(2), [0, 8])
    with pytest.raises(ArgumentError, match="'both'"):
        ops.edge_softmax(g, values(8), norm_by="both")
    with pytest.raises(DTypeError, match="int64"):
        ops.edge_softmax(g, np.arange(8))
