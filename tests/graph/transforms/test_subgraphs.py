import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import graph
from nervure.errors import ArgumentError, DTypeError
from nervure.graph import EID, NID
from tests.graph import oracles
from tests.graph.oracles import both_engines, listed
from tests.graph.transforms.examples import numbered, pairs, shop


@st.composite
def graphs_and_nodes(draw):
    ends, spread = draw(oracles.any_ends(square=True)), draw(st.sampled_from([1, 4096]))
    nodes = draw(st.lists(st.integers(0, ends.num_src - 1), unique=True))
    return numbered(ends, spread), [node * spread for node in nodes]


def assert_holds(sub, g, eids):
    """`sub` has exactly these edges of `g`, in order, between the same nodes."""
    old = listed(sub.ndata["n"])
    assert listed(sub.edata[EID]) == listed(sub.edata["e"]) == eids
    assert [(old[u], old[v]) for u, v in pairs(sub)] == [pairs(g)[e] for e in eids]
    assert listed(sub.ndata[NID]) == old if NID in sub.ndata else sub.num_nodes() == g.num_nodes()


@given(graphs_and_nodes(), st.booleans())
def test_a_node_subgraph_has_the_edges_among_its_nodes(case, relabel):
    g, nodes = case
    sub = g.subgraph(nodes, relabel_nodes=relabel)
    assert_holds(sub, g, [e for x in nodes for e, (u, v) in enumerate(pairs(g)) if u == x and v in nodes])
    assert listed(sub.ndata.get(NID, nodes)) == nodes


@given(graphs_and_nodes(), st.booleans(), st.sampled_from([0, 1]))
def test_incident_subgraphs_list_edges_node_by_node(case, relabel, end):
    g, nodes = case
    sub = (g.in_subgraph if end else g.out_subgraph)(nodes, relabel_nodes=relabel)
    eids = [e for node in nodes for e, pair in enumerate(pairs(g)) if pair[end] == node]
    assert_holds(sub, g, eids)
    assert_holds(same := g.edge_subgraph(eids, relabel_nodes=relabel), g, eids)
    if relabel:
        appearing = [pairs(g)[e][side] for side in (0, 1) for e in eids]
        assert listed(sub.ndata[NID]) == listed(same.ndata[NID]) == list(dict.fromkeys(appearing))


@given(graphs_and_nodes(), st.sampled_from([0, 1, 2, 10**12]), st.sampled_from([0, 1]))
def test_khop_subgraphs_hold_what_is_in_reach(case, k, end):
    g, nodes = case
    reached = set(nodes)
    for _ in range(min(k, 9)):
        reached |= {pair[1 - end] for pair in pairs(g) if pair[end] in reached}
    sub, seeds = (g.khop_in_subgraph if end else g.khop_out_subgraph)(nodes, k)
    assert listed(sub.ndata[NID]) == sorted(reached)
    assert listed(sub.ndata[NID][seeds]) == nodes
    assert sub.num_edges() == sum(set(pair) <= reached for pair in pairs(g))


@given(graphs_and_nodes(), st.booleans())
def test_a_block_begins_with_its_destinations(case, include):
    g, nodes = case
    frontier = g.in_subgraph(nodes)
    block = graph.to_block(frontier, nodes, include)
    sources = list(dict.fromkeys((nodes if include else []) + [u for u, _ in pairs(frontier)]))
    assert listed([block.srcdata[NID], block.srcdata["n"], block.dstdata["n"]]) == [sources, sources, nodes]
    assert [(sources[u], nodes[v]) for u, v in pairs(block)] == pairs(frontier)
    assert listed(block.edata[EID]) == list(range(frontier.num_edges()))
    assert pairs(graph.to_block(frontier, nodes, include, sources)) == pairs(block)


@given(graphs_and_nodes())
def test_compacted_graphs_share_one_numbering(case):
    g, nodes = case
    parts = [g.in_subgraph(nodes[:1]), g.out_subgraph(nodes[1:2])]
    results = graph.compact_graphs(parts, nodes[2:])
    used = {*nodes[2:], *(node for part in parts for pair in pairs(part) for node in pair)}
    for part, result in zip(parts, results, strict=True):
        assert_holds(result, g, listed(part.edata[EID]))
        assert listed(result.ndata[NID]) == listed(results[0].ndata[NID])
        assert sorted(listed(result.ndata[NID])) == sorted(used)


def test_large_subgraphs_agree_with_a_mask_on_any_thread_count():
    ends = oracles.random_ends(5000, 5000, 300_000)
    mask = np.random.default_rng(0).random(5000) < 0.5
    eids = np.flatnonzero(mask[ends.src] & mask[ends.dst])
    for threads in (1, 3):
        nv.set_num_threads(threads)
        sub = numbered(ends).subgraph(mask)
        assert np.array_equal(sub.edata[EID], eids[np.argsort(ends.src[eids], kind="stable")])
        assert np.array_equal(sub.ndata[NID][sub.edges()[1]], ends.dst[sub.edata[EID]])


