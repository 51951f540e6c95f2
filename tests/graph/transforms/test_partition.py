"""METIS parts and their subgraphs, against counts and sets made here."""

import numpy as np
import pytest

from nervure.errors import ArgumentError, DTypeError
from nervure.graph import (
    EID,
    NID,
    _metis,
    graph,
    metis_partition,
    metis_partition_assignment,
    partition_graph_with_halo,
)

pytest.importorskip("pymetis")


def communities():
    """Four groups of 200 nodes. The first has half the edges, and the last all the marked nodes."""
    rng = np.random.default_rng(0)
    group = rng.choice(4, 6000, p=[0.5, 0.2, 0.2, 0.1])
    src, dst = 200 * group + rng.integers(200, size=(2, 6000))
    dst[:100] = rng.integers(800, size=100)
    return graph((src, dst), num_nodes=800), np.arange(800) >= 700


def imbalance(parts, load, k):
    return np.bincount(parts, load, k).max() * k / load.sum()


@pytest.mark.parametrize("options", [{}, {"mode": "recursive"}, {"objtype": "vol"}], ids=str)
def test_every_load_is_balanced_at_once(options):
    g, marked = communities()
    loads = np.ones(800), g.in_degrees(), marked
    plain = metis_partition_assignment(g, 4, **options)
    assert plain.dtype == np.int64
    assert np.count_nonzero(np.not_equal(*plain[np.stack(g.edges())])) <= 150
    assert min(imbalance(plain, load, 4) for load in loads[1:]) > 1.8
    even = metis_partition_assignment(g, 4, marked, True, **options)
    assert max(imbalance(even, load, 4) for load in loads) < 1.1  # METIS aims at 1.03


def test_a_library_that_hides_metis_balances_the_sum(monkeypatch):
    g, _ = communities()
    monkeypatch.setattr(_metis, "_entry", lambda *_: None)
    with pytest.warns(UserWarning, match="one weight"):
        parts = metis_partition_assignment(g, 4, balance_edges=True)
    assert imbalance(parts, g.in_degrees() / 6000 + 1 / 800, 4) < 1.1


@pytest.mark.parametrize("k", [1, 2, 5, 6, 9])
@pytest.mark.parametrize("edges", [[], [(0, 0), (1, 1)], [(0, 1), (0, 1), (2, 0), (3, 0), (4, 0)]], ids=str)
def test_tiny_graphs(edges, k):
    parts = metis_partition_assignment(graph(edges, num_nodes=6), k, np.arange(6) < 1, True)
    assert parts.shape == (6,)
    assert set(parts) <= set(range(k))
    assert metis_partition(graph([]), k) == {}


@pytest.mark.parametrize("reshuffle", [False, True])
@pytest.mark.parametrize("hops", [0, 1, 2, 10**9])
def test_subgraphs_hold_the_halo(hops, reshuffle):
    rng = np.random.default_rng(1)
    (src, dst), parts = rng.integers(60, size=(2, 90)), rng.choice([0, 1, 3], 60)
    graphs, nids, eids = partition_graph_with_halo(graph((src, dst), num_nodes=60), parts, hops, reshuffle)
    assert list(graphs) == [0, 1, 2, 3]
    for part, sub in graphs.items():
        inner = near = parts == part
        for _ in range(min(hops, 60) - 1):
            near = near | np.isin(np.arange(60), src[near[dst]])
        wanted = np.flatnonzero(near[dst] | inner[src] if hops else inner[src] & inner[dst])
        nodes, edges = sub.ndata[NID], sub.edata[EID]
        if reshuffle:
            assert (np.diff(nodes[: inner.sum()]) == 1).all()
            nodes, edges = nids[nodes], eids[edges]
            assert [list(nodes), list(edges)] == [list(sub.ndata["orig_id"]), list(sub.edata["orig_id"])]
        assert sorted(edges) == list(wanted)
        assert sorted(nodes) == sorted({*np.flatnonzero(inner), *src[wanted], *dst[wanted]})
        np.testing.assert_array_equal(nodes[np.stack(sub.edges())], [src[edges], dst[edges]])
        np.testing.assert_array_equal(sub.ndata["inner_node"], np.arange(len(nodes)) < inner.sum())
        np.testing.assert_array_equal(sub.ndata["part_id"], parts[nodes])
        np.testing.assert_array_equal(sub.edata["inner_edge"], inner[dst[edges]])


def test_the_other_functions_take_the_same_parts():
    g, _ = communities()
    parts = metis_partition_assignment(g, 4)
    for part, sub in metis_partition(g, 4).items():
        np.testing.assert_array_equal(sub.ndata[NID], np.flatnonzero(parts == part))
    assert (np.diff(parts[g.reorder_graph("metis", permute_config={"k": 4}).ndata[NID]]) >= 0).all()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda g: metis_partition(g, 0), ArgumentError, "k must be 1 or more"),
        (lambda g: metis_partition(g, 2, -1), ArgumentError, "extra_cached_hops"),
        (lambda g: metis_partition_assignment(g, 2, [0, 1]), ArgumentError, "each of the 800 nodes"),
        (lambda g: metis_partition_assignment(g, 2, ["a"] * 800), DTypeError, "numbers or booleans"),
        (lambda g: metis_partition_assignment(g, 2, g.nodes()), ArgumentError, "800 types"),
        (lambda g: metis_partition_assignment(g, 2, mode="recursive", objtype="vol"), ArgumentError, "k-way"),
        (lambda g: partition_graph_with_halo(g, g.nodes() - 1, 1), ArgumentError, r"node_part\[0\] is -1"),
    ],
)
def test_refusals(call, kind, message):
    with pytest.raises(kind, match=message):
        call(communities()[0])
