from collections import Counter

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nervure as nv
from nervure import graph
from nervure.errors import ArgumentError, DTypeError, MissingFieldError, TooLargeError
from nervure.graph import EID, ETYPE, NID, NTYPE
from tests.graph import oracles
from tests.graph.oracles import SMALL, both_engines, listed
from tests.graph.transforms.examples import dense, numbered, pairs, shop

any_square = oracles.any_ends(square=True)


@given(any_square, st.booleans())
def test_reverse_edges_follow_the_originals(ends, exclude_self):
    g = numbered(ends)
    turned = [e for e, (u, v) in enumerate(pairs(g)) if u != v or not exclude_self]
    both = graph.add_reverse_edges(g, copy_edata=True, exclude_self=exclude_self)
    assert pairs(both) == pairs(g) + [pairs(g)[e][::-1] for e in turned]
    assert listed(both.edata["e"]) == [*range(g.num_edges()), *turned]
    assert pairs(graph.to_bidirected(g)) == sorted(set(pairs(both)))


@given(any_square)
def test_simple_graphs_count_and_merge_repeats(ends):
    g = numbered(ends)
    simple, mapping = g.to_simple(writeback_mapping=True, copy_edata=True)
    counts = sorted(Counter(pairs(g)).items())
    for each in (simple, g.to_simple()):
        assert list(zip(pairs(each), listed(each.edata["count"]), strict=True)) == counts
    assert [pairs(simple)[e] for e in mapping] == pairs(g)
    assert listed(simple.edata["e"]) == [pairs(g).index(pair) for pair, _ in counts]
    sums = [sum(e for e, other in enumerate(pairs(g)) if other == pair) for pair, _ in counts]
    assert listed(g.to_simple(copy_edata=True, aggregator="sum").edata["e"]) == sums


@both_engines
def test_merged_features_have_gradients(tensor):
    g, w = SMALL.graph(), tensor(np.arange(8.0), requires_grad=True)
    g.edata["w"] = w
    means = g.to_simple(copy_edata=True, aggregator="mean").edata["w"]
    means.sum().backward()
    assert listed([means, w.grad]) == [[0, 6, 1.5, 4, 3, 5, 7], [1, 0.5, 0.5, 1, 1, 1, 1, 1]]


@given(any_square, st.booleans())
def test_a_line_graph_joins_edges_that_meet(ends, backtracking):
    g = numbered(ends)
    line, edges = g.line_graph(backtracking, shared=True), list(enumerate(pairs(g)))
    assert pairs(line) == [
        (i, j) for i, (a, b) in edges for j, (c, d) in edges if i != j and b == c and (backtracking or a != d)
    ]
    assert line.ndata["e"] is g.edata["e"]


def test_a_threaded_line_graph_is_the_product_of_incidences():
    g = oracles.random_ends(500, 500, 20_000).graph()
    nv.set_num_threads(3)
    (src, dst), (first, second) = g.edges(), g.line_graph(backtracking=False).edges()
    assert np.all((dst[first] == src[second]) & (src[first] != dst[second]))
    assert np.all(np.diff(first * 20_000 + second) > 0)
    square = np.linalg.matrix_power(g.adj_external(scipy_fmt="csr").toarray(), 2)
    assert len(first) == square.sum() - square.trace()


@given(any_square, st.integers(0, 3))
def test_walks_are_counted_by_powers_of_the_adjacency(ends, k):
    g, power = ends.graph(), np.linalg.matrix_power(dense(ends), k)
    assert np.array_equal(graph.khop_adj(g, k), power)
    assert Counter(pairs(graph.khop_graph(g, k))) == {at: n for at, n in np.ndenumerate(power) if n}
    assert np.allclose(graph.norm_by_dst(g), 1 / dense(ends).sum(0)[ends.dst])