def test_a_small_part_allocates_nothing_of_the_graphs_size():
    g = numbered(oracles.random_ends(10**6, 10**6, 10**6))

    def extract():
        g.subgraph([5, 7, 9]), g.khop_in_subgraph([5], 3), graph.to_block(g.in_subgraph([5, 7]), [5, 7])
        return graph.compact_graphs(g.edge_subgraph([3, 4], relabel_nodes=False)).ndata["n"]

    extract()
    nv.empty_cache()
    tracemalloc.start()
    extract()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def test_a_repeated_node_gets_a_row_of_its_own_and_no_in_edges():
    sub = numbered().subgraph([2, 1, 2])
    assert (listed(sub.ndata["n"]), listed(sub.in_degrees())) == ([2, 1, 2], [4, 0, 0])


@both_engines
def test_gradients_reach_the_parents_features(tensor):
    g, x = numbered(), tensor(np.ones(6), requires_grad=True)
    g.ndata["x"] = x
    graph.to_block(g.subgraph([4, 0, 2])).srcdata["x"].sum().backward()
    assert listed(x.grad) == [1, 0, 1, 0, 1, 0]


def test_several_types_are_chosen_by_dict():
    g = shop()
    sub = g.subgraph({"user": [2, 0], "item": np.array([False, True])})
    assert [pairs(sub, etype) for etype in ("buys", "knows", "shown")] == [
        [(0, 0), (1, 0), (1, 0)],
        [(0, 0)],
        [],
    ]
    sub, seeds = g.khop_in_subgraph({"user": 3}, 2)
    assert listed([sub.ndata["x"]["user"], sub.ndata["x"]["item"], seeds["user"]]) == [
        [10, 12, 13],
        [21],
        [2],
    ]
    block = graph.to_block(g, {"item": [1, 0]})
    assert (pairs(block, "buys"), block.num_edges(), block.num_dst_nodes("user")) == (
        [(0, 0), (0, 1), (1, 0), (0, 0)], 4, 0,
    )  # fmt: skip
    assert listed(graph.block_to_graph(block).nodes["user_src"].data["x"]) == [10, 12]


@pytest.mark.parametrize("bad", [[3], [3, 100000000], [-1], [2**32]])
@pytest.mark.parametrize(
    "call",
    [
        graph.node_subgraph,
        graph.edge_subgraph,
        graph.in_subgraph,
        graph.out_subgraph,
        graph.to_block,
        graph.compact_graphs,
        graph.bfs_nodes_generator,
        graph.dfs_edges_generator,
        lambda g, ids: graph.khop_out_subgraph(g, ids, 1),
        lambda g, ids: graph.to_block(g, src_nodes=ids),
    ],
)
def test_an_id_that_is_not_in_the_graph_is_named(call, bad):
    g = graph.graph(([0, 1, 2], [1, 2, 0]))
    with pytest.raises(ArgumentError, match=f"is {bad[0]}, but there are 3"):
        call(g, bad)
    assert pairs(g.subgraph([1, 2])) == [(0, 1)]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g: graph.to_block(g, [1, 2]), ArgumentError, "edge 4 .* end 0, which is not in dst_nodes"),
        (lambda g: graph.to_block(g, []), ArgumentError, "not in dst_nodes"),
        (lambda g: graph.to_block(g, src_nodes=[0, 1, 2, 3]), ArgumentError, "4, which is not in src_nodes"),
        (lambda g: graph.to_block(g, src_nodes=[4, 0, 1, 2, 3]), ArgumentError, "must begin with dst_nodes"),
        (lambda g: graph.to_block(g).subgraph([0]), ArgumentError, "does not take a block"),
        (lambda g: g.subgraph([True, False]), ArgumentError, "one value for each of the 6 nodes"),
        (lambda g: g.subgraph([0.5]), DTypeError, "integers"),
        (lambda g: g.subgraph([0], output_device="cuda:99"), ArgumentError, "cuda:99"),
        (lambda g: g.khop_in_subgraph(0, -1), ArgumentError, "k must be 0 or more"),
        (lambda g: shop().subgraph([0]), ArgumentError, "dict by node type"),
        (lambda g: graph.compact_graphs([g, graph.graph([(0, 1)])]), ArgumentError, "graph 1 has the nodes"),
        (lambda g: graph.node_subgraph([g], [0]), DTypeError, "must be a Graph"),
    ],
)
def test_bad_arguments_are_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(numbered())
