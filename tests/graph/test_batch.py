"""Batching and readout."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import graph as G
from nervure.errors import ArgumentError, DTypeError
from tests.graph import oracles
from tests.graph.oracles import any_ends, assert_agrees, both_engines, listed, values

SIZES = [3, 0, 1, 5]
MEMBER = np.repeat(np.arange(4), SIZES)


def rings(x=None):
    g = G.batch([G.graph((np.arange(n), np.roll(np.arange(n), 1)), num_nodes=n) for n in SIZES])
    g.ndata["x"] = g.edata["x"] = values(9, 2) if x is None else x
    return g


@given(st.lists(any_ends(square=True), min_size=1, max_size=5))
def test_unbatch_gives_back_what_was_batched(parts):
    graphs = [G.graph((ends.src, ends.dst), num_nodes=ends.num_src) for ends in parts]
    for i, g in enumerate(graphs):
        g.ndata["x"], g.edata["w"] = values(g.num_nodes(), 3, seed=i), torch.arange(g.num_edges())
    whole = G.batch(graphs)
    starts = np.cumsum([0] + [ends.num_src for ends in parts])
    assert listed(whole.edges()[1]) == [v + starts[i] for i, ends in enumerate(parts) for v in ends.dst]
    for i, (g, back) in enumerate(zip(graphs, G.unbatch(whole), strict=True)):
        for other in (back, G.slice_batch(whole, i)):
            assert (listed(other.edges()), other.batch_size) == (listed(g.edges()), 1)
            assert listed(other.ndata["x"]) == listed(g.ndata["x"])
            assert listed(other.edata["w"]) == listed(g.edata["w"])


@pytest.mark.parametrize(
    ("change", "nodes", "edges"),
    [
        (lambda g: pickle.loads(pickle.dumps(g)).int().clone(), SIZES, SIZES),
        (lambda g: G.batch([g, G.graph([(0, 1)])], ndata=None, edata=None), [*SIZES, 2], [*SIZES, 1]),
        (lambda g: G.remove_nodes(g, [0, 3]), [2, 0, 0, 5], [1, 0, 0, 5]),
        (G.remove_self_loop, SIZES, [3, 0, 0, 5]),
        (G.add_self_loop, [9], [18]),
        (G.reverse, [9], [9]),
    ],
)
def test_which_changes_keep_the_members(change, nodes, edges):
    g = change(rings())
    assert (listed(g.batch_num_nodes()), listed(g.batch_num_edges())) == (nodes, edges)


def test_neighbour_graphs_of_several_clouds_are_a_batch():
    g = G.segmented_knn_graph(values(9, 3), 2, [4, 5], exclude_self=True)
    assert [(member.num_nodes(), member.num_edges()) for member in G.unbatch(g)] == [(4, 8), (5, 10)]


def featured(**features):
    g = G.graph([(0, 1)])
    g.ndata.update(features)
    return g


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (featured(y=np.ones(2)), ArgumentError, r"graphs\[1\] have the features \['y'\]"),
        (featured(x=np.ones((2, 3))), ArgumentError, r"'x'.*\(2,\).*\(2, 3\)"),
        (featured(x=np.ones(2, np.float32)), ArgumentError, "float64.*float32"),
        (featured(x=np.ones(2)).int(), DTypeError, "int32"),
        (G.heterograph({("a", "p", "b"): []}), ArgumentError, "same types"),
        ("text", DTypeError, r"graphs\[1\] must be a Graph"),
    ],
)
def test_members_must_agree(other, error, message):
    with pytest.raises(error, match=message):
        G.batch([featured(x=np.ones(2)), other])


def test_counts_set_by_hand_are_checked_where_they_are_used():
    g = rings()
    G.sum_nodes(g, "x")
    g.set_batch_num_nodes([4, 5])
    np.testing.assert_allclose(G.sum_nodes(g, "x"), np.add.reduceat(values(9, 2), [0, 4]))
    with pytest.raises(ArgumentError, match="batch_num_edges has 4 counts"):
        G.unbatch(g)
    with pytest.raises(ArgumentError, match="member 0 ends outside"):
        G.unbatch(g, edge_split=[6, 3])
    g.set_batch_num_nodes([4, 6])
    with pytest.raises(ArgumentError, match="sum to 10"):
        G.sum_nodes(g, "x")
    with pytest.raises(ArgumentError, match="is -1"):
        g.set_batch_num_nodes([10, -1])


@both_engines
@pytest.mark.parametrize("op", oracles.REDUCERS)
@pytest.mark.parametrize("readout", [G.readout_nodes, G.readout_edges])
def test_a_readout_reduces_each_members_weighted_rows(readout, op, tensor):
    def ours(x, w):
        g = rings(x)
        g.ndata["w"] = g.edata["w"] = w
        return readout(g, "x", "w", op=op)

    def oracle(x, w):
        return oracles.reduced(MEMBER, 4, x * w, op)

    assert_agrees(ours, oracle, [values(9, 2), values(9, 1, seed=1)], order=2, tensor=tensor)


@both_engines
def test_softmax_and_broadcast(tensor):
    def ours(x, y):
        return G.softmax_nodes(rings(x), "x") * G.broadcast_edges(rings(), y)

    def oracle(x, y):
        return oracles.softmax(MEMBER, x) * y[MEMBER]

    assert_agrees(ours, oracle, [values(9, 2), values(4, 2)], order=2, tensor=tensor)
    assert listed(G.broadcast_nodes(rings(), np.arange(4))) == listed(MEMBER)
    assert G.broadcast_nodes(featured(), np.ones(3)).shape == (2, 3)


@pytest.mark.parametrize("descending", [True, False])
@pytest.mark.parametrize("sortby", [None, -1])
@pytest.mark.parametrize("wrap", [np.asarray, nv.tensor, torch.tensor])
def test_topk_sorts_each_member_and_pads_with_zeros(wrap, sortby, descending):
    x = values(9, 2)
    top, places = map(
        oracles.to_numpy, G.topk_nodes(rings(wrap(x)), "x", 4, descending=descending, sortby=sortby)
    )
    for i, size in enumerate(SIZES):
        rows = x[i == MEMBER]
        order = np.argsort(-rows if descending else rows, 0)[:4]
        order = order if sortby is None else order[:, -1]
        assert listed(places[i, :size]) == listed(order)
        assert listed(top[i, :size]) == listed(
            np.take_along_axis(rows, order, 0) if sortby is None else rows[order]
        )
        assert not top[i, size:].any()


def test_merged_graphs_share_their_nodes():
    first, second = G.graph(([0, 1], [1, 2])), featured(x=np.array([7.0, 8.0]))
    first.ndata["x"] = np.ones(3)
    merged = G.merge([first, second])
    assert (listed(merged.edges()), listed(merged.ndata["x"])) == ([[0, 1, 0], [1, 2, 1]], [7, 8, 1])