@given(any_square, st.sampled_from([None, "rcmk", "custom"]), st.sampled_from(["src", "dst", "custom"]))
def test_reordering_keeps_the_graph(ends, nodes, edges):
    g, shuffled = numbered(ends), np.random.default_rng(0).permutation
    config = {"nodes_perm": shuffled(g.num_nodes()), "edges_perm": shuffled(g.num_edges())}
    new = g.reorder_graph(nodes, edges, permute_config=config)
    old, eids = listed(new.ndata["n"]), listed(new.edata["e"])
    assert listed([new.ndata[NID], new.edata[EID]]) == [old, eids]
    assert [(old[u], old[v]) for u, v in pairs(new)] == [pairs(g)[e] for e in eids]
    assert old == listed(config["nodes_perm"]) if nodes == "custom" else sorted(old) == listed(g.nodes())
    keys = list(zip(listed(new.edges()[edges == "dst"]), eids, strict=True))
    assert eids == listed(config["edges_perm"]) if edges == "custom" else keys == sorted(keys)


def test_rcmk_finds_a_path():
    order = np.random.default_rng(0).permutation(50)
    src, dst = graph.to_bidirected(graph.graph((order[1:], order[:-1]))).reorder_graph("rcmk").edges()
    assert set(abs(src - dst)) == {1}


def test_types_survive_a_round_trip():
    g = shop()
    flat, nodes, edges = graph.to_homogeneous(g, ["x"], ["w"], return_count=True)
    assert (nodes, edges, pairs(flat)[:3]) == ([2, 4], [2, 4, 3], [(1, 5), (0, 2), (2, 1)])
    assert listed([flat.ndata[NTYPE], flat.ndata[NID]]) == [[0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 2, 3]]
    assert listed(flat.edata[ETYPE]) == [0, 0, 1, 1, 1, 1, 2, 2, 2]
    back = graph.to_heterogeneous(flat, g.ntypes, g.etypes)
    for etype in g.canonical_etypes:
        assert (pairs(back, etype), listed(back.edata["w"][etype])) == (
            pairs(g, etype),
            listed(g.edata["w"][etype]),
        )
    assert listed([back.ndata["x"]["user"], back.ndata[NID]["user"]]) == [[10, 11, 12, 13], [2, 3, 4, 5]]


def test_a_metagraph_keeps_relations_without_edges():
    g, meta = shop(), networkx.MultiDiGraph([("user", "user", "knows"), ("item", "item", "shown")])
    back = graph.to_heterogeneous(graph.to_homogeneous(g), g.ntypes, g.etypes, metagraph=meta)
    assert {name: back.num_edges(name) for name in back.etypes} == {"knows": 3, "shown": 0}


def test_a_feature_that_some_types_lack_is_left_out_with_a_warning():
    g = shop()
    del g.nodes["item"].data["x"]
    with pytest.warns(UserWarning, match="'x' is left out"):
        assert "x" not in graph.to_homogeneous(g, ["x"]).ndata


def test_type_subgraphs_share_features_with_their_parent():
    g = shop()
    users = g.node_type_subgraph(["user"])
    users.ndata["y"] = np.ones(4)
    assert (users.etypes, list(g.ndata["y"])) == (["knows"], ["user"])
    assert g.edge_type_subgraph(["knows", "buys"]).etypes == ["knows", "buys"]
    assert graph.to_block(g).edge_type_subgraph(["buys"]).dsttypes == ["item"]


def test_a_metapath_joins_each_pair_once():
    reach = graph.metapath_reachable_graph(shop(), ["buys", "shown"])
    assert (pairs(reach), listed(reach.ndata["x"])) == ([(0, 0), (0, 3), (2, 3)], [10, 11, 12, 13])


@pytest.mark.parametrize("nodes", [7, 300], ids=["dense", "sparse"])
def test_return_chances_are_diagonals_of_powers(nodes):
    ends = oracles.random_ends(nodes, nodes, 3 * nodes)
    step = dense(ends) / np.maximum(dense(ends).sum(1, keepdims=True), 1)
    expected = np.stack([np.linalg.matrix_power(step, k).diagonal() for k in range(1, 7)], 1)
    np.testing.assert_allclose(graph.random_walk_pe(ends.graph(), 6), expected, rtol=1e-6)


@pytest.mark.parametrize("nodes", [12, 300], ids=["dense", "sparse"])
def test_laplacian_encodings_are_eigenpairs(nodes):
    g = graph.to_bidirected(oracles.random_ends(nodes, nodes, 4 * nodes).graph())
    adjacency, scale = g.adj().to_dense(), g.in_degrees() ** -0.5
    laplacian = np.eye(nodes) - scale[:, None] * adjacency * scale
    spectrum, (vectors, values) = np.linalg.eigvalsh(laplacian), graph.lap_pe(g, 4, return_eigval=True)
    np.testing.assert_allclose(values, spectrum[1:5], atol=1e-5)
    np.testing.assert_allclose(laplacian @ vectors, vectors * values, atol=1e-5)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(4), atol=1e-5)
    edge = graph.graph(([0, 1], [1, 0]))
    assert graph.laplacian_lambda_max(graph.batch([g, edge])) == pytest.approx([spectrum[-1], 2])


def test_a_graph_with_too_few_eigenvectors_is_padded():
    vectors, values = graph.lap_pe(graph.graph(([0, 1], [1, 0])), 3, padding=True, return_eigval=True)
    np.testing.assert_allclose(abs(vectors), [[0.5**0.5, 0, 0]] * 2, rtol=1e-6)
    np.testing.assert_allclose(values, [2, np.nan, np.nan])


@pytest.mark.parametrize("nodes", [0, 3, 300])
@pytest.mark.parametrize("framework", ["numpy", "nervure", "torch"])
def test_graphs_without_edges_go_through(nodes, framework):
    g = graph.graph(([], []), num_nodes=nodes, framework=framework, idtype="int32")
    changes = graph.to_simple, graph.to_bidirected, graph.line_graph, graph.to_block, graph.to_homogeneous
    results = [change(g) for change in changes] + [g.reorder_graph("rcmk"), graph.khop_graph(g, 2)]
    assert {(each.num_edges(), each.idtype) for each in results} == {(0, g.idtype)}
    assert graph.random_walk_pe(g, 2).shape == graph.lap_pe(g, 2).shape == (nodes, 2)
    assert graph.laplacian_lambda_max(g) == pytest.approx([min(nodes, 1)])


def star(edges):
    return graph.graph((np.zeros(edges, int), np.zeros(edges, int)))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g: g.reorder_graph("metis"), ArgumentError, "needs permute_config={'k'"),
        (lambda g: g.reorder_graph("custom"), ArgumentError, "permute_config={'nodes_perm'"),
        (
            lambda g: g.reorder_graph("custom", "src", True, {"nodes_perm": [0] * 6}),
            ArgumentError,
            "0 6 times",
        ),
        (lambda g: g.to_simple(copy_edata=True, aggregator="mean"), DTypeError, "'e' is int64"),
        (lambda g: graph.to_bidirected(shop()), ArgumentError, "join two node types"),
        (lambda g: shop().line_graph(), ArgumentError, "needs one node type"),
        (lambda g: star(10**6).line_graph(), TooLargeError, "1e\\+12 edges"),
        (lambda g: star(10**6).line_graph(False), TooLargeError, "1e\\+12 edges"),
        (lambda g: graph.khop_graph(star(4), 40), TooLargeError, "1.21e\\+24 edges"),
        (lambda g: graph.random_walk_pe(g, 0), ArgumentError, "k must be 1 or more"),
        (lambda g: graph.metapath_reachable_graph(shop(), ["buys", "buys"]), ArgumentError, "each starting"),
        (lambda g: graph.to_homogeneous(shop(), ["z"]), MissingFieldError, "no type has"),
        (lambda g: graph.to_homogeneous(shop(), "x"), DTypeError, "ndata must be a list"),
        (lambda g: graph.to_heterogeneous(g, ["a"], ["b"], "n", "e"), ArgumentError, "there are 1 ntypes"),
        (lambda g: shop().node_type_subgraph(["item"]), ArgumentError, "no relation stays"),
        (lambda g: graph.block_to_graph(g), DTypeError, "needs a block"),
    ],
)
def test_bad_arguments_are_explained(call, error, words):
    with pytest.raises(error, match=words):
        call(numbered())
